"""A dataset's inputs, and whether its output is stale. Nothing here writes.

The tokenizer, and so the encoder, for a dataset that names none.
"""

import hashlib
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from kg.errors import InputError
from kg.segmenting import ENGLISH_FUNCTION_WORDS
from pipeline.jobs import parts
from pipeline.jobs.graph import GraphPlan
from pipeline.readers.datasets.files import DatasetFile, inspect_dataset, inspect_unlabelled
from pipeline.readers.datasets.rows import read_rows
from pipeline.readers.paths import digests, find_splits, not_empty, size, stamps
from pipeline.settings import DEFAULT_TOKENIZER, SCORED, UNLABELLED, DatasetSettings, InjectionSettings, ReadSettings
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.support.settings import declared
from pipeline.tokenizer.load import canonical_name, load_tokenizer
from pipeline.tokenizer.template import template_of

FOR_ENGLISH, FOR_ANY_LANGUAGE = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"

_CHARACTERS_OF_A_TEXT = 200
_LEAST_HAN, _MOST_KANA_OR_HANGUL = 0.02, 0.1  # Of the letters. Chinese texts may be mostly Latin names.
_LEAST_ASCII, _LEAST_FUNCTION_WORDS = 0.98, 0.15  # Of the letters, and of the words.


def suited_to(texts: Iterable[str]) -> str:
    sample = " ".join(text[:_CHARACTERS_OF_A_TEXT] for text in texts).lower()

    def count(pattern: str) -> int:
        return len(re.findall(pattern, sample))

    letters = count(r"[^\W\d_]")
    if count("[\u3040-\u30ff\uac00-\ud7af]") > _MOST_KANA_OR_HANGUL * letters:
        return FOR_ANY_LANGUAGE
    if count("[\u3400-\u9fff]") >= _LEAST_HAN * letters:
        return DEFAULT_TOKENIZER
    function_words = count(rf"\b(?:{'|'.join(ENGLISH_FUNCTION_WORDS.split())})\b")
    if count("[a-z]") >= _LEAST_ASCII * letters and function_words >= _LEAST_FUNCTION_WORDS * count("[a-z]+"):
        return FOR_ENGLISH
    return FOR_ANY_LANGUAGE


# Raise this when the same rows, graph and settings would give other shards, so that earlier ones count as stale.
RULES_VERSION = 5

_TEXTS_FOR_LANGUAGE = 200  # Of each file.
_CHANGES = {
    "rules": "this release injects differently",
    "graph": "the graph changed",
    "tokenizer": "the tokenizer changed",
}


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
    """`files` has each input file's split and path, and `tokenizer` the content of its tokenizer.json."""

    def __init__(self, job: DatasetJob, graph: GraphPlan | None) -> None:
        self.job, self.folder = job, job.dataset.output
        if not graph:
            _refuse_graph_flags(job.injection)
        if job.dataset.input:
            parts.refuse_as_input(job.dataset.input)
        found = [(split, path) for split, paths in find_splits(job.dataset).items() for path in not_empty(paths)]
        folders.check_unread(self.folder, "--output", [*(path for _, path in found), *(graph.sources if graph else ())])
        if graph and graph.sources:
            folders.check_unread(graph.folder, "--store", (path for _, path in found))
        parts.check_folder(self.folder)
        self.files, self._paths = found, list(dict.fromkeys(path for _, path in found))
        self.stamps = {path: stamps(path) for path in self._paths}
        # In the background, so that a first job opens and cuts the files during the same reading.
        self._digests = (hasher := ThreadPoolExecutor(1)).submit(digests, self._paths)
        hasher.shutdown(wait=False)
        self._refuse_scoring_on_train()
        self._opened: list[DatasetFile] = []
        tokenizer = job.dataset.tokenizer or suited_to(chain.from_iterable(map(_first_texts, self.open())))
        self.tokenizer, self.tokenizer_name = _tokenizer(tokenizer), canonical_name(tokenizer)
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
        """Each file's SHA-256, by its path."""
        return {path: digest or "" for path, digest in zip(self._paths, self._digests.result(), strict=True)}

    def _refuse_scoring_on_train(self) -> None:
        """Files are compared by size first, so that a first job needn't wait for their hashes."""
        divided = self.job.dataset.shares()
        train = [path for split, path in self.files if split == "train"]
        for split, path in self.files:
            if split not in SCORED or split in divided:
                continue
            for other in train:
                if size(other) == size(path) and self.digest_of[other] == self.digest_of[path]:
                    how = "is given as" if other == path else f"is a copy of {other}, which is"
                    raise InputError(
                        f"The {split} file {path} {how} a train file too, so its score would mean nothing.\n"
                        "Leave it out of one of them. To divide one file, give it to --train, with --split 8:1:1."
                    )

    @property
    def fingerprint(self) -> str:
        return fs.fingerprint(self.inputs, [(split, self.digest_of[path]) for split, path in self.files])

    @property
    def size(self) -> int:
        return sum(map(size, self._paths))

    def open(self) -> list[DatasetFile]:
        """Each source's syntax, columns and task. A job that is up to date needs them only to choose a tokenizer."""
        if not self._opened:
            reading, task, shares = self.job.reading, self.job.injection.task, self.job.dataset.shares()
            paths = list(dict.fromkeys(path for split, path in self.files if split != UNLABELLED))
            files = inspect_dataset(paths, reading, task) if paths else []
            by_path, opened = dict(zip(paths, files, strict=True)), []
            for split, path in self.files:
                if split == UNLABELLED:
                    opened.append(inspect_unlabelled(path, reading, task, files[0].layout if files else None))
                else:
                    table, layout = by_path[path]
                    opened.append(DatasetFile(table, replace(layout, share=shares.get(split))))
            self._opened = opened
        return self._opened

    def reasons(self, earlier: parts.PreviousOutput) -> list[str]:
        """Why the output is stale; none if it is up to date."""
        reasons = [f"missing or damaged: {console.listed_paths(sorted(earlier.damaged))}"] if earlier.damaged else []
        if not (manifest := earlier.manifest):
            return reasons or ["there is no finished output"]
        reasons += [change for part, change in _CHANGES.items() if manifest.inputs[part] != self.inputs[part]]
        before, now = manifest.inputs["flags"], self.inputs["flags"]
        changed = sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))
        reasons += [f"--{name.replace('_', '-')} changed" for name in changed]
        contents = {source.sha256 for source in manifest.sources}
        if new := [path for path, digest in self.digest_of.items() if digest not in contents]:
            reasons.append(f"new or changed: {console.listed_paths(new)}")
        elif not reasons and manifest.fingerprint != self.fingerprint:
            reasons.append("input files were removed or reordered")
        store = manifest.graph["store"] if manifest.graph else None
        if not reasons and (store, manifest.tokenizer) != (self.store, self.tokenizer_name):
            reasons.append("the store or the tokenizer moved")
        return reasons


def _refuse_graph_flags(settings: InjectionSettings) -> None:
    """Whoever says how to choose facts has forgotten the graph, and doesn't want a plain baseline."""
    for name, value in settings.given().items():
        if value and name not in ("max_length", "task"):
            flag = declared(InjectionSettings)[name].flag
            raise InputError(f"{flag} needs a graph.\nGive its files with --kg, or a store that is built with --store.")


def _flags_of(job: DatasetJob) -> tuple[dict[str, Any], list[str]]:
    """The settings that decide the shards, and which of them were given. One that is off by default is left out."""
    groups = [(job.reading, None), (job.injection, None), (job.dataset, ("max_rejected", "split"))]
    flags, given = {}, []
    for settings, only in groups:
        for name in only or declared(type(settings)):
            if (value := getattr(settings, name)) or value != declared(type(settings))[name].default:
                flags[name] = fs.fingerprint(value) if isinstance(value, tuple) else value
                given += [name] * (name in settings.given())
    return flags, given


def _first_texts(file: DatasetFile) -> list[str]:
    rows = read_rows(file.table.first_records, file.layout, to_predict=True)
    return [text for text in rows.columns["text_a"][:_TEXTS_FOR_LANGUAGE].to_pylist() if text]


def _tokenizer(name: str) -> str:
    tokenizer = load_tokenizer(name)
    template_of(tokenizer)  # Refuses one that isn't an encoder's.
    return tokenizer.to_str()
