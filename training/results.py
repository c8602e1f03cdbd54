"""What the steps that make or use a run return."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.results import SHOWN_ROWS, Result, Rows
from training.tasks.metrics import scores_by_title


@dataclass(frozen=True, repr=False)
class RunResult(Result[str]):
    """The run that `train` or `distill` made. `metrics` is the content of its metrics.json.

    Example:
        run = cagbert.train("shards", output="run", layers=2, epochs=4)
        print(run.metrics["dev"], run.metrics["best_epoch"])
    """

    metrics: dict[str, Any]

    def _tables(self) -> dict[str, Rows]:
        by_split = [{"split": title, **scores} for title, scores in scores_by_title(self.metrics).items()]
        return {"Scores": by_split, "Seconds": [self.metrics["seconds"]]}


@dataclass(frozen=True, repr=False)
class Comparison(Result[str]):
    """What `compare` found. `views` is as in its comparison.json, and `table` has the rows of the summary's table.

    Example:
        comparison = cagbert.compare("shards", output="compared", quick=True)
        print(list(comparison.views), comparison.table)
    """

    views: dict[str, Any]
    run_to_use: str | None
    table: Rows

    def _tables(self) -> dict[str, Rows]:
        return {"Views": self.table}


@dataclass(frozen=True, repr=False)
class Evaluation(Result[str | None]):
    """What `evaluate` found. `mistakes` has the rows of errors.csv, the worst first. The rest is evaluation.json's.

    Example:
        evaluation = cagbert.evaluate("run", "posts.csv")
        print(evaluation.scores["accuracy"], evaluation.mistakes["text"])
    """

    scores: dict[str, float]
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: pa.Table
    links: dict[str, Any] | None = None
    calibration: dict[str, Any] | None = None
    methods: dict[str, dict[str, float]] | None = None  # A search's scores, and those of its parts alone.

    def _tables(self) -> dict[str, Rows]:
        tables: dict[str, Rows] = {"Scores": [self.scores]}
        if self.methods:
            tables["Scores"] = [{"method": method, **scores} for method, scores in self.methods.items()]
        tables["Labels"] = [{"label": label, **scores} for label, scores in self.labels.items()]
        if self.links:
            tables["Links"] = [{"type": name, **scores} for name, scores in self.links["types"].items()]
        if self.calibration:
            tables["Precision against coverage"] = self.calibration["coverage"]
        # One more row than is shown makes the caption say that these are only the first.
        tables["Mistakes"] = self.mistakes[: SHOWN_ROWS + 1].to_pylist()
        return tables


@dataclass(frozen=True, repr=False)
class ExportResult(Result[str]):
    """The ONNX file that `export` wrote. `checked` says how far it agrees with torch, and `table` compares the two.

    Example:
        export = cagbert.export("student")
        print(export.path, export.checked["same_answers"])
    """

    checked: dict[str, Any]
    table: Rows

    def _tables(self) -> dict[str, Rows]:
        return {"Beside torch": self.table}


@dataclass(frozen=True, repr=False)
class Predictions(Result[str | None]):
    """What `predict` or `search` wrote. `files` has the one file, or a folder's parts in input order.

    Example:
        predictions = cagbert.predict("run", "posts.csv", output_dir="predicted")
        print(predictions.rows, predictions.files)
    """

    rows: int
    files: list[str]


@dataclass(frozen=True, repr=False)
class IndexResult(Result[str]):
    """The index that `index` made. `embedded` counts the texts that its model read, and `reasons` say why it was stale.

    Example:
        index = cagbert.index("faq.csv", output="faq-index")
        print(index.entries, index.embedded)
    """

    entries: int
    embedded: int
    reasons: list[str]


@dataclass(frozen=True, repr=False)
class Counts(Result[str]):
    """What `count` wrote. `entries` and `new_names` have the rows of the files of those names.

    Example:
        counts = cagbert.count("tagged.jsonl", output="counts")
        print(counts.entries[0]["name"], counts.entries[0]["mentions"], counts.documents)
    """

    documents: int
    entries: Rows
    new_names: Rows

    def _tables(self) -> dict[str, Rows]:
        return {"Entries": self.entries, "New names": self.new_names}


@dataclass(frozen=True, repr=False)
class JobsResult(Result[str]):
    """What `run` did. `report` is what its --json prints, and `ok` says that no table failed.

    Example:
        night = cagbert.run("jobs.toml", dry_run=True)
        print(night.ok, [dataset["status"] for dataset in night.report["datasets"]])
    """

    ok: bool
    report: dict[str, Any]
