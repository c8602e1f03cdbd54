"""report.html: what injection did to a dataset."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from kg.ragged import Array
from pipeline.readers.formats.syntax import Rejected
from pipeline.reporting import pages
from pipeline.shards import Manifest
from pipeline.storage import fs
from pipeline.tokenizer.template import unknown_id

_TOP, _SHOWN_ROWS, _SHOWN_LABELS, _BINS = 8, 12, 30, 16
_ROWS, _SHARDS, _ROWS_FOR_UNKNOWN = 4_000, 3, 300
_COLUMNS = ["text_a", "text_b", "label", "facts", "input_ids", "text_length"]


def render(manifest: Manifest, sample: dict[str, pa.Table], tokenizer: str, rejected: list[Rejected]) -> str:
    rows = pa.concat_tables(sample.values()).combine_chunks()
    facts = pc.list_flatten(rows["facts"])
    return pages.render(
        "pipeline.reporting",
        "injection.html",
        manifest=manifest,
        sampled=len(rows),
        labels=_labels(manifest),
        lengths=_lengths(rows),
        entities=_top(pc.struct_field(facts, "subject")),
        predicates=_top(pc.struct_field(facts, "predicate")),
        unknown=_unknown(rows, Tokenizer.from_str(tokenizer)),
        lacking=_lacking(manifest),
        without_facts=_without_facts(rows),
        rejected=rejected,
        examples=[{"split": name, **row} for name, table in sample.items() for row in _examples(table, len(sample))],
    )


def _labels(manifest: Manifest) -> list[list[str]]:
    """A table of how often each split has each label, or each type of entity. Empty if there are none."""
    by_split = {name: Counter[str]() for name in manifest.splits}
    for source in manifest.sources:
        for unit in source.units:
            by_split[source.split].update(dict(zip(unit["labels"], unit.get("label_counts", ()), strict=False)))
    by_split = {name: counts for name, counts in by_split.items() if counts}
    commonest = sum(by_split.values(), Counter[str]()).most_common(_SHOWN_LABELS)
    rows = [[label, *(f"{counts[label]:,}" for counts in by_split.values())] for label, _ in commonest]
    return [["entities" if manifest.is_ner else "rows", *by_split], *rows] if rows else []


def _lengths(rows: pa.Table) -> dict[str, Any]:
    """The share of the rows in each range of lengths, before and after injection."""
    lengths = {"before": rows["text_length"].to_numpy(), "after": pc.list_value_length(rows["input_ids"]).to_numpy()}
    width = -(-int(lengths["after"].max()) // _BINS)
    edges = np.arange(0, lengths["after"].max() + width, width) + 0.5
    shares = {name: 100 * np.histogram(counts, edges)[0] / len(rows) for name, counts in lengths.items()}
    points = {name: [np.column_stack([edges[:-1] + width / 2, share])] for name, share in shares.items()}
    return pages.lines("Rows, %", f"tokens, in ranges of {width}", points)


def _top(values: pa.ChunkedArray) -> list[tuple[str, int]]:
    counts = pc.value_counts(values)
    order = np.argsort(-counts.field("counts").to_numpy(), kind="stable")[:_TOP]
    return [(item["values"], item["counts"]) for item in counts.take(order).to_pylist()]


def _lacking(manifest: Manifest) -> list[tuple[str, int]]:
    counts = (Counter(unit.get("lacking", {})) for source in manifest.sources for unit in source.units)
    return sum(counts, Counter[str]()).most_common(3 * _TOP)


def _without_facts(rows: pa.Table) -> list[dict[str, Any]]:
    bare = rows.filter(pc.equal(pc.list_value_length(rows["facts"]), 0)).select(["text_a", "text_b", "label", "facts"])
    return list(map(pages.shown_row, bare.take(drawn(len(bare), _TOP)).to_pylist()))


def _unknown(rows: pa.Table, tokenizer: Tokenizer) -> list[tuple[str, int]]:
    """What the unknown tokens of some rows' texts stood for."""
    unknown = unknown_id(tokenizer)
    owners = pc.list_parent_indices(rows["input_ids"]).filter(pc.equal(pc.list_flatten(rows["input_ids"]), unknown))
    affected = rows.take(pc.unique(owners)[:_ROWS_FOR_UNKNOWN])
    found = Counter[str]()
    for text in filter(None, affected["text_a"].to_pylist() + affected["text_b"].to_pylist()):
        encoding = tokenizer.encode(text[: pages.SHOWN_CHARACTERS])
        found.update(
            text[slice(*span)] for id_, span in zip(encoding.ids, encoding.offsets, strict=True) if id_ == unknown
        )
    return found.most_common(_TOP)


def _examples(table: pa.Table, splits: int) -> list[dict[str, Any]]:
    with_facts = table.filter(pc.greater(pc.list_value_length(table["facts"]), 0))
    table = with_facts if len(with_facts) else table
    rows = table.select(["text_a", "text_b", "label", "facts"]).take(drawn(len(table), _SHOWN_ROWS // splits))
    return list(map(pages.shown_row, rows.to_pylist()))


def sample_rows(folder: str, manifest: Manifest) -> dict[str, pa.Table]:
    """For each split, random rows of a few random shards, or of as many small ones as it takes."""
    sample = {}
    for name, split in manifest.splits.items():
        files = [file for file in split.files if file.rows]
        order = np.random.default_rng(0).permutation(len(files))
        enough = 1 + np.searchsorted(np.cumsum([files[index].rows for index in order]), _ROWS)
        files = [files[index] for index in np.sort(order[: max(enough, _SHARDS)])]
        rows, parts = sum(file.rows for file in files), []
        for file in files:
            with fs.open_file(fs.join(folder, file.path)) as source:
                table = pq.ParquetFile(source).read(_COLUMNS)
            parts.append(table.take(drawn(file.rows, -(-_ROWS * file.rows // rows))))
        sample[name] = pa.concat_tables(parts).combine_chunks()
    return sample


def drawn(count: int, most: int) -> Array:
    """Seeded, so that the report is the same on every run. Even steps would fall in with rows that come in cycles."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
