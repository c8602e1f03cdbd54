"""What the steps that make or use a run return."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.results import SHOWN_ROWS, Result, Rows
from training.tasks.metrics import scores_by_title


@dataclass(frozen=True, repr=False)
class RunResult(Result[str]):
    """`metrics` is the content of its metrics.json."""

    metrics: dict[str, Any]

    def _tables(self) -> dict[str, Rows]:
        scores = [{"split": title, **found} for title, found in scores_by_title(self.metrics).items()]
        return {"Scores": scores, "Seconds": [self.metrics["seconds"]]}


@dataclass(frozen=True, repr=False)
class Comparison(Result[str]):
    """`views` is as in its comparison.json. `table` has the rows of the summary's table."""

    views: dict[str, Any]
    run_to_use: str | None
    table: Rows

    def _tables(self) -> dict[str, Rows]:
        return {"Views": self.table}


@dataclass(frozen=True, repr=False)
class Evaluation(Result[str | None]):
    """`mistakes` has the rows of errors.csv, the worst first. The others are as in evaluation.json."""

    scores: dict[str, float]
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: pa.Table
    links: dict[str, Any] | None = None
    calibration: dict[str, Any] | None = None

    def _tables(self) -> dict[str, Rows]:
        labels = [{"label": label, **scores} for label, scores in self.labels.items()]
        return {
            "Scores": [self.scores],
            "Labels": labels,
            "Links": [{"type": name, **scores} for name, scores in self.links["types"].items()] if self.links else [],
            "Precision against coverage": self.calibration["coverage"] if self.calibration else [],
            "Mistakes": self.mistakes[: SHOWN_ROWS + 1].to_pylist(),
        }


@dataclass(frozen=True, repr=False)
class ExportResult(Result[str]):
    """`path` is the ONNX file. `checked` says how far it agrees with torch, and `table` sets the two side by side."""

    checked: dict[str, Any]
    table: Rows

    def _tables(self) -> dict[str, Rows]:
        return {"Beside torch": self.table}


@dataclass(frozen=True, repr=False)
class Predictions(Result[str | None]):
    """`files` are those that were written, or a folder's parts, in input order."""

    rows: int
    files: list[str]
