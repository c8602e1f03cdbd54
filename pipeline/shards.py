"""What the pipeline hands to the trainer: Parquet shards of injected rows, and the manifest.json that lists them.

The manifest is written last, and is the only sign that a job finished.
"""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kg.errors import InputError
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline import migrations
from pipeline.settings import SPLITS, TASKS
from pipeline.storage import folders, fs
from pipeline.support import console

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.json"
REJECTED = "rejected.jsonl"
REPORT = "report.html"
GRAPH_NAMES = "graph-names.parquet"  # It lies only beside an unlabelled split with marks.
SIDECAR_FILES = (TOKENIZER, REJECTED, REPORT, GRAPH_NAMES)
SHARD_NAME = re.compile(r"\d{5,}-[0-9a-f]{16}\.parquet")
ROWS_WANTING = "rows_wanting_"  # With a length after it, this names a count of rows that have no room for a fact.
_REDO = "Inject again to rewrite the folder."

_COLUMNS = (
    *("id", "qid", "text_a", "text_b", "label"),
    *("facts", "marks", "links", "input_ids", "token_type_ids", "text_length", "offsets", "text_hash"),
)
_TRIPLE = ("subject", "predicate", "object")
_MENTION_PLACE = ("field", "start", "end")
_MENTION_TOKENS = ("mention_start", "mention_end")
FACT_SPANS = (*_MENTION_TOKENS, "predicate_start", "object_start", "object_end")
FACT = pa.struct(
    [
        *(pa.field(name, pa.int32(), nullable=False) for name in _MENTION_PLACE),
        *(pa.field(name, pa.string(), nullable=False) for name in _TRIPLE),
        *(pa.field(name, pa.int32(), nullable=False) for name in FACT_SPANS),
    ]
)
MARK = pa.struct(
    [
        *(pa.field(name, pa.int32(), nullable=False) for name in _MENTION_PLACE + _MENTION_TOKENS),
        pa.field("kinds", pa.list_(pa.string()), nullable=False),
    ]
)
# A link's other end is in the pair's other text. A name that is alone has none, and zeros stand for it.
_OTHER_END = ("other_start", "other_end", "other_mention_start", "other_mention_end")
LINK_NUMBERS = (*_MENTION_PLACE, *_MENTION_TOKENS, *_OTHER_END, "grade")
_LINK_WORDS = ("relation", *_TRIPLE)
LINK = pa.struct(
    [
        *(pa.field(name, pa.int32(), nullable=False) for name in LINK_NUMBERS),
        *(pa.field(name, pa.string(), nullable=False) for name in _LINK_WORDS),
    ]
)

# Parquet's paths of the columns that are stored as differences, and of those that are stored with a dictionary.
_DELTA_ENCODED = [
    "input_ids.list.element",
    *(f"facts.list.element.{name}" for name in _MENTION_PLACE + FACT_SPANS),
    *(f"marks.list.element.{name}" for name in _MENTION_PLACE + _MENTION_TOKENS),
    *(f"links.list.element.{name}" for name in LINK_NUMBERS),
    "offsets.list.element.start",
    "offsets.list.element.end",
    "label.list.element.start",
    "label.list.element.end",
    "text_length",
]
_DICTIONARY_ENCODED = [
    "label",
    "label.list.element.type",
    "marks.list.element.kinds.list.element",
    *(f"facts.list.element.{name}" for name in _TRIPLE),
    *(f"links.list.element.{name}" for name in _LINK_WORDS),
]


def list_column(offsets: Array, values: pa.Array) -> pa.Array:
    """Lists whose elements are never null, which Parquet writes a third faster."""
    list_type = pa.list_(pa.field("element", values.type, nullable=False))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, list_type)


def struct_column(parts: dict[str, pa.Array]) -> pa.Array:
    """Structs whose fields are never null."""
    fields = [pa.field(name, values.type, nullable=False) for name, values in parts.items()]
    return pa.StructArray.from_arrays(list(parts.values()), fields=fields)


def structs_as_dicts(structs: pa.Array, fields: Sequence[str]) -> list[dict[str, Any]]:
    """Convert some fields of structs to Python. Arrow's own conversion takes several times as long."""
    columns = []
    for name in fields:
        column = structs.field(name)
        if pa.types.is_integer(column.type):
            columns.append(column.to_numpy().tolist())
        else:
            columns.append(column.to_pylist())
    return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]


def to_table(columns: dict[str, pa.Array]) -> pa.Table:
    """The columns in their fixed order. A single text has a null `text_b`."""
    columns = {"text_b": pa.nulls(len(columns["text_a"]), pa.string()), **columns}
    return pa.table({name: columns[name] for name in _COLUMNS if name in columns})


def write_shard(path: str, table: pa.Table) -> str:
    """Write a shard, and return its SHA-256. The job forces all its shards to disk at its end."""
    # Compressing text or token ids would cost more time than writing them takes. Type ids shrink at no cost.
    with fs.create(path, durable=False) as file:
        sink = fs.HashingWriter(file)
        pq.write_table(
            table,
            sink,
            use_dictionary=_DICTIONARY_ENCODED,
            data_page_size=1 << 17,  # So that a page is still in the processor's cache when it is hashed and written.
            write_statistics=False,
            store_schema=False,  # So that dictionary arrays are read back as plain strings.
            write_batch_size=1 << 13,
            compression={"token_type_ids.list.element": "zstd"},
            column_encoding=dict.fromkeys(_DELTA_ENCODED, "DELTA_BINARY_PACKED"),
        )
    return sink.digest.hexdigest()


@dataclass(frozen=True)
class ShardFile:
    path: str
    rows: int
    sha256: str


@dataclass(frozen=True)
class Split:
    rows: int
    rejected: int
    counts: dict[str, int]
    files: list[ShardFile]


@dataclass(frozen=True)
class Source:
    """An input file. `key` is the fingerprint of all that decides its shards, and `units` are their receipts."""

    split: str
    path: str
    sha256: str
    detected: str
    key: str
    units: list[dict[str, Any]]


@dataclass(frozen=True)
class Manifest:
    """What a folder of shards holds; docs/reference/formats.md describes each field."""

    fingerprint: str
    task: str
    texts: int  # How many a row has: 1, or 2 for a pair.
    labels: list[str]
    tokenizer: str
    settings: dict[str, Any]
    graph: dict[str, Any] | None  # None in shards for a plain baseline.
    seconds: dict[str, float]
    splits: dict[str, Split]
    overlap: int  # Test rows whose text also occurs in train.
    warnings: list[str]
    inputs: dict[str, Any]  # What the fingerprint is made of.
    sources: list[Source]
    files: dict[str, str]  # The SHA-256 of each file beside the manifest.
    given: list[str]  # Those of `inputs["flags"]` that were given.
    right_label: str | None = None  # In ranking, where the files say which answers are right without labelling them.

    @property
    def is_ner(self) -> bool:
        return TASKS[self.task].is_ner

    def total(self, count: str) -> int:
        """One of the splits' `counts`, or `rows` or `rejected`, over all of them."""
        return sum(getattr(split, count, None) or split.counts.get(count, 0) for split in self.splits.values())

    def label_warnings(self) -> list[str]:
        """Warnings of labels that no model trained on these shards can get right."""
        labels_by_split: dict[str, set[str]] = {split: set() for split in self.splits}
        for source in self.sources:
            for receipt in source.units:
                labels_by_split[source.split].update(receipt["labels"])
        train_labels = labels_by_split.get("train", set())
        warnings = []
        for split, labels in labels_by_split.items():
            unseen = sorted(labels - train_labels)
            if train_labels and unseen:
                listed = console.listed(unseen)
                warnings.append(f"{split} has labels that train lacks, and that can't be learnt: {listed}.")
        rows = self.total("rows_with_overlapping_spans")
        if rows:
            warnings.append(f"{rows:,} rows have overlapping spans. A word gets one tag, so only one can be learnt.")
        return warnings

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of every listed file, by its relative path."""
        shards = {file.path: file.sha256 for split in self.splits.values() for file in split.files}
        return self.files | shards


def write_manifest(folder: str, manifest: Manifest) -> None:
    fs.write_json(fs.join(folder, MANIFEST), {"format_version": FORMAT_VERSION, **asdict(manifest)})


def read_manifest(folder: str) -> Manifest:
    path = fs.join(folder, MANIFEST)
    if not fs.is_file(path):
        advice = f"Make them with {console.command('inject')}."
        raise InputError(f"{folder} holds no finished shards ({MANIFEST} is missing).\n{advice}")
    return read_versioned(path, fs.read(path), FORMAT_VERSION, _checked_manifest, _REDO, migrations.SHARDS)


def _checked_manifest(fields: dict[str, Any]) -> Manifest:
    splits = {}
    for name, split in fields.pop("splits").items():
        files = [ShardFile(**file) for file in split.pop("files")]
        splits[name] = Split(**split, files=files)
    sources = [Source(**source) for source in fields.pop("sources")]
    manifest = Manifest(**fields, sources=sources, splits=splits)
    if {*manifest.files, GRAPH_NAMES} != set(SIDECAR_FILES) or not splits or not set(splits) <= set(SPLITS):
        raise ValueError("its lists of files are not whole")
    for name, split in splits.items():
        if sum(file.rows for file in split.files) != split.rows:
            raise ValueError(f"the rows of the {name} shards don't add up")
        if not all(re.fullmatch(f"{name}/{SHARD_NAME.pattern}", file.path) for file in split.files):
            raise ValueError(f"a {name} shard has a path that no job writes")
    return manifest


def spare_path(folder: str, sha256: str) -> str:
    """Where a job keeps a file from beside the manifest, from replacing it until the new manifest is written."""
    return fs.join(folders.work_folder(folder), "earlier", sha256)


def read_verified(folder: str, relative: str, sha256: str) -> bytes:
    """The content of a listed file, which must be what the manifest says."""
    path = fs.join(folder, relative)
    for place in (path, spare_path(folder, sha256)):
        with contextlib.suppress(FileNotFoundError):
            data = fs.read(place)
            if hashlib.sha256(data).hexdigest() == sha256:
                return data
    if read_manifest(folder).hashes().get(relative) != sha256:
        raise InputError(f"{folder} was injected again while it was being read.\nRun the command again.")
    if not fs.is_file(path):
        raise InputError(f"{path} is missing.\n{_REDO}")
    raise InputError(f"{path} is damaged: its hash is not the one in {MANIFEST}.\n{_REDO}")
