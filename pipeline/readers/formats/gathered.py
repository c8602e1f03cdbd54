"""Records that a layout gathers from several lines of a table, or from several files."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow as pa

from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.syntax import CELLS, ParsedRows, mask

_BATCH_ROWS = 256
# A record's first line, its cells, and why it can't be used. The reason is empty for a good record.
Gathering = tuple[int, list[str], str]


@dataclass(frozen=True)
class Gathered(Sheet):
    """The driver runs `gather`, and workers get its records as Arrow pieces. `name` says all that decides them."""

    gather: Callable[[], Iterator[Gathering]] | None = field(default=None, repr=False, compare=False)

    def describe(self) -> str:
        return self.name or ""

    def settled(self, data: bytes) -> "Gathered":
        return replace(self, gather=None)

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = super().parse(data, source, first_line)
        faults = pa.ipc.open_stream(data).read_all()["fault"]
        return rows.reject(mask(faults.is_valid()), faults.drop_null().to_pylist())

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert self.gather
        records = self.gather()
        while batch := list(islice(records, _BATCH_ROWS)):
            lines, cells, faults = zip(*batch, strict=True)
            reasons = pa.array([fault or None for fault in faults], pa.string())
            yield pa.record_batch({"line": lines, "cells": pa.array(cells, CELLS), "fault": reasons})


def in_order(records: ParsedRows) -> Iterator[Gathering]:
    """Good and rejected records alike, in the order of their lines. A rejected one has its text for its one cell."""
    no_faults = [""] * len(records)
    good = zip(records.lines.tolist(), records.columns[0].to_pylist(), no_faults, strict=True)
    rejected = ((row.line, [row.text], row.reason) for row in records.rejected)
    return heapq.merge(good, rejected)
