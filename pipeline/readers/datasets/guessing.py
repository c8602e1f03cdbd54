"""The one guesser for plain tables: which columns are texts and labels, by their values."""

import re
import shlex
from collections.abc import Sequence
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


def holds_entities(label: str) -> bool:
    return looks_tagged(label) or bool(written_spans(label))


def is_prose(column: list[str]) -> bool:
    """Whether a column's values are running text, of three words or more: not labels, dates, addresses or JSON."""
    cells = column[:200]
    return 2 * sum(len(_WORD.findall(cell[:200])) >= 3 and parse(cell) is None for cell in cells) > len(cells)


def texts_and_label(sample: Sample, named: list[str], free: list[int]) -> list[str] | None:
    """`named` with a text and a label where it lacks them, if the `free` columns leave one choice; else None."""
    roles, values, least = list(named), sample.values, sample.texts or 1
    free = [at for at in free if values[at]]
    if not sample.names and len(free) <= least:
        return _with_texts(roles, free, sample.texts)
    numeric = [at for at in free if all(map(NUMBER.fullmatch, values[at]))]
    unique = [at for at in numeric if len(set(values[at])) == len(values[at])]
    unique = [at for at in unique if all(float(value).is_integer() for value in values[at])]  # Else they are scores.
    if "id" not in roles and unique and (len(numeric) > 1 or "label" in roles or len(values[unique[0]]) > 10):
        if len(unique) > 1:
            return roles if "text_a" in roles and "label" in roles else None
        roles[unique[0]] = IGNORED if sample.names else "id"
        free.remove(unique[0])
        numeric.remove(unique[0])
    if "label" not in roles:
        labels = _label_candidates(values, free, numeric, has_text="text_a" in roles)
        if len(labels) > 1 or (not labels and "text_a" not in roles and len(free) > least):
            return None
        for at in labels:
            roles[at] = "label"
            free.remove(at)
    if "text_a" in roles:
        return roles
    return _with_texts(roles, [at for at in free if at not in numeric] or free, sample.texts)


def texts_alone(sample: Sample, named: list[str], free: list[int]) -> list[str] | None:
    """For prediction, which needs no label. Only tags are kept, since they tell how a text's tokens are joined."""
    if roles := texts_and_label(sample, named, free):
        return [
            IGNORED if role == "label" and not any(map(holds_entities, column[:20])) else role
            for role, column in zip(roles, sample.values, strict=True)
        ]
    prose = free if len(free) == 1 else [at for at in free if is_prose(sample.values[at])]
    return _with_texts(list(named), prose, sample.texts)


def example(sample: Sample, named: list[str]) -> str:
    """For --columns. The texts are those that names show, or else the longest; a label is never running text."""
    values, places = sample.values, range(len(named))
    by_length = sorted(
        places, key=lambda at: (named[at] not in TEXTS, not is_prose(values[at]), -_mean_length(values[at]))
    )
    is_pair = len(named) > 1 and (named[by_length[1]] == "text_b" or is_prose(values[by_length[1]]))
    texts = sorted(by_length[: sample.texts or 1 + is_pair])
    roles = dict(zip(texts, TEXTS if len(texts) > 1 else ["text"], strict=False))
    labels = [at for at in places if at not in texts and (named[at] == "label" or _may_be_label(sample, values[at]))]
    if labels:
        roles[min(labels, key=lambda at: (named[at] != "label", *_unlikeliness(values[at])))] = "label"
    return ",".join(roles.get(at, "skip") for at in places)


def _may_be_label(sample: Sample, column: list[str]) -> bool:
    """Nearly every row has one; and they are entities, scores, or a few values that recur."""
    if len(column) < max(0.8 * len(sample.rows), 1) or (is_prose(column) and not holds_entities(column[0])):
        return False
    return any(map(holds_entities, column[:20])) or are_scores(column) or 1 < len(set(column)) < len(column)


def _unlikeliness(column: list[str]) -> tuple[bool, bool, int, bool]:
    """Of being the label, where several columns may be."""
    are_numbers = all(map(NUMBER.fullmatch, column))
    return not any(map(holds_entities, column[:20])), not are_scores(column), len(set(column)), not are_numbers


def check_skipped_text(sample: Sample, found: Sequence[str], warns: bool) -> None:
    """Refuse to read only a title, which is known by its name, where the abstract beside it is not.

    A column that is called the text is read, though a longer one is skipped. If it `warns`, it says so.
    """
    roles, names = list(found), sample.names or [str(at + 1) for at in range(sample.width)]
    texts = [at for at, role in enumerate(roles) if role in TEXTS]
    skipped = [at for at, role in enumerate(roles) if role == IGNORED and is_prose(sample.values[at])]
    if not skipped or (longest := max(texts + skipped, key=lambda at: _mean_length(sample.values[at]))) in texts:
        return

    def flag() -> str:
        kept = (f"{role}={name}" for role, name in zip(roles, names, strict=True) if role not in (IGNORED, "verdict"))
        return f"--columns {shlex.quote(','.join(kept))}"

    read, as_it_is = names[texts[-1]], flag()
    roles[longest], roles[texts[-1]] = roles[texts[-1]], IGNORED
    if plain_name(read) in TITLES:
        raise InputError(
            f"{sample.table.path} has a {read}, and longer text in {names[longest]}. Only one can be read as the text."
            f"\nFor {names[longest]}, add {flag()}\nFor the {read} alone, add {as_it_is}"
        )
    if warns:
        console.warn(
            f"{sample.table.path}: the text is read from the column {read}, and {names[longest]}, which is "
            f"longer, is skipped.\nTo read that instead: {flag()}"
        )


def _mean_length(column: list[str]) -> float:
    return fmean(map(len, column or [""]))


def _label_candidates(values: list[list[str]], free: list[int], numeric: list[int], has_text: bool) -> list[int]:
    """Columns of tags; else those of numbers or of short words that recur; else the one with far the fewest values."""
    filled = {index: [value for value in values[index] if value not in ("[]", "{}")][:50] for index in free}
    if tagged := [index for index in free if 2 * sum(map(_is_annotation, filled[index])) > len(filled[index])]:
        return tagged
    length = [fmean(len(value.encode()) for value in set(column)) if column else 0 for column in values]
    distinct = [len(set(column)) for column in values]
    words = [
        index
        for index in free
        if length[index] <= min(24, max(length) / 2)
        and (2 * distinct[index] <= len(values[index]) or (len(values[index]) <= 10 and not numeric and not has_text))
        and not any(value.endswith(tuple("?？。!！")) for value in values[index])
    ]
    if found := sorted({*numeric, *words}):
        return found
    others = [[distinct[other] for other in range(len(values)) if other != index and values[other]] for index in free]
    return [
        index
        for index, counts in zip(free, others, strict=True)
        if counts and length[index] <= 24 and 2 * distinct[index] <= min(counts)
    ]


def _is_annotation(cell: str) -> bool:
    return holds_entities(cell) or cell.startswith(('{"cats":', "{'cats':"))


def _with_texts(roles: list[str], free: list[int], texts: int | None) -> list[str] | None:
    wanted = [role for role in TEXTS if role not in roles]
    if not 1 <= len(free) <= min(len(wanted), texts or 2):
        return None
    for index, role in zip(free, wanted, strict=False):
        roles[index] = role
    return roles
