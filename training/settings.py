"""What a user can set for training. Each field has a flag of the same name."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from kg.errors import InputError, require_at_least, require_one_of
from kg.support.cli import Parser

VIEWS = ("append", "cag", "kbert", "none", "shuffled")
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
        require_one_of(self, "knowledge", VIEWS)
        require_at_least(self, layers=1, gru_size=1, epochs=1, batch_size=1, gradient_accumulation=1, seed=0)
        require_at_least(self, learning_rate=0, warmup=0, weight_decay=0, max_grad_norm=0, dropout=0)
        require_at_least(self, max_train_rows=1, max_eval_rows=1, steps_per_epoch=1)
        for name in ("warmup", "dropout"):
            if (getattr(self, name) or 0) > 1:
                raise InputError(f"--{name} is {getattr(self, name)}, but must be a share from 0 to 1, such as 0.1.")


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


def add_run_flags(parser: Parser, output: str, about_output: str, about_overwrite: str) -> None:
    parser.add_argument("--shards", required=True, metavar="DIR", help="the --output of pipeline.inject")
    parser.add_argument("--output", required=True, type=_local_folder, metavar=output, help=about_output)
    parser.add_argument("--overwrite", action="store_true", help=about_overwrite)
    parser.add_argument("--checkpoint-steps", type=int, default=1000, metavar="N", help="default: 1000, and each epoch")


def _local_folder(path: str) -> Path:
    if path.startswith("s3:"):
        raise argparse.ArgumentTypeError("must be a local folder; only --shards can be on S3.")
    return Path(path)


def add_training_flags(parser: Parser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", metavar="NAME", help="a hub name or a folder (default: the shards' tokenizer)")
    group.add_argument("--layers", type=int, metavar="N", help="keep only the encoder's first N layers")
    group.add_argument("--head", choices=HEADS, help="default: linear")
    group.add_argument("--gru-size", type=int, metavar="N", help="units in each direction of bigru (default: 128)")
    group.add_argument("--knowledge", choices=VIEWS, help="how the model sees the facts (default: append)")
    group = parser.add_argument_group("training")
    group.add_argument("--epochs", type=int, metavar="N", help="default: 5")
    group.add_argument("--steps-per-epoch", type=int, metavar="N", help="default: one pass over the rows")
    group.add_argument("--batch-size", type=int, metavar="N", help="rows at once, over all processes (default: 32)")
    group.add_argument("--gradient-accumulation", type=int, metavar="N", help="batches in a step (default: 1)")
    group.add_argument("--learning-rate", type=float, metavar="RATE", help="default: 5e-5")
    group.add_argument("--warmup", type=float, metavar="SHARE", help="of the steps (default: 0.1)")
    group.add_argument("--weight-decay", type=float, metavar="RATE", help="default: 0.01")
    group.add_argument("--max-grad-norm", type=float, metavar="NORM", help="0 turns clipping off (default: 1)")
    group.add_argument("--dropout", type=float, metavar="SHARE", help="default: the model's own")
    group.add_argument("--seed", type=int, metavar="N", help="default: 0")
    group.add_argument("--max-train-rows", type=int, metavar="N", help="train on a seeded sample")
    group.add_argument("--max-eval-rows", type=int, metavar="N", help="score on a seeded sample of dev and of test")
    group.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    about = "of the matrix products (default: 16 bits on a GPU, float32 on a CPU)"
    group.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help=about)
