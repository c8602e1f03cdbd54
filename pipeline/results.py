"""What the pipeline's steps return, and how any step's result shows itself."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, Generic, TypeVar

from kg.errors import InputError
from pipeline.support import console

Rows = list[dict[str, Any]]
SHOWN_ROWS = 20
_Place = TypeVar("_Place", bound=str | None)


@dataclass(frozen=True, repr=False)
class Result(Generic[_Place]):
    """What a step made. It serves wherever its `path` does, and shows as its `summary`, or in a notebook as tables.

    Example:
        run = cagbert.train("shards", output="run", layers=2, epochs=4)
        print(run.summary, (run / "metrics.json").read_text())
    """

    path: _Place
    summary: str

    def __fspath__(self) -> str:
        if self.path is None:
            raise InputError(f"This {type(self).__name__.lower()} was not written to a folder.")
        return self.path

    def __str__(self) -> str:
        return str(self.path or self.summary)

    def __repr__(self) -> str:
        return self.summary

    def __truediv__(self, name: str) -> Path:
        return Path(self, name)

    def _tables(self) -> dict[str, Rows]:
        """The tables that a notebook shows, by their captions."""
        return {}

    def _repr_html_(self) -> str:
        title = type(self).__name__.removesuffix("Result")
        if self.path:
            title += f" in {self.path}"
        tables = "".join(_html_table(caption, rows) for caption, rows in self._tables().items() if rows)
        opening = "<details>" if tables else "<details open>"
        summary = f"{opening}<summary>Summary</summary><pre>{escape(self.summary)}</pre></details>"
        # These classes keep Jupyter from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{tables}{summary}</div>'


def rows_of(table: list[list[str]]) -> Rows:
    """A dict for each line of a `table` whose first line is its header."""
    return [dict(zip(table[0], line, strict=True)) for line in table[1:]]


def _html_table(caption: str, rows: Rows) -> str:
    if len(rows) > SHOWN_ROWS:
        caption += f" (the first {SHOWN_ROWS})"
        rows = rows[:SHOWN_ROWS]
    columns = dict.fromkeys(column for row in rows for column in row)
    head = "".join(f"<th>{escape(column.replace('_', ' '))}</th>" for column in columns)
    body = ""
    for row in rows:
        cells = "".join(f"<td>{escape(_cell_text(row.get(column)))}</td>" for column in columns)
        body += f"<tr>{cells}</tr>"
    return f"<table><caption>{escape(caption)}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return console.score(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return console.shorten(str(value), 200)


@dataclass(frozen=True, repr=False)
class StoreResult(Result[str]):
    """The store that `load_kg` built, and its sizes. `dropped` counts the triples that were left out, by reason.

    Example:
        store = cagbert.load_kg(kg="entities.csv", store="store")
        print(store.entities, store.dropped)
    """

    triples: int
    entities: int
    aliases: int
    dropped: dict[str, int]

    def _tables(self) -> dict[str, Rows]:
        sizes = {"triples": self.triples, "entities": self.entities, "aliases": self.aliases}
        dropped = [{"reason": reason, "triples": count} for reason, count in self.dropped.items()]
        return {"Graph": [sizes], "Dropped": dropped}


@dataclass(frozen=True, repr=False)
class ShardsResult(Result[str]):
    """The shards that `inject` wrote. With no graph, `store` is None.

    `splits` has each split's `rows`, `rejected` and the manifest's other counts.

    Example:
        shards = cagbert.inject(kg="entities.csv", train="posts.csv", split="8:1:1", output="shards")
        print(shards.labels, shards.splits["train"]["rows_with_facts"])
    """

    store: str | None
    task: str
    labels: list[str]
    splits: dict[str, dict[str, int]]
    warnings: list[str]

    def _tables(self) -> dict[str, Rows]:
        splits: Rows = []
        for split, counts in self.splits.items():
            shown = {key: counts[key] for key in ("rows", "rejected", "rows_with_facts", "facts", "rows_truncated")}
            splits.append({"split": split, **shown})
        warnings = [{"warning": warning} for warning in self.warnings]
        return {f"Task: {self.task}": splits, "Warnings": warnings}


@dataclass(frozen=True, repr=False)
class Explanation(Result[None]):
    """What `explain` found: a dict for each candidate fact, with its `score` and `outcome`, each mark and each link.

    Example:
        for fact in cagbert.explain("周末想去泰山", store="store").facts:
            print(fact["predicate"], fact["object"], fact["outcome"])
    """

    facts: list[dict[str, Any]]
    marks: list[dict[str, Any]]
    links: list[dict[str, Any]]

    def _tables(self) -> dict[str, Rows]:
        marks = [mark | {"kinds": ", ".join(mark["kinds"])} for mark in self.marks]
        return {"Facts": self.facts, "Marks": marks, "Links": self.links}
