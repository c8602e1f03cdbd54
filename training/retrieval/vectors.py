"""A sentence model's vectors, and the unit of work that makes some of an index's."""

import functools
import io
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kg.errors import CagbertError
from kg.ragged import Array
from pipeline.storage import fs
from pipeline.support import process
from pipeline.worker import Receipt, process_name

_PROBE = "How do I renew my card? 保险到期后怎么续保？"
_MOST_DRIFT = 1e-3  # Between two processors' cosines. Any training moves them further.
_loading_lock = threading.Lock()


class SentenceModel:
    """A model with its own pooling and prompts. Threads take turns with it.

    `probe` has its vectors for a fixed text, in float32. They tell it from another model, whatever its name or place.
    """

    def __init__(self, name: str, device: str) -> None:
        from sentence_transformers import SentenceTransformer

        from training.model import devices, encoders, prepacking

        self.device = devices.choose_device(device)
        options = {"device": str(self.device), "model_kwargs": encoders.loading_options()}
        advice = "Give --model the hub name or the folder of a sentence model, or none."
        self._model = encoders.load_pretrained(name, SentenceTransformer, advice, **options)
        self._turn = threading.Lock()
        self._within_quota = devices.within_cpu_quota
        self._machine = devices.Machine(self.device, chosen_precision="float32")
        probes = [self._floats([_PROBE], are_answers)[0] for are_answers in (False, True)]
        self.probe: list[float] = np.concatenate(probes).astype(np.float64).round(5).tolist()

        encoder = self._model.transformers_model
        if encoder and self.device.type == "cpu":
            self._machine = devices.Machine(self.device).for_width(encoder.config.hidden_size)
            prepacking.prepack(encoder, self._machine)

    def vectors(self, texts: Sequence[str], are_answers: bool = False) -> Array:
        """A byte for each dimension, scaled so that each vector's largest is 127. Only their directions matter."""
        floats = self._floats(texts, are_answers)
        largest = np.abs(floats).max(axis=1, keepdims=True).clip(1e-12)
        return (floats * (127 / largest)).round().astype(np.int8)

    def has_probe(self, probe: Sequence[float]) -> bool:
        return len(probe) == len(self.probe) and np.allclose(probe, self.probe, rtol=0, atol=_MOST_DRIFT)

    def _floats(self, texts: Sequence[str], are_answers: bool) -> Array:
        encode = self._model.encode_document if are_answers else self._model.encode_query
        with self._turn, self._within_quota(), self._machine.autocast():
            return encode(list(texts), normalize_embeddings=True, show_progress_bar=False).astype(np.float32)


def cosines(query: Array, vectors: Array) -> Array:
    import simsimd

    distances = simsimd.cdist(query[None], vectors, "cosine", out_dtype="float32")
    return 1 - np.asarray(distances)[0]


@dataclass(frozen=True)
class EmbedUnit:
    """Writes the vectors of the texts in the JSON file `source`. A worker that is not the `driver` has `threads`."""

    name: str
    source: str
    size: int
    are_answers: bool
    model: str
    device: str
    probe: tuple[float, ...]
    driver: str
    threads: int

    @property
    def path(self) -> str:
        return f"{self.source}.npy"

    def run(self) -> Receipt:
        if process_name() != self.driver:
            process.allow_optional_imports()
            os.environ.setdefault("OMP_NUM_THREADS", str(self.threads))
        model = shared_model(self.model, self.device)
        if not model.has_probe(self.probe):
            raise CagbertError(f"A worker has another {self.model} than this machine.\nGive --model a shared folder.")
        file = io.BytesIO()
        np.save(file, model.vectors(fs.read_json(self.source), self.are_answers))
        return {"name": self.name, "sha256": fs.write(self.path, file.getvalue())}


def shared_model(name: str, device: str) -> SentenceModel:
    """This process's model for a job, which is loaded once however many threads ask for it."""
    with _loading_lock:
        return _cached_model(name, device)


def release() -> None:
    """Forget the job's model, so that its memory is freed, and the next job sees its files as they are then."""
    _cached_model.cache_clear()


_cached_model = functools.lru_cache(maxsize=1)(SentenceModel)
