"""Wording messages for the user. Progress and warnings go to stderr, and the commands print their results to stdout."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tqdm import tqdm

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Command(NamedTuple):
    module: str
    about: str


COMMANDS = {
    "inject": Command("pipeline.inject", "Add a graph's facts to a dataset, and write shards."),
    "train": Command("training.train", "Fine-tune an encoder on shards."),
    "compare": Command("training.compare", "Find out whether the graph helps."),
    "evaluate": Command("training.evaluate", "Score a run on labelled rows, and show its mistakes."),
    "predict": Command("training.predict", "Give a run's answers for files or texts."),
    "index": Command("training.index", "Make a pool of questions or answers searchable."),
    "search": Command("training.search", "Find a text's best entries in an index."),
    "count": Command("training.count", "Count a tagger's entries, and list the names that are new."),
    "distill": Command("training.distill", "Teach a smaller model."),
    "export": Command("training.export", "Convert a run to ONNX."),
    "serve": Command("training.serve", "Answer over HTTP."),
    "run": Command("training.run", "Do whatever is stale in a jobs.toml, from the graph to a model."),
    "explain": Command("pipeline.explain", "Show why a text gets its facts."),
    "load-kg": Command("pipeline.load_kg", "Build a graph's store."),
    "kg": Command("kg.__main__", "Look inside a store."),
    "compile": Command("pipeline.compile", "Compile the kernels now, once for this machine."),
    "cache": Command("pipeline.cache", "List or clear the cache."),
}


def _started_module() -> str | None:
    """The module that `python -m` started, if this process was started so."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return getattr(spec, "name", None)


def _was_started_by_module() -> bool:
    """Whether this process was started as `python -m pipeline.inject` or the like."""
    return _started_module() in [command.module for command in COMMANDS.values()]


def was_started_as_command() -> bool:
    """Whether this process is the `cagbert` script or a command's module, and not a program that imports us."""
    return os.path.basename(sys.argv[0]) == "cagbert" or _was_started_by_module()


def command(name: str, *arguments: str) -> str:
    """A command line that can be pasted into a shell, spelt the way that the running command was typed.

    The `name` is one of the `COMMANDS`, another module's for `python -m`, or "" for `cagbert` itself.
    """
    if name and name not in COMMANDS:
        words = ["python", "-m", name]
    elif name and _was_started_by_module():
        words = ["python", "-m", COMMANDS[name].module.removesuffix(".__main__")]
    elif _started_module() == "cagbert.__main__":
        words = ["python", "-m", "cagbert", *name.split()]
    else:
        words = ["cagbert", *name.split()]
    return shlex.join([*words, *arguments])


def note(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    _note_with_label("warning: ", message)


def error(message: str) -> None:
    _note_with_label("error: ", message)


def _note_with_label(label: str, message: str) -> None:
    indent = " " * len(label)
    note(label + message.replace("\n", "\n" + indent))


def progress(label: str, total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    """A bar on stderr, shown only on a terminal."""
    hidden = not (shown and sys.stderr.isatty())
    return tqdm(desc=label, total=total, initial=done, unit=unit, unit_scale=unit == "B", disable=hidden, leave=False)


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a user's data can't steer the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def highlight(text: str) -> str:
    """`text` in colour on a terminal, and in brackets elsewhere."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[1;33m{text}\x1b[0m"
    return f"⟦{text}⟧"


def shorten(text: str, most: int = 60) -> str:
    if len(text) <= most:
        return text
    return text[: most - 1] + "…"


def score(value: float) -> str:
    """A score with four decimals, or with an exponent if it is too small for those, as a regression's error may be."""
    if 0 < abs(value) < 1e-3:
        return f"{value:.3e}"
    return f"{value:.4f}"


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def listed(items: Sequence[str], most: int = 6, width: int = 60) -> str:
    """The first few items, each shortened, and how many more there are."""
    first = ", ".join(shorten(item, width) for item in items[:most])
    if len(items) <= most:
        return first
    return f"{first} and {len(items) - most:,} more"


def listed_paths(paths: Sequence[str]) -> str:
    return listed(paths, 3, width=4096)


def table(rows: Iterable[Sequence[str]]) -> str:
    """The rows in aligned columns: the first to the left, and the others to the right."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
