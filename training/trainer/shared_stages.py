"""The weights that a stage ended on, kept in the user's cache folder for other seeds and reruns."""

import contextlib
import json
import uuid
from dataclasses import asdict
from pathlib import Path

import safetensors.torch

from kg.support import console
from pipeline.storage import fs
from training.model.classifier import save_tensors
from training.model.devices import Tensors
from training.trainer.checkpoints import Progress

_WEIGHTS, _RECORD = "model.safetensors", "stage.json"


def read(entry: Path) -> tuple[Tensors, Progress] | None:
    """None unless the entry is whole."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((entry / _RECORD).read_bytes())
        if fs.sha256(str(entry / _WEIGHTS)) == record["sha256"]:
            return safetensors.torch.load_file(entry / _WEIGHTS), Progress(**record["progress"])
    return None


def write(entry: Path, weights: Tensors, progress: Progress) -> None:
    draft = entry / f"{uuid.uuid4().hex}.draft"
    try:
        entry.mkdir(parents=True, exist_ok=True)
        save_tensors(weights, draft)
        record = {"sha256": fs.sha256(str(draft)), "progress": asdict(progress)}
        draft.replace(entry / _WEIGHTS)
        fs.write_json(str(entry / _RECORD), record)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        console.warn(f"The first stage can't be kept in {entry}, so another run will train it again: {error}")
