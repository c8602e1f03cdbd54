"""Adding wrong answers to pairs that are all right, so that a model can learn to rank from them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.datasets.columns import Columns
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.labels import YES
from pipeline.readers.datasets.rows import Layout
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Gathered, GatheredRecord
from pipeline.settings import RIGHT, UNLABELLED, USUAL_NEGATIVES, WRONG

_ANSWER_NAMES = ("answer", "reply", "答案", "回答", "回复")
_ROWS_AT_ONCE = 20_000  # Wrong answers are chosen among so many neighbouring rows, so time grows only as the rows do.
_ROLES = ("text_a", "text_b", "label")

SplitFiles = list[tuple[str, DatasetFile]]


@dataclass(frozen=True)
class _WithNegatives(Gathered):
    inputs: str = ""  # The fingerprint of all the dataset's files, since any of them may rule an answer out.


class _Pair(NamedTuple):
    file: int
    line: int
    question: str
    answer: str


def with_negatives(files: SplitFiles, count: int | None, task: str | None, inputs: Callable[[], str]) -> SplitFiles:
    """The files, with `count` wrong answers after each row of a split that has only right ones.

    With no `count` they get the usual number, but only if the files themselves show that their pairs are right.
    `inputs` gives the dataset's fingerprint, which it takes a while to work out.
    """
    labelled = [file for split, file in files if split != UNLABELLED]
    is_asked_for = count is not None
    if count and not (labelled and labelled[0].layout.columns.texts == 2 and task in (None, "pair", "ranking")):
        raise InputError("--negatives is for pairs of texts, such as a question and its answer.\nLeave it out.")
    if count is None and task in (None, "pair", "ranking") and labelled and _seem_right(labelled[0]):
        count = USUAL_NEGATIVES
    if not count:
        return files

    pairs = _RightPairs(files, count)
    if pairs.first_split not in pairs.by_split:
        if is_asked_for:
            raise InputError(
                f"{labelled[0].table.path} has several labels, so it has wrong pairs already.\nLeave out --negatives."
            )
        return files
    changed = []
    for number, (split, file) in enumerate(files):
        if split in pairs.by_split:
            file = pairs.file_with_negatives(number, split, inputs())
        changed.append((split, DatasetFile(file.table, replace(file.layout, task=task or "ranking"))))
    return changed


def _seem_right(file: DatasetFile) -> bool:
    """Whether its first rows are all labelled as right, or are questions with a column that is named as the answer."""
    columns = file.layout.columns
    if columns.texts != 2:
        return False
    if "label" in columns.roles:
        labels = {label.strip().lower() for (label,) in file.sampled("label")}
        return len(labels) == 1 and labels <= YES
    name_of_role = dict(zip(columns.roles, columns.names, strict=False))
    return "qid" not in name_of_role and plain_name(name_of_role.get("text_b", "")) in _ANSWER_NAMES


class _RightPairs:
    """The rows of the splits that have one label or none, which are all taken for right."""

    def __init__(self, files: SplitFiles, count: int) -> None:
        self._files = files
        self._count = count
        self.first_split = files[0][0]
        self.by_split: dict[str, list[_Pair]] = {}
        self._rejected: dict[int, list[GatheredRecord]] = {}
        labels_by_split: dict[str, set[object]] = {}
        for number, (split, file) in enumerate(files):
            if split == UNLABELLED:
                continue
            for columns, lines, rejected in file.rows():
                labels_by_split.setdefault(split, set()).update(map(str, columns["label"].to_pylist()))
                texts = zip(lines.tolist(), columns["text_a"].to_pylist(), columns["text_b"].to_pylist(), strict=True)
                self.by_split.setdefault(split, []).extend(_Pair(number, *row) for row in texts)
                self._rejected.setdefault(number, []).extend((row.line, [row.text], row.reason) for row in rejected)
        for split, labels in labels_by_split.items():
            if len(labels) > 1:
                del self.by_split[split]

    def file_with_negatives(self, number: int, split: str, inputs: str) -> DatasetFile:
        _, file = self._files[number]

        def records() -> Iterator[GatheredRecord]:
            yield from self._rejected.get(number, [])
            for pair, wrong_answers in zip(self.by_split[split], self._wrong_answers[split], strict=True):
                if pair.file == number:
                    yield pair.line, [pair.question, pair.answer, RIGHT], ""
                    yield from ((pair.line, [pair.question, wrong, WRONG], "") for wrong in wrong_answers)

        about = f"{file.table.syntax.describe()}, with {self._count} wrong answers added for each row"
        table = replace(file.table, syntax=_WithNegatives(about, gather=records, inputs=inputs), names=_ROLES)
        return DatasetFile(table, Layout(Columns(_ROLES, names=_ROLES), "ranking", name="answers"))

    @cached_property
    def _wrong_answers(self) -> dict[str, list[list[str]]]:
        """For each split, the wrong answers that follow each of its pairs."""
        groups = _Groups()
        for pairs in self.by_split.values():
            for pair in pairs:
                groups.join(pair.question, pair.answer)
        by_split: dict[str, list[list[str]]] = {}
        for split, pairs in self.by_split.items():
            blocks = -(-len(pairs) // _ROWS_AT_ONCE)
            size = -(-len(pairs) // max(blocks, 1))
            by_split[split] = []
            for block in range(blocks):
                by_split[split] += _hardest_wrong(pairs[block * size : (block + 1) * size], groups, self._count)
        right = len(self.by_split[self.first_split])
        if not any(by_split[self.first_split]):
            raise InputError(
                f"The {right:,} {self.first_split} rows have no unrelated answer to serve as a wrong one.\n"
                "Add other questions with their answers, or give wrong pairs of your own, with labels."
            )
        return by_split


class _Groups:
    """Texts that are joined by any chain of right pairs. No text is a wrong answer to another of its group."""

    def __init__(self) -> None:
        self._leaders: dict[str, str] = {}

    def of(self, text: str) -> str:
        """The text that stands for this one's group. Case, spaces and punctuation make no difference."""
        key = "".join(filter(str.isalnum, text.casefold())) or text
        leaders = self._leaders
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    def join(self, one: str, other: str) -> None:
        self._leaders[self.of(one)] = self.of(other)


def _hardest_wrong(pairs: list[_Pair], groups: _Groups, count: int) -> Iterator[list[str]]:
    """For each pair, the answers of other groups that share most with its question, and that it hasn't had yet."""
    from pipeline.bm25 import Bm25, highest, terms_of  # Most jobs need none of its libraries.

    answers = list(dict.fromkeys(pair.answer for pair in pairs))
    ranker = Bm25.of(map(terms_of, answers))
    places_by_group: dict[str, list[int]] = {}
    for place, answer in enumerate(answers):
        places_by_group.setdefault(groups.of(answer), []).append(place)
    times_asked = Counter[str]()
    for pair in pairs:
        scores = ranker.scores(terms_of(pair.question))
        scores[places_by_group[groups.of(pair.question)]] = -1
        earlier = count * times_asked[pair.question]
        times_asked[pair.question] += 1
        yield [answers[place] for place in highest(scores, earlier + count)[earlier:] if scores[place] >= 0]
