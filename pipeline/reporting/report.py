"""report.html: what injection did to a dataset."""

import math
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
from pipeline.shards import Manifest, ShardFile
from pipeline.storage import fs
from pipeline.tokenizer.template import unknown_id

_SHOWN_COLUMNS = ["text_a", "text_b", "label", "facts"]
_SAMPLED_COLUMNS = [*_SHOWN_COLUMNS, "input_ids", "text_length"]
_SAMPLED_ROWS = 4_000  # From each split.
_LEAST_SAMPLED_SHARDS = 3
_ROWS_FOR_UNKNOWN = 300
_TOP = 8  # The length of a list, such as that of the commonest entities.
_SHOWN_TERMS = 24
_SHOWN_ROWS = 12
_SHOWN_LABELS = 30
_LENGTH_BINS = 16


def sample_rows(folder: str, manifest: Manifest) -> dict[str, pa.Table]:
    """For each split, random rows of a few random shards."""
    sample = {}
    for name, split in manifest.splits.items():
        files = _sample_shards(split.files)
        total_rows = sum(file.rows for file in files)
        parts = []
        for file in files:
            with fs.open_file(fs.join(folder, file.path)) as source:
                table = pq.ParquetFile(source).read(_SAMPLED_COLUMNS)
            wanted = math.ceil(_SAMPLED_ROWS * file.rows / total_rows)
            parts.append(table.take(_random_rows(file.rows, wanted)))
        sample[name] = pa.concat_tables(parts).combine_chunks()
    return sample


def _sample_shards(files: list[ShardFile]) -> list[ShardFile]:
    """A few random shards, or as many small ones as it takes to have enough rows."""
    files = [file for file in files if file.rows]
    order = np.random.default_rng(0).permutation(len(files))
    rows_so_far = np.cumsum([files[index].rows for index in order])
    enough = 1 + np.searchsorted(rows_so_far, _SAMPLED_ROWS)
    chosen = order[: max(enough, _LEAST_SAMPLED_SHARDS)]
    return [files[index] for index in np.sort(chosen)]


def _random_rows(count: int, most: int) -> Array:
    """The numbers of up to `most` random rows out of `count`, in order.

    The seed keeps the report the same on every run. Even steps would fall in with rows that come in cycles.
    """
    generator = np.random.default_rng(0)
    return np.sort(generator.choice(count, min(count, most), replace=False))


def render(manifest: Manifest, sample: dict[str, pa.Table], tokenizer: str, rejected: list[Rejected]) -> str:
    """The page. `sample` is from `sample_rows`, and `tokenizer` is the content of tokenizer.json."""
    rows = pa.concat_tables(sample.values()).combine_chunks()
    facts = pc.list_flatten(rows["facts"])
    return pages.render(
        "pipeline.reporting",
        "injection.html",
        manifest=manifest,
        sampled=len(rows),
        labels=_label_table(manifest),
        lengths=_length_chart(rows),
        entities=_commonest(facts, "subject"),
        predicates=_commonest(facts, "predicate"),
        unknown=_unknown_words(rows, Tokenizer.from_str(tokenizer)),
        lacking=_lacking_terms(manifest),
        without_facts=_rows_without_facts(rows),
        rejected=rejected,
        examples=_examples(sample),
    )


def _label_table(manifest: Manifest) -> list[list[str]]:
    """A table of how often each split has each label, or each type of entity. Empty if there are none."""
    by_split = {name: Counter[str]() for name in manifest.splits}
    for source in manifest.sources:
        for unit in source.units:
            unit_counts = zip(unit["labels"], unit["label_counts"], strict=True)
            by_split[source.split].update(dict(unit_counts))
    by_split = {name: counts for name, counts in by_split.items() if counts}
    overall = sum(by_split.values(), Counter[str]())
    if not overall:
        return []
    counted = "entities" if manifest.is_ner else "rows"
    table = [[counted, *by_split]]
    for label, _ in overall.most_common(_SHOWN_LABELS):
        cells = [f"{counts[label]:,}" for counts in by_split.values()]
        table.append([label, *cells])
    return table


def _length_chart(rows: pa.Table) -> dict[str, Any]:
    """The share of the rows in each range of lengths, before and after injection."""
    before = rows["text_length"].to_numpy()
    after = pc.list_value_length(rows["input_ids"]).to_numpy()
    longest = int(after.max())
    width = math.ceil(longest / _LENGTH_BINS)
    edges = np.arange(0, longest + width, width) + 0.5
    middles = edges[:-1] + width / 2
    points = {}
    for name, lengths in (("before", before), ("after", after)):
        counts, _ = np.histogram(lengths, edges)
        percentages = 100 * counts / len(rows)
        points[name] = [np.column_stack([middles, percentages])]
    return pages.line_chart("Rows, %", f"tokens, in ranges of {width}", points)


def _commonest(facts: pa.ChunkedArray, part: str) -> list[tuple[str, int]]:
    """The commonest values of one `part` of the facts, with their counts."""
    counted = pc.value_counts(pc.struct_field(facts, part))
    counts = counted.field("counts").to_numpy()
    order = np.argsort(-counts, kind="stable")[:_TOP]
    return [(item["values"], item["counts"]) for item in counted.take(order).to_pylist()]


def _unknown_words(rows: pa.Table, tokenizer: Tokenizer) -> list[tuple[str, int]]:
    """What the unknown tokens of some rows' texts most often stood for."""
    unknown = unknown_id(tokenizer)
    is_unknown = pc.equal(pc.list_flatten(rows["input_ids"]), unknown)
    row_numbers = pc.list_parent_indices(rows["input_ids"]).filter(is_unknown)
    affected = rows.take(pc.unique(row_numbers)[:_ROWS_FOR_UNKNOWN])
    found = Counter[str]()
    for text in affected["text_a"].to_pylist() + affected["text_b"].to_pylist():
        if not text:
            continue
        encoding = tokenizer.encode(text[: pages.SHOWN_CHARACTERS])
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token_id == unknown:
                found[text[start:end]] += 1
    return found.most_common(_TOP)


def _lacking_terms(manifest: Manifest) -> list[tuple[str, int]]:
    """The commonest terms that the graph lacks. Only the first unit of each file counts them."""
    counts = Counter[str]()
    for source in manifest.sources:
        for unit in source.units:
            counts.update(unit.get("lacking", {}))
    return counts.most_common(_SHOWN_TERMS)


def _rows_without_facts(rows: pa.Table) -> list[dict[str, Any]]:
    fact_counts = pc.list_value_length(rows["facts"])
    return _shown_rows(rows.filter(pc.equal(fact_counts, 0)), _TOP)


def _examples(sample: dict[str, pa.Table]) -> list[dict[str, Any]]:
    """A few rows of each split. They have facts, if any of the split's rows do."""
    examples = []
    for split, rows in sample.items():
        fact_counts = pc.list_value_length(rows["facts"])
        with_facts = rows.filter(pc.greater(fact_counts, 0))
        if len(with_facts):
            rows = with_facts
        for row in _shown_rows(rows, _SHOWN_ROWS // len(sample)):
            examples.append({"split": split, **row})
    return examples


def _shown_rows(rows: pa.Table, most: int) -> list[dict[str, Any]]:
    chosen = rows.select(_SHOWN_COLUMNS).take(_random_rows(len(rows), most))
    return list(map(pages.shown_row, chosen.to_pylist()))
