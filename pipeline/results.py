"""What the pipeline's steps return.

What a step returns.
"""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, Generic, TypeVar

from kg.errors import InputError
from pipeline.support import console

Place = TypeVar("Place", bound=str | None)
Rows = list[dict[str, Any]]
SHOWN_ROWS = 20


@dataclass(frozen=True, repr=False)
class Result(Generic[Place]):
    """It serves wherever its `path` does. It shows as its command's `summary`, and in a notebook as tables."""

    path: Place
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
        """By title."""
        return {}

    def _repr_html_(self) -> str:
        title = type(self).__name__.removesuffix("Result") + (f" in {self.path}" if self.path else "")
        tables = "".join(_as_html(caption, rows) for caption, rows in self._tables().items() if rows)
        summary = (
            f"<details{'' if tables else ' open'}><summary>Summary</summary><pre>{escape(self.summary)}</pre></details>"
        )
        # These classes keep Jupyter from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{tables}{summary}</div>'


def rows_of(table: list[list[str]]) -> Rows:
    """From a header and the lines below it, as `console.table` takes them."""
    return [dict(zip(table[0], line, strict=True)) for line in table[1:]]


def _as_html(caption: str, rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows[:SHOWN_ROWS] for column in row))
    head = "".join(f"<th>{escape(column.replace('_', ' '))}</th>" for column in columns)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(_cell(row.get(column)))}</td>" for column in columns) + "</tr>"
        for row in rows[:SHOWN_ROWS]
    )
    caption += f" (the first {SHOWN_ROWS})" * (len(rows) > SHOWN_ROWS)
    return f"<table><caption>{escape(caption)}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else console.score(value)
    return "" if value is None else console.shorten(str(value), 200)


@dataclass(frozen=True, repr=False)
class StoreResult(Result[str]):
    """`dropped` counts the triples that were left out, by reason."""

    triples: int
    entities: int
    aliases: int
    dropped: dict[str, int]

    def _tables(self) -> dict[str, Rows]:
        sizes = {"triples": self.triples, "entities": self.entities, "aliases": self.aliases}
        return {"Graph": [sizes], "Dropped": [{"reason": why, "triples": count} for why, count in self.dropped.items()]}


@dataclass(frozen=True, repr=False)
class ShardsResult(Result[str]):
    """`splits` has each one's `rows`, `rejected`, and the manifest's other counts. With no graph, `store` is None."""

    store: str | None
    task: str
    labels: list[str]
    splits: dict[str, dict[str, int]]
    warnings: list[str]

    def _tables(self) -> dict[str, Rows]:
        shown = ("rows", "rejected", "rows_with_facts", "facts", "rows_truncated")
        splits = [{"split": name, **{key: counts[key] for key in shown}} for name, counts in self.splits.items()]
        return {f"Task: {self.task}": splits, "Warnings": [{"warning": warning} for warning in self.warnings]}


@dataclass(frozen=True, repr=False)
class Explanation(Result[None]):
    """A row for each candidate fact, with its `score` and `outcome`; and one for each mark, with its `kinds`."""

    facts: list[dict[str, Any]]
    marks: list[dict[str, Any]]

    def _tables(self) -> dict[str, Rows]:
        return {"Facts": self.facts, "Marks": [mark | {"kinds": ", ".join(mark["kinds"])} for mark in self.marks]}
