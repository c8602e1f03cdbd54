"""Graph files: subject, predicate and object between tabs."""

import pyarrow as pa

from pipeline.readers.chunks import Chunk
from pipeline.readers.tables import Rejected, read_lines, split_cells

PARTS = ["subject", "predicate", "object"]


def read_triples(chunk: Chunk) -> tuple[pa.Table, list[Rejected]]:
    rows = split_cells(read_lines(chunk.read(), chunk.source, chunk.first_line), len(PARTS))
    return pa.table(rows.columns, names=PARTS), rows.rejected
