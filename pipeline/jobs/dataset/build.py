"""Injecting a dataset: running the units that no earlier job finished, and writing the manifest."""

import posixpath
import time
from dataclasses import asdict, replace
from itertools import count
from typing import NamedTuple

from kg.errors import InputError
from pipeline.jobs import launcher
from pipeline.jobs.dataset import output_folder, totals
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.dataset.units import InjectorSpec, InjectUnit
from pipeline.jobs.graph.build import Graph
from pipeline.jobs.stage import run_stage
from pipeline.readers import chunks
from pipeline.reporting import diagnosis, report
from pipeline.reporting.report import sample_rows
from pipeline.settings import Runner
from pipeline.shards.manifest import REPORT, SIDECAR_FILES, TOKENIZER, Manifest, Source
from pipeline.storage import folders, fs
from pipeline.worker import Receipt

CHUNK_BYTES = 4 << 20
_BYTES_PER_WORKER = 24 << 20


class Outcome(NamedTuple):
    manifest: Manifest
    units: int  # How many ran.
    reasons: list[str]  # Why the output was stale.


def inject_dataset(plan: DatasetPlan, graph: Graph, runner: Runner) -> Outcome:
    """Bring the output up to date. If this fails or is killed, the earlier output stays whole."""
    with folders.lock(plan.folder) as check_lock:
        output_folder.restore(plan.folder)
        earlier = output_folder.inspect_output(plan.folder)
        reasons = plan.reasons(earlier)
        if earlier.manifest and not reasons:
            outcome = Outcome(earlier.manifest, 0, reasons)
        else:
            try:
                with launcher.head_start(runner, runner.workers_for(plan.size, _BYTES_PER_WORKER)):
                    outcome = Outcome(*_inject(plan, graph, earlier, runner), reasons)
            except InputError:  # Running again would fail again, so there is nothing to keep for resuming.
                output_folder.tidy(plan.folder)
                raise
            check_lock()
            output_folder.publish(plan.folder, outcome.manifest, earlier)
        output_folder.tidy(plan.folder)
    return outcome


def _inject(
    plan: DatasetPlan, graph: Graph, earlier: output_folder.PreviousOutput, runner: Runner
) -> tuple[Manifest, int]:
    started, work = time.perf_counter(), folders.work_folder(plan.folder)
    layout = plan.open()[0].layout
    settings = replace(plan.job.injection, task=layout.task)
    parts = {"tokenizer": plan.tokenizer, "settings": asdict(settings)}
    spec = InjectorSpec(plan.store, graph.info.fingerprint, fs.join(work, fs.fingerprint(parts)))
    fs.write_json(spec.path, parts)
    fs.write(fs.join(work, TOKENIZER), plan.tokenizer.encode())

    receipts = earlier.whole_units()
    sources, units = _plan_units(plan, spec, earlier, runner)
    todo = [unit for unit in units if unit.name not in receipts]
    made = run_stage("Injecting", todo, work, runner, _BYTES_PER_WORKER)
    _scale_to_wall_time(time.perf_counter() - started, made)
    receipts |= {receipt["name"]: receipt for receipt in made}
    sources = [replace(source, units=[receipts[unit["name"]] for unit in source.units]) for source in sources]

    splits = totals.splits_of(sources, plan.job.dataset.max_rejected)
    output_folder.gather_rejected(plan.folder, sources, earlier)
    described = {name: value for name, value in asdict(graph.info).items() if name not in ("seconds", "files")}
    cost = sum(unit["seconds"] for source in sources for unit in source.units)
    manifest = Manifest(
        fingerprint=plan.fingerprint,
        task=layout.task,
        texts=layout.columns.texts,
        labels=totals.labels_of(sources, layout.task, guessed=plan.job.injection.task is None),
        tokenizer=plan.tokenizer_name,
        settings=asdict(settings),
        graph={"store": plan.store, **described},
        seconds={"graph": graph.info.seconds, "injection": round(cost, 3)},
        splits=splits,
        overlap=totals.overlap(plan.folder, splits),
        inputs=plan.inputs,
        sources=sources,
        warnings=[],
        files={},
    )
    sample = sample_rows(plan.folder, manifest)
    manifest = replace(manifest, warnings=diagnosis.find_warnings(manifest, sample))
    page = report.render(manifest, sample, plan.tokenizer, output_folder.first_rejected(plan.folder))
    fs.write(fs.join(work, REPORT), page.encode(errors="replace"))
    return replace(manifest, files={name: fs.sha256(fs.join(work, name)) for name in SIDECAR_FILES}), len(todo)


def _plan_units(
    plan: DatasetPlan, spec: InjectorSpec, earlier: output_folder.PreviousOutput, runner: Runner
) -> tuple[list[Source], list[InjectUnit]]:
    """The sources, with only the names of their units; and the units of each file that had to be cut again."""
    folder, work = fs.absolute(plan.folder), folders.work_folder(plan.folder)
    whole = earlier.whole_units()
    known = {source.key: source.units for source in (earlier.manifest.sources if earlier.manifest else [])}
    common = [plan.inputs["rules"], spec.store_fingerprint, posixpath.basename(spec.path)]
    sources, units, taken = [], [], set[str]()
    for (split, path, digest), file in zip(plan.sources, plan.open(), strict=True):
        rules = [common, split, asdict(file.layout)]
        key = fs.fingerprint(rules, digest, repr(file.table.syntax), file.table.describe())[:16]
        names = [unit["name"] for unit in known.get(key, [])]
        if key not in known or not all(name in whole and name not in taken for name in names):
            names = []
            for index, chunk in enumerate(chunks.cut(file.table, work, CHUNK_BYTES, runner.needs_copy(path, work))):
                # Two copies of the same rows get a shard each.
                choices = (f"{index:05d}-{fs.fingerprint(rules, chunk.identity(), copy)[:16]}" for copy in count())
                names.append(next(name for name in choices if name not in taken))
                units.append(InjectUnit(names[-1], folder, split, chunk, file.layout, spec))
        taken.update(names)
        sources.append(Source(split, path, digest, file.describe(), key, [{"name": name} for name in names]))
    return sources, units


def _scale_to_wall_time(seconds: float, receipts: list[Receipt]) -> None:
    """Make the units that just ran account for the time on the clock, so that their cost can be reused with them."""
    fresh = [receipt for receipt in receipts if not receipt.pop("resumed", False)]
    total = sum(receipt["seconds"] for receipt in fresh)
    for receipt in fresh:
        receipt["seconds"] = round(seconds * receipt["seconds"] / total, 4)
