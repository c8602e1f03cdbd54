"""The shard format: the columns of a Parquet file of injected rows."""

import pyarrow as pa
import pyarrow.parquet as pq

from kg.support.ragged import Array
from pipeline.storage import fs

_WORDS = ("subject", "predicate", "object")
FACT_SPANS = ("mention_start", "mention_end", "predicate_start", "object_start", "object_end")
FACT = pa.struct(
    pa.field(name, pa.string() if name in _WORDS else pa.int32(), nullable=False)
    for name in ("field", "start", "end", *_WORDS, *FACT_SPANS)
)
MARK = pa.struct(
    [
        *(pa.field(name, pa.int32(), nullable=False) for name in ("field", "start", "end", *FACT_SPANS[:2])),
        pa.field("kinds", pa.list_(pa.string()), nullable=False),
    ]
)
_PACKED = ["input_ids.list.element", *(f"facts.list.element.{name}" for name in ("field", "start", "end", *FACT_SPANS))]
_PACKED += [f"marks.list.element.{field.name}" for field in MARK if field.name != "kinds"]
_PACKED += ["offsets.list.element.start", "offsets.list.element.end"]
_PACKED += ["label.list.element.start", "label.list.element.end", "text_length"]
_REPEATED = [
    "label",
    "label.list.element.type",
    "marks.list.element.kinds.list.element",
    *(f"facts.list.element.{name}" for name in _WORDS),
]
_READ = ("id", "qid", "text_a", "text_b", "label")
_ORDER = (*_READ, "facts", "marks", "input_ids", "token_type_ids", "text_length", "offsets", "text_hash")


def list_column(offsets: Array, values: pa.Array) -> pa.Array:
    """Lists whose elements are never null, which Parquet writes a third faster."""
    kind = pa.list_(pa.field("element", values.type, nullable=False))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, kind)


def struct_column(parts: dict[str, pa.Array]) -> pa.Array:
    """Structs whose fields are never null."""
    fields = [pa.field(name, values.type, nullable=False) for name, values in parts.items()]
    return pa.StructArray.from_arrays(list(parts.values()), fields=fields)


def to_table(columns: dict[str, pa.Array]) -> pa.Table:
    """The columns in their fixed order. A single text has a null `text_b`."""
    columns = {"text_b": pa.nulls(len(columns["text_a"]), pa.string()), **columns}
    return pa.table({name: columns[name] for name in _ORDER if name in columns})


def write_shard(path: str, table: pa.Table) -> str:
    """Write a shard, and return its SHA-256. The job forces all its shards to disk at its end."""
    # Compressing text or token ids would cost more time than writing them takes. Type ids shrink at no cost.
    with fs.create(path, durable=False) as file:
        pq.write_table(
            table,
            sink := fs.HashingWriter(file),
            use_dictionary=_REPEATED,
            data_page_size=1 << 17,  # So that a page is still in the processor's cache when it is hashed and written.
            write_statistics=False,
            store_schema=False,  # So that dictionary arrays are read back as plain strings.
            write_batch_size=1 << 13,
            compression={"token_type_ids.list.element": "zstd"},
            column_encoding=dict.fromkeys(_PACKED, "DELTA_BINARY_PACKED"),
        )
    return sink.digest.hexdigest()
