"""Messages for the user. Progress and warnings go to stderr; results are printed to stdout by the commands.

The commands' names, and the ways to type them.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tqdm import tqdm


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


_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a user's data can't steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def highlight(text: str) -> str:
    """In colour on a terminal, and in brackets elsewhere."""
    return f"\x1b[1;33m{text}\x1b[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else f"⟦{text}⟧"


def note(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    _labelled("warning", message)


def error(message: str) -> None:
    _labelled("error", message)


def _labelled(label: str, message: str) -> None:
    note(f"{label}: " + message.replace("\n", "\n" + " " * (len(label) + 2)))


def progress(label: str, total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    """A bar on stderr, shown only on a terminal."""
    hidden = not (shown and sys.stderr.isatty())
    return tqdm(desc=label, total=total, initial=done, unit=unit, unit_scale=unit == "B", disable=hidden, leave=False)


def shorten(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def score(value: float) -> str:
    """With four decimals. An error in a regression's own units may be too small for those."""
    return format(value, ".3e" if 0 < abs(value) < 1e-3 else ".4f")


def listed_paths(paths: Sequence[str]) -> str:
    return listed(paths, 3, width=4096)


def listed(items: Sequence[str], most: int = 6, width: int = 60) -> str:
    """The first few items, each shortened, and how many more there are."""
    first = ", ".join(shorten(item, width) for item in items[:most])
    return first if len(items) <= most else f"{first} and {len(items) - most:,} more"


def command(name: str, *arguments: str) -> str:
    """A command line that can be pasted into a shell, spelt the way that the running command was typed."""
    return shlex.join([*as_typed(name), *arguments])


def table(rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
