"""Keeping a stage's work: its checkpoints, and the weights that it ended on if other runs may share them.

Each checkpoint is a new folder that appears whole, and an older one goes only after that. Shared weights lie in the
user's cache folder, for other seeds and reruns.
"""

import contextlib
import json
import shutil
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from kg.errors import InputError
from pipeline.storage import fs
from pipeline.support import console
from training.model.classifier import save_tensors
from training.model.devices import Tensors

_MODEL = "model.safetensors"
_OPTIMIZER = "optimizer.safetensors"
_PROGRESS = "progress.json"
_SHARED_RECORD = "stage.json"


@dataclass
class Progress:
    """All that resuming needs beside the tensors. Row order and dropout follow from the seed and the step."""

    step: int = 0
    best_step: int | None = None
    best_dev: dict[str, float] | None = None
    thresholds: list[float] | None = None
    training_seconds: float = 0.0
    evaluation_seconds: float = 0.0
    tokens: int = 0
    scaler: dict[str, Any] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)


class Checkpoints:
    """A stage's checkpoints. If they are `disposable`, a damaged one means starting again, and no error."""

    def __init__(self, folder: Path, disposable: bool = False) -> None:
        self.folder = folder
        self._disposable = disposable

    def save(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        """Keep this step's checkpoint, and the best one's weights."""
        draft = self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        save_tensors(model.state_dict(), draft / _MODEL)
        states: Tensors = {}
        for index, state in optimizer.state_dict()["state"].items():
            states |= {f"{index}.{key}": value for key, value in state.items()}
        save_tensors(states, draft / _OPTIMIZER)
        (draft / _PROGRESS).write_text(json.dumps(asdict(progress)), encoding="utf-8")
        fs.force_to_disk([*draft.iterdir(), draft])
        draft.rename(self._folder_of(progress.step))
        fs.force_to_disk([self.folder, self.folder.parent])
        for older in self._all()[:-1]:
            if progress.best_step is not None and older == self._folder_of(progress.best_step):
                (older / _OPTIMIZER).unlink(missing_ok=True)
            else:
                shutil.rmtree(older)

    def resume(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
        """Load the last checkpoint, if there is one."""
        found = self._all()
        if not found:
            return Progress()
        last = found[-1]
        try:
            progress = Progress(**json.loads((last / _PROGRESS).read_bytes()))
            weights = safetensors.torch.load_file(last / _MODEL)
            states: dict[int, dict[str, torch.Tensor]] = {}
            for name, value in safetensors.torch.load_file(last / _OPTIMIZER).items():
                index, key = name.split(".")
                states.setdefault(int(index), {})[key] = value.clone()  # The loaded ones are mapped from the file.
        except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
            if self._disposable:
                shutil.rmtree(self.folder, ignore_errors=True)
                return Progress()
            raise InputError(f"The checkpoint {last} is damaged ({error}).\nStart again with --overwrite.") from error
        model.load_state_dict(weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
        return progress

    def load_weights(self, model: torch.nn.Module, step: int) -> None:
        model.load_state_dict(safetensors.torch.load_file(self._folder_of(step) / _MODEL))

    def _folder_of(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}"

    def _all(self) -> list[Path]:
        return sorted(self.folder.glob("step-*"))


def read_shared_stage(entry: Path) -> tuple[Tensors, Progress] | None:
    """The weights in this entry of the cache, and the work that went into them. None unless it is whole."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((entry / _SHARED_RECORD).read_bytes())
        if fs.sha256(str(entry / _MODEL)) == record["sha256"]:
            return safetensors.torch.load_file(entry / _MODEL), Progress(**record["progress"])
    return None


def write_shared_stage(entry: Path, weights: Tensors, progress: Progress) -> None:
    draft = entry / f"{uuid.uuid4().hex}.draft"
    try:
        entry.mkdir(parents=True, exist_ok=True)
        save_tensors(weights, draft)
        record = {"sha256": fs.sha256(str(draft)), "progress": asdict(progress)}
        draft.replace(entry / _MODEL)
        fs.write_json(str(entry / _SHARED_RECORD), record)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        console.warn(f"The first stage can't be kept in {entry}, so another run will train it again: {error}")
