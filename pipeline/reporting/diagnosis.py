"""What a user should know before training on the shards."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets import misreadings
from pipeline.settings import TASKS, UNLABELLED, USUAL_NEGATIVES
from pipeline.shards import ROWS_WANTING, Manifest

_ROWS_GUARDED = 200
_NEAR_ZERO = 0.02  # A share of the rows, below which the graph can't help.
_MANY = 0.1  # A share of the rows or of the tokens, above which a loss is worth a warning.
_USUAL_ENCODER_TOKENS = 512
_LEAST_ROWS_TO_LEAK = 20
_LEAKING_ACCURACY = 0.9


def find_warnings(manifest: Manifest, sample: dict[str, pa.Table]) -> list[str]:
    """The warnings about a finished injection, from its counts and from a `sample` of each split's rows."""
    first_split = next(iter(sample.values()))
    first_rows = first_split.select(["text_a", "text_b", "label"])[:_ROWS_GUARDED].to_pylist()
    classes = [] if manifest.is_ner else manifest.labels
    warnings = list(misreadings.misreading_warnings(first_rows, classes))
    warnings += _low_coverage(manifest)
    warnings += _lost_tokens(manifest)
    warnings += _unlabelled_rows(manifest)
    warnings += _only_label(manifest)
    if TASKS[manifest.task].labels in ("one", "several"):
        warnings += _leaks(first_split)
    return warnings + manifest.label_warnings()


def _low_coverage(manifest: Manifest) -> Iterator[str]:
    rows = manifest.total("rows")
    coverage = manifest.total("rows_with_facts") / rows
    if not manifest.graph or coverage >= _NEAR_ZERO:
        return
    if manifest.total("rows_with_mentions") / rows >= _NEAR_ZERO:
        cause = "Names were found, but few facts were chosen: cagbert explain shows why."
    else:
        cause = "Hardly any row mentions a name of the graph. Check its language, and --kg-columns."
    percent = f"{coverage:.1%}" if coverage else "0%"
    yield f"coverage is {percent}, so the graph can't help. {cause}"


def _lost_tokens(manifest: Manifest) -> Iterator[str]:
    """Warnings about what --max-length cuts off, and what the tokenizer doesn't know."""
    rows = manifest.total("rows")
    limit = f"--max-length {manifest.settings['max_length']}"
    truncated = manifest.total("rows_truncated") / rows
    if truncated > _MANY:
        yield f"{truncated:.0%} of the rows were cut at {limit}; consider raising it."
    without_room = manifest.total("rows_without_room") / rows
    if without_room > _MANY:
        yield f"{without_room:.0%} of the rows have no room for a fact within {limit}. {_room_advice(manifest)}"
    unknown = manifest.total("unknown_tokens") / manifest.total("tokens")
    if unknown > _MANY:
        yield f"{unknown:.0%} of the tokens are unknown to {manifest.tokenizer}; check --tokenizer."


def _room_advice(manifest: Manifest) -> str:
    """The least --max-length that makes room in nine of ten of the rows that lack it."""
    rows_by_length = Counter[int]()
    for split in manifest.splits.values():
        for name, rows in split.counts.items():
            if name.startswith(ROWS_WANTING):
                rows_by_length[int(name.removeprefix(ROWS_WANTING))] += rows
    left = rows_by_length.total()
    for length in sorted(rows_by_length):
        left -= rows_by_length[length]
        if left <= _MANY * rows_by_length.total():
            break
    advice = f"--max-length {length} would make room in {1 - left / rows_by_length.total():.0%} of those"
    if length > _USUAL_ENCODER_TOKENS:
        return f"{advice}, but most encoders read at most {_USUAL_ENCODER_TOKENS} tokens."
    return f"{advice}."


def _unlabelled_rows(manifest: Manifest) -> Iterator[str]:
    for name, split in manifest.splits.items():
        unlabelled = split.counts["rows_unlabelled"]
        is_expected = name == UNLABELLED or (name == "test" and unlabelled >= split.rows)
        if unlabelled and not is_expected:
            yield f"{unlabelled:,} of {split.rows:,} {name} rows have no label; the trainer will skip them."


def _only_label(manifest: Manifest) -> Iterator[str]:
    if len(manifest.labels) != 1 or TASKS[manifest.task].labels != "one" or "train" not in manifest.splits:
        return
    advice = "Add rows with other labels."
    if manifest.texts == 2:
        advice = f"It needs wrong pairs too. If these are all right ones, add --negatives {USUAL_NEGATIVES}."
    yield f"every row has the one label {manifest.labels[0]}, from which a model can learn nothing. {advice}"


def _leaks(rows: pa.Table) -> Iterator[str]:
    """A warning for each predicate whose object alone tells the label.

    It may do so on the rows that have the predicate, or, together with its absence, on all rows.
    """
    rows = rows.filter(rows["label"].is_valid())
    labels = [str(label) for label in rows["label"].to_pylist()]
    for predicate, object_of_row in _first_objects(rows["facts"]).items():
        if len(object_of_row) < max(_LEAST_ROWS_TO_LEAK, len(labels) / 5):
            continue
        where_present = _accuracy((object_, labels[row]) for row, object_ in object_of_row.items())
        on_all_rows = _accuracy((object_of_row.get(row), label) for row, label in enumerate(labels))
        by_presence = _accuracy((row in object_of_row, label) for row, label in enumerate(labels))
        accuracy = max(where_present, on_all_rows, by_presence)
        if accuracy >= _LEAKING_ACCURACY:
            yield (
                f"the predicate {predicate} all but gives the label away: alone it tells {accuracy:.0%} of the sampled "
                "rows' labels. If the graph was made from the labels, leave it out with --exclude-predicates."
            )


def _first_objects(facts_by_row: pa.ChunkedArray) -> dict[str, dict[int, str]]:
    """For each predicate, its first object in each row that has it."""
    facts = pc.list_flatten(facts_by_row)
    rows = pc.list_parent_indices(facts_by_row).to_pylist()
    predicates = pc.struct_field(facts, "predicate").to_pylist()
    objects = pc.struct_field(facts, "object").to_pylist()
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for row, predicate, object_ in zip(rows, predicates, objects, strict=True):
        found[predicate].setdefault(row, object_)
    return found


def _accuracy(values_and_labels: Iterable[tuple[object, str]]) -> float:
    """The accuracy of guessing each label from the other rows with the same value.

    It is 0 if always guessing the commonest label would do nearly as well.
    """
    by_value: dict[object, Counter[str]] = defaultdict(Counter)
    for (value, label), count in Counter(values_and_labels).items():
        by_value[value][label] = count
    overall = Counter[str]()
    correct = 0
    for labels in by_value.values():
        overall.update(labels)
        counts = sorted(labels.values(), reverse=True)
        most, second_most, *_ = [*counts, 0]
        if most - 1 > second_most:  # The commonest label still wins without the row that is guessed.
            correct += most
    total = overall.total()
    errors = total - correct
    errors_of_commonest = total - max(overall.values())
    if errors < errors_of_commonest / 2:
        return correct / total
    return 0.0
