"""The commands' names, and the ways to type them."""

import os
import sys
from typing import NamedTuple


class Command(NamedTuple):
    module: str
    about: str


COMMANDS = {
    "inject": Command("pipeline.inject", "add a graph's facts to datasets, as shards"),
    "train": Command("training.train", "fine-tune an encoder on shards"),
    "compare": Command("training.compare", "find out whether the graph helps"),
    "evaluate": Command("training.evaluate", "score a run on a labelled file, and show its mistakes"),
    "predict": Command("training.predict", "a run's answers for a file or some texts"),
    "distill": Command("training.distill", "teach a smaller model"),
    "export": Command("training.export", "convert a run to ONNX"),
    "serve": Command("training.serve", "answer over HTTP"),
    "explain": Command("pipeline.explain", "show why a text gets its facts"),
    "load-kg": Command("pipeline.load_kg", "build a graph's store"),
    "kg": Command("kg.__main__", "look inside a store"),
    "compile": Command("pipeline.compile", "compile the kernels now, once for this machine"),
    "cache": Command("pipeline.cache", "list or clear the cache"),
}


def as_typed(name: str) -> list[str]:
    """The words that start the command `name`, in the spelling that started this process. "" is `cagbert` itself."""
    started = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    if name and name not in COMMANDS:
        return ["python", "-m", name]
    if name and any(started == command.module for command in COMMANDS.values()):
        return ["python", "-m", COMMANDS[name].module.removesuffix(".__main__")]
    if name and os.path.basename(sys.argv[0]).startswith("cagbert-"):
        return [f"cagbert-{name}"]
    return [*(["python", "-m"] if started == "cagbert.__main__" else []), "cagbert", *filter(None, [name])]
