"""Injecting a dataset: running the units that no earlier job finished, and writing the manifest.

Adding up the units' receipts, and refusing a dataset that can't be right.
"""

import posixpath
from collections import Counter
from dataclasses import asdict, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from kg import kernels
from kg.errors import InputError
from kg.ragged import Array
from pipeline.jobs import launcher, parts
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.dataset.units import EXAMPLES, InjectorSpec, InjectUnit, write, write_graph_names
from pipeline.jobs.graph import Graph
from pipeline.jobs.parts import first_rejected, gather_rejected, inspect_output, publish, restore, shard_path, tidy
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import paths, tables
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.labels import LabelRules, are_multilabel
from pipeline.readers.formats import syntax
from pipeline.reporting import diagnosis, report
from pipeline.settings import SCORED, SPLITS, TASKS, UNLABELLED, Runner
from pipeline.shards import GRAPH_NAMES, REJECTED, REPORT, TOKENIZER, Manifest, ShardFile, Source, Split
from pipeline.storage import fs
from pipeline.support import console
from pipeline.worker import Receipt

_ALWAYS_ALLOWED = 3


def without_empty_shares(sources: list[Source]) -> list[Source]:
    """--split may find no row for a small share of few texts."""
    filled = {source.split for source in sources for unit in source.units if unit["rows"] or unit["rejected"]}
    if filled and (empty := [split for split in SPLITS if split in {source.split for source in sources} - filled]):
        console.warn(f"--split leaves {' and '.join(empty)} without a row: there are too few distinct first texts.")
    return [source for source in sources if source.split in filled] or sources


def splits_of(sources: list[Source], max_rejected: float) -> dict[str, Split]:
    names = dict.fromkeys(source.split for source in sources)
    return {name: _split([source for source in sources if source.split == name], max_rejected) for name in names}


def labels_of(sources: list[Source], task: str, guessed: bool) -> list[str]:
    labels: set[str] = set()
    for source in sources:
        labels.update(label for unit in source.units for label in unit["labels"])
        if len(labels) > syntax.LABELS:
            raise syntax.too_many_labels(source.path)
    if guessed and TASKS[task].labels == "one" and are_multilabel(labels, LabelRules()):
        raise InputError(
            f"The first rows of {sources[0].path} have one label each, but later rows seem to have several.\n"
            f"Say which is meant: --task multilabel or --task {task}"
        )
    return sorted(labels)


def overlap(folder: str, splits: dict[str, Split]) -> int:
    """The test rows whose text, or pair of texts, also occurs in train. Only the test split's hashes are held."""
    if "train" not in splits or "test" not in splits:
        return 0
    test, rows = np.unique(np.concatenate([_hashes(folder, file) for file in splits["test"].files]), return_counts=True)
    seen = np.zeros(len(test), np.bool_)
    for file in splits["train"].files:
        train = _hashes(folder, file)
        places = np.searchsorted(test, train) % len(test)
        seen[places[test[places] == train]] = True
    return int(rows[seen].sum())


def _hashes(folder: str, file: ShardFile) -> Array:
    with fs.open_file(fs.join(folder, file.path)) as source:
        return pq.ParquetFile(source).read(["text_hash"])["text_hash"].to_numpy()


def _split(sources: list[Source], max_rejected: float) -> Split:
    units, paths = (
        [unit for source in sources for unit in source.units],
        console.listed_paths([source.path for source in sources]),
    )
    rows, rejected = (sum(unit[key] for unit in units) for key in ("rows", "rejected"))
    if not rows and any(unit["counts"].get("rows_held_out") for unit in units):
        raise InputError(
            f"Every text of {paths} is also in dev or test, which a model must not learn from.\n"
            "Give --unlabelled other texts."
        )
    if not rows and not rejected:
        raise InputError(f"{paths} has a header but no rows.\nAdd rows, or leave the file out.")
    if not rows or (rejected > _ALWAYS_ALLOWED and rejected > max_rejected * (rows + rejected)):
        examples = [
            f"{source.path}, {text}" for source in sources for unit in source.units for text in unit["examples"]
        ]
        raise InputError(
            f"{rejected:,} of the {rows + rejected:,} {sources[0].split} rows can't be read. The first are:\n  "
            + "\n  ".join(examples[:EXAMPLES])
            + f"\nThe file was read as: {sources[0].detected}\n"
            + "Mend it, correct that with --columns, --separator or --encoding"
            + (", or raise --max-rejected to skip such rows." if rows else ".")
        )
    counts = Counter[str]()
    for unit in units:
        counts.update(unit["counts"])
    files = [
        ShardFile(parts.shard_path(sources[0].split, unit["name"]), unit["rows"], unit["sha256"]) for unit in units
    ]
    return Split(rows, rejected, dict(counts), files)


CHUNK_BYTES = 4 << 20
_BYTES_PER_WORKER = 24 << 20


class Outcome(NamedTuple):
    manifest: Manifest
    units: int  # How many ran.
    reasons: list[str]  # Why the output was stale.


def inject_dataset(plan: DatasetPlan, graph: Graph | None, runner: Runner) -> Outcome:
    build = ShardsBuild(plan, graph, runner)
    return Outcome(build.up_to_date(), build.units, build.reasons)


class ShardsBuild(Build[Manifest]):
    def __init__(self, plan: DatasetPlan, graph: Graph | None, runner: Runner) -> None:
        super().__init__(plan.folder, runner)
        self.plan, self.units = plan, 0
        self.graph = graph.info if graph else None
        self._graph_compiling = graph.compiling if graph else 0.0

    def inspect(self) -> Manifest | None:
        restore(self.folder)
        self._earlier = inspect_output(self.folder)
        self.reasons = self.plan.reasons(self._earlier)
        return None if self.reasons else self._earlier.manifest

    def run(self) -> Manifest:
        plan, started, compiled = self.plan, kernels.clock(), kernels.seconds_compiling()
        with launcher.head_start(self.runner, self.runner.workers_for(plan.size, _BYTES_PER_WORKER)):
            layout = plan.open()[0].layout
            settings = asdict(plan.job.injection.for_task(layout.task)) | ({} if self.graph else {"marks": False})
            parts = {"tokenizer": plan.tokenizer, "settings": settings}
            spec = InjectorSpec(plan.store, plan.inputs["graph"], fs.join(self.work, fs.fingerprint(parts)))
            fs.write_json(spec.path, parts)
            sources = self._inject(spec, started)
        sources = without_empty_shares(sources) if plan.job.dataset.split else sources
        splits = splits_of(sources, plan.job.dataset.max_rejected)
        gather_rejected(self.folder, sources, self._earlier)
        graph = {"store": plan.store, **asdict(self.graph)} if self.graph else {}
        cost = sum(unit["seconds"] for source in sources for unit in source.units)
        compiling = self._graph_compiling + kernels.seconds_compiling() - compiled
        manifest = Manifest(
            fingerprint=plan.fingerprint,
            task=layout.task,
            texts=layout.columns.texts,
            labels=labels_of(sources, layout.task, guessed=plan.job.injection.task is None),
            tokenizer=plan.tokenizer_name,
            settings=settings,
            graph={name: value for name, value in graph.items() if name not in ("seconds", "files")} or None,
            seconds={"graph": graph.get("seconds", 0.0), "injection": round(cost, 3), "compiling": round(compiling, 3)},
            splits=splits,
            overlap=overlap(self.folder, splits),
            inputs=plan.inputs,
            sources=sources,
            warnings=[],
            files={},
            given=plan.given,
        )
        sample = report.sample_rows(self.folder, manifest)
        manifest = replace(manifest, warnings=diagnosis.find_warnings(manifest, sample))
        page = report.render(manifest, sample, plan.tokenizer, first_rejected(self.folder))
        fs.write(fs.join(self.work, REPORT), page.encode(errors="replace"))
        fs.write(fs.join(self.work, TOKENIZER), plan.tokenizer.encode())
        beside = [TOKENIZER, REJECTED, REPORT]
        if UNLABELLED in splits and settings["marks"]:
            write_graph_names(spec, fs.join(self.work, GRAPH_NAMES))
            beside.append(GRAPH_NAMES)
        return replace(manifest, files={name: fs.sha256(fs.join(self.work, name)) for name in beside})

    def commit(self, record: Manifest) -> None:
        publish(self.folder, record, self._earlier)

    def tidy(self) -> None:
        tidy(self.folder)

    def _inject(self, spec: InjectorSpec, started: float) -> list[Source]:
        """Run the units that can't be reused. Returns the sources, with their units' receipts."""
        receipts, made = self._earlier.whole_units(), list[Receipt]()

        def inject(files: list[tuple[str, DatasetFile]], held_out_texts: str | None) -> list[Source]:
            sources, units = self._plan_units(files, spec, set(receipts), held_out_texts)
            todo = [unit for unit in units if unit.name not in receipts]
            made.extend(run_stage("Injecting", todo, self.work, self.runner, _BYTES_PER_WORKER))
            return sources

        files = [(split, file) for (split, _), file in zip(self.plan.files, self.plan.open(), strict=True)]
        is_scored = any(split in SCORED for split, _ in files)
        # The unlabelled split has to wait for the texts of dev and test.
        later = [(split, file) for split, file in files if split == UNLABELLED and is_scored]
        sources = inject(files[: len(files) - len(later)], None)
        if later:
            scored = (
                fs.join(self.folder, shard_path(source.split, unit["name"]))
                for source in sources
                if source.split in SCORED
                for unit in source.units
            )
            sources += inject(later, write(scored, self.work))
        self.units = len(made)
        _scale_to_wall_time(kernels.clock() - started, made)
        receipts |= {receipt["name"]: receipt for receipt in made}
        return [replace(source, units=[receipts[unit["name"]] for unit in source.units]) for source in sources]

    def _plan_units(
        self, files: list[tuple[str, DatasetFile]], spec: InjectorSpec, whole: set[str], held_out_texts: str | None
    ) -> tuple[list[Source], list[InjectUnit]]:
        """The sources, with only the names of their units; and the units of each file that had to be cut again."""
        before = self._earlier.manifest
        known = {source.key: source.units for source in (before.sources if before else [])}
        common = [self.plan.inputs["rules"], spec.store_fingerprint, posixpath.basename(spec.path)]
        sources, units, taken = [], [], set[str]()
        for split, file in files:
            path = file.table.path
            rules = [common, split, asdict(file.layout), posixpath.basename(held_out_texts or "")]
            cut = None if known else self._cut(path, file)  # A first job doesn't wait for the hash to begin.
            key = file.key(rules, digest := self.plan.digest_of[path])
            names = [unit["name"] for unit in known.get(key, [])]
            if not names or not all(name in whole and name not in taken for name in names):
                names = []
                for index, chunk in enumerate(cut or self._cut(path, file)):
                    # Two copies of the same rows get a shard each.
                    choices = (f"{index:05d}-{fs.fingerprint(rules, chunk.identity(), copy)[:16]}" for copy in count())
                    names.append(next(name for name in choices if name not in taken))
                    place = fs.absolute(self.folder), split
                    units.append(InjectUnit(names[-1], *place, chunk, file.layout, spec, held_out_texts))
            taken.update(names)
            sources.append(Source(split, path, digest, file.describe(), key, [{"name": name} for name in names]))
        return sources, units

    def _cut(self, path: str, file: DatasetFile) -> list[tables.Chunk]:
        """If the file changed between being hashed and being cut, other rows would pass for those of that hash."""
        cut = tables.cut(file.table, self.work, CHUNK_BYTES, self.runner.needs_copy(path, self.work))
        _ = self.plan.digest_of
        if paths.stamps(path) != self.plan.stamps[path]:
            raise paths.changed(path)
        return cut


def _scale_to_wall_time(seconds: float, receipts: list[Receipt]) -> None:
    """Make the units that just ran account for the time on the clock, so that their cost can be reused with them."""
    fresh = [receipt for receipt in receipts if not receipt.pop("resumed", False)]
    total = sum(receipt["seconds"] for receipt in fresh)
    for receipt in fresh:
        receipt["seconds"] = round(seconds * receipt["seconds"] / total, 4)
