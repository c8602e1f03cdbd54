"""What a user can set for training. Each field has a flag of the same name."""

from dataclasses import dataclass

from kg.errors import InputError, require_at_least, require_one_of
from training.data.views.base import View
from training.data.views.registry import VIEWS

HEADS = ("linear", "bigru")
BACKENDS = ("torch", "onnx")
SMALL_STUDENT, TEACHER_STUDENT = "small-albert", "teacher"


@dataclass(frozen=True)
class TrainingSettings:
    """The epochs, batch size and learning rate default to the CAGBERT paper's."""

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

    def __post_init__(self) -> None:
        require_one_of(self, "head", HEADS)
        require_one_of(self, "knowledge", tuple(VIEWS))
        require_at_least(self, layers=1, gru_size=1, epochs=1, batch_size=1, gradient_accumulation=1, seed=0)
        require_at_least(self, learning_rate=0, warmup=0, weight_decay=0, max_grad_norm=0, dropout=0)
        require_at_least(self, max_train_rows=1, max_eval_rows=1, steps_per_epoch=1)
        for name in ("warmup", "dropout"):
            if (getattr(self, name) or 0) > 1:
                raise InputError(f"--{name} is {getattr(self, name)}, but must be a share from 0 to 1, such as 0.1.")

    @property
    def view(self) -> View:
        return VIEWS[self.knowledge]


@dataclass(frozen=True)
class DistillationSettings:
    unlabelled: tuple[str, ...] = ()
    temperature: float = 2.0
    teacher_weight: float = 0.9

    def __post_init__(self) -> None:
        require_at_least(self, temperature=0.1)
        if not 0 <= self.teacher_weight <= 1:
            raise InputError(
                f"--teacher-weight is {self.teacher_weight}, but must be a share from 0 to 1, such as 0.5."
            )
