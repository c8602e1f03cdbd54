"""The commands as functions. Keywords become flags, so both are checked and run by the same code."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from cagbert.results import Comparison, Evaluation, Run, Shards
from kg.errors import InputError
from kg.support import cli

PathLike = str | os.PathLike[str]
_FILES = ("kg", "kg_aliases", "kg_names", "input", "train", "dev", "test")  # A table serves for one.
_SWITCHES_WITH_NO = ("marks", "freeze_embeddings")


def inject(**flags: Any) -> Any:
    """As `pipeline.inject`. Returns `Shards`, or for a `config` a dict of them. `input` may be a DatasetDict."""
    from pipeline.cli.results import Results
    from pipeline.inject import run
    from pipeline.readers.paths import split_named

    if isinstance(splits := flags.get("input"), Mapping):
        flags = {split_named(name): table for name, table in splits.items()} | flags | {"input": None}
    if flags.keys() & {"dry_run", "json"}:
        raise InputError("dry_run and json are for the command.\nRun: cagbert inject --dry-run …")
    results = Results(as_json=False, quiet=True)
    with _as_words(flags) as words:
        run(words, results)
    (graph, *summaries), store = results.said, results.values["graph"]["store"]
    found = {
        own["name"]: Shards(
            own["output"], f"{graph}\n{said}", store, *map(own.get, ("task", "labels", "splits", "warnings"))
        )
        for own, said in zip(results.values["datasets"], summaries, strict=True)
    }
    return found if flags.get("config") else found[None]


def train(shards: PathLike, **flags: Any) -> Run:
    """As `training.train`."""
    from training.train import run

    with _as_words({"shards": shards, **flags}) as words:
        folder, metrics, summary = run(words)
    return Run(str(folder), summary, metrics)


def compare(shards: PathLike, **flags: Any) -> Comparison:
    """As `training.compare`."""
    with _as_words({"shards": shards, **flags}) as words:
        from training.compare import run

        folder, comparison, summary = run(words)
    return Comparison(str(folder), summary, comparison.get("views", {}), comparison.get("run_to_use"))


def evaluate(run: PathLike, input: Any, **flags: Any) -> Evaluation:
    """As `training.evaluate`."""
    from training import evaluate as command
    from training.evaluation.report import for_terminal

    with _as_words({"run": run, "input": input, **flags}) as words:
        folder, found = command.run(words)
    return Evaluation(str(folder), for_terminal(folder, found), found["scores"], found["labels"], found["confusions"])


@contextlib.contextmanager
def _as_words(flags: dict[str, Any]) -> Iterator[list[str]]:
    from pipeline.readers.in_memory import as_table, saved

    words: list[str] = []
    with cli.as_our_errors(), tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
        for name, value in flags.items():
            if name in _FILES and value is not None:
                for item in value if isinstance(value, list | tuple) and as_table(value) is None else [value]:
                    if (table := as_table(item)) is None and not isinstance(item, str | os.PathLike):
                        raise InputError(f"{name} is a {type(item).__name__}, but must be a path or a table.")
                    again = sum(word.startswith(f"--{name}=") for word in words)
                    words.append(
                        f"--{name}={item if table is None else saved(table, folder, f'{name}{again or str()}')}"
                    )
            elif isinstance(value, bool):
                words += [f"--{name}"] if value else [f"--no-{name}"] * (name in _SWITCHES_WITH_NO)
            elif isinstance(value, list | tuple):
                words.append(f"--{name}={(':' if name == 'split' else ',').join(map(str, value))}")
            elif value is not None:
                words.append(f"--{name}={value}")
        yield words
