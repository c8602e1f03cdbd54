"""What `inject` came to: printed as it goes for a person, or at the end as JSON for a scheduler."""

import contextlib
import json
import traceback
from collections.abc import Iterator
from typing import Any

from kg.errors import CagbertError
from kg.support import cli, console
from pipeline.cli import summary
from pipeline.jobs.dataset.build import Outcome
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.jobs.graph.build import Graph
from pipeline.jobs.graph.plan import GraphPlan
from pipeline.results import Shards


class Reporter:
    """If it is `quiet`, for a program, nothing is printed and a failure is raised."""

    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        self._as_json, self._quiet = as_json, quiet
        self._about_graph = ""
        self.values: dict[str, Any] = {"graph": None, "datasets": []}
        self._statuses: set[int] = set()

    @contextlib.contextmanager
    def catching(self, job: DatasetJob | None = None) -> Iterator[None]:
        """Record a failure of one dataset, or of the whole job, and go on."""
        try:
            yield
        except Exception as failure:
            if self._quiet:
                raise
            if not isinstance(failure, CagbertError | OSError | MemoryError):
                if not job:
                    raise
                traceback.print_exc()  # A fault of ours, which still mustn't stop the other datasets.
            message = cli.message_of(failure)
            console.error(f"{job.name}: {message}" if job and job.name else message)
            self._statuses.add(cli.status_of(failure))
            if job:
                self._add(job, "", status="failed", error=message)
            else:
                self.values["error"] = message

    def add_graph(self, graph: Graph | None) -> None:
        if graph:
            counts = {name: getattr(graph.info, name) for name in ("triples", "entities", "dropped", "seconds")}
            status = "up to date" if graph.reused else "written"
            self.values["graph"] = {"store": graph.folder, "status": status, **counts}
            summary.warn_about_graph(graph)
        self._about_graph = summary.describe_graph(graph) if graph else summary.NO_GRAPH
        self._say(self._about_graph)

    def add_graph_plan(self, plan: GraphPlan | None) -> None:
        if not plan:
            self._say(summary.NO_GRAPH)
            return
        reasons = [plan.stale] if plan.stale else []
        self.values["graph"] = {"store": plan.folder, "status": _state(reasons), "reasons": reasons}
        self._say(f"Store      {plan.folder}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons))

    def add_plan(self, job: DatasetJob, reasons: list[str]) -> None:
        text = f"Shards     {job.dataset.output}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons)
        self._add(job, text, status=_state(reasons), reasons=reasons)

    def add_outcome(self, job: DatasetJob, outcome: Outcome) -> Shards:
        manifest, folder = outcome.manifest, job.dataset.output
        summary.warn_about(folder, manifest)
        described = summary.describe_dataset(folder, outcome)
        splits = {
            name: {"rows": split.rows, "rejected": split.rejected, **split.counts}
            for name, split in manifest.splits.items()
        }
        copied = ("fingerprint", "task", "labels", "seconds", "overlap", "warnings")
        self._add(
            job,
            described,
            status="written" if outcome.reasons else "up to date",
            reasons=outcome.reasons,
            shards_written=outcome.units,
            **{name: getattr(manifest, name) for name in copied},
            splits=splits,
        )
        store, whole_summary = (self.values["graph"] or {}).get("store"), f"{self._about_graph}\n{described}"
        return Shards(folder, whole_summary, store, manifest.task, manifest.labels, splits, manifest.warnings)

    def finish(self) -> int:
        """The exit status: 2 if every failure was bad input, and 1 if any was something else."""
        datasets = self.values["datasets"]
        failed = [dataset["name"] for dataset in datasets if dataset["status"] == "failed"]
        if failed and len(datasets) > 1:
            console.error(f"{len(failed)} of {len(datasets)} datasets failed: {console.listed(failed, 20)}")
        if self._as_json:
            print(json.dumps({"ok": not self._statuses, **self.values}))
        return min(self._statuses, default=0)

    def _add(self, job: DatasetJob, text: str, **values: Any) -> None:
        self.values["datasets"].append({"name": job.name or None, "output": job.dataset.output, **values})
        if text:
            self._say(f"\nDataset    {job.name}\n{text}" if job.name else text)

    def _say(self, text: str) -> None:
        if not (self._as_json or self._quiet):
            with contextlib.suppress(BrokenPipeError):  # The job goes on though nobody reads.
                print(console.printable(text), flush=True)


def _state(reasons: list[str]) -> str:
    return "stale" if reasons else "up to date"
