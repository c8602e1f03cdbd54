"""What a user should know before training on the shards."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets import guard
from pipeline.settings import TASKS, UNLABELLED
from pipeline.shards import Manifest

_NEAR_ZERO, _MANY = 0.02, 0.1
_LEAST_ROWS, _GIVES_AWAY, _ROWS_GUARDED = 20, 0.9, 200


def find_warnings(manifest: Manifest, sample: dict[str, pa.Table]) -> list[str]:
    rows = manifest.total("rows")
    first_rows = next(iter(sample.values())).select(["text_a", "text_b", "label"])[:_ROWS_GUARDED].to_pylist()
    warnings = list(guard.misreading_warnings(first_rows, [] if manifest.is_ner else manifest.labels))
    limit = f"--max-length {manifest.settings['max_length']}"
    coverage = manifest.total("rows_with_facts") / rows
    if manifest.graph and coverage < _NEAR_ZERO:
        cause = (
            "Names were found, but few facts were chosen: cagbert explain shows why."
            if manifest.total("rows_with_mentions") / rows >= _NEAR_ZERO
            else "Hardly any row mentions a name of the graph. Check its language, and --kg-columns."
        )
        warnings.append(f"coverage is {coverage:.{1 if coverage else 0}%}, so the graph can't help. {cause}")
    if (share := manifest.total("rows_truncated") / rows) > _MANY:
        warnings.append(f"{share:.0%} of the rows were cut at {limit}; consider raising it.")
    if (share := manifest.total("rows_without_room") / rows) > _MANY:
        warnings.append(f"{share:.0%} of the rows have no room for a fact within {limit}.")
    if (share := manifest.total("unknown_tokens") / manifest.total("tokens")) > _MANY:
        warnings.append(f"{share:.0%} of the tokens are unknown to {manifest.tokenizer}; check --tokenizer.")
    for name, split in manifest.splits.items():
        unlabelled = split.counts["rows_unlabelled"]
        if unlabelled and name != UNLABELLED and (unlabelled < split.rows or name != "test"):
            warnings.append(f"{unlabelled:,} of {split.rows:,} {name} rows have no label; the trainer will skip them.")
    if TASKS[manifest.task].labels in ("one", "several"):
        warnings += _leaks(next(iter(sample.values())))
    return warnings + manifest.unlearnable()


def _leaks(rows: pa.Table) -> Iterator[str]:
    """Predicates whose object alone tells the label: on the rows that have one, or with its absence, on all rows."""
    rows = rows.filter(rows["label"].is_valid())
    labels, facts = [str(label) for label in rows["label"].to_pylist()], pc.list_flatten(rows["facts"])
    objects: dict[str, dict[int, str]] = defaultdict(dict)
    columns = (
        pc.list_parent_indices(rows["facts"]),
        *(pc.struct_field(facts, part) for part in ("predicate", "object")),
    )
    for row, predicate, object_ in zip(*(column.to_pylist() for column in columns), strict=True):
        objects[predicate].setdefault(row, object_)
    for predicate, found in objects.items():
        if len(found) < max(_LEAST_ROWS, len(labels) / 5):
            continue
        accuracy = max(
            _accuracy((object_, labels[row]) for row, object_ in found.items()),
            _accuracy((found.get(row), label) for row, label in enumerate(labels)),
            _accuracy((row in found, label) for row, label in enumerate(labels)),
        )
        if accuracy >= _GIVES_AWAY:
            yield (
                f"the predicate {predicate} all but gives the label away: alone it tells {accuracy:.0%} of the sampled "
                "rows' labels. If the graph was made from the labels, leave it out with --exclude-predicates."
            )


def _accuracy(pairs: Iterable[tuple[object, str]]) -> float:
    """Of guessing each label from the other rows with the same value; 0 if one label alone would do nearly as well."""
    by_value: dict[object, Counter[str]] = defaultdict(Counter)
    for (value, label), count in Counter(pairs).items():
        by_value[value][label] = count
    overall, correct = Counter[str](), 0
    for labels in by_value.values():
        overall.update(labels)
        first, second, *_ = [*sorted(labels.values(), reverse=True), 0]
        correct += first if first - 1 > second else 0
    return (
        correct / overall.total() if overall.total() - correct < (overall.total() - max(overall.values())) / 2 else 0.0
    )
