"""The flags that commands share."""

from pathlib import Path

from kg.support.cli import Parser
from training.settings import BACKENDS

_ABOUT_DEVICE = "cpu, cuda, cuda:N or mps (default: cuda if there is one)"


def add_model_flags(parser: Parser) -> None:
    """For the commands that use a finished run."""
    parser.add_argument("--run", required=True, type=Path, help="the --output of training.train or training.distill")
    parser.add_argument("--store", metavar="DIR", help="use this store in place of the run's")
    parser.add_argument("--strict-store", action="store_true", help="refuse a graph that has changed since training")
    about = "onnx runs the latest export (default: torch)"
    parser.add_argument("--backend", choices=BACKENDS, default="torch", help=about)
    parser.add_argument("--device", default="auto", help=_ABOUT_DEVICE)
