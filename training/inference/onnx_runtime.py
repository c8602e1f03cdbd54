"""A run's ONNX exports, and running one. Nothing here imports torch."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import onnxruntime

from kg.errors import InputError
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline.storage import fs
from pipeline.support import console
from pipeline.support.process import usable_cores
from training import runs
from training.data.examples import Examples
from training.data.packing import group_by_length, pack, ungroup

FORMAT_VERSION = 1
LATEST, FLOAT, INT8 = "latest.json", "model.onnx", "model-int8.onnx"
PACKS = "packs"  # A key of the model's metadata.
_TOKENS_IN_A_BATCH = 1024
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # On the CPU, it takes three times as long as the two steps that it replaces.


@dataclass(frozen=True)
class Export:
    file: str
    sha256: str
    run: str  # Its fingerprint.
    checked: dict[str, float]


class OnnxModel:
    def __init__(self, path: Path, turn: AbstractContextManager[Any] | None = None) -> None:
        """`turn` is held while the model runs."""
        self._turn, options = turn or nullcontext(), onnxruntime.SessionOptions()
        # By itself, onnxruntime starts a thread for every core of the host, also in a container that may use one.
        options.intra_op_num_threads = usable_threads()
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            str(path), options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
        )
        self._inputs = [item.name for item in self._session.get_inputs()]
        self._packs = self._session.get_modelmeta().custom_metadata_map.get(PACKS) != "False"

    def infer(self, examples: Examples) -> list[Array]:
        groups = group_by_length(examples, _TOKENS_IN_A_BATCH)
        return ungroup(examples, ((indices, self._run(examples, indices)) for indices in groups))

    def _run(self, examples: Examples, indices: Array) -> Array:
        packed = pack(examples.take(indices)[0], side_by_side=self._packs)
        # An export may declare the inputs of the kbert view, unread, whatever its own view.
        packed = {"branch": packed["sequence"], "anchors": packed["sequence"][..., None].repeat(2, -1), **packed}
        with self._turn:
            return self._session.run(None, {name: packed[name] for name in self._inputs})[0]


def usable_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else usable_cores()


def publish(run: Path, info: runs.RunInfo, draft: Path, checked: dict[str, float]) -> Path:
    """Move a checked model into the run, as its latest export."""
    export, path = Export(draft.name, fs.sha256(str(draft)), info.fingerprint(), checked), run / runs.EXPORTS
    fs.move(str(draft), str(path / export.file))
    fs.write_json(str(path / LATEST), {"format_version": FORMAT_VERSION, **asdict(export)})
    return path / export.file


def described(run: Path, info: runs.RunInfo) -> Export:
    """The latest export, which must be of this very model."""
    folder, advice = run / runs.EXPORTS, _advice(run)
    if not (folder / LATEST).is_file():
        raise InputError(f"{run} has no ONNX export.\n{advice}")
    data = (folder / LATEST).read_bytes()
    export = read_versioned(str(folder / LATEST), data, FORMAT_VERSION, lambda fields: Export(**fields), advice)
    if export.run != info.fingerprint() or export.file not in (FLOAT, INT8):
        raise InputError(f"The export in {folder} is of another model than the run's.\n{advice}")
    return export


def latest(run: Path, info: runs.RunInfo) -> Path:
    """Its file, which must be whole."""
    path = run / runs.EXPORTS / (export := described(run, info)).file
    if not path.is_file() or fs.sha256(str(path)) != export.sha256:
        raise InputError(f"{path} is missing or damaged.\n{_advice(run)}")
    return path


def _advice(run: Path) -> str:
    return f"Run: {console.command('export', '--run', str(run))}"
