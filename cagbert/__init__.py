"""BERT with a knowledge graph, from Python. Keywords are the commands' flags, and tables serve wherever files do.

Example:
    shards = cagbert.inject(kg="entities.csv", train="posts.csv", split="8:1:1", output="shards")
    run = cagbert.train(shards, output="run")
    cagbert.Predictor(run).predict(["周末想去泰山"])
"""

import contextlib
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_PACKAGES = ("kg", "pipeline", "training", "cagbert")  # Each imports those before it.


def _check_not_hidden(module: str) -> None:
    """Raise an ImportError with advice if a user's own file hides one of our packages that `module` needs.

    That happens easily, since their names are common ones.
    """
    root = Path(__file__).resolve().parents[1]
    highest = _PACKAGES.index(module.partition(".")[0])
    for package in _PACKAGES[: highest + 1]:
        found = find_spec(package)
        if not (found and found.origin):
            continue
        path = Path(found.origin)
        if path.resolve().parents[1] == root:
            continue
        if found.submodule_search_locations:
            path = path.parent
        raise ImportError(
            f"{path} hides the package `{package}`, which is a part of cagbert.\n"
            f"Rename it, for example to my_{path.name}.",
            name=package,
        )


if TYPE_CHECKING:
    from cagbert.api import compare as compare
    from cagbert.api import count as count
    from cagbert.api import distill as distill
    from cagbert.api import evaluate as evaluate
    from cagbert.api import explain as explain
    from cagbert.api import export as export
    from cagbert.api import index as index
    from cagbert.api import inject as inject
    from cagbert.api import load_kg as load_kg
    from cagbert.api import predict as predict
    from cagbert.api import run as run
    from cagbert.api import search as search
    from cagbert.api import train as train
    from cagbert.hugging_face import load_shards as load_shards
    from kg.errors import CagbertError as CagbertError
    from kg.errors import InputError as InputError
    from pipeline.api import Injector as Injector
    from pipeline.beam.transforms import InjectKnowledge as InjectKnowledge
    from training.inference.transform import Predict as Predict
    from training.linker import Linker as Linker
    from training.predictor import Predictor as Predictor
    from training.searcher import Searcher as Searcher
else:
    _MODULE_OF_NAME = {
        "compare": "cagbert.api",
        "count": "cagbert.api",
        "distill": "cagbert.api",
        "evaluate": "cagbert.api",
        "explain": "cagbert.api",
        "export": "cagbert.api",
        "index": "cagbert.api",
        "inject": "cagbert.api",
        "load_kg": "cagbert.api",
        "predict": "cagbert.api",
        "run": "cagbert.api",
        "search": "cagbert.api",
        "train": "cagbert.api",
        "load_shards": "cagbert.hugging_face",
        "CagbertError": "kg.errors",
        "InputError": "kg.errors",
        "Injector": "pipeline.api",
        "InjectKnowledge": "pipeline.beam.transforms",
        "Predict": "training.inference.transform",
        "Linker": "training.linker",
        "Predictor": "training.predictor",
        "Searcher": "training.searcher",
    }
    __all__ = sorted(_MODULE_OF_NAME)

    def __getattr__(name: str) -> Any:
        """Import a name's module when the name is first used."""
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module 'cagbert' has no attribute {name!r}")
        module = _MODULE_OF_NAME[name]
        _check_not_hidden(module)
        return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    # In a notebook, Beam needs mending before a pipeline's first transform, which comes before `InjectKnowledge`.
    if {"apache_beam", "IPython"} <= sys.modules.keys():
        with contextlib.suppress(ImportError):
            _check_not_hidden("pipeline.beam")
            import_module("pipeline.beam")
