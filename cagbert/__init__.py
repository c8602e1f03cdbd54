"""BERT with a knowledge graph, from Python. Keywords are the commands' flags, and tables serve wherever files do.

shards = cagbert.inject(kg="graph.spo", train=frame, output="out/shards")
run = cagbert.train(shards, output="out/run", epochs=3)
cagbert.Predictor(run).predict(new_frame)
"""

import contextlib
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cagbert import shadowing

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cagbert.api import compare as compare
    from cagbert.api import distill as distill
    from cagbert.api import evaluate as evaluate
    from cagbert.api import explain as explain
    from cagbert.api import export as export
    from cagbert.api import inject as inject
    from cagbert.api import load_kg as load_kg
    from cagbert.api import predict as predict
    from cagbert.api import train as train
    from cagbert.hugging_face import load_shards as load_shards
    from kg.errors import CagbertError as CagbertError
    from kg.errors import InputError as InputError
    from pipeline.api import Injector as Injector
    from pipeline.beam.transforms import InjectKnowledge as InjectKnowledge
    from training.inference.transform import Predict as Predict
    from training.linker import Linker as Linker
    from training.predictor import Predictor as Predictor
else:
    # Each name's module, and the highest of our packages that it needs.
    _HOMES = {
        **dict.fromkeys(("CagbertError", "InputError"), ("kg.errors", "kg")),
        **dict.fromkeys(("explain", "inject", "load_kg"), ("cagbert.api", "pipeline")),
        **dict.fromkeys(("compare", "distill", "evaluate", "export", "predict", "train"), ("cagbert.api", "training")),
        "Injector": ("pipeline.api", "pipeline"),
        "InjectKnowledge": ("pipeline.beam.transforms", "pipeline"),
        "Linker": ("training.linker", "training"),
        "Predict": ("training.inference.transform", "training"),
        "Predictor": ("training.predictor", "training"),
        "load_shards": ("cagbert.hugging_face", "training"),
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        """A name's module is imported when the name is first used."""
        if name not in _HOMES:
            raise AttributeError(f"module 'cagbert' has no attribute {name!r}")
        module, package = _HOMES[name]
        shadowing.check(package)
        return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    # In a notebook, Beam needs mending before a pipeline's first transform, which comes before `InjectKnowledge`.
    if {"apache_beam", "IPython"} <= sys.modules.keys():
        with contextlib.suppress(ImportError):
            shadowing.check("pipeline")
            import_module("pipeline.beam")
