"""What the functions return. Each serves wherever its folder's path does, and shows as its command's summary."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, repr=False)
class Result:
    path: str
    summary: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return self.summary

    def __truediv__(self, name: str) -> Path:
        return Path(self.path, name)


@dataclass(frozen=True, repr=False)
class Shards(Result):
    store: str
    task: str
    labels: list[str]
    splits: dict[str, dict[str, int]]  # Each one's `rows`, `rejected`, and the other counts of the manifest.
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class Run(Result):
    metrics: dict[str, Any]  # As metrics.json.


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    views: dict[str, Any]  # As in comparison.json.
    run_to_use: str | None


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    scores: dict[str, float]
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
