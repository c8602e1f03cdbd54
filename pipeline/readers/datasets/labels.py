"""Labels and scores as people write them, and the task that they imply."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets import values
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.headers import NUMBER
from pipeline.support import console

YES = {"1", "1.0", "1.", "true", "yes", "y", "x", "是", "√"}
_NO = {"0", "0.0", "0.", "false", "no", "n", "否", ""}
YES_OR_NO = YES | _NO
_HOT_VALUES = YES_OR_NO | {"-1"}  # A row whose labels are withheld has -1 for each.
INTERVAL = re.compile(r"\([^,]+, [^,]+\]|\[[^,]+, [^,]+\)")  # As pandas' cut names its classes.
_SEPARATORS = re.compile(r"[,，、;；|]")
_DOCCANO_SEPARATOR = "#"
_OTHER_SEPARATORS = _DOCCANO_SEPARATOR + "/+& "  # But for doccano's, these are as often part of one label.
_PROBABILITY = re.compile(rf"{NUMBER.pattern}([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+)?")
_FRACTION = re.compile(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|[\d.,]+\s*[%％])")
_ANSWERS_TO_RANK = 4  # The fewest that a question has on average, in a dataset for ranking without a qid.
_MOST_RATINGS = 11  # From 0 to 5 stars, by halves.


@dataclass(frozen=True)
class LabelRules:
    """How the cells of a dataset's label column are read."""

    suffix: str = ""  # What ends a whole number: `1.0` is the label `1`, unless the dataset only ever writes `1.0`.
    separator: str | None = None
    names: tuple[str, ...] = ()  # The names of the labels 0, 1, ….
    hot: bool = False  # Whether a row's list has a yes or a no for each of the `names`.
    blank: str = ""  # What stands for no label.

    def one(self, cell: str) -> str | None:
        """A cell's one label. A list of several stays as it is written, and the job's totals refuse it."""
        if cell == self.blank:
            return None
        listed = self._listed(cell)
        if listed is None or len(listed) > 1:
            return self._spelt(cell)
        if not listed:
            return None
        return self._spelt(listed[0])

    def several(self, cell: str) -> list[str] | None:
        """A cell's distinct labels, or None if the row is unlabelled."""
        if cell == self.blank:
            return None
        if self.hot and set(values.strings_in(cell) or ()) == {"-1"}:
            return None
        labels = map(self._spelt, self.parts(cell))
        return list(dict.fromkeys(label for label in labels if label))

    def score(self, cell: str) -> float | None:
        """A cell's number, which may have a decimal comma or a percent sign."""
        if cell == self.blank:
            return None
        listed = self._listed(cell)
        if listed == []:
            return None
        written = cell
        if listed and len(listed) == 1:
            written = listed[0]
        number = re.sub(r"(?<=\d),(?!\d{3}$)", ".", written)  # 1,234 could be either, and is refused.
        number = re.sub(r"\s*[%％]$", "e-2", number)
        try:
            score = float(number)
        except ValueError:
            score = math.nan
        if not abs(score) < 1e30:
            raise UnreadableError(f"the score {written[:20]!r} is not a number")
        return score

    def parts(self, cell: str) -> list[str]:
        """A cell's labels as they are written. `心,肺`, `心、肺`, `["心","肺"]` and `['心', '肺']` are all two."""
        parts = self._listed(cell)
        if parts is None:
            parts = self._split(cell)
        return [_cleaned(part) for part in parts if part.strip()]

    def named(self, label: str) -> str:
        """The name of a label that is a number, if there are `names`. The label -1 becomes blank."""
        if not self.names or self.hot:
            return label
        match = _WHOLE_NUMBER.fullmatch(label)
        if not match:
            return label
        number = int(match[1])
        if number == -1:
            return ""
        if not 0 <= number < len(self.names):
            raise UnreadableError(f"--label-names has no name for {label[:20]}")
        return self.names[number]

    def _listed(self, cell: str) -> list[str] | None:
        """The labels of a cell that spells a list or an object of them; None for any other cell."""
        value = values.parse(cell)
        if value is None:
            return None
        value = values.unwrap(value)
        if isinstance(value, dict) and all(map(_is_probability, value.values())):
            return [label for label, probability in value.items() if float(probability) >= 0.5]
        if value is None:
            value = []
        elif not isinstance(value, list):
            value = [value]
        if not all(isinstance(item, str | bool) for item in value):
            return None
        written = [_cleaned(str(item)) for item in value]
        if self.hot:
            return self._names_with_yes(written)
        return [item for item in written if item]

    def _names_with_yes(self, written: list[str]) -> list[str]:
        answers = [item.lower() for item in written]
        if len(answers) != len(self.names) or not set(answers) <= _HOT_VALUES:
            raise UnreadableError(f"not a 0 or a 1 for each of the {len(self.names)} labels")
        return [name for name, answer in zip(self.names, answers, strict=True) if answer in YES]

    def _split(self, cell: str) -> list[str]:
        if _is_in_brackets(cell) and values.parse(cell) is None:
            return re.findall(r"""[^\s,，'"]+""", cell[1:-1])
        if cell.startswith(("[", "{")) or INTERVAL.fullmatch(cell):
            return [cell]
        if self.separator:
            return cell.split(self.separator)
        return _SEPARATORS.split(cell)

    def _spelt(self, label: str) -> str | None:
        """A label in the one spelling that the shards have for it; None if it is blank."""
        named = self.named(label)
        number = _WHOLE_NUMBER.fullmatch(label)
        if number and named == label:
            return unicodedata.normalize("NFKC", number[1]) + self.suffix
        return unicodedata.normalize("NFC", named) or None


def _cleaned(label: str) -> str:
    """Without the white space around it, and without lone surrogates, which Arrow can't hold."""
    return label.strip().encode(errors="replace").decode()


def _is_probability(value: object) -> bool:
    return isinstance(value, bool) or bool(_PROBABILITY.fullmatch(str(value)))


def _is_in_brackets(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def find_label_rules(cells: list[str], given: LabelRules, task: str | None) -> LabelRules:
    """The `given` rules, completed from a sample of a dataset's labels."""
    distinct = set(cells)
    size = _size_of_hot_lists(distinct)
    if size:
        names = given.names or tuple(map(str, range(size)))
        return replace(given, hot=True, names=names)
    rules = given
    if {"-", "entailment"} <= distinct:  # The annotators of an NLI pair didn't agree.
        rules = replace(rules, blank="-")
    if not rules.separator and task in (None, "multilabel") and not any(map(_SEPARATORS.search, distinct)):
        separator = next((sign for sign in _OTHER_SEPARATORS if _combines_others(distinct, sign)), None)
        if task or separator == _DOCCANO_SEPARATOR:
            rules = replace(rules, separator=separator)
        elif separator:
            first = next(cell for cell in cells if separator in cell)
            console.warn(f"{first!r} is read as one label. If it is several, add: --label-separator {separator!r}")
    parts = (part for cell in distinct for part in rules.parts(cell))
    suffixes = [number[2] or "" for number in map(_WHOLE_NUMBER.fullmatch, parts) if number]
    return replace(rules, suffix=min(suffixes, default=""))


def _size_of_hot_lists(cells: set[str]) -> int | None:
    """The number of labels, if every cell lists a yes or a no for each of several."""
    lists = [values.parse(cell) for cell in cells]
    if not all(isinstance(items, list) for items in lists):
        return None
    sizes = set(map(len, lists))
    if len(sizes) != 1:
        return None
    [size] = sizes
    answers = {str(item).lower() for items in lists for item in items}
    if size > 1 and answers <= _HOT_VALUES:
        return size
    return None


def _combines_others(labels: set[str], sign: str) -> bool:
    """Whether at least half of the labels that have `sign` join others with it."""
    combined = [label.split(sign) for label in labels if sign in label and not label.startswith(("[", "{"))]
    of_known_parts = sum(labels.issuperset(parts) for parts in combined)
    return bool(combined) and 2 * of_known_parts >= len(combined)


def are_multilabel(cells: Iterable[str], rules: LabelRules) -> bool:
    """Whether some labels are lists, or combine parts that also occur otherwise. `Food, drink` alone is one class."""
    parts_of = {cell: set(rules.parts(cell)) for cell in set(cells)}
    for cell, parts in parts_of.items():
        if len(parts) != 1 and (_is_in_brackets(cell) or values.parse(cell) is not None):
            return True
    uses = Counter(part for parts in parts_of.values() for part in parts)
    used_alone = {part for parts in parts_of.values() if len(parts) == 1 for part in parts}
    for parts in parts_of.values():
        if len(parts) < 2:
            continue
        are_nested = any(f"{parent}##" in child for parent in parts for child in parts)
        if are_nested or parts & used_alone or all(uses[part] > 1 for part in parts):
            return True
    return False


def are_scores(cells: list[str]) -> bool:
    """Whether they are numbers with fractions, in more steps than ratings by half stars have, or seldom the same."""
    distinct = set(cells)
    fractions = [cell for cell in distinct if _FRACTION.fullmatch(cell)]
    integers = sum(cell.lstrip("-+").isdecimal() for cell in distinct)
    numbers = len(fractions) + integers
    are_many = numbers > _MOST_RATINGS or (numbers > 5 and numbers > 0.7 * len(cells))
    return are_many and numbers >= 0.9 * len(distinct) and not all(map(_WHOLE_NUMBER.fullmatch, fractions))


def detect_task(cells: list[str], rules: LabelRules, first_texts: list[str], is_pair: bool, has_qid: bool) -> str:
    """The task, other than NER, that a sample of labels and the first texts of the first file imply."""
    if are_scores(cells):
        return "regression"
    if rules.separator or are_multilabel(cells, rules):
        return "multilabel"
    if not is_pair:
        return "single"
    classes = set(map(rules.one, set(cells))) - {None}
    questions = sum(1 for _ in groupby(first_texts))
    has_many_answers = questions > 1 and len(first_texts) >= _ANSWERS_TO_RANK * questions
    if len(classes) <= 2 and (has_qid or has_many_answers):
        return "ranking"
    return "pair"


def label_counts(labels: pa.Array) -> dict[str, int]:
    """How often a column of labels has each label, or each type of entity. It is empty for scores."""
    if pa.types.is_floating(labels.type):
        return {}
    if pa.types.is_list(labels.type):
        labels = labels.flatten()
    if pa.types.is_struct(labels.type):
        labels = labels.field("type")
    counted = pc.value_counts(labels.drop_null())
    names = counted.field("values").to_pylist()
    counts = counted.field("counts").to_pylist()
    return dict(zip(names, counts, strict=True))
