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
FLOAT = "model.onnx"
INT8 = "model-int8.onnx"
PACKS = "packs"  # A key of the model's metadata: whether it takes several sequences side by side.
_LATEST = "latest.json"
_TOKENS_IN_A_BATCH = 1024
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # On the CPU, it takes three times as long as the two steps that it replaces.


@dataclass(frozen=True)
class Export:
    """The fields of latest.json. `checked` says how well the export agreed with the torch model."""

    file: str
    sha256: str
    run: str  # The run's fingerprint.
    checked: dict[str, float]


class OnnxModel:
    """An export, running on the CPU. `turn` is a lock to hold while it computes."""

    def __init__(self, path: Path, turn: AbstractContextManager[Any] | None = None) -> None:
        self._turn = turn or nullcontext()
        options = onnxruntime.SessionOptions()
        # By itself, onnxruntime starts a thread for every core of the host, also in a container that may use one.
        options.intra_op_num_threads = _usable_threads()
        options.log_severity_level = 3  # Only errors.
        self._session = onnxruntime.InferenceSession(
            str(path), options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
        )
        self._inputs = [item.name for item in self._session.get_inputs()]
        self._packs = self._session.get_modelmeta().custom_metadata_map.get(PACKS) != "False"

    def infer(self, examples: Examples) -> list[Array]:
        groups = group_by_length(examples, _TOKENS_IN_A_BATCH)
        group_outputs = ((indices, self._run(examples, indices)) for indices in groups)
        return ungroup(examples, group_outputs)

    def _run(self, examples: Examples, indices: Array) -> Array:
        sequences, _ = examples.take(indices)
        packed = pack(sequences, side_by_side=self._packs)
        # An export of any view may declare the inputs of the kbert view. It doesn't read them, so any values will do.
        packed.setdefault("branch", packed["sequence"])
        packed.setdefault("anchors", packed["sequence"][..., None].repeat(2, -1))
        with self._turn:
            return self._session.run(None, {name: packed[name] for name in self._inputs})[0]


def _usable_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return usable_cores()


def publish(run: Path, info: runs.RunInfo, draft: Path, checked: dict[str, float]) -> Path:
    """Move a checked model into the run, as its latest export."""
    export = Export(draft.name, fs.sha256(str(draft)), info.fingerprint(), checked)
    folder = run / runs.EXPORTS
    fs.move(str(draft), str(folder / export.file))
    fs.write_json(str(folder / _LATEST), {"format_version": FORMAT_VERSION, **asdict(export)})
    return folder / export.file


def read_latest(run: Path, info: runs.RunInfo) -> Export:
    """Read the record of the latest export, which must be of this very model."""
    folder = run / runs.EXPORTS
    path = folder / _LATEST
    advice = _advice(run)
    if not path.is_file():
        raise InputError(f"{run} has no ONNX export.\n{advice}")
    export = read_versioned(str(path), path.read_bytes(), FORMAT_VERSION, lambda fields: Export(**fields), advice)
    if export.run != info.fingerprint() or export.file not in (FLOAT, INT8):
        raise InputError(f"The export in {folder} is of another model than the run's.\n{advice}")
    return export


def latest_file(run: Path, info: runs.RunInfo) -> Path:
    """The file of the latest export, which must be whole."""
    export = read_latest(run, info)
    path = run / runs.EXPORTS / export.file
    if not path.is_file() or fs.sha256(str(path)) != export.sha256:
        raise InputError(f"{path} is missing or damaged.\n{_advice(run)}")
    return path


def _advice(run: Path) -> str:
    return f"Run: {console.command('export', '--run', str(run))}"
