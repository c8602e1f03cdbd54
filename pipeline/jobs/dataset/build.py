"""Injecting a dataset: running the units that no earlier job finished, and adding their receipts up to a manifest."""

import posixpath
from collections import Counter
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from kg import kernels
from kg.errors import InputError
from kg.ragged import Array
from pipeline.jobs import launcher
from pipeline.jobs.dataset.negatives import SplitFiles, with_negatives
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.dataset.units import (
    REJECTED_EXAMPLES,
    InjectorSpec,
    InjectUnit,
    write_graph_names,
    write_held_out_hashes,
)
from pipeline.jobs.graph import Graph
from pipeline.jobs.parts import part_name, part_path
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import tables
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.labels import LabelRules, are_multilabel
from pipeline.readers.datasets.layouts import STATING_RIGHT
from pipeline.readers.formats import syntax
from pipeline.reporting import diagnosis, report
from pipeline.settings import RIGHT, SCORED, SPLITS, TASKS, UNLABELLED, RunnerSettings
from pipeline.shards import GRAPH_NAMES, REJECTED, REPORT, TOKENIZER, Manifest, ShardFile, Source, Split
from pipeline.storage import fs
from pipeline.support import console
from pipeline.worker import Receipt

CHUNK_BYTES = 4 << 20
_BYTES_PER_WORKER = 24 << 20
_REJECTED_ALWAYS_ALLOWED = 3  # A split may have so many unreadable rows, however small it is.


class Outcome(NamedTuple):
    manifest: Manifest
    units: int  # How many ran.
    reasons: list[str]  # Why the output was stale.


def inject_dataset(plan: DatasetPlan, graph: Graph | None, runner: RunnerSettings) -> Outcome:
    """Bring the plan's folder of shards up to date."""
    build = _ShardsBuild(plan, graph, runner)
    manifest = build.up_to_date()
    return Outcome(manifest, len(build.new_receipts), build.reasons)


class _ShardsBuild(Build[Manifest]):
    def __init__(self, plan: DatasetPlan, graph: Graph | None, runner: RunnerSettings) -> None:
        super().__init__(plan.output.path, runner)
        self._plan = plan
        self._graph = graph
        self.new_receipts: list[Receipt] = []

    def inspect(self) -> Manifest | None:
        self._plan.output.restore()
        self._earlier = self._plan.output.inspect()
        self.reasons = self._plan.reasons(self._earlier)
        if self.reasons:
            return None
        return self._earlier.manifest

    def run(self) -> Manifest:
        plan = self._plan
        stopwatch = kernels.Stopwatch()
        workers = self.runner.workers_for(plan.size, _BYTES_PER_WORKER)
        with launcher.head_start(self.runner, workers):
            files = self._open_files()
            layout = files[0][1].layout
            settings = asdict(plan.job.injection.for_task(layout.task))
            if not self._graph:
                settings["marks"] = False
            elif layout.columns.texts == 2:
                settings["links"] = plan.job.injection.marks is not False
            spec = self._write_spec(settings)
            sources = self._inject(files, spec)
            _scale_to_wall_time(self.new_receipts, stopwatch.working())
        if plan.job.dataset.split:
            sources = _without_empty_shares(sources)
        splits = _splits_of(sources, plan.job.dataset.max_rejected)
        first_rejected = plan.output.gather_rejected(sources, self._earlier)
        manifest = Manifest(
            fingerprint=plan.fingerprint,
            task=layout.task,
            texts=layout.columns.texts,
            labels=_labels_of(sources, layout.task, guessed=plan.job.injection.task is None),
            tokenizer=plan.tokenizer_name,
            settings=settings,
            graph=self._graph_fields(),
            seconds=self._seconds(sources, stopwatch.compiling()),
            splits=splits,
            overlap=_count_overlap(self.folder, splits),
            inputs=plan.inputs,
            sources=sources,
            warnings=[],
            files={},
            given=plan.given,
            right_label=RIGHT if layout.name in STATING_RIGHT else None,
        )
        return self._write_sidecars(manifest, spec, first_rejected)

    def commit(self, record: Manifest) -> None:
        self._plan.output.publish(record, self._earlier)

    def tidy(self) -> None:
        self._plan.output.tidy()

    def _open_files(self) -> SplitFiles:
        plan = self._plan
        files = [(split, file) for (split, _), file in zip(plan.files, plan.open(), strict=True)]
        return with_negatives(files, plan.job.dataset.negatives, plan.job.injection.task, lambda: plan.fingerprint)

    def _write_spec(self, settings: dict[str, Any]) -> InjectorSpec:
        content = {"tokenizer": self._plan.tokenizer, "settings": settings}
        path = fs.join(self.work, fs.fingerprint(content))
        fs.write_json(path, content)
        return InjectorSpec(self._plan.store, self._plan.inputs["graph"], path)

    def _inject(self, files: SplitFiles, spec: InjectorSpec) -> list[Source]:
        """Run the units that can't be reused. Returns the sources, with their units' receipts."""
        splits = [split for split, _ in files]
        if UNLABELLED not in splits or not any(split in SCORED for split in splits):
            return self._inject_files(files, spec, None)
        # The unlabelled split has to wait for the texts of dev and test.
        labelled = [(split, file) for split, file in files if split != UNLABELLED]
        unlabelled = [(split, file) for split, file in files if split == UNLABELLED]
        sources = self._inject_files(labelled, spec, None)
        scored_shards = []
        for source in sources:
            if source.split in SCORED:
                scored_shards += [part_path(source.split, receipt["name"]) for receipt in source.units]
        held_out = write_held_out_hashes(self.folder, scored_shards, self.work)
        return sources + self._inject_files(unlabelled, spec, held_out)

    def _inject_files(self, files: SplitFiles, spec: InjectorSpec, held_out: str | None) -> list[Source]:
        """Plan and run one stage, for these files and their splits."""
        reusable = self._earlier.reusable()
        shared_rules = [self._plan.inputs["rules"], spec.store_fingerprint, posixpath.basename(spec.path)]
        folder = fs.absolute(self.folder)
        planned = []
        units = []
        taken: set[str] = set()
        for split, file in files:
            rules = [shared_rules, split, asdict(file.layout), posixpath.basename(held_out or "")]
            # A first job cuts the file while it is still being hashed. A later one may not need to cut it at all.
            chunks = None if reusable.names else self._cut(file)
            digest = self._plan.digest_of[file.table.path]
            key = file.key(rules, digest)
            names = reusable.whole_file(key)
            if not names or taken.intersection(names):
                names = []
                for index, chunk in enumerate(chunks or self._cut(file)):
                    name = _free_name(index, rules, chunk, taken)
                    names.append(name)
                    if name not in reusable.receipts:
                        units.append(InjectUnit(name, folder, split, chunk, file.layout, spec, held_out))
            taken.update(names)
            planned.append((Source(split, file.table.path, digest, file.describe(), key, units=[]), names))

        new_receipts = run_stage("Injecting", units, self.work, self.runner, _BYTES_PER_WORKER)
        self.new_receipts += new_receipts
        receipts = dict(reusable.receipts) | {receipt["name"]: receipt for receipt in new_receipts}
        return [replace(source, units=[receipts[name] for name in names]) for source, names in planned]

    def _cut(self, file: DatasetFile) -> list[tables.Chunk]:
        needs_copy = self.runner.needs_copy(file.table.path, self.work)
        chunks = tables.cut(file.table, self.work, CHUNK_BYTES, needs_copy)
        self._plan.check_unchanged(file.table.path)  # Else other rows would pass for those of its hash.
        return chunks

    def _graph_fields(self) -> dict[str, Any] | None:
        """What the manifest keeps of the store's description."""
        if not self._graph:
            return None
        fields = {"store": self._plan.store, **asdict(self._graph.info)}
        del fields["seconds"], fields["files"]
        return fields

    def _seconds(self, sources: list[Source], compiling: float) -> dict[str, float]:
        """What the store and the shards cost, also where they were reused, and how long this job compiled."""
        graph = 0.0
        if self._graph:
            graph = self._graph.info.seconds
            compiling += self._graph.compiling
        injection = sum(receipt["seconds"] for receipt in _receipts_of(sources))
        return {"graph": graph, "injection": round(injection, 3), "compiling": round(compiling, 3)}

    def _write_sidecars(
        self, manifest: Manifest, spec: InjectorSpec, first_rejected: list[syntax.Rejected]
    ) -> Manifest:
        """Write the remaining sidecars into the work folder. Returns the manifest with its warnings and files."""
        sample = report.sample_rows(self.folder, manifest)
        manifest = replace(manifest, warnings=diagnosis.find_warnings(manifest, sample))
        page = report.render(manifest, sample, self._plan.tokenizer, first_rejected)
        fs.write(fs.join(self.work, REPORT), page.encode(errors="replace"))
        fs.write(fs.join(self.work, TOKENIZER), self._plan.tokenizer.encode())
        sidecars = [TOKENIZER, REJECTED, REPORT]
        if UNLABELLED in manifest.splits and manifest.settings["marks"]:
            write_graph_names(spec, fs.join(self.work, GRAPH_NAMES))
            sidecars.append(GRAPH_NAMES)
        hashes = {name: fs.sha256(fs.join(self.work, name)) for name in sidecars}
        return replace(manifest, files=hashes)


def _free_name(index: int, rules: object, chunk: tables.Chunk, taken: set[str]) -> str:
    """A name for the chunk's shard that isn't `taken`, so that two copies of the same rows get a shard each."""
    copy = 0
    while True:
        name = part_name(index, rules, chunk.identity(), copy)
        if name not in taken:
            return name
        copy += 1


def _scale_to_wall_time(receipts: list[Receipt], seconds: float) -> None:
    """Make the units that just ran account for the time on the clock, so that their cost can be reused with them."""
    just_run = []
    for receipt in receipts:
        was_resumed = receipt.pop("resumed", False)  # The manifest doesn't keep this.
        if not was_resumed:
            just_run.append(receipt)
    total = sum(receipt["seconds"] for receipt in just_run)
    for receipt in just_run:
        receipt["seconds"] = round(seconds * receipt["seconds"] / total, 4)


def _receipts_of(sources: list[Source]) -> list[Receipt]:
    return [receipt for source in sources for receipt in source.units]


def _without_empty_shares(sources: list[Source]) -> list[Source]:
    """Leave out each split for which --split found no row, as it may for a small share of few texts."""
    filled = set()
    for source in sources:
        if any(receipt["rows"] or receipt["rejected"] for receipt in source.units):
            filled.add(source.split)
    if not filled:
        return sources
    empty = {source.split for source in sources} - filled
    if empty:
        listed = " and ".join(split for split in SPLITS if split in empty)
        console.warn(f"--split leaves {listed} without a row: there are too few distinct first texts.")
    return [source for source in sources if source.split in filled]


def _splits_of(sources: list[Source], max_rejected: float) -> dict[str, Split]:
    by_split: dict[str, list[Source]] = {}
    for source in sources:
        by_split.setdefault(source.split, []).append(source)
    return {name: _add_up_split(name, split_sources, max_rejected) for name, split_sources in by_split.items()}


def _add_up_split(name: str, sources: list[Source], max_rejected: float) -> Split:
    """Refuses a split that has no rows, or too many that can't be read."""
    receipts = _receipts_of(sources)
    rows = sum(receipt["rows"] for receipt in receipts)
    rejected = sum(receipt["rejected"] for receipt in receipts)
    counts = Counter[str]()
    for receipt in receipts:
        counts.update(receipt["counts"])

    paths = console.listed_paths([source.path for source in sources])
    if not rows and counts["rows_held_out"]:
        raise InputError(
            f"Every text of {paths} is also in dev or test, which a model must not learn from.\n"
            "Give --unlabelled other texts."
        )
    if not rows and not rejected:
        raise InputError(f"{paths} has a header but no rows.\nAdd rows, or leave the file out.")
    allowed = max(_REJECTED_ALWAYS_ALLOWED, max_rejected * (rows + rejected))
    if not rows or rejected > allowed:
        raise _too_many_rejected(sources, rows, rejected)
    files = [ShardFile(part_path(name, receipt["name"]), receipt["rows"], receipt["sha256"]) for receipt in receipts]
    return Split(rows, rejected, dict(counts), files)


def _too_many_rejected(sources: list[Source], rows: int, rejected: int) -> InputError:
    examples = "\n  ".join(rejected_examples(sources)[:REJECTED_EXAMPLES])
    advice = "Mend it, correct that with --columns, --separator or --encoding"
    if rows:
        advice += ", or raise --max-rejected to skip such rows"
    return InputError(
        f"{rejected:,} of the {rows + rejected:,} {sources[0].split} rows can't be read. The first are:\n  {examples}\n"
        f"The file was read as: {sources[0].detected}\n{advice}."
    )


def rejected_examples(sources: list[Source]) -> list[str]:
    """The first few rows that each unit rejected, each with its file, its line and the reason."""
    examples = []
    for source in sources:
        for receipt in source.units:
            examples += [f"{source.path}, {example}" for example in receipt["examples"]]
    return examples


def _labels_of(sources: list[Source], task: str, guessed: bool) -> list[str]:
    """All labels, sorted. Refuses too many, and those that show the `guessed` task to be wrong."""
    labels: set[str] = set()
    for source in sources:
        for receipt in source.units:
            labels.update(receipt["labels"])
        if len(labels) > syntax.LABELS:
            raise syntax.too_many_labels(source.path)
    if guessed and TASKS[task].labels == "one" and are_multilabel(labels, LabelRules()):
        raise InputError(
            f"The first rows of {sources[0].path} have one label each, but later rows seem to have several.\n"
            f"Say which is meant: --task multilabel or --task {task}"
        )
    return sorted(labels)


def _count_overlap(folder: str, splits: dict[str, Split]) -> int:
    """The test rows whose text, or pair of texts, also occurs in train. Only the test split's hashes are held."""
    if "train" not in splits or "test" not in splits:
        return 0
    test_hashes = np.concatenate([_stored_hashes(folder, file) for file in splits["test"].files])
    test_hashes, rows_per_hash = np.unique(test_hashes, return_counts=True)
    is_in_train = np.zeros(len(test_hashes), np.bool_)
    for file in splits["train"].files:
        train_hashes = _stored_hashes(folder, file)
        places = np.searchsorted(test_hashes, train_hashes) % len(test_hashes)
        is_found = test_hashes[places] == train_hashes
        is_in_train[places[is_found]] = True
    return int(rows_per_hash[is_in_train].sum())


def _stored_hashes(folder: str, file: ShardFile) -> Array:
    with fs.open_file(fs.join(folder, file.path)) as shard:
        return pq.ParquetFile(shard).read(["text_hash"])["text_hash"].to_numpy()
