"""What a command's jobs came to: printed as it goes for a person, or at the end as JSON for a scheduler."""

import contextlib
import json
import posixpath
import re
import traceback
from collections.abc import Iterator
from typing import Any, Protocol

from kg.errors import CagbertError
from kg.predicates import gives_type
from pipeline.jobs.config import SINGULAR
from pipeline.jobs.dataset.build import Outcome, rejected_examples
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.jobs.graph import Graph, GraphPlan, describe_dropped
from pipeline.results import ShardsResult
from pipeline.settings import TASKS, UNLABELLED
from pipeline.shards import REJECTED, REPORT, Manifest
from pipeline.storage import fs
from pipeline.support import cli, console

_NO_GRAPH = "Graph      none, so the shards are for a plain baseline. Give --kg or --store to add facts."
_KINDS_OFFERED = 6
_COLUMNS = ("split", "rows", "rejected", "coverage", "facts per row", "truncated", "no room")
_COLUMNS_WITHOUT_GRAPH = ("split", "rows", "rejected", "truncated")


class Job(Protocol):
    @property
    def name(self) -> str:
        """Its name in jobs.toml. Without that file, it is empty."""

    @property
    def output(self) -> str: ...


class Outcomes:
    """Collects the outcomes of a command's jobs. `group` is that of their tables in a jobs.toml, such as "datasets".

    If it is `quiet`, nothing is printed and a failure is raised.
    """

    def __init__(self, group: str, as_json: bool = False, quiet: bool = False) -> None:
        self._group = group
        self._as_json = as_json
        self._quiet = quiet
        self._jobs: dict[str, list[dict[str, Any]]] = {group: []}
        self._said: list[str] = []
        self.last_status = ""
        self._command_fields: dict[str, Any] = {}  # What the JSON says beside its list of jobs.
        self._failure_statuses: set[int] = set()

    def begin(self, group: str) -> None:
        """The jobs that follow are of this group."""
        self._group = group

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
            if job and job.name:
                console.error(f"{job.name}: {message}")
            else:
                console.error(message)
            self._failure_statuses.add(cli.status_of(failure))
            if job:
                self.add(job, "", status="failed", error=message)
            else:
                self._command_fields["error"] = message

    def add(self, job: Job, text: str, **fields: Any) -> None:
        """Print `text` about a job, and keep its `fields` for the JSON."""
        self.last_status = fields["status"]
        if self._group not in SINGULAR:  # It is the graph, of which there is one.
            self._command_fields[self._group] = fields
            return
        self._jobs.setdefault(self._group, []).append({"name": job.name or None, "output": job.output, **fields})
        if text and job.name:
            self._say(f"\n{SINGULAR[self._group].title():<10} {job.name}\n{text}")
        elif text:
            self._say(text)

    def as_json(self) -> dict[str, Any]:
        return {"ok": not self._failure_statuses, **self._command_fields, **self._jobs}

    def text(self) -> str:
        return "\n".join(self._said)

    def finish(self) -> int:
        """Print what is left, and return the exit status: 2 if every failure was bad input, and 1 if any was not."""
        for group, jobs in self._jobs.items():
            failed = [job["name"] for job in jobs if job["status"] == "failed"]
            if failed and len(jobs) > 1:
                console.error(f"{len(failed)} of {len(jobs)} {group} failed: {console.listed(failed, 20)}")
        if self._as_json:
            print(json.dumps(self.as_json()))
        return min(self._failure_statuses, default=0)

    def _say(self, text: str) -> None:
        self._said.append(console.printable(text))
        if not (self._as_json or self._quiet):
            with contextlib.suppress(BrokenPipeError):  # The job goes on though nobody reads.
                print(self._said[-1], flush=True)


class Reporter(Outcomes):
    """The outcomes of a command that has a graph, and then datasets and maybe other jobs."""

    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        super().__init__("datasets", as_json, quiet)
        self._command_fields["graph"] = None
        self._store: str | None = None
        self._graph_summary = _NO_GRAPH

    def add_graph(self, graph: Graph | None) -> None:
        if graph:
            self._command_fields["graph"] = {
                "store": graph.folder,
                "status": "up to date" if graph.reused else "written",
                "triples": graph.info.triples,
                "entities": graph.info.entities,
                "dropped": graph.info.dropped,
                "seconds": graph.info.seconds,
            }
            self.last_status = self._command_fields["graph"]["status"]
            warn_about_graph(graph)
            self._store = graph.folder
            self._graph_summary = describe_graph(graph)
        self._say(self._graph_summary)

    def add_outcome(self, job: DatasetJob, outcome: Outcome) -> ShardsResult:
        manifest = outcome.manifest
        _warn_about_dataset(job.output, manifest)
        summary = _describe_dataset(job.output, outcome)
        splits = {
            name: {"rows": split.rows, "rejected": split.rejected, **split.counts}
            for name, split in manifest.splits.items()
        }
        self.add(
            job,
            summary,
            status="written" if outcome.reasons else "up to date",
            reasons=outcome.reasons,
            shards_written=outcome.units,
            fingerprint=manifest.fingerprint,
            task=manifest.task,
            labels=manifest.labels,
            seconds=manifest.seconds,
            overlap=manifest.overlap,
            warnings=manifest.warnings,
            splits=splits,
        )
        summary = f"{self._graph_summary}\n{summary}"
        return ShardsResult(job.output, summary, self._store, manifest.task, manifest.labels, splits, manifest.warnings)

    def add_graph_plan(self, plan: GraphPlan | None) -> None:
        """Say whether a dry run found the store stale, and why."""
        if not plan:
            self._say(_NO_GRAPH)
            return
        reasons = [plan.stale] if plan.stale else []
        self._command_fields["graph"] = {"store": plan.folder, "status": _status(reasons), "reasons": reasons}
        self.last_status = _status(reasons)
        self._say(f"Store      {plan.folder}: {_status_and_reasons(reasons)}")

    def add_plan(self, job: Job, reasons: list[str]) -> None:
        """Say whether a dry run found a job's output stale, and why."""
        label = "Shards" if self._group == "datasets" else "Output"
        text = f"{label:<10} {job.output}: {_status_and_reasons(reasons)}"
        self.add(job, text, status=_status(reasons), reasons=reasons)


def _status(reasons: list[str]) -> str:
    return "stale" if reasons else "up to date"


def _status_and_reasons(reasons: list[str]) -> str:
    return "\n  ".join([_status(reasons), *reasons])


def warn_about_graph(graph: Graph) -> None:
    for source in graph.info.sources:
        if source["doubt"]:
            console.warn(f"{source['name']}: its {source['doubt']}")


def describe_graph(graph: Graph) -> str:
    info = graph.info
    size = f"{console.counted(info.triples, 'triple')} about {console.counted(info.entities, 'entity', 'entities')}"
    if info.aliases:
        size += f", with {console.counted(info.aliases, 'alias', 'aliases')}"
    lines = [f"Graph      {size}"]
    lines += _how_files_were_read([(source["name"], source["detected"]) for source in info.sources])
    first_facts = [source["first"] for source in info.sources if source["first"]]
    if first_facts:
        lines.append(f"First fact {first_facts[0]}")
    if info.dropped:
        lines.append(f"Dropped    {describe_dropped(info.dropped)}")
    work_done = f"built in {info.seconds:.3f} s"
    if graph.reused:
        work_done = f"reused; {work_done}"
    lines.append(f"Store      {graph.folder} ({work_done})")
    return console.printable("\n".join(lines))


def _how_files_were_read(files: list[tuple[str, str]]) -> list[str]:
    """A line for each group of files that were read alike. `files` has each one's name, and what was detected."""
    alike: dict[str, list[str]] = {}
    for name, detected in dict.fromkeys(files):
        alike.setdefault(detected, []).append(name)
    return [f"Read       {console.listed(names, 3)}: {detected}" for detected, names in alike.items()]


def _warn_about_dataset(folder: str, manifest: Manifest) -> None:
    rejected = manifest.total("rejected")
    if rejected:
        first = rejected_examples(manifest.sources)[0]
        console.warn(f"{rejected:,} of the rows can't be read; see {fs.join(folder, REJECTED)}\nThe first is {first}")
    for warning in manifest.warnings:
        console.warn(warning)


def _describe_dataset(folder: str, outcome: Outcome) -> str:
    manifest = outcome.manifest
    task = manifest.task
    if not _has_scores(manifest):
        task += f"; labels: {console.listed(manifest.labels, 10) or 'none'}"
    lines = [f"Task       {task}"]
    lines += _how_files_were_read([(posixpath.basename(source.path), source.detected) for source in manifest.sources])
    first_rows = [receipt["first"] for source in manifest.sources for receipt in source.units if receipt["first"]]
    if first_rows:
        lines.append(f"First row  {first_rows[0]}")
    lines.append(f"Tokenizer  {manifest.tokenizer}")
    lines.append(f"Shards     {folder} ({_shards_written(outcome)})")
    lines += ["", _table_of_splits(manifest), ""]
    if "train" in manifest.splits and "test" in manifest.splits:
        share = manifest.overlap / manifest.splits["test"].rows
        lines.append(f"Overlap    {manifest.overlap:,} test texts ({share:.1%}) also occur in train")
    held_out = manifest.total("rows_held_out")
    if held_out:
        lines.append(f"Held out   {held_out:,} unlabelled texts are left out, since they are also in dev or test")
    lines.append(f"Report     {fs.join(folder, REPORT)}")
    lines.append(f"Seconds    {_describe_seconds(manifest.seconds)}")
    command = _train_command(folder, manifest)
    if command:
        lines.append(f"Next       {command}")
    return console.printable("\n".join(lines))


def _has_scores(manifest: Manifest) -> bool:
    """Whether its rows have scores, as in regression, and not labels."""
    return TASKS[manifest.task].labels == "score"


def _shards_written(outcome: Outcome) -> str:
    if not outcome.reasons:
        return "up to date; nothing was rewritten"
    shards = sum(len(split.files) for split in outcome.manifest.splits.values())
    reused = shards - outcome.units
    if reused:
        return f"{outcome.units:,} written, {reused:,} reused"
    return f"{outcome.units:,} written"


def _table_of_splits(manifest: Manifest) -> str:
    columns = _COLUMNS if manifest.graph else _COLUMNS_WITHOUT_GRAPH
    rows = [list(columns)]
    for name, split in manifest.splits.items():
        cells = {
            "split": name,
            "rows": f"{split.rows:,}",
            "rejected": f"{split.rejected:,}",
            "coverage": f"{split.counts['rows_with_facts'] / split.rows:.1%}",
            "facts per row": f"{split.counts['facts'] / split.rows:.2f}",
            "truncated": f"{split.counts['rows_truncated']:,}",
            "no room": f"{split.counts['rows_without_room']:,}",
        }
        rows.append([cells[column] for column in columns])
    return console.table(rows)


def _describe_seconds(seconds: dict[str, float]) -> str:
    text = f"graph {seconds['graph']:.3f}, injection {seconds['injection']:.3f}"
    if seconds["compiling"]:
        text += f"; and {seconds['compiling']:.3f} compiling kernels, which a machine does once"
    return text


def _train_command(folder: str, manifest: Manifest) -> str | None:
    """The command that trains on these shards. None if they have nothing to learn from."""
    name = folder.rstrip("/")
    if fs.is_remote(folder):
        name = posixpath.basename(name)
    words = ["--shards", folder, "--output", f"{name}-run"]
    if "train" in manifest.splits and (manifest.labels or _has_scores(manifest)):
        return console.command("train", *words)
    if UNLABELLED not in manifest.splits or not manifest.graph:
        return None
    kinds = [kind.partition(": ") for kind in manifest.graph["kinds"]]
    types = [kind for kind in kinds if gives_type(kind[0])] or kinds
    labels = {label.casefold(): label for label in manifest.labels}  # Those of a split that is only scored.
    pairs = []
    for predicate, _, name in types[:_KINDS_OFFERED]:
        label = labels.get(name.casefold()) or re.sub("[,，=]", "", name)
        pairs.append(f"{predicate}: {name}={label}")
    return console.command("train", *words, "--kind-labels", ",".join(pairs)) if pairs else None
