"""The flags that commands share."""

import argparse
from dataclasses import asdict
from pathlib import Path

from kg.support.cli import Parser, settings_from
from pipeline.storage import fs
from training.data.views.registry import VIEWS
from training.settings import BACKENDS, CLASS_WEIGHTS, HEADS, RECIPES, Given, TrainingSettings

_ABOUT_DEVICE = "cpu, cuda, cuda:N or mps (default: cuda if there is one)"


def add_run_flags(parser: Parser, output: str, about_output: str, about_overwrite: str) -> None:
    parser.add_argument("--shards", required=True, metavar="DIR", help="the --output of pipeline.inject")
    parser.add_argument("--output", required=True, type=local_folder, metavar=output, help=about_output)
    parser.add_argument("--overwrite", action="store_true", help=about_overwrite)
    parser.add_argument("--checkpoint-steps", type=int, default=1000, metavar="N", help="default: 1000, and each epoch")


def add_model_flags(parser: Parser) -> None:
    """For the commands that use a finished run."""
    parser.add_argument("--run", required=True, type=Path, help="the --output of training.train or training.distill")
    parser.add_argument("--store", metavar="DIR", help="use this store in place of the run's")
    parser.add_argument("--strict-store", action="store_true", help="refuse a graph that has changed since training")
    about = "onnx runs the latest export (default: torch)"
    parser.add_argument("--backend", choices=BACKENDS, default="torch", help=about)
    parser.add_argument("--device", default="auto", help=_ABOUT_DEVICE)


def local_folder(path: str) -> Path:
    if fs.is_remote(path):
        raise argparse.ArgumentTypeError("must be a local folder; only --shards can be on S3 or other remote storage.")
    return Path(path)


def add_training_flags(parser: Parser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", metavar="NAME", help="a hub name or a folder (default: the shards' tokenizer)")
    group.add_argument("--layers", type=int, metavar="N", help="keep only the encoder's first N layers")
    group.add_argument("--head", choices=HEADS, help="default: linear")
    group.add_argument("--gru-size", type=int, metavar="N", help="units in each direction of bigru (default: 128)")
    group.add_argument(
        "--knowledge", choices=VIEWS, help="how the model sees the graph (default: append; marks for NER)"
    )
    group = parser.add_argument_group("training", "A flag that is given wins over the recipe.")
    about = "auto (default) suits the steps and rates to the rows and the model; paper is batch 32 at 5e-5"
    group.add_argument("--recipe", choices=RECIPES, help=about)
    group.add_argument("--metric", metavar="NAME", help="that chooses the best epoch and a verdict, such as macro_f1")
    about = "of two: the one that F1 is about, and in ranking the right answer (default there: the rarer)"
    group.add_argument("--positive-label", metavar="LABEL", help=about)
    group.add_argument("--class-weights", choices=CLASS_WEIGHTS, help="balanced: each label weighs as much in the loss")
    group.add_argument("--epochs", type=int, metavar="N", help="passes over the rows (default: 5 epochs)")
    group.add_argument("--steps-per-epoch", type=int, metavar="N", help="default: one pass, or more for few rows")
    group.add_argument("--batch-size", type=int, metavar="N", help="rows at once, over all processes")
    group.add_argument("--gradient-accumulation", type=int, metavar="N", help="batches in a step (default: 1)")
    group.add_argument("--learning-rate", type=float, metavar="RATE", help="of the encoder")
    group.add_argument("--head-learning-rate", type=float, metavar="RATE", help="paper: the encoder's")
    group.add_argument("--view-learning-rate", type=float, metavar="RATE", help="of the marks' vectors (default: 2e-4)")
    group.add_argument("--freeze-embeddings", action=argparse.BooleanOptionalAction, help="those of the words")
    group.add_argument("--attention-dropout", type=float, metavar="SHARE", help="paper: as --dropout")
    group.add_argument("--warmup", type=float, metavar="SHARE", help="of the steps (default: 0.1)")
    group.add_argument("--weight-decay", type=float, metavar="RATE", help="default: 0.01")
    group.add_argument("--max-grad-norm", type=float, metavar="NORM", help="0 turns clipping off (default: 1)")
    group.add_argument("--dropout", type=float, metavar="SHARE", help="default: the model's own")
    group.add_argument("--seed", type=int, metavar="N", help="default: 0")
    group.add_argument("--max-train-rows", type=int, metavar="N", help="train on a seeded sample")
    group.add_argument("--max-eval-rows", type=int, metavar="N", help="score on a seeded sample of dev and of test")
    group.add_argument("--device", default="auto", help=_ABOUT_DEVICE)
    about = "of the matrix products (default: 16 bits on a GPU, float32 on a CPU)"
    group.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help=about)


def given_settings(arguments: argparse.Namespace) -> Given:
    checked = asdict(settings_from(TrainingSettings, arguments))
    return {name: value for name, value in checked.items() if getattr(arguments, name, None) is not None}
