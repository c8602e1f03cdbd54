"""BERT with a knowledge graph, from Python. Keywords are the commands' flags, and tables serve wherever files do.

shards = cagbert.inject(kg="graph.spo", train=frame, output="out/shards")
run = cagbert.train(shards, output="out/run", epochs=3)
cagbert.Predictor(run).predict(new_frame)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cagbert.functions import compare, evaluate, inject, train
    from cagbert.hugging_face import load_shards
    from kg.errors import CagbertError, InputError
    from pipeline.api import Injector
    from training.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "CagbertError",
    "Injector",
    "InputError",
    "Predictor",
    "compare",
    "evaluate",
    "inject",
    "load_shards",
    "train",
]
_HOMES = {"CagbertError": "kg.errors", "InputError": "kg.errors", "Injector": "pipeline.api"}
_HOMES |= {"Predictor": "training.predictor", "load_shards": "cagbert.hugging_face"}


def __getattr__(name: str) -> Any:
    """A name's module is imported when the name is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'cagbert' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "cagbert.functions")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
