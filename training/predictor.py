"""Predicting with a finished run."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from kg.store import Store
from kg.support.ragged import Array
from pipeline.api import Text, as_tuples, text_columns
from pipeline.injector.batch import BatchInjector
from pipeline.shards.manifest import TOKENIZER
from pipeline.shards.schema import to_table
from pipeline.storage import store_folder
from pipeline.tokenizer.batch import BatchTokenizer
from training import runs
from training.data.examples import Examples
from training.settings import BACKENDS

_SHOWN = {
    "facts": ("subject", "predicate", "object", "field", "start", "end"),
    "marks": ("field", "start", "end", "kinds"),
}
_ROWS_AT_ONCE, _SCORES_AT_ONCE = 4096, 1 << 20


class Predictor:
    """A run's model, with the injector and the settings that it was trained with.

    `store` swaps in another store. Without it, the run's own must be where it was, and unchanged. With the `onnx`
    backend, `export` is the file that it runs, and torch is not imported.
    """

    def __init__(
        self, run: str | Path, store: str | Path | None = None, device: str = "auto", backend: str = "torch"
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"The backend is {backend!r}, but must be one of: {', '.join(BACKENDS)}.")
        if backend == "onnx" and device not in ("auto", "cpu"):
            raise InputError(f"The onnx backend runs on the CPU, not on {device}.\nLeave --device out, or use torch.")
        folder = Path(run)
        self._info = info = runs.read_run(folder)
        if shown := info.training.view.as_control:
            raise InputError(f"{run} was trained on {shown}, as a control.\nPredict with another view's run.")
        runs.verify(folder, info, only=TOKENIZER if backend == "onnx" else None)
        opened = _open_store(info, store) if info.training.view.needs_graph else None
        tokenizer = BatchTokenizer((folder / TOKENIZER).read_text("utf-8"))
        self._injector = BatchInjector(opened, tokenizer, replace(info.injection, marks=False), info.view.kinds)
        self._task = info.to_task()
        self.export: Path | None = None
        self._infer: Callable[[Examples], list[Array]]
        if backend == "onnx":
            from training.onnx_backend import runtime

            self.export = runtime.latest(folder, info)
            self._infer = runtime.OnnxModel(self.export).infer
        else:
            self._infer = _load_in_torch(folder, info, device)

    @property
    def labels(self) -> list[str]:
        return list(self._info.labels)

    def predict(self, texts: Iterable[Text], top_k: int | None = None) -> list[dict[str, Any]]:
        """A dict of `label`, `scores` and `facts` for each text or pair, in order; and `marks` if it reads those.

        `top_k` keeps only so many labels' scores, the highest first.
        """
        return list(self.stream(texts, top_k))

    def stream(self, texts: Iterable[Text], top_k: int | None = None) -> Iterator[dict[str, Any]]:
        """As `predict`, but it holds only a few results at a time."""
        rows = as_tuples(texts)
        if wrong := [index for index, row in enumerate(rows) if len(row) != self._info.texts]:
            wanted = "a pair of texts" if self._info.texts == 2 else "one text"
            raise InputError(f"This run was trained on {wanted} a row, and item {wrong[0]} is not.")
        if top_k is not None and top_k < 1:
            raise InputError(f"--top-k is {top_k}, but must be at least 1.")
        most = min(_ROWS_AT_ONCE, 1 + _SCORES_AT_ONCE // len(self._task.output_names))
        pieces = (text_columns(rows[start : start + most]) for start in range(0, len(rows), most))
        return (result for piece in pieces for result in self._predict(piece, top_k))

    def _predict(self, texts: dict[str, pa.Array], top_k: int | None) -> Iterator[dict[str, Any]]:
        table = to_table({**texts, **self._injector.inject(*texts.values()).columns})
        [rows] = table.to_batches()
        decisions = self._task.decide(self._infer(self._info.examples(rows)), rows, top_k)
        seen = {name: table[name].to_pylist() for name in _SHOWN if name in table.column_names}
        for index, decision in enumerate(decisions):
            shown = {name: [{key: item[key] for key in _SHOWN[name]} for item in seen[name][index]] for name in seen}
            yield {**decision._asdict(), **shown}


def _load_in_torch(folder: Path, info: runs.RunInfo, device: str) -> Callable[[Examples], list[Array]]:
    from training.model import memory
    from training.model.cards import choose_device
    from training.model.classifier import load_model
    from training.model.devices import Machine
    from training.model.inference import infer

    machine = Machine(choose_device(device))
    reporting = memory.reporting(machine.device, memory.IN_PREDICTION)
    model = reporting(lambda: load_model(folder, info).to(machine.device))()
    return reporting(functools.partial(infer, model, machine=machine))


def _open_store(info: runs.RunInfo, given: str | Path | None) -> Store:
    if given is not None:
        return store_folder.open_store(str(given), store_folder.read_checked(str(given)))
    try:
        found = store_folder.read_checked(info.store)
    except InputError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"This run needs its store, but {cause}\nGive --store the place where it is now.") from error
    if not found.is_of(info.store_fingerprint):
        raise InputError(
            f"The store {info.store} has changed since this run was trained.\n"
            "To predict with the new graph, name it with --store."
        )
    return store_folder.open_store(info.store, found)
