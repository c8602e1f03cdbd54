"""A run's folder. run.json is written last, and is the only sign that training finished."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from kg.entries.linking_hints import DevSpan, LabelledName, LinkingHints
from kg.errors import InputError
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline.settings import SPLITS, TASKS, InjectionSettings
from pipeline.shards import TOKENIZER, Manifest
from pipeline.storage import folders, fs
from pipeline.support import console
from training import migrations
from training.data.examples import Examples
from training.data.splits import SplitRows
from training.data.views import View, why_unfit
from training.graph_model.matches import COLUMNS, FACTS, LINKS, OVERLAP
from training.graph_model.rules import Rules
from training.graph_model.votes import Votes
from training.request import GraphRequest, RunRequest, same_shards
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_for

FORMAT_VERSION = 4

RUN = "run.json"
METRICS = "metrics.json"
LOSS_LOG = "loss.jsonl"
WEIGHTS = "model.safetensors"
GRU_HEAD = "head.safetensors"
VIEW_TABLES = "view.safetensors"
TOKENIZER_CONFIG = "tokenizer_config.json"
TEST_LOGITS = "test_logits.arrow"
LINKING = "linking.json"
UNFINISHED = "unfinished"
EXPORTS = "exports"
_STARTED = "started.json"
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
    "config.json",
    LINKING,
)

_SOURCES = ("shards", "teacher", "unlabelled")
# What a message calls each part of an identity that has no flag of its own.
_WITHOUT_A_FLAG = {
    "best_answer": "--knowledge",
    "whole_words": "decoding",
    "links": "--shards",
    "pair_votes": "--votes",
    "encoder": "weights or config in the folder of --model",
}
_IF_DAMAGED = "Copy the run again, or train it again."


class Identity(NamedTuple):
    """All that decides a run's weights, by the names of the flags; and the request that it came from."""

    settings: dict[str, Any]
    sources: dict[str, Any]  # The fingerprint of `shards`; for a student, of its `teacher` and of each `unlabelled`.
    request: RunRequest

    @staticmethod
    def of(values: dict[str, Any], request: RunRequest) -> "Identity":
        """From the settings and the sources in one dict."""
        settings = {name: value for name, value in values.items() if name not in _SOURCES}
        sources = {name: values[name] for name in _SOURCES if name in values}
        return Identity(settings, sources, request)

    def changed_in(self, now: "Identity", allow_rewritten_shards: bool = False) -> list[str]:
        """The flags that differ. Rewritten shards are those that another release made of the same request."""
        before = self.sources | self.settings
        after = now.sources | now.settings
        changed = [name for name in after | before if before.get(name) != after.get(name)]
        if allow_rewritten_shards:
            same_request = self._sources_asked_for_by(now.request)
            changed = [name for name in changed if name not in same_request]
        known_encoders = {self.request["encoder"], now.request["encoder"]} - {None}
        if len(known_encoders) > 1 and "model" not in changed:
            changed.append("encoder")
        flags = [_WITHOUT_A_FLAG.get(name, f"--{name.replace('_', '-')}") for name in changed]
        return list(dict.fromkeys(flags))

    def _sources_asked_for_by(self, request: RunRequest) -> set[str]:
        shards, *unlabelled = self.request["shards"]
        shards_now, *unlabelled_now = request["shards"]
        sources = set()
        if same_shards(shards, shards_now):
            sources.add("shards")
        if unlabelled and len(unlabelled) == len(unlabelled_now) and all(map(same_shards, unlabelled, unlabelled_now)):
            sources.add("unlabelled")
        return sources


@dataclass(frozen=True)
class RunInfo:
    """The content of run.json."""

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
    shards_folder: str | None
    distillation: dict[str, Any] | None  # A student's further settings, by the names of their flags.
    view_state: dict[str, Any]  # What the view took from the train rows.
    scale: tuple[float, float] | None  # The mean and the deviation of a regression's scores.
    request: RunRequest
    graph_model: dict[str, Any] | None  # The whole of a --graph-only run; else votes beside the encoder's.
    calibration: list[float] | None  # As `training.tasks.calibration` fitted it on dev.
    common_kinds: list[str]  # Among the names of its train rows.
    only_label: str | None  # The label that it gave to every row, if it failed so.

    @property
    def is_ner(self) -> bool:
        return TASKS[self.task].is_ner

    @property
    def graph(self) -> GraphRequest:
        return self.request["shards"][0]["graph"]

    @property
    def needs_graph(self) -> bool:
        """Whether it needs the graph to predict. Entries aside, a run that doesn't can do without its store."""
        return self.training.view.needs_graph or bool(self.votes and self.votes.model.source != OVERLAP)

    @property
    def columns(self) -> tuple[str, ...]:
        """The shards' columns that its view and its votes read, beside those that every run does."""
        of_votes = COLUMNS[self.votes.model.source] if self.votes else ()
        return tuple(dict.fromkeys(self.view.columns + of_votes))

    @property
    def reads_facts(self) -> bool:
        return self.view.shows_facts or bool(self.votes and self.votes.model.source == FACTS)

    @property
    def reads_links(self) -> bool:
        return LINKS in self.columns

    @cached_property
    def view(self) -> View:
        return self.training.view.with_state(self.view_state)

    @cached_property
    def votes(self) -> Votes | None:
        if not self.graph_model:
            return None
        return Votes.restore(self.to_task(), self.graph_model)

    @property
    def kinds(self) -> list[str] | None:
        """The kinds that its view and its votes read from a row's marks. None if its view reads no marks."""
        if self.view.kinds is None:
            return None
        voting_kinds = self.votes.model.kinds if self.votes else []
        return list(dict.fromkeys([*self.view.kinds, *voting_kinds]))

    def relied_on(self) -> list[str]:
        """The kinds that a store must have for this run.

        An encoder that is shown facts reads them as words, whatever their objects. It only needs its usual predicate.
        """
        kinds = []
        if self.votes and isinstance(self.votes.model, Rules):
            kinds += self.votes.model.kinds
        has_no_encoder = self.training.graph_only or bool(self.votes and self.votes.alone)
        if (has_no_encoder and not self.reads_links) or self.view.kinds is not None:
            return list(dict.fromkeys(kinds + self.common_kinds))
        if self.needs_graph and self.common_kinds:
            predicate, _, _ = self.common_kinds[0].partition(": ")
            kinds.append(predicate)
        return kinds

    def why_unreadable(self, manifest: Manifest) -> str | None:
        """Why it can't answer for these shards, if they lack the graph or a column that it needs."""
        if not self.needs_graph:
            return None
        if self.reads_links:
            return why_unfit("marks", manifest, has_links=True)
        view = self.training.knowledge if self.view.needs_graph else "append"  # Its votes read facts.
        return why_unfit(view, manifest, has_links=False)

    def fingerprint(self) -> str:
        """The fingerprint of the model, wherever its folder is."""
        if self.graph_model:
            return fs.fingerprint(self.files, self.training.knowledge, self.graph_model)
        return fs.fingerprint(self.files, self.training.knowledge)

    def with_votes(self, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
        """The run's outputs, from its encoder's."""
        return self.votes.added_to(outputs, rows) if self.votes else outputs

    def to_task(self) -> Task:
        task = task_for(self.task, self.labels, self.thresholds, self.training)
        task.scale = self.scale
        task.calibration = self.calibration
        return task

    def examples(self, rows: pa.RecordBatch) -> Examples:
        return Examples(SplitRows([rows]), self.view, self.injection.max_length)

    def identity(self) -> Identity:
        values = {"shards": self.shards, **asdict(self.training), **(self.distillation or {})}
        return Identity.of(values, self.request)


def read_run(folder: Path, flag: str = "--run") -> RunInfo:
    """The finished run in `folder`, which the user named with `flag`."""
    path = folder / RUN
    if not path.is_file():
        advice = f"Check {flag}."
        if (folder / UNFINISHED).is_dir():
            advice = "Run its training command again to resume."
        raise InputError(f"{folder} holds no finished run ({RUN} is missing).\n{advice}")

    def build(fields: dict[str, Any]) -> RunInfo:
        training = TrainingSettings(**fields.pop("training"))
        injection = InjectionSettings(**fields.pop("injection"))
        info = RunInfo(**fields, training=training, injection=injection)
        _ = info.view.tables(0), info.votes  # So that a damaged state is found here.
        return info

    return read_versioned(str(path), path.read_bytes(), FORMAT_VERSION, build, _IF_DAMAGED, migrations.RUN)


def verify(folder: Path, info: RunInfo, only: str | None = None) -> None:
    """Check the hash of each file that prediction reads, or of `only` one."""
    names = [only] if only else list(info.files)
    for name in names:
        path = folder / name
        if not path.is_file() or fs.sha256(str(path)) != info.files.get(name):
            raise InputError(f"{path} is missing or damaged.\n{_IF_DAMAGED}")


def read_linking_hints(folder: Path, info: RunInfo) -> LinkingHints:
    """What a tagger's labelled rows taught its linker. If nothing, each type goes with the kind of its own name."""
    if LINKING not in info.files:
        return LinkingHints({label: [label] for label in info.labels})
    verify(folder, info, only=LINKING)
    stored = migrations.linking(fs.read_json(str(folder / LINKING)))
    names = [LabelledName(*name) for name in stored["names"]]
    dev = [[DevSpan(*span) for span in text_spans] for text_spans in stored["dev"]]
    return LinkingHints(stored["kinds"], names, dev)


def last_begun(folder: Path) -> Identity | None:
    """The identity of the unfinished run in `folder`, or else of the finished one."""
    if _has_unfinished_run(folder):
        return _read_started(folder)
    if (folder / RUN).is_file():
        return read_run(folder).identity()
    return None


def holds(folder: Path, identity: Identity) -> bool:
    """Whether the run last begun in `folder` is this one, on these very shards."""
    earlier = last_begun(folder)
    return earlier is not None and not earlier.changed_in(identity)


def is_finished(folder: Path, identity: Identity) -> bool:
    """Whether `folder` already holds this run, and no newer one was begun over it. Refuses another finished run."""
    if not (folder / RUN).is_file() or _has_unfinished_run(folder):
        return False
    changed = read_run(folder).identity().changed_in(identity, allow_rewritten_shards=True)
    _refuse_changes(folder, changed)
    return True


def check_place(folder: Path, shards: str) -> None:
    """Refuse a folder that would get in the way of the next injection into `shards`.

    Injection keeps a run that lies directly in its output, but refuses a folder with anything else.
    """
    made_earlier = (folder / RUN, folder / "comparison.json", folder.parent.parent / "comparison.json")
    if not fs.is_within(str(folder), shards) or any(path.exists() for path in made_earlier):
        return
    relative = os.path.relpath(fs.resolved(str(folder)), fs.resolved(shards))
    first, *deeper = relative.split(os.sep)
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
    can_resume = _has_unfinished_run(folder) and any(unfinished.glob("checkpoints/**/step-*"))
    if can_resume and (not overwrite or holds(folder, identity)):
        _refuse_changes(folder, _read_started(folder).changed_in(identity))
    else:
        shutil.rmtree(unfinished / "checkpoints", ignore_errors=True)
    fs.write_json(str(unfinished / _STARTED), {**identity.sources, **identity.settings, "request": identity.request})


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


def _has_unfinished_run(folder: Path) -> bool:
    return (folder / UNFINISHED / _STARTED).is_file()


def _read_started(folder: Path) -> Identity:
    values = migrations.started(fs.read_json(str(folder / UNFINISHED / _STARTED)))
    request = values.pop("request")
    return Identity.of(values, request)


def _refuse_changes(folder: Path, changed: list[str]) -> None:
    if changed:
        raise InputError(
            f"{folder} holds a run with other {', '.join(changed)}.\n"
            "Give another --output, or add --overwrite to replace that run."
        )
