"""What a run is made from: its shards, its settings, and the stages that it is trained in."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from kg.entries.linking_hints import LinkingHints
from kg.ragged import Array
from training import request, runs
from training.data.examples import Examples
from training.data.splits import Shards
from training.graph_model.graph_alone import GraphAlone
from training.settings import Given, TrainingSettings

if TYPE_CHECKING:  # A run with no encoder is made without torch.
    import torch

    from training.model.classifier import Classifier
    from training.model.devices import Machine


class Objective(NamedTuple):
    """What training minimises. `loss_sum` takes the logits, and by name the arrays that `targets` makes of the rows."""

    targets: Callable[[pa.RecordBatch], dict[str, Array]]
    loss_sum: "Callable[..., torch.Tensor]"


class Schedule(NamedTuple):
    """What the optimiser does in one stage. Each field is as the setting of its name."""

    seed: int
    epochs: int
    steps_per_epoch: int | None
    batch_size: int
    gradient_accumulation: int
    learning_rate: float
    head_learning_rate: float | None
    view_learning_rate: float
    warmup: float
    weight_decay: float
    max_grad_norm: float

    @staticmethod
    def of(settings: TrainingSettings) -> "Schedule":
        return Schedule._make(getattr(settings, name) for name in Schedule._fields)


class Stage(NamedTuple):
    """One spell of training, which changes `model` in place. It ends on the weights that did best on `dev`, if any."""

    model: "Classifier"
    examples: Examples
    objective: Objective
    schedule: Schedule
    dev: Examples | None = None
    test: Examples | None = None
    graph_alone: GraphAlone | None = None  # It gives the votes, and is scored beside the model.
    shared: Path | None = None  # An entry of the cache, where other runs may have left the weights that it ends on.


@dataclass(frozen=True)
class Recipe:
    """A run that is yet to be trained.

    `stages(cache, machine)` is asked for each stage once the one before is trained, so it may build on that model.
    The last stage's model is the run. `cache` is a folder for copies of rows, which lasts until the run is finished.
    """

    shards: Shards
    given: Given
    settings: TrainingSettings
    stages: Callable[[Path, "Machine"], Iterator[Stage]]
    examples: int  # About how many the defaults were chosen for.
    folders_read: list[str]  # The run must not replace these.
    unlabelled: list[Shards] = field(default_factory=list)
    distillation: dict[str, Any] | None = None  # As `RunInfo.distillation`.
    linking_hints: LinkingHints | None = None  # A student's, which are its teacher's.

    @cached_property
    def identity(self) -> runs.Identity:
        """It is worked out once, before training, so that the encoder's hash is that of the files that were read."""
        asked_for: request.RunRequest = {
            "given": self.given,
            "shards": [request.of_shards(shards.manifest) for shards in (self.shards, *self.unlabelled)],
            "encoder": request.of_encoder(self.settings.model),
        }
        values = {"shards": self.shards.manifest.fingerprint, **asdict(self.settings), **(self.distillation or {})}
        return runs.Identity.of(values, asked_for)
