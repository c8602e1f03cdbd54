"""What the pipeline's steps return."""

from dataclasses import dataclass
from typing import Any

from kg.support.results import Result, Rows


@dataclass(frozen=True, repr=False)
class Store(Result[str]):
    """`dropped` counts the triples that were left out, by reason."""

    triples: int
    entities: int
    aliases: int
    dropped: dict[str, int]

    def _tables(self) -> dict[str, Rows]:
        sizes = {"triples": self.triples, "entities": self.entities, "aliases": self.aliases}
        return {"Graph": [sizes], "Dropped": [{"reason": why, "triples": count} for why, count in self.dropped.items()]}


@dataclass(frozen=True, repr=False)
class Shards(Result[str]):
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
