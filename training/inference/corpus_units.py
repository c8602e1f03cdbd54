"""What a worker does to predict a corpus: read a chunk, predict it, and write its part.

A worker's model: loaded once, on its share of the cores or on one card.
"""

import contextlib
import functools
import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from kg.errors import CagbertError
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.tables import Chunk
from pipeline.storage import folders, fs
from pipeline.support import process
from pipeline.worker import Receipt, process_name
from training import runs
from training.inference import files, remote, writers
from training.inference.corpus_folder import part_path
from training.inference.loaded import LoadedRun
from training.settings import LoadingSettings

_loading = threading.Lock()


@dataclass(frozen=True)
class ModelSpec:
    """What a worker needs to load a run. It must find a run of this `fingerprint`, and a store of this `graph`."""

    run: str
    backend: str
    device: str
    store: str | None
    min_link_score: float | None
    fingerprint: str
    graph: str | None
    driver: str
    threads: int = 1  # For a worker that is another process than the `driver`, unless OMP_NUM_THREADS says.

    @staticmethod
    def of(settings: LoadingSettings, folder: Path) -> "ModelSpec":
        """Raises what loading the run would, but for faults of the encoder itself."""
        run = LoadedRun(folder, settings, with_encoder=False)
        store = fs.absolute(run.store) if run.store else None
        where = fs.absolute(settings.run), settings.backend, settings.device, store, settings.min_link_score
        return ModelSpec(*where, _fingerprint(folder, run), run.graph, process_name())


def loaded(spec: ModelSpec) -> LoadedRun:
    with _loading:
        return _load(spec)


def release() -> None:
    _load.cache_clear()


def cards_for(device: str, backend: str) -> int:
    """How many cards the workers of this machine can share out."""
    if backend != "torch" or device not in ("auto", "cuda") or not shutil.which("nvidia-smi"):
        return 0
    import torch

    return torch.cuda.device_count() * torch.cuda.is_available()


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=1)
def _load(spec: ModelSpec) -> LoadedRun:
    device = spec.device
    if process_name() != spec.driver:
        process.allow_optional_imports()
        os.environ.setdefault("OMP_NUM_THREADS", str(spec.threads))
        if (cards := cards_for(device, spec.backend)) > 1:
            device = f"cuda:{_place_on_machine()[0] % cards}"
    for what, place in (("run", spec.run), ("store", spec.store)):
        if place and not fs.is_folder(place):
            raise CagbertError(f"A worker can't find the {what} {place}.\nGive a --{what} on S3 or on a shared disk.")
    folder = remote.local_folder(spec.run, spec.backend)
    flags = LoadingSettings(
        spec.run, store=spec.store, device=device, backend=spec.backend, min_link_score=spec.min_link_score
    )
    run = LoadedRun(folder, flags)
    if (_fingerprint(folder, run), run.graph) != (spec.fingerprint, spec.graph):
        raise CagbertError(f"The run {spec.run} or its store changed while this job ran.\nRun the job again.")
    return run


@functools.cache
def _place_on_machine() -> tuple[int, filelock.BaseFileLock]:
    """The lowest number that no other living worker of this user has. The lock lasts as long as the process."""
    number = 0
    while True:
        lock = filelock.FileLock(folders.cache_folder() / "workers" / f"{number}.lock", thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            return number, lock.acquire(blocking=False).lock
        number += 1


def _fingerprint(folder: Path, run: LoadedRun) -> str:
    return fs.fingerprint([fs.sha256(str(path)) for path in (folder / runs.RUN, run.export) if path])


@dataclass(frozen=True)
class PredictUnit:
    """`strings` are the columns before the texts. A row with no id gets its file's `short_name` and its line."""

    name: str
    folder: str
    chunk: Chunk
    layout: Layout
    short_name: str
    strings: tuple[str, ...]
    wishes: files.OutputOptions
    model: ModelSpec

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return fs.join(self.folder, part_path(self.name))

    def run(self) -> Receipt:
        run, counts = loaded(self.model), Counter[str]()
        answered = files.answer(run, read_rows(self.chunk.records(), self.layout, to_predict=True), self.wishes)
        texts = writers.text_names(run.info)

        def answers() -> Iterator[files.Answered]:
            for line, answer in answered:
                if not answer.prediction.get("id", "").strip():
                    answer.prediction["id"] = f"{self.short_name}:{line}"
                yield answer

        rows: Iterator[dict[str, Any]] = (writers.row_of(each, texts) for each in files.counted(answers(), counts))
        columns = writers.schema([*self.strings, *texts], run.info, bool(self.wishes.min_confidence))
        writers.write_parquet(part := pa.BufferOutputStream(), rows, columns)
        return {"name": self.name, "sha256": fs.write(self.path, part.getvalue()), "counts": dict(counts)}
