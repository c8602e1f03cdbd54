"""Bringing a folder of predictions up to date: only new or changed input is predicted."""

import contextlib
import posixpath
import time
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import tables
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.guessing import TEXTS
from pipeline.settings import ReadSettings, Runner
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.support.process import usable_cores
from pipeline.support.settings import suggestion
from training import runs
from training.inference import corpus_folder, corpus_units, files, writers
from training.inference.corpus_folder import Part, PredictionsManifest, part_path
from training.inference.corpus_units import PredictUnit
from training.results import Predictions
from training.settings import PredictSettings

# Raise this when the same run and rows would give other predictions, so that earlier ones count as stale.
RULES_VERSION = 2
# A few seconds of a small encoder's work. It is the same on every runner, so that the rows' batches are too.
CHUNK_BYTES = 256 << 10
_BYTES_PER_WORKER, _WITH_NO_ENCODER = 200 << 10, 8 << 20


class CorpusOutcome(NamedTuple):
    folder: str
    manifest: PredictionsManifest
    written: int  # How many parts.
    seconds: float

    def summary(self) -> str:
        found = f"{self.manifest.rows:,} predictions in {self.folder}"
        parts = f"{self.written:,} of {len(self.manifest.files):,} parts written in {self.seconds:,.1f} s"
        return console.printable(f"{found} ({parts if self.written else 'up to date'})")

    def values(self) -> dict[str, Any]:
        counts = self.manifest.counts()
        return {
            "status": "written" if self.written else "up to date",
            "parts": len(self.manifest.files),
            "parts_written": self.written,
            "rows": self.manifest.rows,
            "rejected": counts["error"],
            **{name: counts[name] for name in ("truncated", "withheld")},
            "seconds": round(self.seconds, 3),
        }

    def result(self) -> Predictions:
        paths = [fs.join(self.folder, part["path"]) for part in self.manifest.files]
        return Predictions(self.folder, self.summary(), self.manifest.rows, paths)


def predict(settings: PredictSettings, run_folder: Path, info: runs.RunInfo, runner: Runner) -> CorpusOutcome:
    started, build = time.perf_counter(), CorpusBuild(settings, run_folder, info, runner)
    try:
        made = build.up_to_date()
    finally:
        corpus_units.release()
    files.warn_of(made.counts(), info, "They have a null label and an error.")
    return CorpusOutcome(build.folder, made, build.written, time.perf_counter() - started)


class CorpusBuild(Build[PredictionsManifest]):
    is_costly = True

    def __init__(self, settings: PredictSettings, run_folder: Path, info: runs.RunInfo, runner: Runner) -> None:
        super().__init__(settings.output_dir or "", runner)
        self._info, self.written = info, 0
        self._model = corpus_units.ModelSpec.of(settings, run_folder)
        folders.check_unread(
            self.folder, "--output-dir", [*settings.input, settings.run, *filter(None, [self._model.store])]
        )
        if around := [
            path for path in (*settings.input, self._model.store) if path and fs.is_within(self.folder, path)
        ]:
            raise InputError(f"--output-dir {self.folder} lies inside the input {around[0]}.\nName a folder beside it.")
        corpus_folder.check_folder(self.folder)
        self._settings, self._wishes = settings, files.OutputOptions(settings.top_k, settings.min_confidence)
        self._open_inputs()

    def _open_inputs(self) -> None:
        settings, reading = self._settings, self._settings.part(ReadSettings)
        self._inputs = files.Inputs(settings.input, reading, self._info, False, settings.keep, self.folder)
        kept = _new_names(settings.keep, self._inputs.files, self._info)
        self._strings = tuple(dict.fromkeys(["id", *self._inputs.ids, *kept.values()]))
        self._files = [_keeping(file, kept) for file in self._inputs.files]

    def inspect(self) -> PredictionsManifest | None:
        if self._inputs.have_changed():  # While this job waited for another.
            self._open_inputs()
        self._earlier = corpus_folder.read(self.folder)
        self._owner = corpus_folder.Owner(self._model.run, list(map(fs.absolute, self._inputs.paths)))
        corpus_folder.check_owner(self.folder, self._earlier, self._owner)
        if self._earlier and self._earlier.graph and self._info.is_ner and not self._model.graph:
            raise InputError(
                f"The predictions in {self.folder} have entries, which they would lose without the run's store.\n"
                "Give --store the place where that is now, or name another --output-dir."
            )
        self._whole = corpus_folder.whole_parts(self.folder, self._earlier)
        return None  # Planning finds what can be reused, and cuts no file that is unchanged.

    def run(self) -> PredictionsManifest:
        parts, units = self._plan()
        if units:
            corpus_folder.record_owner(self.folder, self._owner)
        receipts = {part_path(receipt["name"]): receipt for receipt in self._perform(units)}
        for part in parts:
            done = receipts.get(part["path"]) or self._whole[part["path"]]
            part.update({"sha256": done["sha256"], "counts": done["counts"], "rows": done["counts"].get("rows", 0)})
        info, rows = self._info, sum(part["rows"] for part in parts)
        made = PredictionsManifest(self._model.run, self._model.graph, info.task, info.labels, rows, parts)
        if made.counts()["error"] == rows:
            self.tidy()
            paths = console.listed_paths(self._inputs.paths)
            raise InputError(f"{paths} has no row that can be read.\nCheck the file, --columns and --separator.")
        self.written = sum(not receipt.get("resumed") for receipt in receipts.values())
        return made

    def commit(self, record: PredictionsManifest) -> None:
        if record != self._earlier:
            corpus_folder.write(self.folder, record)

    def tidy(self) -> None:
        listed = corpus_folder.read(self.folder)
        for path in corpus_folder.parts_in(self.folder) - {part["path"] for part in (listed.files if listed else ())}:
            fs.remove(fs.join(self.folder, path))
        for folder in (self.folder, fs.join(self.folder, corpus_folder.PARTS)):
            folders.remove_drafts(folder)
        with contextlib.suppress(OSError):  # A worker of a failed job may still be writing there.
            fs.remove(self.work)

    def _plan(self) -> tuple[list[Part], list[PredictUnit]]:
        """Every part, as yet without its results; and the units of those that aren't there."""
        known: dict[str, list[str]] = {}
        for part in self._earlier.files if self._earlier else ():
            known.setdefault(part["key"], []).append(part["path"])
        common = [RULES_VERSION, self._model.fingerprint, self._model.graph, self._wishes, self._strings]
        common.append(self._model.min_link_score)
        base_names, parts, units = Counter(map(posixpath.basename, self._inputs.paths)), [], []
        for file in self._files:
            table, layout = file
            short = table.path if base_names[posixpath.basename(table.path)] > 1 else posixpath.basename(table.path)
            rules = [common, short, asdict(layout)]
            key = file.key(rules, self._inputs.digests[table.path])
            if not (paths := known.get(key, [])) or not self._whole.keys() >= set(paths):
                paths, needs_copy = [], self.runner.needs_copy(table.path, self.work)
                for index, chunk in enumerate(tables.cut(table, self.work, CHUNK_BYTES, needs_copy)):
                    paths.append(part_path(name := f"{index:05d}-{fs.fingerprint(rules, chunk.identity())[:16]}"))
                    if paths[-1] not in self._whole:
                        how = layout, short, self._strings, self._wishes, self._model
                        units.append(PredictUnit(name, fs.absolute(self.folder), chunk, *how))
                self._inputs.check_unchanged(table.path)  # Else these rows would pass for those of the earlier hash.
            source = fs.absolute(table.path)
            parts += [Part(path=path, rows=0, sha256="", source=source, key=key, counts={}) for path in paths]
        return parts, units

    def _perform(self, units: list[PredictUnit]) -> list[dict[str, Any]]:
        """On this machine, workers share the cards, or else the cores. On a cluster, each has one thread."""
        runner, model = self.runner, self._model
        if units and runner.is_local:
            has_encoder = not self._info.training.graph_only
            workers = runner.workers_for(
                sum(unit.size for unit in units), _BYTES_PER_WORKER if has_encoder else _WITH_NO_ENCODER
            )
            if has_encoder and runner.direct_num_workers is None:
                on_cards = corpus_units.cards_for(model.device, model.backend) or model.device not in ("auto", "cpu")
                workers = min(workers, on_cards) if on_cards else workers
            workers = min(workers, len(units))
            runner, model = (
                replace(runner, direct_num_workers=workers),
                replace(model, threads=max(usable_cores() // workers, 1)),
            )
        return run_stage(
            "Predicting", [replace(unit, model=model) for unit in units], self.work, runner, _BYTES_PER_WORKER
        )


def _new_names(keep: tuple[str, ...], opened: list[DatasetFile], info: runs.RunInfo) -> dict[str, str]:
    """For each column of --keep, its name in the output. One that is written anyway under its name is left out."""
    taken, found = writers.schema(["id", "qid", *writers.text_names(info)], info, withholds=True).names, {}
    role_of_written = {"id": "id", "qid": "qid", **dict(zip(writers.text_names(info), TEXTS, strict=False))}
    for name in keep:
        having = (file.layout.columns for file in opened if name in file.layout.columns.names)
        roles = [columns.roles[columns.names.index(name)] for columns in having]
        if not roles:
            names = opened[0].layout.columns.names
            has = f"It has: {console.listed(names, 12)}.{suggestion(name, names)}" if names else "It has no header."
            raise InputError(f"--keep has {name}, but {opened[0].table.path} has no such column.\n{has}")
        if len(roles) < len(opened):
            console.warn(
                f"{len(opened) - len(roles):,} of the files have no column {name}, so it is null in their rows."
            )
        if set(roles) != {role_of_written.get(name)}:
            found[name] = name
            while found[name] in taken or (found[name] != name and found[name] in keep):
                found[name] = f"input_{found[name]}"
    return found


def _keeping(file: DatasetFile, new_names: dict[str, str]) -> DatasetFile:
    names = file.layout.columns.names
    kept = tuple((new, names.index(name)) for name, new in new_names.items() if name in names)
    return DatasetFile(file.table, replace(file.layout, kept=kept))
