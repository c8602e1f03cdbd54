"""What a user can set for training. Each field has a flag of the same name."""

from dataclasses import dataclass
from typing import Any

from kg.errors import require_at_least, require_one_of, require_share
from training.data.views.base import View
from training.data.views.registry import VIEWS

HEADS = ("linear", "bigru")
RECIPES = ("auto", "paper")
CLASS_WEIGHTS = ("none", "balanced")
BACKENDS = ("torch", "onnx")
SMALL_STUDENT, TEACHER_STUDENT = "small-albert", "teacher"
Given = dict[str, Any]  # Some fields of `TrainingSettings`: those whose flags were given.


@dataclass(frozen=True)
class TrainingSettings:
    """The defaults are the CAGBERT paper's, and are what a run of format 1 means where it lacks a field. Keep them.

    `training.trainer.defaults` chooses what a flag that isn't given means today.
    """

    model: str | None = None
    layers: int | None = None
    head: str = "linear"
    gru_size: int = 128
    knowledge: str = "append"
    epochs: int = 5
    batch_size: int = 32
    gradient_accumulation: int = 1
    learning_rate: float = 5e-5
    warmup: float = 0.1
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    dropout: float | None = None
    seed: int = 0
    max_train_rows: int | None = None
    max_eval_rows: int | None = None
    steps_per_epoch: int | None = None
    recipe: str | None = None  # Format 1 had no flag, and trained as `paper` does.
    head_learning_rate: float | None = None
    view_learning_rate: float = 2e-4
    freeze_embeddings: bool = False
    attention_dropout: float | None = None
    metric: str | None = None
    positive_label: str | None = None
    class_weights: str = "none"
    whole_words: bool = False  # No flag: every new NER run has it.

    def __post_init__(self) -> None:
        require_one_of(self, "head", HEADS)
        require_one_of(self, "knowledge", tuple(VIEWS))
        require_at_least(self, layers=1, gru_size=1, epochs=1, batch_size=1, gradient_accumulation=1, seed=0)
        require_at_least(self, learning_rate=0, weight_decay=0, max_grad_norm=0)
        require_at_least(self, max_train_rows=1, max_eval_rows=1, steps_per_epoch=1)
        require_at_least(self, head_learning_rate=0, view_learning_rate=0)
        require_share(self, "warmup", "dropout", "attention_dropout")

    @property
    def view(self) -> View:
        """Not yet fitted to any rows."""
        return VIEWS[self.knowledge]


@dataclass(frozen=True)
class DistillationSettings:
    unlabelled: tuple[str, ...] = ()
    temperature: float = 2.0
    teacher_weight: float = 0.9

    def __post_init__(self) -> None:
        require_at_least(self, temperature=0.1)
        require_share(self, "teacher_weight")
