"""Bringing a folder of predictions up to date: only new or changed input is predicted."""

import functools
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from pipeline.jobs.parts import part_name, part_path
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import tables
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.guessing import TEXTS
from pipeline.settings import ReadSettings, RunnerSettings
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.support.process import usable_cores
from pipeline.support.settings import suggestion
from pipeline.worker import Receipt
from training import runs
from training.inference import corpus_units, files, forecast, writers
from training.inference.corpus_folder import PARTS, Owner, Part, PredictionsFolder, PredictionsManifest
from training.inference.corpus_units import PredictUnit
from training.results import Predictions
from training.settings import PredictSettings

# Raise this when the same run and rows would give other predictions, so that earlier ones count as stale.
RULES_VERSION = 3
# A few seconds of a small encoder's work. It is the same on every runner, so that the rows' batches are too.
CHUNK_BYTES = 256 << 10
_BYTES_PER_WORKER = 200 << 10
_BYTES_PER_WORKER_OF_GRAPH_ALONE = 8 << 20


class CorpusOutcome(NamedTuple):
    folder: str
    manifest: PredictionsManifest
    written: int  # How many parts were written.
    seconds: float

    def summary(self) -> str:
        work_done = "up to date"
        if self.written:
            work_done = f"{self.written:,} of {len(self.manifest.files):,} parts written in {self.seconds:,.1f} s"
        return console.printable(f"{self.manifest.rows:,} predictions in {self.folder} ({work_done})")

    def json_fields(self) -> dict[str, Any]:
        counts = self.manifest.counts()
        return {
            "status": "written" if self.written else "up to date",
            "parts": len(self.manifest.files),
            "parts_written": self.written,
            "rows": self.manifest.rows,
            "rejected": counts["error"],
            "truncated": counts["truncated"],
            "withheld": counts["withheld"],
            "seconds": round(self.seconds, 3),
        }

    def result(self) -> Predictions:
        paths = [fs.join(self.folder, part["path"]) for part in self.manifest.files]
        return Predictions(self.folder, self.summary(), self.manifest.rows, paths)


def predict(settings: PredictSettings, run_folder: Path, info: runs.RunInfo, runner: RunnerSettings) -> CorpusOutcome:
    """Predict the input into the folder `settings.output_dir`."""
    started = time.perf_counter()
    build = _CorpusBuild(settings, run_folder, info, runner)
    try:
        manifest = build.up_to_date()
    finally:
        corpus_units.release()
    files.warn_of_counts(manifest.counts(), info, "They have a null label and an error.")
    return CorpusOutcome(build.folder, manifest, build.written, time.perf_counter() - started)


def why_stale(settings: PredictSettings, run_folder: Path, info: runs.RunInfo) -> list[str]:
    return _CorpusBuild(settings, run_folder, info, RunnerSettings()).why_stale()


class _PlannedPart(NamedTuple):
    name: str
    source: str
    key: str


class _CorpusBuild(Build[PredictionsManifest]):
    is_costly = True

    def __init__(self, settings: PredictSettings, run_folder: Path, info: runs.RunInfo, runner: RunnerSettings) -> None:
        super().__init__(settings.output_dir or "", runner)
        self.written = 0
        self._settings = settings
        self._run_folder = run_folder
        self._info = info
        self._model = corpus_units.ModelSpec.of(settings, run_folder)
        self._options = files.OutputOptions(settings.top_k, settings.min_confidence)
        self._output = PredictionsFolder(self.folder)
        self._check_apart_from_inputs()
        self._output.check_owned()
        self._open_inputs()

    def inspect(self) -> PredictionsManifest | None:
        if self._inputs.have_changed():  # They may have, while this job waited for another.
            self._open_inputs()
        self._earlier = self._output.manifest()
        sources = [fs.absolute(path) for path in self._inputs.paths]
        self._owner = Owner(self._model.run, sources)
        self._output.refuse_other_owners(self._earlier, self._owner)
        if self._earlier and self._earlier.graph and self._info.is_ner and not self._model.graph:
            raise InputError(
                f"The predictions in {self.folder} have entries, which they would lose without the run's store.\n"
                "Give --store the place where that is now, or name another --output-dir."
            )
        self._reusable = self._output.reusable(self._earlier)
        return None  # Planning finds what can be reused, and cuts no file that is unchanged.

    def why_stale(self) -> list[str]:
        self.inspect()
        if not self._earlier:
            return ["there are no finished predictions"]
        keys = {file.table.path: self._rules_and_key(file)[1] for file in self._files}
        changed = [path for path, key in keys.items() if not self._reusable.whole_file(key)]
        if changed:
            return [f"not yet predicted with this run and these flags: {console.listed_paths(changed)}"]
        return ["input files were removed"] if self._reusable.names.keys() - set(keys.values()) else []

    def run(self) -> PredictionsManifest:
        planned, units = self._plan()
        if units:
            self._output.record_owner(self._owner)
        new_receipts = self._perform(units)
        self.written = sum(not receipt.get("resumed") for receipt in new_receipts)
        receipts = dict(self._reusable.receipts) | {receipt["name"]: receipt for receipt in new_receipts}
        parts = [_listed_part(part, receipts[part.name]) for part in planned]
        rows = sum(part["rows"] for part in parts)
        info = self._info
        manifest = PredictionsManifest(self._model.run, self._model.graph, info.task, info.labels, rows, parts)
        if manifest.counts()["error"] == rows:
            self.tidy()
            paths = console.listed_paths(self._inputs.paths)
            raise InputError(f"{paths} has no row that can be read.\nCheck the file, --columns and --separator.")
        return manifest

    def commit(self, record: PredictionsManifest) -> None:
        if record != self._earlier:
            self._output.write_manifest(record)

    def tidy(self) -> None:
        self._output.tidy()

    def _check_apart_from_inputs(self) -> None:
        stores = [self._model.store] if self._model.store else []
        folders.check_unread(self.folder, "--output-dir", [*self._settings.input, self._settings.run, *stores])
        for path in (*self._settings.input, *stores):
            if path and fs.is_within(self.folder, path):
                raise InputError(f"--output-dir {self.folder} lies inside the input {path}.\nName a folder beside it.")

    def _open_inputs(self) -> None:
        settings = self._settings
        reading = settings.part(ReadSettings)
        self._inputs = files.Inputs(settings.input, reading, self._info, False, settings.keep, self.folder)
        output_names = _output_names_of_kept(settings.keep, self._inputs.files, self._info)
        self._leading_columns = tuple(dict.fromkeys(["id", *self._inputs.ids, *output_names.values()]))
        self._files = [_with_kept_columns(file, output_names) for file in self._inputs.files]

    def _plan(self) -> tuple[list[_PlannedPart], list[PredictUnit]]:
        """Every part, and the units of those that can't be reused."""
        model = self._model
        columns = self._leading_columns
        folder = fs.absolute(self.folder)
        planned = []
        units = []
        for file in self._files:
            path = file.table.path
            short_name = self._inputs.short_names[path]
            rules, key = self._rules_and_key(file)
            names = self._reusable.whole_file(key)
            if not names:
                chunks = tables.cut(file.table, self.work, CHUNK_BYTES, self.runner.needs_copy(path, self.work))
                names = [part_name(index, rules, chunk.identity()) for index, chunk in enumerate(chunks)]
                self._inputs.check_unchanged(path)  # Else these rows would pass for those of the earlier hash.
                for name, chunk in zip(names, chunks, strict=True):
                    if name not in self._reusable.receipts:
                        unit = PredictUnit(name, folder, chunk, file.layout, short_name, columns, self._options, model)
                        units.append(unit)
            source = fs.absolute(path)
            planned += [_PlannedPart(name, source, key) for name in names]
        return planned, units

    def _rules_and_key(self, file: DatasetFile) -> tuple[object, str]:
        """All that decides a file's parts beside its content, and the hash of that with its content."""
        model = self._model
        path = file.table.path
        of_model = [model.fingerprint, model.graph, model.min_link_score, model.precision]
        of_file = [self._leading_columns, self._inputs.short_names[path], asdict(file.layout)]
        rules = [RULES_VERSION, of_model, self._options, of_file]
        return rules, file.key(rules, self._inputs.digests[path])

    def _perform(self, units: list[PredictUnit]) -> list[Receipt]:
        """Run the units. On this machine, workers share the cores. On a cluster, each has one thread."""
        runner = self.runner
        workers = None
        if units and runner.is_local:
            workers = min(self._local_workers(units), len(units))
            runner = replace(runner, direct_num_workers=workers)
            model = replace(self._model, threads=max(usable_cores() // workers, 1))
            units = [replace(unit, model=model) for unit in units]
        say_forecast = functools.partial(self._say_forecast, workers)
        return run_stage("Predicting", units, self.work, runner, _BYTES_PER_WORKER, say_forecast)

    def _say_forecast(self, workers: int | None, receipt: Receipt, units: float) -> None:
        timing = forecast.Timing(*receipt["timing"])
        layers = corpus_units.encoder_shape(self._run_folder)[0] if timing.int8_gain else 0
        console.note(forecast.describe(timing, units, workers, layers, self._settings.run))

    def _local_workers(self, units: list[PredictUnit]) -> int:
        """As many as were asked for. Else as many as the input is worth, but at most one for each card."""
        size = sum(unit.size for unit in units)
        if self._info.training.graph_only:
            return self.runner.workers_for(size, _BYTES_PER_WORKER_OF_GRAPH_ALONE)
        workers = self.runner.workers_for(size, _BYTES_PER_WORKER)
        if self.runner.direct_num_workers is not None:
            return workers
        cards = corpus_units.cards_for(self._model.device, self._model.backend)
        if cards:
            return min(workers, cards)
        if self._model.device not in ("auto", "cpu"):  # It names one device.
            return 1
        return workers


def _listed_part(part: _PlannedPart, receipt: Receipt) -> Part:
    return Part(
        path=part_path(PARTS, part.name),
        rows=receipt["counts"].get("rows", 0),  # A chunk with no row has no counts.
        sha256=receipt["sha256"],
        source=part.source,
        key=part.key,
        counts=receipt["counts"],
    )


def _output_names_of_kept(keep: tuple[str, ...], opened: list[DatasetFile], info: runs.RunInfo) -> dict[str, str]:
    """For each column of --keep, its name in the output. One that is written anyway under its name is left out."""
    text_names = writers.text_names(info)
    taken = writers.schema(["id", "qid", *text_names], info, withholds=True).names
    role_by_written_name = {"id": "id", "qid": "qid"} | dict(zip(text_names, TEXTS, strict=False))
    output_names = {}
    for name in keep:
        if _roles_of_kept(name, opened) == {role_by_written_name.get(name)}:
            continue
        output_name = name
        while output_name in taken or (output_name != name and output_name in keep):
            output_name = f"input_{output_name}"
        output_names[name] = output_name
    return output_names


def _roles_of_kept(name: str, opened: list[DatasetFile]) -> set[str]:
    """The roles that a column of --keep has in the files. It is refused if no file has it."""
    roles = []
    for file in opened:
        columns = file.layout.columns
        if name in columns.names:
            roles.append(columns.roles[columns.names.index(name)])
    if not roles:
        names = opened[0].layout.columns.names
        advice = "It has no header."
        if names:
            advice = f"It has: {console.listed(names, 12)}.{suggestion(name, names)}"
        raise InputError(f"--keep has {name}, but {opened[0].table.path} has no such column.\n{advice}")
    lacking = len(opened) - len(roles)
    if lacking:
        console.warn(f"{lacking:,} of the files have no column {name}, so it is null in their rows.")
    return set(roles)


def _with_kept_columns(file: DatasetFile, output_names: dict[str, str]) -> DatasetFile:
    names = file.layout.columns.names
    kept = tuple((output_name, names.index(name)) for name, output_name in output_names.items() if name in names)
    return DatasetFile(file.table, replace(file.layout, kept=kept))
