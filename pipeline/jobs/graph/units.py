"""What workers do to load a graph: parse and partition its triples, then group each partition into records."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kg import aliases, identifiers, marking
from kg.filters import clean, filter_triples
from kg.records import group_into_records, partition_of
from kg.support.ragged import offsets_of
from pipeline.readers.chunks import Chunk
from pipeline.readers.graphs import doubts
from pipeline.readers.graphs.name_files import Aliases
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import Reader
from pipeline.storage import fs
from pipeline.worker import Receipt


@dataclass(frozen=True)
class ParseUnit:
    """Writes a chunk's triples as an Arrow file with one batch for each partition."""

    name: str
    path: str
    chunk: Chunk
    reader: Reader
    paper: bool
    alias_predicates: tuple[str, ...]
    partitions: int
    names: NameTables | None

    @property
    def size(self) -> int:
        return self.chunk.size

    def run(self) -> Receipt:
        records = self.reader.below_header(self.chunk.records())
        read = self.reader.read(records, self.names)
        facts, filtered = filter_triples(read.triples, self.paper)
        listed, unusable = aliases.pointers(*(clean(column.combine_chunks()) for column in read.aliases.columns))
        stated, unusable_stated = aliases.pointers_in(facts, self.alias_predicates)
        ids = identifiers.rows(*(column.combine_chunks() for column in read.ids.columns))
        filtered.update(unusable_alias=unusable + unusable_stated, id_of_unusable_name=len(read.ids) - len(ids))
        if isinstance(self.reader, Aliases):
            filtered["needless_alias"] = len(read.aliases) - len(listed) - unusable
        triples = pa.concat_tables([facts, ids, stated, listed])
        partition = partition_of(triples["name"].combine_chunks(), self.partitions).astype(np.uint16)
        order = np.argsort(partition, kind="stable")
        batch = pa.record_batch([column.combine_chunks().take(order) for column in triples.columns], triples.schema)
        bounds = offsets_of(np.bincount(partition, minlength=self.partitions))
        return {
            "sha256": _write_batches(self.path, [batch[bounds[i] : bounds[i + 1]] for i in range(self.partitions)]),
            "rows": len(records) + len(records.rejected),
            "kept": len(facts) + len(ids),
            "dropped": {**read.dropped, **filtered, "malformed": len(read.malformed)},
            "examples": [row.describe() for row in read.malformed[:1]],
            "kinds": marking.commonest_kinds(facts),
            "first": doubts.shown(facts),
            "doubt": doubts.doubt(read.triples),
        }


@dataclass(frozen=True)
class GroupUnit:
    """Writes one partition's records."""

    name: str
    path: str
    partition: int
    parsed: tuple[str, ...]
    size: int

    def run(self) -> Receipt:
        records, counts = group_into_records(
            pa.Table.from_batches([read_batch(path, self.partition) for path in self.parsed])
        )
        return {"sha256": _write_batches(self.path, [records]), "counts": counts._asdict()}


def read_batch(path: str, index: int) -> pa.RecordBatch:
    with fs.open_file(path) as file:
        return pa.ipc.open_file(file).get_batch(index)


def _write_batches(path: str, batches: list[pa.RecordBatch]) -> str:
    with fs.create(path) as file, pa.ipc.new_file(sink := fs.HashingWriter(file), batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.digest.hexdigest()
