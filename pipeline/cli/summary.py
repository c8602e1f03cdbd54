"""What the commands say when they finish."""

import posixpath

from kg.support import console
from pipeline.jobs.dataset.build import Outcome
from pipeline.jobs.graph.build import Graph, describe_dropped
from pipeline.settings import TASKS, UNLABELLED
from pipeline.shards.manifest import REJECTED, REPORT, Manifest
from pipeline.storage import fs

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
