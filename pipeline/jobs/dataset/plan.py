"""A dataset's inputs, its tokenizer, and whether its output is stale. Nothing here writes."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kg.errors import InputError
from pipeline.jobs.dataset.folder import EarlierOutput, ShardsFolder
from pipeline.jobs.graph import GraphPlan
from pipeline.readers.datasets.files import DatasetFile, inspect_dataset, inspect_unlabelled
from pipeline.readers.datasets.rows import read_rows
from pipeline.readers.paths import changed_error, digests, find_splits, size, stamps, without_empty
from pipeline.settings import SCORED, UNLABELLED, DatasetSettings, InjectionSettings, ReadSettings
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.support.settings import declared
from pipeline.tokenizer.language import tokenizer_for
from pipeline.tokenizer.load import canonical_name, load_tokenizer
from pipeline.tokenizer.template import template_of

# Raise this when the same rows, graph and settings would give other shards, so that earlier ones count as stale.
RULES_VERSION = 7

_REASON_BY_INPUT = {
    "rules": "this release injects differently",
    "graph": "the graph changed",
    "tokenizer": "the tokenizer changed",
}

_SAMPLED_TEXTS_PER_FILE = 200  # For the language, which chooses the tokenizer if none is named.


@dataclass(frozen=True)
class DatasetJob:
    name: str
    dataset: DatasetSettings
    reading: ReadSettings
    injection: InjectionSettings

    @property
    def output(self) -> str:
        return self.dataset.output


class DatasetPlan:
    """All that decides a dataset's shards, found and checked before any work is done.

    `files` has each input file's split and path, and `tokenizer` the content of its tokenizer.json.
    """

    def __init__(self, job: DatasetJob, graph: GraphPlan | None) -> None:
        self.job = job
        self.output = ShardsFolder(job.output)
        if not graph:
            _refuse_graph_flags(job.injection)
        if job.dataset.input:
            _refuse_shards_as_input(job.dataset.input)
        self.files: list[tuple[str, str]] = []
        for split, paths in find_splits(job.dataset).items():
            self.files += [(split, path) for path in without_empty(paths)]
        self._paths = list(dict.fromkeys(path for _, path in self.files))
        folders.check_unread(job.output, "--output", self._paths)
        if graph and graph.sources:
            folders.check_unread(job.output, "--output", graph.sources)
            folders.check_unread(graph.folder, "--store", self._paths)
        self.output.check_owned()

        self._stamps = {path: stamps(path) for path in self._paths}
        # The files are hashed in the background, so that a first job opens and cuts them during the same reading.
        hasher = ThreadPoolExecutor(1)
        self._digests = hasher.submit(digests, self._paths)
        hasher.shutdown(wait=False)
        self._refuse_scoring_on_train()

        self._opened: list[DatasetFile] = []
        tokenizer_name = job.dataset.tokenizer or tokenizer_for(_first_texts(self.open()))
        self.tokenizer = _tokenizer_json(tokenizer_name)
        self.tokenizer_name = canonical_name(tokenizer_name)
        self.store = fs.absolute(graph.folder) if graph else None
        flags, self.given = _flags_of(job)
        self.inputs: dict[str, Any] = {
            "rules": RULES_VERSION,
            "graph": graph.fingerprint if graph else None,
            "tokenizer": hashlib.sha256(self.tokenizer.encode()).hexdigest(),
            "flags": flags,
        }

    @cached_property
    def digest_of(self) -> dict[str, str]:
        """Each file's SHA-256, by its path. This waits until they are hashed."""
        return {path: digest or "" for path, digest in zip(self._paths, self._digests.result(), strict=True)}

    @property
    def fingerprint(self) -> str:
        contents = [(split, self.digest_of[path]) for split, path in self.files]
        return fs.fingerprint(self.inputs, contents)

    @property
    def size(self) -> int:
        return sum(map(size, self._paths))

    def open(self) -> list[DatasetFile]:
        """Find each file's syntax, columns and task. A job that is up to date needs them only to choose a tokenizer."""
        if not self._opened:
            self._opened = self._inspect_files()
        return self._opened

    def check_unchanged(self, path: str) -> None:
        """Wait until the file is hashed, and refuse it if it has changed since the hashing began."""
        self._digests.result()
        if stamps(path) != self._stamps[path]:
            raise changed_error(path)

    def reasons(self, earlier: EarlierOutput) -> list[str]:
        """Why the output is stale; none if it is up to date."""
        reasons = []
        if earlier.damaged:
            reasons.append(f"missing or damaged: {console.listed_paths(sorted(earlier.damaged))}")
        manifest = earlier.manifest
        if not manifest:
            return reasons or ["there is no finished output"]
        for name, reason in _REASON_BY_INPUT.items():
            if manifest.inputs[name] != self.inputs[name]:
                reasons.append(reason)
        earlier_flags = manifest.inputs["flags"]
        flags = self.inputs["flags"]
        for name in sorted(earlier_flags.keys() | flags.keys()):
            if earlier_flags.get(name) != flags.get(name):
                reasons.append(f"--{name.replace('_', '-')} changed")
        earlier_digests = {source.sha256 for source in manifest.sources}
        new_paths = [path for path, digest in self.digest_of.items() if digest not in earlier_digests]
        if new_paths:
            reasons.append(f"new or changed: {console.listed_paths(new_paths)}")
        if reasons:
            return reasons
        if manifest.fingerprint != self.fingerprint:
            return ["input files were removed or reordered"]
        earlier_store = manifest.graph["store"] if manifest.graph else None
        if earlier_store != self.store or manifest.tokenizer != self.tokenizer_name:
            return ["the store or the tokenizer moved"]
        return []

    def _inspect_files(self) -> list[DatasetFile]:
        reading = self.job.reading
        task = self.job.injection.task
        shares = self.job.dataset.shares()
        labelled_paths = list(dict.fromkeys(path for split, path in self.files if split != UNLABELLED))
        labelled = {}
        labelled_layout = None
        if labelled_paths:
            inspected = inspect_dataset(labelled_paths, reading, task)
            labelled = dict(zip(labelled_paths, inspected, strict=True))
            labelled_layout = inspected[0].layout
        opened = []
        for split, path in self.files:
            if split == UNLABELLED:
                opened.append(inspect_unlabelled(path, reading, task, labelled_layout))
            else:
                table, layout = labelled[path]
                opened.append(DatasetFile(table, replace(layout, share=shares.get(split))))
        return opened

    def _refuse_scoring_on_train(self) -> None:
        """Refuse a dev or test file that has the content of a train file."""
        divided = self.job.dataset.shares()
        train_paths = [path for split, path in self.files if split == "train"]
        for split, path in self.files:
            if split not in SCORED or split in divided:
                continue
            for train_path in train_paths:
                # Sizes are compared first, so that a first job needn't wait for the hashes.
                if size(train_path) != size(path) or self.digest_of[train_path] != self.digest_of[path]:
                    continue
                how = "is given as" if train_path == path else f"is a copy of {train_path}, which is"
                raise InputError(
                    f"The {split} file {path} {how} a train file too, so its score would mean nothing.\n"
                    "Leave it out of one of them. To divide one file, give it to --train, with --split 8:1:1."
                )


def _refuse_graph_flags(settings: InjectionSettings) -> None:
    """Whoever says how to choose facts has forgotten the graph, and doesn't want a plain baseline."""
    for name, value in settings.given().items():
        if value and name not in ("max_length", "task"):
            flag = declared(InjectionSettings)[name].flag
            raise InputError(f"{flag} needs a graph.\nGive its files with --kg, or a store that is built with --store.")


def _refuse_shards_as_input(folder: str) -> None:
    manifest = ShardsFolder(folder).manifest()
    if manifest:
        train = console.command("train", "--shards", folder)
        sources = console.listed_paths([source.path for source in manifest.sources])
        raise InputError(
            f"--input {folder} holds shards, not a dataset.\n"
            f"To train on them, run {train}. To inject again, give the dataset's own files ({sources})."
        )


def _flags_of(job: DatasetJob) -> tuple[dict[str, Any], list[str]]:
    """The settings that decide the shards, and which of them were given. One that is off by default is left out."""
    groups = [
        (job.reading, list(declared(ReadSettings))),
        (job.injection, list(declared(InjectionSettings))),
        (job.dataset, ["max_rejected", "split", "negatives"]),
    ]
    flags = {}
    given = []
    for settings, names in groups:
        for name in names:
            value = getattr(settings, name)
            if not value and value == declared(type(settings))[name].default:
                continue
            flags[name] = fs.fingerprint(value) if isinstance(value, tuple) else value
            if name in settings.given():
                given.append(name)
    return flags, given


def _first_texts(files: list[DatasetFile]) -> list[str]:
    texts = []
    for file in files:
        rows = read_rows(file.table.first_records, file.layout, to_predict=True)
        texts += rows.columns["text_a"][:_SAMPLED_TEXTS_PER_FILE].to_pylist()
    return [text for text in texts if text]


def _tokenizer_json(name: str) -> str:
    tokenizer = load_tokenizer(name)
    template_of(tokenizer)  # This refuses one that isn't an encoder's.
    return tokenizer.to_str()
