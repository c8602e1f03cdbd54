"""The one guesser for plain tables: which columns are texts and labels, by their values.

Throughout, `named` has the role that each column's name shows, and `free` the places of the columns that may get one.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from statistics import fmean

from kg.errors import InputError
from pipeline.readers.datasets.labels import are_scores
from pipeline.readers.datasets.ner_tags import looks_tagged
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.datasets.spans import written_spans
from pipeline.readers.datasets.values import parse
from pipeline.readers.headers import IGNORED, NUMBER, plain_name
from pipeline.support import console

TEXTS = ("text_a", "text_b")
TITLES = ("title", "headline", "标题")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|(?<!\S)[^\W\d]")  # Two characters of Chinese count as one.
_SENTENCE_ENDS = tuple("?？。!！")
_LEAST_QUESTIONS = 4
_MOST_LABEL_BYTES = 24  # On average, in a column of labels.


def holds_entities(label: str) -> bool:
    return looks_tagged(label) or bool(written_spans(label))


def is_prose(column: list[str]) -> bool:
    """Whether a column's values are running text, of three words or more: not labels, dates, addresses or JSON."""
    cells = column[:200]
    prose = sum(len(_WORD.findall(cell[:200])) >= 3 and parse(cell) is None for cell in cells)
    return 2 * prose > len(cells)


def _has_entities(column: list[str]) -> bool:
    return any(map(holds_entities, column[:20]))


def _are_numbers(column: list[str]) -> bool:
    return all(map(NUMBER.fullmatch, column))


def _mean_length(column: list[str]) -> float:
    return fmean(map(len, column or [""]))


def texts_and_label(sample: Sample, named: list[str], free: list[int]) -> list[str] | None:
    """`named` with a text and a label where it lacks them, if the `free` columns leave one choice; else None."""
    roles = list(named)
    columns = sample.values
    least_texts = sample.texts or 1
    free = [at for at in free if columns[at]]
    if not sample.names and len(free) <= least_texts:
        return _with_texts(roles, free, sample.texts)

    numeric = [at for at in free if _are_numbers(columns[at])]
    ids = [at for at in numeric if _may_be_ids(columns[at])]
    # In a few rows, the only numbers may all differ and still be the labels.
    if "id" not in roles and ids and (len(numeric) > 1 or "label" in roles or len(columns[ids[0]]) > 10):
        if len(ids) > 1:
            is_complete = "text_a" in roles and "label" in roles
            return roles if is_complete else None
        roles[ids[0]] = IGNORED if sample.names else "id"
        free.remove(ids[0])
        numeric.remove(ids[0])

    if "label" not in roles:
        labels = _label_candidates(columns, free, numeric, has_text="text_a" in roles)
        if len(labels) > 1:
            return None
        if labels:
            roles[labels[0]] = "label"
            free.remove(labels[0])
        elif "text_a" not in roles and len(free) > least_texts:
            return None

    if "text_a" in roles:
        return roles
    worded = [at for at in free if at not in numeric]
    return _with_texts(roles, worded or free, sample.texts)


def texts_alone(sample: Sample, named: list[str], free: list[int]) -> list[str] | None:
    """As `texts_and_label`, for prediction, which needs no label.

    Only a label of entities is kept, since tags tell how a text's tokens are joined.
    """
    roles = texts_and_label(sample, named, free)
    if roles:
        for at, (role, column) in enumerate(zip(roles, sample.values, strict=True)):
            if role == "label" and not _has_entities(column):
                roles[at] = IGNORED
        return roles
    if len(free) != 1:
        free = [at for at in free if is_prose(sample.values[at])]
    return _with_texts(list(named), free, sample.texts)


def _may_be_ids(numbers: list[str]) -> bool:
    """Whether they are distinct and whole. With fractions they would be scores."""
    return len(set(numbers)) == len(numbers) and all(float(number).is_integer() for number in numbers)


def _with_texts(roles: list[str], free: list[int], texts: int | None) -> list[str] | None:
    """`roles` with the `free` columns as its texts; None if there are none, or too many."""
    wanted = [role for role in TEXTS if role not in roles]
    if not 1 <= len(free) <= min(len(wanted), texts or 2):
        return None
    for at, role in zip(free, wanted, strict=False):
        roles[at] = role
    return roles


def _label_candidates(columns: list[list[str]], free: list[int], numeric: list[int], has_text: bool) -> list[int]:
    """Columns of tags; else those of numbers or of short words that recur; else the one with far the fewest values."""
    annotated = [at for at in free if _are_annotations(columns[at])]
    if annotated:
        return annotated
    mean_bytes = [_mean_distinct_bytes(column) for column in columns]
    distinct = [len(set(column)) for column in columns]

    def holds_class_names(at: int) -> bool:
        cells = columns[at]
        are_short = mean_bytes[at] <= min(_MOST_LABEL_BYTES, max(mean_bytes) / 2)
        do_recur = 2 * distinct[at] <= len(cells)
        are_too_few_to_recur = len(cells) <= 10 and not numeric and not has_text
        if not are_short or not (do_recur or are_too_few_to_recur):
            return False
        return not any(cell.endswith(_SENTENCE_ENDS) for cell in cells)

    def has_fewest_values(at: int) -> bool:
        others = [count for other, count in enumerate(distinct) if other != at and count]
        return bool(others) and mean_bytes[at] <= _MOST_LABEL_BYTES and 2 * distinct[at] <= min(others)

    found = sorted({*numeric, *filter(holds_class_names, free)})
    return found or list(filter(has_fewest_values, free))


def _mean_distinct_bytes(column: list[str]) -> float:
    if not column:
        return 0
    return fmean(len(cell.encode()) for cell in set(column))


def _are_annotations(column: list[str]) -> bool:
    """Whether most of the first cells that list anything hold entities, or spaCy's categories."""
    cells = [cell for cell in column if cell not in ("[]", "{}")][:50]
    annotations = sum(holds_entities(cell) or cell.startswith(('{"cats":', "{'cats':")) for cell in cells)
    return 2 * annotations > len(cells)


def with_question_numbers(sample: Sample, named: list[str], roles: list[str]) -> tuple[str, ...]:
    """The `roles`, but a guessed label that has a value for each first text of the pairs only numbers those."""
    if "label" in named or roles.count("label") != 1 or "text_b" not in roles:
        return tuple(roles)
    labels, questions = (sample.values[roles.index(role)] for role in ("label", "text_a"))
    count = len(set(zip(labels, questions, strict=False)))
    if _LEAST_QUESTIONS <= count == len(set(labels)) == len(set(questions)) < len(labels):
        return tuple("qid" if role == "label" else role for role in roles)
    return tuple(roles)


def likely_roles(sample: Sample, named: list[str]) -> Iterator[tuple[str, str]]:
    """Values of --columns for an error to try, each after its condition."""
    columns = sample.values
    texts = [at for at, column in enumerate(columns) if is_prose(column) and 2 * len(set(column)) > len(column)]
    if len(texts) > 2 and sample.texts != 1 and not any(_may_be_label(sample, column) for column in columns):
        right, wrong = sorted(sorted(texts[1:], key=lambda at: _mean_length(columns[at]))[-2:])
        roles = {texts[0]: "text", right: "positive", wrong: "negative"}
        in_order = [roles.get(at, "skip") for at in range(len(columns))]
        yield "If each row is a question with a right and a wrong answer", ",".join(in_order)
    else:
        yield "To name the columns", _example_roles(sample, named)


def _example_roles(sample: Sample, named: list[str]) -> str:
    """A label is never running text."""
    columns = sample.values
    places = range(len(named))
    roles = ["skip"] * len(named)
    texts = _likeliest_texts(sample, named)
    text_roles = TEXTS if len(texts) > 1 else ("text",)
    for at, role in zip(texts, text_roles, strict=False):
        roles[at] = role
    others = [at for at in places if at not in texts]
    labels = [at for at in others if named[at] == "label" or _may_be_label(sample, columns[at])]
    if labels:
        label = min(labels, key=lambda at: _rank_as_label(named[at], columns[at]))
        roles[label] = "label"
    return ",".join(roles)


def _likeliest_texts(sample: Sample, named: list[str]) -> list[int]:
    """The columns whose names show them to be texts, or else the longest."""
    columns = sample.values

    def rank(at: int) -> tuple[bool, bool, float]:
        return named[at] not in TEXTS, not is_prose(columns[at]), -_mean_length(columns[at])

    ranked = sorted(range(len(named)), key=rank)
    count = sample.texts
    if not count:
        is_pair = len(ranked) > 1 and (named[ranked[1]] == "text_b" or is_prose(columns[ranked[1]]))
        count = 2 if is_pair else 1
    return sorted(ranked[:count])


def _may_be_label(sample: Sample, column: list[str]) -> bool:
    """Whether nearly every row has a value, and they are entities, scores, or a few values that recur."""
    if len(column) < max(0.8 * len(sample.rows), 1):
        return False
    if is_prose(column) and not holds_entities(column[0]):
        return False
    return _has_entities(column) or are_scores(column) or 1 < len(set(column)) < len(column)


def _rank_as_label(role: str, column: list[str]) -> tuple[bool, bool, bool, int, bool]:
    """A key by which the column that is likeliest to be the label sorts first."""
    return (
        role != "label",
        not _has_entities(column),
        not are_scores(column),
        len(set(column)),
        not _are_numbers(column),
    )


def check_skipped_text(sample: Sample, roles: Sequence[str], warns: bool) -> None:
    """Refuse to read only a title, which is known by its name, where the abstract beside it is not.

    A column that is called the text is read, though a longer one is skipped. If it `warns`, it says so.
    """
    texts = [at for at, role in enumerate(roles) if role in TEXTS]
    skipped = [at for at, role in enumerate(roles) if role == IGNORED and is_prose(sample.values[at])]
    if not skipped:
        return
    longest = max(texts + skipped, key=lambda at: _mean_length(sample.values[at]))
    if longest in texts:
        return

    names = sample.names or [str(at + 1) for at in range(sample.width)]
    last_text = texts[-1]
    other_roles = list(roles)
    other_roles[longest] = roles[last_text]
    other_roles[last_text] = IGNORED
    read_name = names[last_text]
    longer_name = names[longest]
    flag_as_read = _columns_flag(roles, names)
    flag_for_longer = _columns_flag(other_roles, names)
    if plain_name(read_name) in TITLES:
        raise InputError(
            f"{sample.table.path} has a {read_name}, and longer text in {longer_name}. "
            "Only one can be read as the text.\n"
            f"For {longer_name}, add {flag_for_longer}\nFor the {read_name} alone, add {flag_as_read}"
        )
    if warns:
        console.warn(
            f"{sample.table.path}: the text is read from the column {read_name}, and {longer_name}, which is "
            f"longer, is skipped.\nTo read that instead: {flag_for_longer}"
        )


def _columns_flag(roles: Sequence[str], names: Sequence[str]) -> str:
    pairs = [f"{role}={name}" for role, name in zip(roles, names, strict=True) if role not in (IGNORED, "verdict")]
    return f"--columns {shlex.quote(','.join(pairs))}"
