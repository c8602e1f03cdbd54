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
from training.settings import Given, TrainingSettings

if TYPE_CHECKING:  # A run with no encoder is made without torch.
    import torch

    from training.graph_model.graph_alone import GraphAlone
    from training.model.classifier import Classifier
    from training.model.devices import Machine


class Objective(NamedTuple):
    """What training minimises. `loss_sum` takes the logits, and by name the arrays that `targets` makes of the rows."""

    targets: Callable[[pa.RecordBatch], dict[str, Array]]
    loss_sum: "Callable[..., torch.Tensor]"


class Stage(NamedTuple):
    """One spell of training, which changes `model` in place. It ends on the weights that did best on `dev`, if any."""

    model: "Classifier"
    rows: Examples
    objective: Objective
    schedule: TrainingSettings  # Its epochs, batches and rates are used.
    dev: Examples | None = None
    test: Examples | None = None
    baseline: "GraphAlone | None" = None  # The graph alone, which is scored beside the model.
    fits_votes: bool = False
    shared: Path | None = None  # An entry of the cache, where other runs may have left the weights that it ends on.


@dataclass(frozen=True)
class Recipe:
    """`stages(cache, machine)` is asked for each stage once the one before is trained, so it may build on that model.

    The last stage's model is the run. `cache` is a folder for copies of rows, which lasts until the run is finished.
    """

    shards: Shards
    given: Given
    settings: TrainingSettings
    stages: Callable[[Path, "Machine"], Iterator[Stage]]
    rows: int  # About how many examples the defaults were chosen for.
    folders_read: list[str]  # Which the run must not replace.
    unlabelled: list[Shards] = field(default_factory=list)
    distillation: dict[str, Any] | None = None  # As `RunInfo.distillation`.
    lessons: LinkingHints | None = None  # A student's, which are its teacher's.

    def identity(self) -> runs.Identity:
        values = {"shards": self.shards.manifest.fingerprint, **asdict(self.settings), **(self.distillation or {})}
        requests = [request.of_shards(shards.manifest) for shards in (self.shards, *self.unlabelled)]
        return runs.Identity.of(values, {"given": self.given, "shards": requests, "encoder": self._encoder})

    @cached_property
    def _encoder(self) -> str | None:
        """Hashed once, before training, so that it stands for the files that were read."""
        return request.of_encoder(self.settings.model)
