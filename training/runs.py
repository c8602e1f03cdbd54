"""A run's folder. run.json is written last, and is the only sign that training finished."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kg.errors import InputError
from kg.formats import read_versioned
from pipeline import folders, storage
from pipeline.manifest import TOKENIZER
from pipeline.settings import InjectionSettings
from training.settings import TrainingSettings

FORMAT_VERSION = 1
RUN, METRICS, LOSS_LOG = "run.json", "metrics.json", "loss.jsonl"
WEIGHTS, GRU_HEAD, TOKENIZER_CONFIG = "model.safetensors", "head.safetensors", "tokenizer_config.json"
UNFINISHED = "unfinished"
_FILES = (RUN, METRICS, LOSS_LOG, WEIGHTS, GRU_HEAD, TOKENIZER, TOKENIZER_CONFIG, "config.json")
_STARTED = "started.json"


@dataclass(frozen=True)
class RunInfo:
    shards: str  # Their fingerprint.
    task: str
    texts: int  # In a row: 1, or 2 for a pair.
    labels: list[str]
    thresholds: list[float] | None
    training: TrainingSettings
    injection: InjectionSettings
    store: str
    store_fingerprint: str
    files: dict[str, str]  # The SHA-256 of each file that prediction reads.


def read_run(folder: Path) -> RunInfo:
    if not (folder / RUN).is_file():
        advice = "Run its training command again to resume." if (folder / UNFINISHED).is_dir() else "Check --run."
        raise InputError(f"{folder} holds no finished run ({RUN} is missing).\n{advice}")

    def build(fields: dict[str, Any]) -> RunInfo:
        training, injection = TrainingSettings(**fields.pop("training")), InjectionSettings(**fields.pop("injection"))
        return RunInfo(**fields, training=training, injection=injection)

    path = folder / RUN
    return read_versioned(str(path), path.read_bytes(), FORMAT_VERSION, build, "Copy the run again, or train it again.")


def verify(folder: Path, info: RunInfo) -> None:
    for name, digest in info.files.items():
        if not (folder / name).is_file() or storage.sha256(str(folder / name)) != digest:
            raise InputError(f"{folder / name} is missing or damaged.\nCopy the run again, or train it again.")


def is_finished(folder: Path, shards: str, settings: TrainingSettings) -> bool:
    """Whether `folder` already holds this very run, and no newer one was begun over it."""
    if not (folder / RUN).is_file() or (folder / UNFINISHED / _STARTED).is_file():
        return False
    info = read_run(folder)
    _require_same(folder, _identity(info.shards, info.training), _identity(shards, settings))
    return True


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`, which must hold a run or nothing."""
    has_run = (folder / RUN).exists() or (folder / UNFINISHED).exists()
    folders.check_owned(str(folder), "--output", lambda name: has_run)
    with folders.lock(str(folder)):
        yield


def begin(folder: Path, shards: str, settings: TrainingSettings, overwrite: bool) -> None:
    """Start a run, or check that the unfinished one is the same and can resume. A finished one stays for now."""
    unfinished, identity = folder / UNFINISHED, _identity(shards, settings)
    started = str(unfinished / _STARTED)
    if storage.is_file(started) and any(unfinished.glob("checkpoints/step-*")) and not overwrite:
        _require_same(folder, storage.read_json(started), identity)
    else:
        shutil.rmtree(unfinished / "checkpoints", ignore_errors=True)
        storage.write_json(started, identity)


def publish(folder: Path, draft: Path, info: RunInfo) -> None:
    """Replace whatever run `folder` held with the files in `draft`."""
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    for path in list(draft.iterdir()):
        path.replace(folder / path.name)
    storage.write_json(str(folder / RUN), {"format_version": FORMAT_VERSION, **asdict(info)})
    (folder / UNFINISHED / _STARTED).unlink()
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _identity(shards: str, settings: TrainingSettings) -> dict[str, Any]:
    return {"shards": shards, **asdict(settings)}


def _require_same(folder: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := [f"--{name.replace('_', '-')}" for name in now if earlier.get(name) != now[name]]:
        raise InputError(
            f"{folder} holds a run with other {', '.join(changed)}.\n"
            "Give another --output, or add --overwrite to replace that run."
        )
