"""A run that is ready to predict: its model and its linker, with the injector and the settings of its training.

A run on remote storage is first copied to this machine.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict, replace
from itertools import chain, compress, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import pyarrow as pa

from kg import marking
from kg.entries.linker import Link, Span, SpanLinker
from kg.entries.linking_hints import LinkingHints
from kg.errors import CagbertError, InputError
from kg.predicates import gives_type
from kg.ragged import Array, offsets_of
from kg.store import Store
from pipeline.api import text_columns
from pipeline.injector.batch import BatchInjector
from pipeline.reporting.links import links_shown
from pipeline.shards import TOKENIZER, structs_as_dicts, to_table
from pipeline.storage import folders, fs, store_folder
from pipeline.support import console
from pipeline.tokenizer.batch import BatchTokenizer
from training import request, runs
from training.data.examples import Examples
from training.data.packing import group_by_length, ungroup
from training.settings import LoadingSettings

_LATEST_EXPORT = f"{runs.EXPORTS}/latest.json"


def local_run_folder(run: str, backend: str) -> Path:
    """The run's own folder; or a copy, in the cache, of what this `backend` reads. Each machine makes that once."""
    if not fs.is_remote(run):
        return Path(run).resolve() if os.path.islink(run) else Path(run)  # A link may be moved while it is read.
    if not fs.is_file(fs.join(run, runs.RUN)):
        raise InputError(f"{run} holds no finished run ({runs.RUN} is missing).\nCheck --run.")
    # These two files hold the hashes of all the others, so they name the copy.
    names = [name for name in (runs.RUN, _LATEST_EXPORT) if fs.is_file(fs.join(run, name))]
    contents = {name: fs.read(fs.join(run, name)) for name in names}
    fingerprint = fs.fingerprint([data.hex() for data in contents.values()])
    folder = folders.cache_folder() / "runs" / fingerprint[:16]
    with folders.in_use(folder), filelock.FileLock(f"{folder}.copying"):
        for name, data in contents.items():
            fs.write(str(folder / name), data)
        info = runs.read_run(folder)
        digests = {name: digest for name, digest in info.files.items() if name in runs.read_by(backend)}
        if backend == "onnx" and _LATEST_EXPORT in contents:
            from training.inference import onnx_runtime

            export = onnx_runtime.read_latest(folder, info)
            digests[f"{runs.EXPORTS}/{export.file}"] = export.sha256
        for name, digest in digests.items():
            source = fs.join(run, name)
            copy = folder / name
            is_whole = copy.is_file() and fs.sha256(str(copy)) == digest
            if not is_whole and fs.is_file(source):
                fs.copy(source, str(copy))
    return folder


def identity_of(run: str, backend: str) -> str:
    """A hash of run.json, which has the hashes of the model's files, and of the record of an export that is used."""
    names = [runs.RUN, _LATEST_EXPORT] if backend == "onnx" else [runs.RUN]
    digests = fs.sha256_of_each(fs.join(run, name) for name in names)
    return fs.fingerprint(digests) if backend == "onnx" else digests[0] or ""


Prediction = dict[str, Any]
_Encoder = Callable[[Examples], list[Array]]

CONFIDENCE = "calibrated_confidence"
# The shards' columns that a prediction shows, and which of their fields.
_SHOWN_FIELDS = {
    "facts": ("subject", "predicate", "object", "field", "start", "end"),
    "marks": ("field", "start", "end", "kinds"),
}
_ROWS_AT_ONCE = 4096
_SCORES_AT_ONCE = 1 << 20
_STORE_IS_NEEDED = "This run needs its store, but "


class Inferred(NamedTuple):
    """Some rows as shards would hold them, the model's outputs, and whether each row's text was cut."""

    rows: pa.RecordBatch
    outputs: list[Array]
    truncated: Array

    def part(self, start: int, count: int) -> "Inferred":
        rows = slice(start, start + count)
        return Inferred(self.rows[rows], self.outputs[rows], self.truncated[rows])


class LoadedRun:
    """The run in `folder`, which is on this machine.

    `for_server`, it reads a private copy of the store, and indexes that at once. Threads then take turns with the
    encoder, since one call of it uses all the cores. A job's driver only checks the run, and so loads it without
    `with_encoder`.
    """

    def __init__(
        self, folder: Path, settings: LoadingSettings, for_server: bool = False, with_encoder: bool = True
    ) -> None:
        self.identity = identity_of(str(folder), settings.backend)
        self.info = _read_checked_run(folder, settings)
        self.task = self.info.to_task()
        self._settings = settings
        self._for_server = for_server
        self._hints = runs.read_linking_hints(folder, self.info) if self.task.is_ner else None
        self._tokenizer = BatchTokenizer((folder / TOKENIZER).read_text("utf-8"))
        self.rows_at_once = min(_ROWS_AT_ONCE, 1 + _SCORES_AT_ONCE // len(self.task.output_names))

        self.store: str | None = None  # The folder of the store in use.
        self.graph: str | None = None  # That store's fingerprint.
        self.linker: SpanLinker | None = None
        self._load_store()

        self.export: Path | None = None  # The file that the onnx backend runs.
        self._infer: _Encoder | None = None
        self.encoder_seconds = 0.0  # Of all the calls so far.
        if not self.info.training.graph_only:
            self._load_encoder(folder, with_encoder)
        if identity_of(str(folder), settings.backend) != self.identity:
            raise InputError(f"{folder} was replaced while it was being loaded.\nTry again.")

    @staticmethod
    def from_settings(settings: LoadingSettings, for_server: bool = False) -> "LoadedRun":
        """Load a command's --run, wherever it is, and say which export will run."""
        folder = local_run_folder(settings.run, settings.backend)
        run = LoadedRun(folder, settings, for_server)
        if run.export:
            console.note(f"Running {run.export}")
        return run

    def refresh(self) -> bool:
        """Open the store again if it was rebuilt. Calls under way finish with the earlier one."""
        if self.store is None or store_folder.read_info(self.store).fingerprint == self.graph:
            return False
        self._use_store(self._open_store(self.store))
        return True

    def check(self, rows: list[tuple[str, ...]], top_k: int | None) -> None:
        """Refuse rows with another number of texts than the run's, and a `top_k` that would keep no score."""
        for index, row in enumerate(rows):
            if len(row) != self.info.texts:
                wanted = "a pair of texts" if self.info.texts == 2 else "one text"
                raise InputError(f"This run was trained on {wanted} a row, and item {index} is not.")
        if top_k is not None and top_k < 1:
            raise InputError(f"--top-k is {top_k}, but must be at least 1.")

    def warm_up(self) -> None:
        """Predict one short text."""
        row = ("北京 is far",) * self.info.texts
        self.predictions(self.infer(text_columns([row])), None)

    def infer(self, texts: dict[str, pa.Array]) -> Inferred:
        """Inject the columns `text_a`, and `text_b` for pairs, and run the model on them."""
        rows, truncated = self._inject(texts)
        return Inferred(rows, self._outputs(rows), truncated)

    def infer_in_steps(self, texts: dict[str, pa.Array], tokens: int) -> Generator[None, None, Inferred]:
        """As `infer`, but if the encoder has more than about `tokens` to read, it pauses after each such piece."""
        rows, truncated = self._inject(texts)
        if not self._infer:
            return Inferred(rows, self._outputs(rows), truncated)
        examples = self.info.examples(rows)
        pieces = group_by_length(examples, tokens)
        if len(pieces) == 1:
            return Inferred(rows, self._outputs(rows), truncated)
        piece_outputs: list[tuple[Array, Any]] = []
        for piece in pieces:
            _, piece_rows = examples.take(piece)
            piece_outputs.append((piece, self._infer(self.info.examples(piece_rows))))
            yield
        outputs = self.info.with_votes(ungroup(examples, piece_outputs), rows)
        return Inferred(rows, outputs, truncated)

    def predictions(self, inferred: Inferred, top_k: int | None, min_confidence: float = 0) -> list[Prediction]:
        """Each row's prediction, as users get it.

        Below `min_confidence`, an entity is left out and a label is null. `withheld` then counts them.
        """
        rows, outputs, truncated = inferred
        decisions = list(self.task.decide(outputs, rows, top_k))
        columns = {
            "label": [decision.label for decision in decisions],
            "scores": [decision.scores for decision in decisions],
        }
        for name, fields in _SHOWN_FIELDS.items():
            if name in rows.schema.names:
                columns[name] = _as_dicts(rows[name], fields)
        if "links" in rows.schema.names:
            columns["links"] = links_shown(rows)
        columns["truncated"] = truncated.tolist()
        predictions = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

        # An answer is what has a confidence: a row's label, or in NER each entity. A regression has none.
        answers = predictions
        if self.task.is_ner:
            answers = list(chain.from_iterable(columns["label"]))
            self._add_entries(rows["text_a"], columns["label"])
        confidences = self.task.confidences(decisions).tolist()
        for answer, confidence in zip(answers, confidences, strict=False):
            answer[CONFIDENCE] = confidence if self.task.calibration else None

        if min_confidence:
            are_kept = (confidence >= min_confidence for confidence in confidences)
            for prediction, decision in zip(predictions, decisions, strict=True):
                are_kept_in_row = list(islice(are_kept, len(decision.evidence)))
                _withhold(prediction, are_kept_in_row, self.task.is_ner)
        return predictions

    def _add_entries(self, texts: pa.Array, entities: list[list[dict[str, Any]]]) -> None:
        """Give each entity its `entry`, or where that is too unlikely, its `nearest` one."""
        for entity in chain.from_iterable(entities):
            entity.update(entry=None, nearest=None)
        if self.linker:
            guesses = self.linker.best_guesses(texts.to_pylist(), list(map(_spans_of, entities)))
            for entity, guess in zip(chain(*entities), chain(*guesses), strict=True):
                entity["entry" if self.linker.if_likely(guess) else "nearest"] = guess

    def entries(self, texts: pa.Array, entities: list[list[dict[str, Any]]]) -> list[list[Link | None]]:
        """The entry of each entity of each text, or None where it has none."""
        if not self.linker:
            return [[None] * len(text_entities) for text_entities in entities]
        return self.linker.link(texts.to_pylist(), list(map(_spans_of, entities)))

    def _inject(self, texts: dict[str, pa.Array]) -> tuple[pa.RecordBatch, Array]:
        injected = self._injector.inject(*texts.values())
        [rows] = to_table({**texts, **injected.columns}).to_batches()
        return rows, injected.truncated

    def _outputs(self, rows: pa.RecordBatch) -> list[Array]:
        if self._infer:
            started = time.perf_counter()
            encoder_outputs = self._infer(self.info.examples(rows))
            self.encoder_seconds += time.perf_counter() - started
            return self.info.with_votes(encoder_outputs, rows)
        assert self.info.votes
        return self.info.votes.model.outputs(rows)

    def _load_encoder(self, folder: Path, with_encoder: bool) -> None:
        turn = threading.Lock() if self._for_server else contextlib.nullcontext()
        if self._settings.backend == "onnx":
            from training.inference import onnx_runtime

            self.export = onnx_runtime.latest_file(folder, self.info)
            if with_encoder:
                self._infer = onnx_runtime.OnnxModel(self.export, turn).infer
        elif with_encoder:
            self._infer = _load_in_torch(folder, self.info, self._settings, turn)

    def _load_store(self) -> None:
        """Open the store, if the run uses one.

        A tagger that reads no graph uses it only for its entities' entries, and so can do without, unless a flag is
        about the store.
        """
        settings = self._settings
        is_asked_for = settings.store or settings.strict_store or settings.min_link_score is not None
        is_needed = self.info.needs_graph or is_asked_for
        if is_needed or self.task.is_ner:
            self.store = settings.store or self.info.store
        if not self.store:
            self._use_store(None)
            return
        try:
            self._use_store(self._open_store(self.store))
        except (CagbertError, OSError) as error:
            if is_needed:
                raise
            cause = str(error).splitlines()[0].removeprefix(_STORE_IS_NEEDED)
            console.note(f"Entities get no entry: {cause} --store names another.")
            self.store = None
            self._use_store(None)

    def _use_store(self, store: Store | None) -> None:
        """Make the injector and the linker for this store. If that fails, the earlier ones stay in use."""
        info = self.info
        linker = None
        if store and self._hints:
            linker = span_linker(store, self._hints, info.injection.block_names, self._settings.min_link_score)
            if self._for_server:
                linker.prepare()
        injected_store = store if info.needs_graph else None
        injection = replace(info.injection, marks=False, links=info.reads_links)
        if info.reads_links and not info.reads_facts:
            injection = replace(injection, max_facts=0)  # A prediction shows only the facts that the model saw.
        self._injector = BatchInjector(injected_store, self._tokenizer, injection, info.kinds)
        self.linker = linker
        self.graph = store.info.fingerprint if store else None

    def _open_store(self, folder: str) -> Store:
        """Open the store. If its graph has changed since training, it must still have what the run relies on."""
        try:
            store_info = store_folder.read_checked(folder)
        except InputError as error:
            if self._settings.store:
                raise
            cause = str(error).splitlines()[0]
            raise InputError(f"{_STORE_IS_NEEDED}{cause}\nGive --store the place where it is now.") from error
        open_store = store_folder.open_private_copy if self._for_server else store_folder.open_store
        graph = request.of_graph(asdict(store_info))
        if request.same_graph(self.info.graph, graph):
            return open_store(folder, store_info)

        changed = f"The store {folder} has changed since this run was trained"
        if self._settings.strict_store:
            raise InputError(f"{changed}.\nTo predict with the new graph, leave out --strict-store.")
        store = open_store(folder, store_info)
        lacking = marking.lacking_kinds(store, self._kinds_relied_on())
        if lacking:
            problem = f"{changed}, and has no name of these kinds, which the run relies on: {console.listed(lacking)}."
            if store_info.kinds:
                problem += f" It has: {console.listed(store_info.kinds)}."
            raise InputError(
                f"{problem}\n"
                "A list's kind is its file's name. Load the graph with those kinds again, or inject and train anew."
            )
        if not self._settings.store:
            console.note(f"{changed}, and its new graph of {store_info.triples:,} triples is used.")
        return store

    def _kinds_relied_on(self) -> list[str]:
        """The kinds that a changed store must have.

        A tagger of marks also relies on the types that its labels go with, however few of its rows have them.
        """
        kinds = list(self.info.relied_on())
        if self._hints and self.info.kinds is not None:
            for kind in chain.from_iterable(self._hints.kinds.values()):
                predicate, separator, _ = kind.partition(": ")
                if separator and gives_type(predicate):
                    kinds.append(kind)
        return list(dict.fromkeys(kinds))


def check_confidence(min_confidence: float, info: runs.RunInfo) -> None:
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence is {min_confidence}, but must be a share from 0 to 1, such as 0.9.")
    if min_confidence and info.scale:
        raise InputError("--min-confidence is for labels, and this run gives a score.\nLeave it out.")


def span_linker(store: Store, hints: LinkingHints, block_names: Sequence[str], least_score: float | None) -> SpanLinker:
    """A linker that opens the store's index only once it needs it."""
    open_index = functools.partial(store_folder.open_index, store)
    return SpanLinker(store, open_index, hints, block_names, least_score)


def _read_checked_run(folder: Path, settings: LoadingSettings) -> runs.RunInfo:
    """Read a run, and refuse it if it is damaged or can't predict with these settings."""
    is_onnx = settings.backend == "onnx"
    if is_onnx and settings.device not in ("auto", "cpu"):
        raise InputError(
            f"The onnx backend runs on the CPU, not on {settings.device}.\nLeave --device out, or use torch."
        )
    if is_onnx and settings.precision == "bfloat16":
        raise InputError("An export has its own precision, and not bfloat16.\nLeave --precision out, or use torch.")
    info = runs.read_run(folder)
    control = info.training.as_control
    if control:
        raise InputError(f"{folder} was trained on {control}, as a control.\nPredict with another view's run.")
    if is_onnx:
        runs.verify(folder, info, only=TOKENIZER)
    else:
        runs.verify(folder, info)
    if settings.min_link_score is not None and not info.is_ner:
        raise InputError(f"--min-link-score is for a tagger, and this run's task is {info.task}.\nLeave it out.")
    return info


def _load_in_torch(
    folder: Path, info: runs.RunInfo, settings: LoadingSettings, turn: contextlib.AbstractContextManager[Any]
) -> _Encoder:
    from training.model import devices
    from training.model.classifier import infer, load_model
    from training.model.prepacking import prepack

    machine = devices.Machine(devices.choose_device(settings.device), chosen_precision=settings.precision)
    reporting = devices.reporting_out_of_memory(machine.device, devices.PREDICTION_MEMORY_ADVICE)
    load = reporting(lambda: load_model(folder, info).to(machine.device))
    model = load()
    prepack(model.encoder, machine)

    def outputs(examples: Examples) -> list[Array]:
        with turn:
            return infer(model, examples, machine)

    return reporting(outputs)


def _spans_of(entities: list[dict[str, Any]]) -> list[Span]:
    return [(entity["start"], entity["end"], entity["type"]) for entity in entities]


def _withhold(prediction: Prediction, are_kept: list[bool], is_ner: bool) -> None:
    if is_ner:
        prediction["label"] = list(compress(prediction["label"], are_kept))
        prediction["scores"] = list(compress(prediction["scores"], are_kept))
    elif not all(are_kept):
        prediction["label"] = None
    prediction["withheld"] = are_kept.count(False)


def _as_dicts(lists: pa.Array, fields: tuple[str, ...]) -> list[list[dict[str, Any]]]:
    """Convert some fields of lists of structs to Python."""
    items = structs_as_dicts(lists.flatten(), fields)
    offsets = offsets_of(lists.value_lengths().to_numpy()).tolist()
    return [items[start:end] for start, end in pairwise(offsets)]
