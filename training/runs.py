"""A run's folder. run.json is written last, and is the only sign that training finished."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from kg.support.versioned_json import read_versioned
from pipeline.settings import SPLITS, InjectionSettings
from pipeline.shards.manifest import TOKENIZER
from pipeline.storage import folders, fs
from training.data.examples import Examples
from training.data.splits import SplitRows
from training.data.views.base import View
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_for

FORMAT_VERSION = 2
RUN, METRICS, LOSS_LOG = "run.json", "metrics.json", "loss.jsonl"
WEIGHTS, GRU_HEAD, TOKENIZER_CONFIG = "model.safetensors", "head.safetensors", "tokenizer_config.json"
TEST_LOGITS, UNFINISHED, EXPORTS = "test_logits.arrow", "unfinished", "exports"
VIEW_TABLES, _CONFIG = "view.safetensors", "config.json"
_FILES = (RUN, METRICS, LOSS_LOG, TEST_LOGITS, WEIGHTS, GRU_HEAD, VIEW_TABLES, TOKENIZER, TOKENIZER_CONFIG, _CONFIG)
_STARTED = "started.json"
Identity = dict[str, Any]  # All that decides a run's weights, by the names of the flags.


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
    shards_folder: str | None = None
    distillation: dict[str, Any] | None = None  # A student's further settings, by the names of their flags.
    view_state: dict[str, Any] = field(default_factory=dict)  # What the view took from the train rows.
    scale: tuple[float, float] | None = None  # Of a regression's scores.

    def fingerprint(self) -> str:
        """Of the model, wherever its folder is."""
        return fs.fingerprint(self.files, self.training.knowledge)

    @cached_property
    def view(self) -> View:
        return type(self.training.view)(**self.view_state)

    def to_task(self) -> Task:
        task = task_for(self.task, self.labels, self.thresholds, self.training)
        task.scale = self.scale
        return task

    def examples(self, rows: pa.RecordBatch) -> Examples:
        return Examples(SplitRows([rows]), self.view, self.injection.max_length)

    def identity(self) -> Identity:
        return identity_of(self.shards, self.training, self.distillation)


def identity_of(shards: str, settings: TrainingSettings, distillation: dict[str, Any] | None) -> Identity:
    return {"shards": shards, **asdict(settings), **(distillation or {})}


def read_run(folder: Path, flag: str = "--run") -> RunInfo:
    if not (folder / RUN).is_file():
        advice = "Run its training command again to resume." if (folder / UNFINISHED).is_dir() else f"Check {flag}."
        raise InputError(f"{folder} holds no finished run ({RUN} is missing).\n{advice}")

    def build(fields: dict[str, Any]) -> RunInfo:
        training, injection = TrainingSettings(**fields.pop("training")), InjectionSettings(**fields.pop("injection"))
        info = RunInfo(**fields, training=training, injection=injection)
        info.view.tables(0)  # So that a damaged state is found here.
        return info

    path = folder / RUN
    return read_versioned(str(path), path.read_bytes(), FORMAT_VERSION, build, "Copy the run again, or train it again.")


def verify(folder: Path, info: RunInfo, only: str | None = None) -> None:
    for name in [only] if only else info.files:
        if not (folder / name).is_file() or fs.sha256(str(folder / name)) != info.files.get(name):
            raise InputError(f"{folder / name} is missing or damaged.\nCopy the run again, or train it again.")


def is_finished(folder: Path, identity: Identity) -> bool:
    """Whether `folder` already holds this very run, and no newer one was begun over it."""
    if not (folder / RUN).is_file() or (folder / UNFINISHED / _STARTED).is_file():
        return False
    _require_same(folder, read_run(folder).identity(), identity)
    return True


def holds(folder: Path, identity: Identity, finished: bool = False) -> bool:
    """Whether the run last begun in `folder` is this one."""
    if (started := folder / UNFINISHED / _STARTED).is_file():
        return not finished and not _changed(fs.read_json(str(started)), identity)
    return (folder / RUN).is_file() and not _changed(read_run(folder).identity(), identity)


def check_place(folder: Path, shards: str) -> None:
    """pipeline.inject keeps a run that lies directly in its output, but refuses a folder with anything else."""
    made_earlier = (folder / RUN, folder / "comparison.json", folder.parent.parent / "comparison.json")
    if not fs.is_within(str(folder), shards) or any(path.exists() for path in made_earlier):
        return
    first, *deeper = os.path.relpath(fs.resolved(str(folder)), fs.resolved(shards)).split(os.sep)
    if first in SPLITS or first.startswith(".") or (deeper and deeper[0] != "runs"):
        raise InputError(
            f"--output {folder} lies among the shards in {shards}, which pipeline.inject looks after.\n"
            f"Name a folder beside them, such as {shards.rstrip('/')}-run."
        )


def own_files(folder: Path) -> list[str]:
    return [str(folder / name) for name in (*_FILES, EXPORTS, UNFINISHED)]


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`, which must hold a run or nothing."""
    has_run = (folder / RUN).exists() or (folder / UNFINISHED).exists()
    folders.check_owned(str(folder), "--output", lambda name: has_run)
    with folders.lock(str(folder)):
        yield


def begin(folder: Path, identity: Identity, overwrite: bool) -> None:
    """Start a run, or resume the unfinished one if it is the same. A finished one stays for now."""
    unfinished = folder / UNFINISHED
    started = str(unfinished / _STARTED)
    can_resume = fs.is_file(started) and any(unfinished.glob("checkpoints/step-*"))
    if can_resume and (not overwrite or holds(folder, identity)):
        _require_same(folder, fs.read_json(started), identity)
    else:
        shutil.rmtree(unfinished / "checkpoints", ignore_errors=True)
        fs.write_json(started, identity)


def publish(folder: Path, draft: Path, info: RunInfo) -> None:
    """Replace whatever run `folder` held with the files in `draft`."""
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / EXPORTS, ignore_errors=True)
    for path in list(draft.iterdir()):
        path.replace(folder / path.name)
    fs.write_json(str(folder / RUN), {"format_version": FORMAT_VERSION, **asdict(info)})
    (folder / UNFINISHED / _STARTED).unlink()
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _changed(earlier: Identity, now: Identity) -> list[str]:
    earlier = asdict(TrainingSettings()) | earlier  # An earlier release had fewer settings.
    return [f"--{name.replace('_', '-')}" for name in now | earlier if earlier.get(name) != now.get(name)]


def _require_same(folder: Path, earlier: Identity, now: Identity) -> None:
    if changed := _changed(earlier, now):
        flags = [flag for flag in changed if flag != "--whole-words"] or ["decoding"]
        raise InputError(
            f"{folder} holds a run with other {', '.join(flags)}.\n"
            "Give another --output, or add --overwrite to replace that run."
        )
