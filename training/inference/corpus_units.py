"""What a worker does to predict a corpus: load the run once, and then predict each chunk and write its part."""

import contextlib
import functools
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
import pyarrow as pa

from kg.errors import CagbertError
from pipeline.jobs.parts import part_path
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.tables import Chunk
from pipeline.storage import folders, fs
from pipeline.support import process
from pipeline.worker import Receipt, process_name
from training.inference import files, loaded, writers
from training.inference.corpus_folder import PARTS
from training.inference.forecast import Timing
from training.inference.loaded import LoadedRun
from training.precision import int8_gain_over, precision_on_cpu
from training.settings import LoadingSettings

_loading_lock = threading.Lock()


@dataclass(frozen=True)
class ModelSpec:
    """What a worker needs to load a run. It must find a run of this `fingerprint`, and a store of this `graph`."""

    run: str
    backend: str
    device: str
    precision: str
    store: str | None
    min_link_score: float | None
    fingerprint: str
    graph: str | None
    driver: str
    threads: int = 1  # How many a worker gets if it isn't the `driver`'s process, and OMP_NUM_THREADS isn't set.

    @staticmethod
    def of(settings: LoadingSettings, folder: Path) -> "ModelSpec":
        """Describe the run in `folder`. This raises what loading it would, but for faults of the encoder itself."""
        run = LoadedRun(folder, settings, with_encoder=False)
        store = fs.absolute(run.store) if run.store else None
        return ModelSpec(
            run=fs.absolute(settings.run),
            backend=settings.backend,
            device=settings.device,
            precision=_precision_for_all(settings, folder, run),
            store=store,
            min_link_score=settings.min_link_score,
            fingerprint=run.identity,
            graph=run.graph,
            driver=process_name(),
        )


@dataclass(frozen=True)
class PredictUnit:
    """Writes a chunk's predictions as a part. A row with no id gets its file's `short_name` and its line."""

    name: str
    folder: str
    chunk: Chunk
    layout: Layout
    short_name: str
    leading_columns: tuple[str, ...]  # The ids and the kept columns, which come before the texts.
    options: files.OutputOptions
    model: ModelSpec

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return fs.join(self.folder, part_path(PARTS, self.name))

    def run(self) -> Receipt:
        run = loaded_run(self.model)
        started = time.perf_counter()
        encoder_seconds_before = run.encoder_seconds
        input_rows = read_rows(self.chunk.records(), self.layout, to_predict=True)
        answers = self._with_ids(files.answer_rows(run, input_rows, self.options, self.short_name))
        text_names = writers.text_names(run.info)
        counts = Counter[str]()
        rows = (writers.row_of(answer, text_names) for answer in files.counted(answers, counts))
        withholds = bool(self.options.min_confidence)
        schema = writers.schema([*self.leading_columns, *text_names], run.info, withholds)
        part = pa.BufferOutputStream()
        writers.write_parquet(part, rows, schema)
        digest = fs.write(self.path, part.getvalue())
        seconds = time.perf_counter() - started
        encoder_seconds = min(run.encoder_seconds - encoder_seconds_before, seconds)  # Threads may share the run.
        timing = Timing(seconds, encoder_seconds, self._int8_gain() if encoder_seconds else None)
        return {"name": self.name, "sha256": digest, "counts": dict(counts), "timing": timing}

    def _int8_gain(self) -> float | None:
        model = self.model
        if model.backend == "torch" and _is_on_cpu(model.device, model.backend):
            return int8_gain_over(model.precision)
        return None

    def _with_ids(self, answers: Iterable[files.Answered]) -> Iterator[files.Answered]:
        for answer in answers:
            if not answer.prediction.get("id", "").strip():
                answer.prediction["id"] = f"{self.short_name}:{answer.prediction['line']}"
            yield answer


def loaded_run(spec: ModelSpec) -> LoadedRun:
    """This process's run, which is loaded once however many threads ask for it."""
    with _loading_lock:
        return _load(spec)


def release() -> None:
    """Forget this process's run, so that its memory can be freed."""
    _load.cache_clear()


def cards_for(device: str, backend: str) -> int:
    """How many cards the workers of this machine can share out."""
    if backend != "torch" or device not in ("auto", "cuda") or not shutil.which("nvidia-smi"):
        return 0
    import torch

    if not torch.cuda.is_available():
        return 0
    return torch.cuda.device_count()


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=1)
def _load(spec: ModelSpec) -> LoadedRun:
    """Load the run. A worker that is a process of its own takes its share of the cores, or one card."""
    device = spec.device
    if process_name() != spec.driver:
        process.allow_optional_imports()
        os.environ.setdefault("OMP_NUM_THREADS", str(spec.threads))
        cards = cards_for(device, spec.backend)
        if cards > 1:
            place, _ = _place_on_machine()
            device = f"cuda:{place % cards}"
    for what, path in (("run", spec.run), ("store", spec.store)):
        if path and not fs.is_folder(path):
            raise CagbertError(f"A worker can't find the {what} {path}.\nGive a --{what} on S3 or on a shared disk.")
    folder = loaded.local_run_folder(spec.run, spec.backend)
    settings = LoadingSettings(
        spec.run,
        store=spec.store,
        device=device,
        precision=spec.precision,
        backend=spec.backend,
        min_link_score=spec.min_link_score,
    )
    run = LoadedRun(folder, settings)
    if run.identity != spec.fingerprint or run.graph != spec.graph:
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


def _precision_for_all(settings: LoadingSettings, folder: Path, run: LoadedRun) -> str:
    """The precision that this machine would choose, so that a row's scores don't depend on which worker takes it."""
    if settings.backend == "onnx" or run.info.training.graph_only:
        return "float32"
    if settings.precision != "auto" or not _is_on_cpu(settings.device, settings.backend):
        return settings.precision
    _, width = encoder_shape(folder)
    return precision_on_cpu(width)


def _is_on_cpu(device: str, backend: str) -> bool:
    return device in ("auto", "cpu") and not cards_for(device, backend)


def encoder_shape(folder: Path) -> tuple[int, int]:
    """The layers and the width of a run's encoder, found without torch. DistilBERT has names of its own for them."""
    config = fs.read_json(str(folder / "config.json"))
    layers = config.get("num_hidden_layers") or config.get("n_layers", 0)
    width = config.get("hidden_size") or config.get("dim", 0)
    return layers, width
