"""A run's model, with the injector and the settings that it was trained with.

Giving entities their entries.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict, replace
from itertools import chain, compress, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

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
from pipeline.shards import TOKENIZER, to_table
from pipeline.storage import store_folder
from pipeline.support import console
from pipeline.tokenizer.batch import BatchTokenizer
from training import request, runs
from training.data.examples import Examples
from training.data.packing import group_by_length, ungroup
from training.inference import remote
from training.settings import LoadingSettings


def of_store(store: Store, lessons: LinkingHints, blocked: Sequence[str], least_score: float | None) -> SpanLinker:
    return SpanLinker(store, functools.partial(store_folder.open_index, store), lessons, blocked, least_score)


def spans_of(entities: list[dict[str, Any]]) -> list[Span]:
    return [(entity["start"], entity["end"], entity["type"]) for entity in entities]


Prediction = dict[str, Any]
CONFIDENCE = "calibrated_confidence"
_SHOWN = {
    "facts": ("subject", "predicate", "object", "field", "start", "end"),
    "marks": ("field", "start", "end", "kinds"),
}
_ROWS_AT_ONCE, _SCORES_AT_ONCE = 4096, 1 << 20


class Inferred(NamedTuple):
    """Some rows as shards would hold them, the model's outputs, and whether each row's text was cut."""

    rows: pa.RecordBatch
    outputs: list[Array]
    truncated: Array

    def part(self, start: int, count: int) -> "Inferred":
        rows = slice(start, start + count)
        return Inferred(self.rows[rows], self.outputs[rows], self.truncated[rows])


class LoadedRun:
    def __init__(
        self, folder: Path, flags: LoadingSettings, copies_store: bool = False, with_encoder: bool = True
    ) -> None:
        """`folder` is the run's, on this machine.

        With `copies_store`, as in a server, it reads a private copy of the store, and indexes that at once. Its
        threads then take turns with the encoder, since one call of it uses all the cores.

        A tagger that reads no graph uses the store only for its entities' entries, and can do without, unless a flag
        is about the store. A job's driver only checks the run, and so does without its encoder.
        """
        backend, device = flags.backend, flags.device
        if backend == "onnx" and device not in ("auto", "cpu"):
            raise InputError(f"The onnx backend runs on the CPU, not on {device}.\nLeave --device out, or use torch.")
        self.info = info = runs.read_run(folder)
        if shown := info.training.as_control:
            raise InputError(f"{folder} was trained on {shown}, as a control.\nPredict with another view's run.")
        runs.verify(folder, info, only=TOKENIZER if backend == "onnx" else None)
        self.task, self._flags, self._is_lasting = info.to_task(), flags, copies_store
        if flags.min_link_score is not None and not self.task.is_ner:
            raise InputError(f"--min-link-score is for a tagger, and this run's task is {info.task}.\nLeave it out.")
        is_store_asked_for = bool(flags.store or flags.strict_store or flags.min_link_score is not None)
        uses_store = info.needs_graph or self.task.is_ner or is_store_asked_for
        self.store = (flags.store or info.store) if uses_store else None
        self._lessons = runs.read_linking_hints(folder, info) if self.task.is_ner else None
        self._tokenizer = BatchTokenizer((folder / TOKENIZER).read_text("utf-8"))
        self._open_store = store_folder.open_private_copy if copies_store else store_folder.open_store
        self.graph: str | None = None  # The fingerprint of the store in use.
        self.linker: SpanLinker | None = None
        try:
            self._take_up(self._opened_store() if self.store else None)
        except (CagbertError, OSError) as error:
            if info.needs_graph or is_store_asked_for:
                raise
            cause = str(error).splitlines()[0].removeprefix("This run needs its store, but ")
            console.note(f"Entities get no entry: {cause} --store names another.")
            self.store = None
            self._take_up(None)
        self.rows_at_once = min(_ROWS_AT_ONCE, 1 + _SCORES_AT_ONCE // len(self.task.output_names))
        self.export: Path | None = None
        self._infer: Callable[[Examples], list[Array]] | None = None
        if info.training.graph_only:
            return
        turn = threading.Lock() if copies_store else contextlib.nullcontext()
        if backend == "onnx":
            from training.inference import onnx_runtime

            self.export = onnx_runtime.latest(folder, info)
            self._infer = onnx_runtime.OnnxModel(self.export, turn).infer if with_encoder else None
        elif with_encoder:
            self._infer = _load_in_torch(folder, info, device, turn)

    @staticmethod
    def from_flags(flags: LoadingSettings, copies_store: bool = False) -> "LoadedRun":
        folder = remote.local_folder(flags.run, flags.backend)
        run = LoadedRun(folder, flags, copies_store)
        if run.export:
            console.note(f"Running {run.export}")
        return run

    def refresh(self) -> bool:
        """Open the store again if it was rebuilt. Calls under way finish with the earlier one."""
        if self.store is None or store_folder.read_info(self.store).fingerprint == self.graph:
            return False
        self._take_up(self._opened_store())
        return True

    def check(self, rows: list[tuple[str, ...]], top_k: int | None) -> None:
        if wrong := [index for index, row in enumerate(rows) if len(row) != self.info.texts]:
            wanted = "a pair of texts" if self.info.texts == 2 else "one text"
            raise InputError(f"This run was trained on {wanted} a row, and item {wrong[0]} is not.")
        if top_k is not None and top_k < 1:
            raise InputError(f"--top-k is {top_k}, but must be at least 1.")

    def infer(self, texts: dict[str, pa.Array]) -> Inferred:
        """`texts` are the columns `text_a`, and `text_b` for pairs."""
        rows, truncated = self._inject(texts)
        return Inferred(rows, self._outputs(rows), truncated)

    def infer_in_steps(self, texts: dict[str, pa.Array], tokens: int) -> Generator[None, None, Inferred]:
        """As `infer`, but if the encoder has more than about `tokens` to read, it pauses after each such piece."""
        rows, truncated = self._inject(texts)
        if not self._infer or len(pieces := group_by_length(examples := self.info.examples(rows), tokens)) == 1:
            return Inferred(rows, self._outputs(rows), truncated)
        results: list[tuple[Array, Any]] = []
        for piece in pieces:
            results.append((piece, self._infer(self.info.examples(examples.take(piece)[1]))))
            yield
        return Inferred(rows, self.info.with_votes(ungroup(examples, results), rows), truncated)

    def warm_up(self) -> None:
        """Predict one short text."""
        self.predictions(self.infer(text_columns([("北京 is far",) * self.info.texts])), None)

    def predictions(self, inferred: Inferred, top_k: int | None, min_confidence: float = 0) -> list[Prediction]:
        """Below `min_confidence`, an entity is left out and a label is null. `withheld` then counts them."""
        rows, outputs, truncated = inferred
        decisions = list(self.task.decide(outputs, rows, top_k))
        seen = {name: _as_dicts(rows[name], keys) for name, keys in _SHOWN.items() if name in rows.schema.names}
        columns = zip(decisions, *seen.values(), truncated.tolist(), strict=True)
        names = ("label", "scores", *seen, "truncated")
        results = [dict(zip(names, (*decision[:2], *others), strict=True)) for decision, *others in columns]
        answers = [entity for result in results for entity in result["label"]] if self.task.is_ner else results
        if self.task.is_ner:
            labels = [result["label"] for result in results]
            for entity, entry in zip(answers, chain(*self.entries(rows["text_a"], labels)), strict=True):
                entity["entry"] = entry
        confidences = self.task.confidences(decisions).tolist()
        for answer, confidence in zip(answers, confidences, strict=False):
            answer[CONFIDENCE] = confidence if self.task.calibration else None
        if min_confidence:
            are_kept = (confidence >= min_confidence for confidence in confidences)
            for result, decision in zip(results, decisions, strict=True):
                _withhold(result, list(islice(are_kept, len(decision.evidence))), self.task.is_ner)
        return results

    def entries(self, texts: pa.Array, entities: list[list[dict[str, Any]]]) -> list[list[Link | None]]:
        """For each text's entities."""
        if not self.linker:
            return [[None] * len(of_text) for of_text in entities]
        return self.linker.link(texts.to_pylist(), list(map(spans_of, entities)))

    def _outputs(self, rows: pa.RecordBatch) -> list[Array]:
        if self._infer:
            return self.info.with_votes(self._infer(self.info.examples(rows)), rows)
        assert self.info.votes
        return self.info.votes.model.outputs(rows)

    def _inject(self, texts: dict[str, pa.Array]) -> tuple[pa.RecordBatch, Array]:
        injected = self._injector.inject(*texts.values())
        [rows] = to_table({**texts, **injected.columns}).to_batches()
        return rows, injected.truncated

    def _take_up(self, store: Store | None) -> None:
        info, linker = self.info, None
        if store and self._lessons:
            linker = of_store(store, self._lessons, info.injection.block_names, self._flags.min_link_score)
            if self._is_lasting:
                linker.prepare()
        settings = replace(info.injection, marks=False)
        self._injector = BatchInjector(store if info.needs_graph else None, self._tokenizer, settings, info.kinds)
        self.linker, self.graph = linker, store.info.fingerprint if store else None

    def _opened_store(self) -> Store:
        assert self.store
        try:
            found = store_folder.read_checked(self.store)
        except InputError as error:
            if self._flags.store:
                raise
            cause = str(error).splitlines()[0]
            raise InputError(
                f"This run needs its store, but {cause}\nGive --store the place where it is now."
            ) from error
        if request.same_graph(self.info.graph, request.of_graph(asdict(found))):
            return self._open_store(self.store, found)
        changed = f"The store {self.store} has changed since this run was trained"
        if self._flags.strict_store:
            raise InputError(f"{changed}.\nTo predict with the new graph, leave out --strict-store.")
        store = self._open_store(self.store, found)
        if lacking := marking.lacking_kinds(store, self._kinds_relied_on()):
            has = f" It has: {console.listed(found.kinds)}." if found.kinds else ""
            raise InputError(
                f"{changed}, and has no name of these kinds, which the run relies on: {console.listed(lacking)}.{has}\n"
                "A list's kind is its file's name. Load the graph with those kinds again, or inject and train anew."
            )
        if not self._flags.store:
            console.note(f"{changed}, and its new graph of {found.triples:,} triples is used.")
        return store

    def _kinds_relied_on(self) -> list[str]:
        """For a tagger of marks, also the types that its labels go with, however few of its rows have them."""
        of_labels = chain(*self._lessons.kinds.values()) if self._lessons and self.info.kinds is not None else ()
        types = [kind for kind in of_labels if ": " in kind and gives_type(kind.partition(": ")[0])]
        return list(dict.fromkeys([*self.info.relied_on(), *types]))


def check_confidence(min_confidence: float, info: runs.RunInfo) -> None:
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence is {min_confidence}, but must be a share from 0 to 1, such as 0.9.")
    if min_confidence and info.scale:
        raise InputError("--min-confidence is for labels, and this run gives a score.\nLeave it out.")


def _withhold(result: Prediction, are_kept: list[bool], has_entities: bool) -> None:
    if has_entities:
        result |= {name: list(compress(result[name], are_kept)) for name in ("label", "scores")}
    elif not all(are_kept):
        result["label"] = None
    result["withheld"] = are_kept.count(False)


def _as_dicts(lists: pa.Array, keys: tuple[str, ...]) -> list[list[dict[str, Any]]]:
    """Some fields of lists of structs. Arrow's own conversion takes several times as long."""
    fields = [lists.flatten().field(key) for key in keys]
    values = [field.to_numpy().tolist() if pa.types.is_integer(field.type) else field.to_pylist() for field in fields]
    items = [dict(zip(keys, item, strict=True)) for item in zip(*values, strict=True)]
    return [items[start:end] for start, end in pairwise(offsets_of(lists.value_lengths().to_numpy()).tolist())]


def _load_in_torch(
    folder: Path, info: runs.RunInfo, device: str, turn: contextlib.AbstractContextManager[Any]
) -> Callable[[Examples], list[Array]]:
    from training.model import devices
    from training.model.classifier import infer, load_model
    from training.model.devices import Machine, choose_device

    machine = Machine(choose_device(device))
    reporting = devices.reporting(machine.device, devices.IN_PREDICTION)
    model = reporting(lambda: load_model(folder, info).to(machine.device))()

    def outputs(examples: Examples) -> list[Array]:
        with turn:
            return infer(model, examples, machine)

    return reporting(outputs)
