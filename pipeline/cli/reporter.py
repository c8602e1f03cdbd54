"""What `inject` came to."""

from pipeline.cli import summary
from pipeline.cli.outcomes import Outcomes
from pipeline.jobs.dataset.build import Outcome
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.jobs.graph.build import Graph
from pipeline.jobs.graph.plan import GraphPlan
from pipeline.results import Shards


class Reporter(Outcomes):
    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        super().__init__("dataset", as_json, quiet)
        self._about_graph, self.values["graph"] = "", None

    def add_graph(self, graph: Graph | None) -> None:
        if graph:
            counts = {name: getattr(graph.info, name) for name in ("triples", "entities", "dropped", "seconds")}
            status = "up to date" if graph.reused else "written"
            self.values["graph"] = {"store": graph.folder, "status": status, **counts}
            summary.warn_about_graph(graph)
        self._about_graph = summary.describe_graph(graph) if graph else summary.NO_GRAPH
        self.say(self._about_graph)

    def add_graph_plan(self, plan: GraphPlan | None) -> None:
        if not plan:
            self.say(summary.NO_GRAPH)
            return
        reasons = [plan.stale] if plan.stale else []
        self.values["graph"] = {"store": plan.folder, "status": _state(reasons), "reasons": reasons}
        self.say(f"Store      {plan.folder}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons))

    def add_plan(self, job: DatasetJob, reasons: list[str]) -> None:
        text = f"Shards     {job.dataset.output}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons)
        self.add(job, text, status=_state(reasons), reasons=reasons)

    def add_outcome(self, job: DatasetJob, outcome: Outcome) -> Shards:
        manifest, folder = outcome.manifest, job.dataset.output
        summary.warn_about(folder, manifest)
        described = summary.describe_dataset(folder, outcome)
        splits = {
            name: {"rows": split.rows, "rejected": split.rejected, **split.counts}
            for name, split in manifest.splits.items()
        }
        copied = ("fingerprint", "task", "labels", "seconds", "overlap", "warnings")
        self.add(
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


def _state(reasons: list[str]) -> str:
    return "stale" if reasons else "up to date"
