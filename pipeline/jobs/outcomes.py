"""What a command's jobs came to: printed as it goes for a person, or at the end as JSON for a scheduler.

What the commands say when they finish.

What `inject` came to.
"""

import contextlib
import json
import posixpath
import traceback
from collections.abc import Iterator
from typing import Any, Protocol

from kg.errors import CagbertError
from pipeline.jobs.dataset.build import Outcome
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.jobs.graph import Graph, GraphPlan, describe_dropped
from pipeline.results import ShardsResult
from pipeline.settings import TASKS, UNLABELLED
from pipeline.shards import REJECTED, REPORT, Manifest
from pipeline.storage import fs
from pipeline.support import cli, console


class Job(Protocol):
    @property
    def name(self) -> str:
        """As in jobs.toml, or empty."""

    @property
    def output(self) -> str: ...


class Outcomes:
    """`kind` names one job, such as "dataset". If it is `quiet`, nothing is printed and a failure is raised."""

    def __init__(self, kind: str, as_json: bool = False, quiet: bool = False) -> None:
        self._kind, self._as_json, self._quiet = kind, as_json, quiet
        self._jobs: list[dict[str, Any]] = []
        self.values: dict[str, Any] = {}
        self._statuses: set[int] = set()

    @contextlib.contextmanager
    def catching(self, job: Job | None = None) -> Iterator[None]:
        """Record a failure of one job, or of the whole command, and go on."""
        try:
            yield
        except Exception as failure:
            if self._quiet:
                raise
            if not isinstance(failure, CagbertError | OSError | MemoryError):
                if not job:
                    raise
                traceback.print_exc()  # A fault of ours, which still mustn't stop the other jobs.
            message = cli.message_of(failure)
            console.error(f"{job.name}: {message}" if job and job.name else message)
            self._statuses.add(cli.status_of(failure))
            if job:
                self.add(job, "", status="failed", error=message)
            else:
                self.values["error"] = message

    def add(self, job: Job, text: str, **values: Any) -> None:
        self._jobs.append({"name": job.name or None, "output": job.output, **values})
        if text:
            self.say(f"\n{self._kind.title():<10} {job.name}\n{text}" if job.name else text)

    def say(self, text: str) -> None:
        if not (self._as_json or self._quiet):
            with contextlib.suppress(BrokenPipeError):  # The job goes on though nobody reads.
                print(console.printable(text), flush=True)

    def finish(self) -> int:
        """The exit status: 2 if every failure was bad input, and 1 if any was something else."""
        failed = [job["name"] for job in self._jobs if job["status"] == "failed"]
        if failed and len(self._jobs) > 1:
            console.error(f"{len(failed)} of {len(self._jobs)} {self._kind}s failed: {console.listed(failed, 20)}")
        if self._as_json:
            print(json.dumps({"ok": not self._statuses, **self.values, f"{self._kind}s": self._jobs}))
        return min(self._statuses, default=0)


NO_GRAPH = "Graph      none, so the shards are for a plain baseline. Give --kg or --store to add facts."


def warn_about_graph(graph: Graph) -> None:
    for source in graph.info.sources:
        if source.get("doubt"):
            console.warn(f"{source['name']}: its {source['doubt']}")


def describe_graph(graph: Graph) -> str:
    info = graph.info
    lines = [
        f"Graph      {info.triples:,} triples about {info.entities:,} entities"
        + f", with {info.aliases:,} aliases" * bool(info.aliases)
    ]
    lines += _detected([(source["name"], source["detected"]) for source in info.sources])
    lines += [f"First fact {source['first']}" for source in info.sources if source.get("first")][:1]
    if info.dropped:
        lines.append(f"Dropped    {describe_dropped(info.dropped)}")
    lines.append(f"Store      {graph.folder} ({'reused; ' if graph.reused else ''}built in {info.seconds:.3f} s)")
    return console.printable("\n".join(lines))


def describe_dataset(folder: str, outcome: Outcome) -> str:
    manifest = outcome.manifest
    rows = [["split", "rows", "rejected", "coverage", "facts per row", "truncated", "no room"]]
    for name, split in manifest.splits.items():
        counts = split.counts
        coverage, facts = counts["rows_with_facts"] / split.rows, counts["facts"] / split.rows
        cut = [f"{counts[key]:,}" for key in ("rows_truncated", "rows_without_room")]
        rows.append([name, f"{split.rows:,}", f"{split.rejected:,}", f"{coverage:.1%}", f"{facts:.2f}", *cut])
    if not manifest.graph:
        rows = [[*row[:3], row[5]] for row in rows]  # The other columns are about facts.
    firsts = [unit.get("first") for source in manifest.sources for unit in source.units]
    scored = TASKS[manifest.task].labels == "score"
    lines = [
        f"Task       {manifest.task}"
        + ("" if scored else f"; labels: {console.listed(manifest.labels, 10) or 'none'}"),
        *_detected([(posixpath.basename(source.path), source.detected) for source in manifest.sources]),
        *[f"First row  {first}" for first in firsts if first][:1],
        f"Tokenizer  {manifest.tokenizer}",
        f"Shards     {folder} ({_work_done(outcome)})",
        "",
        console.table(rows),
        "",
    ]
    if {"train", "test"} <= manifest.splits.keys():
        share = manifest.overlap / manifest.splits["test"].rows
        lines.append(f"Overlap    {manifest.overlap:,} test texts ({share:.1%}) also occur in train")
    if held_out := manifest.total("rows_held_out"):
        lines.append(f"Held out   {held_out:,} unlabelled texts are left out, since they are also in dev or test")
    lines.append(f"Report     {fs.join(folder, REPORT)}")
    lines.append(f"Seconds    graph {manifest.seconds['graph']:.3f}, injection {manifest.seconds['injection']:.3f}")
    if compiling := manifest.seconds.get("compiling"):
        lines[-1] += f"; and {compiling:.3f} compiling kernels, which a machine does once"
    has_labels = "train" in manifest.splits and (manifest.labels or scored)
    if has_labels or (UNLABELLED in manifest.splits and manifest.graph):
        run = f"{posixpath.basename(folder.rstrip('/')) if fs.is_remote(folder) else folder.rstrip('/')}-run"
        rules = () if has_labels else ("--kind-labels", "KIND=LABEL")
        lines.append(f"Next       {console.command('train', '--shards', folder, '--output', run, *rules)}")
    return console.printable("\n".join(lines))


def _detected(files: list[tuple[str, str]]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for name, detected in dict.fromkeys(files):
        alike.setdefault(detected, []).append(name)
    return [f"Read       {console.listed(names, 3)}: {detected}" for detected, names in alike.items()]


def _work_done(outcome: Outcome) -> str:
    if not outcome.reasons:
        return "up to date; nothing was rewritten"
    reused = sum(len(split.files) for split in outcome.manifest.splits.values()) - outcome.units
    return f"{outcome.units:,} written" + (f", {reused:,} reused" if reused else "")


def warn_about(folder: str, manifest: Manifest) -> None:
    if rejected := manifest.total("rejected"):
        examples = (
            (source.path, text) for source in manifest.sources for unit in source.units for text in unit["examples"]
        )
        first = ", ".join(next(examples))
        console.warn(f"{rejected:,} of the rows can't be read; see {fs.join(folder, REJECTED)}\nThe first is {first}")
    for warning in manifest.warnings:
        console.warn(warning)


class Reporter(Outcomes):
    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        super().__init__("dataset", as_json, quiet)
        self._about_graph, self.values["graph"] = "", None

    def add_graph(self, graph: Graph | None) -> None:
        if graph:
            counts = {name: getattr(graph.info, name) for name in ("triples", "entities", "dropped", "seconds")}
            status = "up to date" if graph.reused else "written"
            self.values["graph"] = {"store": graph.folder, "status": status, **counts}
            warn_about_graph(graph)
        self._about_graph = describe_graph(graph) if graph else NO_GRAPH
        self.say(self._about_graph)

    def add_graph_plan(self, plan: GraphPlan | None) -> None:
        if not plan:
            self.say(NO_GRAPH)
            return
        reasons = [plan.stale] if plan.stale else []
        self.values["graph"] = {"store": plan.folder, "status": _state(reasons), "reasons": reasons}
        self.say(f"Store      {plan.folder}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons))

    def add_plan(self, job: DatasetJob, reasons: list[str]) -> None:
        text = f"Shards     {job.dataset.output}: {_state(reasons)}" + "".join(f"\n  {reason}" for reason in reasons)
        self.add(job, text, status=_state(reasons), reasons=reasons)

    def add_outcome(self, job: DatasetJob, outcome: Outcome) -> ShardsResult:
        manifest, folder = outcome.manifest, job.dataset.output
        warn_about(folder, manifest)
        described = describe_dataset(folder, outcome)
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
        return ShardsResult(folder, whole_summary, store, manifest.task, manifest.labels, splits, manifest.warnings)


def _state(reasons: list[str]) -> str:
    return "stale" if reasons else "up to date"
