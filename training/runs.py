"""A run's folder. run.json is written last, and is the only sign that training finished."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from kg.entries.linking_hints import DevSpan, LabelledName, LinkingHints
from kg.errors import InputError
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline.migrations import INJECTION_OF_RUN
from pipeline.settings import SPLITS, TASKS, InjectionSettings
from pipeline.shards import TOKENIZER
from pipeline.storage import folders, fs
from pipeline.support import console
from training import released
from training.data.examples import Examples
from training.data.splits import SplitRows
from training.data.views import View
from training.graph_model.registry import Votes
from training.graph_model.rules import Rules
from training.request import GraphRequest, RunRequest, same_shards
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_for

FORMAT_VERSION = 4
RUN, METRICS, LOSS_LOG = "run.json", "metrics.json", "loss.jsonl"
WEIGHTS, GRU_HEAD, TOKENIZER_CONFIG = "model.safetensors", "head.safetensors", "tokenizer_config.json"
TEST_LOGITS, UNFINISHED, EXPORTS = "test_logits.arrow", "unfinished", "exports"
VIEW_TABLES, LINKING, _CONFIG = "view.safetensors", "linking.json", "config.json"
_FILES = (
    RUN,
    METRICS,
    LOSS_LOG,
    TEST_LOGITS,
    WEIGHTS,
    GRU_HEAD,
    VIEW_TABLES,
    TOKENIZER,
    TOKENIZER_CONFIG,
    _CONFIG,
    LINKING,
)
_STARTED = "started.json"
_WITHOUT_A_FLAG = {"best_answer": "--knowledge", "model_files": "weights or config in the folder of --model"}
_SOURCES = ("shards", "teacher", "unlabelled")


class Identity(NamedTuple):
    """All that decides a run's weights, by the names of the flags; and the request that it came from."""

    settings: dict[str, Any]
    sources: dict[str, Any]  # The fingerprint of `shards`; for a student, of its `teacher` and of each `unlabelled`.
    request: RunRequest | None  # Formats 1 and 2 record none.

    @staticmethod
    def of(values: dict[str, Any], request: RunRequest | None) -> "Identity":
        settings = asdict(TrainingSettings()) | released.TRAINING_DEFAULTS | values  # It may lack the newer ones.
        sources: dict[str, Any] = {name: settings.pop(name) for name in _SOURCES if name in settings}
        return Identity(settings, sources, request)

    def changed_in(self, now: "Identity", allow_rewritten_shards: bool = False) -> list[str]:
        """The flags that differ. Rewritten shards are those that another release made of the same request."""
        before, after = self.sources | self.settings, now.sources | now.settings
        if allow_rewritten_shards and now.request:
            shards, *unlabelled = (
                self.request["shards"] if self.request else [before["shards"], *before.get("unlabelled", ())]
            )
            shards_now, *unlabelled_now = now.request["shards"]
            if same_shards(shards, shards_now):
                before["shards"] = after["shards"]
            if len(unlabelled) == len(unlabelled_now) and all(map(same_shards, unlabelled, unlabelled_now)):
                before["unlabelled"] = after.get("unlabelled")
        changed = [name for name in after | before if before.get(name) != after.get(name)]
        encoders = {each.request.get("encoder") if each.request else None for each in (self, now)}
        if len(encoders - {None}) > 1 and "model" not in changed:
            changed.append("model_files")
        return list(dict.fromkeys(_WITHOUT_A_FLAG.get(name, f"--{name.replace('_', '-')}") for name in changed))


@dataclass(frozen=True)
class RunInfo:
    shards: str  # Their fingerprint.
    task: str
    texts: int  # In a row: 1, or 2 for a pair.
    labels: list[str]
    thresholds: list[float] | None
    training: TrainingSettings
    injection: InjectionSettings
    store: str | None  # None if the shards had no graph.
    store_fingerprint: str | None
    files: dict[str, str]  # The SHA-256 of each file that prediction reads.
    shards_folder: str | None = None
    distillation: dict[str, Any] | None = None  # A student's further settings, by the names of their flags.
    view_state: dict[str, Any] = field(default_factory=dict)  # What the view took from the train rows.
    scale: tuple[float, float] | None = None  # Of a regression's scores.
    request: RunRequest | None = None
    graph_model: dict[str, Any] | None = None  # The whole of a --graph-only run; else votes beside the encoder's.
    calibration: list[float] | None = None  # As `training.tasks.calibration` fitted it on dev.
    common_kinds: list[str] = field(default_factory=list)  # Among the names of its train rows.
    only_label: str | None = None  # The label that it gave to every row, if it failed so.

    @property
    def is_ner(self) -> bool:
        return TASKS[self.task].is_ner

    @property
    def graph(self) -> GraphRequest:
        return self.request["shards"][0]["graph"] if self.request else [self.store_fingerprint or ""]

    @property
    def needs_graph(self) -> bool:
        """To predict. Entries aside, a run that doesn't can do without its store."""
        return self.training.view.needs_graph or self.graph_model is not None

    def relied_on(self) -> list[str]:
        """The kinds that a store must have for this run.

        An encoder that is shown facts reads them as words, whatever their objects. It only needs its usual predicate.
        """
        model = self.votes.model if self.votes else None
        of_rules = model.kinds if isinstance(model, Rules) else []
        has_no_encoder = self.training.graph_only or bool(self.votes and self.votes.alone)
        if has_no_encoder or self.view.kinds is not None:
            return list(dict.fromkeys([*of_rules, *self.common_kinds]))
        predicates = [kind.partition(": ")[0] for kind in self.common_kinds[:1] if self.needs_graph]
        return [*of_rules, *predicates]

    def fingerprint(self) -> str:
        """Of the model, wherever its folder is."""
        return fs.fingerprint(self.files, self.training.knowledge, *filter(None, [self.graph_model]))

    @cached_property
    def view(self) -> View:
        return self.training.view.with_state(self.view_state)

    @cached_property
    def votes(self) -> Votes | None:
        return Votes.restore(self.to_task(), self.graph_model) if self.graph_model else None

    @property
    def kinds(self) -> list[str] | None:
        """Those that its marks need, if it reads marks."""
        if self.view.kinds is None:
            return None
        return list(dict.fromkeys([*self.view.kinds, *(self.votes.model.kinds if self.votes else ())]))

    def with_votes(self, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
        """The run's outputs, from its encoder's."""
        return self.votes.added_to(outputs, rows) if self.votes else outputs

    def to_task(self) -> Task:
        task = task_for(self.task, self.labels, self.thresholds, self.training)
        task.scale, task.calibration = self.scale, self.calibration
        return task

    def examples(self, rows: pa.RecordBatch) -> Examples:
        return Examples(SplitRows([rows]), self.view, self.injection.max_length)

    def identity(self) -> Identity:
        return Identity.of({"shards": self.shards, **asdict(self.training), **(self.distillation or {})}, self.request)


def read_run(folder: Path, flag: str = "--run") -> RunInfo:
    if not (folder / RUN).is_file():
        advice = "Run its training command again to resume." if (folder / UNFINISHED).is_dir() else f"Check {flag}."
        raise InputError(f"{folder} holds no finished run ({RUN} is missing).\n{advice}")

    def build(fields: dict[str, Any]) -> RunInfo:
        training = TrainingSettings(**released.TRAINING_DEFAULTS | fields.pop("training"))
        injection = InjectionSettings(**fields.pop("injection"))
        info = RunInfo(**fields, training=training, injection=injection)
        _ = info.view.tables(0), info.votes  # So that a damaged state is found here.
        return info

    path = folder / RUN
    return read_versioned(
        str(path), path.read_bytes(), FORMAT_VERSION, build, "Copy the run again, or train it again.", INJECTION_OF_RUN
    )


def verify(folder: Path, info: RunInfo, only: str | None = None) -> None:
    for name in [only] if only else info.files:
        if not (folder / name).is_file() or fs.sha256(str(folder / name)) != info.files.get(name):
            raise InputError(f"{folder / name} is missing or damaged.\nCopy the run again, or train it again.")


def read_linking_hints(folder: Path, info: RunInfo) -> LinkingHints:
    """A run of format 1 or 2 has none, and each type then goes with the kind of its own name."""
    if LINKING not in info.files:
        return LinkingHints({label: [label] for label in info.labels})
    verify(folder, info, only=LINKING)
    stored = fs.read_json(str(folder / LINKING))
    dev = [[DevSpan(*span) for span in of_text] for of_text in stored.get("dev", ())]
    return LinkingHints(stored["kinds"], [LabelledName(*name) for name in stored["names"]], dev)


def last_begun(folder: Path) -> Identity | None:
    if (folder / UNFINISHED / _STARTED).is_file():
        return _read_started(folder)
    return read_run(folder).identity() if (folder / RUN).is_file() else None


def holds(folder: Path, identity: Identity) -> bool:
    """Whether the run last begun in `folder` is this one, on these very shards."""
    earlier = last_begun(folder)
    return earlier is not None and not earlier.changed_in(identity)


def is_finished(folder: Path, identity: Identity) -> bool:
    """Whether `folder` already holds this run, and no newer one was begun over it. Refuses another finished run."""
    if not (folder / RUN).is_file() or (folder / UNFINISHED / _STARTED).is_file():
        return False
    _refuse_changes(folder, read_run(folder).identity().changed_in(identity, allow_rewritten_shards=True))
    return True


def check_place(folder: Path, shards: str) -> None:
    """Injection keeps a run that lies directly in its output, but refuses a folder with anything else."""
    made_earlier = (folder / RUN, folder / "comparison.json", folder.parent.parent / "comparison.json")
    if not fs.is_within(str(folder), shards) or any(path.exists() for path in made_earlier):
        return
    first, *deeper = os.path.relpath(fs.resolved(str(folder)), fs.resolved(shards)).split(os.sep)
    if first in SPLITS or first.startswith(".") or (deeper and deeper[0] != "runs"):
        raise InputError(
            f"--output {folder} lies among the shards in {shards}, which {console.command('inject')} looks after.\n"
            f"Name a folder beside them, such as {shards.rstrip('/')}-run."
        )


def read_by(backend: str) -> tuple[str, ...]:
    """The files that predicting may need, beside run.json and an export."""
    return (TOKENIZER, LINKING) if backend == "onnx" else _FILES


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
    can_resume = fs.is_file(started) and any(unfinished.glob("checkpoints/**/step-*"))
    if can_resume and (not overwrite or holds(folder, identity)):
        _refuse_changes(folder, _read_started(folder).changed_in(identity))
    else:
        shutil.rmtree(unfinished / "checkpoints", ignore_errors=True)
    fs.write_json(started, {**identity.sources, **identity.settings, "request": identity.request})


def publish(folder: Path, draft: Path, info: RunInfo) -> None:
    """Replace whatever run `folder` held with the files in `draft`.

    Until the new run.json is on disk, the checkpoints stay, from which the same command would finish the run.
    """
    fs.force_to_disk([*draft.iterdir(), draft])
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / EXPORTS, ignore_errors=True)
    for path in list(draft.iterdir()):
        path.replace(folder / path.name)
    fs.force_to_disk([folder])
    fs.write_json(str(folder / RUN), {"format_version": FORMAT_VERSION, **asdict(info)})
    (folder / UNFINISHED / _STARTED).unlink()
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _read_started(folder: Path) -> Identity:
    values = fs.read_json(str(folder / UNFINISHED / _STARTED))
    request = values.pop("request", None)
    return Identity.of(values, request)


def _refuse_changes(folder: Path, changed: list[str]) -> None:
    if changed:
        flags = [flag for flag in changed if flag != "--whole-words"] or ["decoding"]
        raise InputError(
            f"{folder} holds a run with other {', '.join(flags)}.\n"
            "Give another --output, or add --overwrite to replace that run."
        )
