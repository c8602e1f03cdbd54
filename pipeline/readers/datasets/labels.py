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

YES, NO = {"1", "1.0", "1.", "true", "yes", "y", "x", "是", "√"}, {"0", "0.0", "0.", "false", "no", "n", "否", ""}
INTERVAL = re.compile(r"\([^,]+, [^,]+\]|\[[^,]+, [^,]+\)")  # As pandas' cut names its classes.
_SEPARATORS = re.compile(r"[,，、;；|]")
_OTHER_SEPARATORS = "#/+& "  # The first is doccano's. The others are as often part of one label.
_SHARE = re.compile(rf"{NUMBER.pattern}([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+)?")
_ANSWERS_TO_RANK, _MOST_RATINGS = 4, 11


@dataclass(frozen=True)
class LabelRules:
    """`names` are those of the labels 0, 1, …. If they are `hot`, a row's list has a yes or a no for each."""

    suffix: str = ""  # Of whole numbers: `1.0` is the label `1`, unless the dataset only ever writes `1.0`.
    separator: str | None = None
    names: tuple[str, ...] = ()
    hot: bool = False
    blank: str = ""  # What stands for no label.

    def one(self, cell: str) -> str | None:
        """A list of several stays as it is written, and the job's totals refuse it."""
        listed = self._listed(cell) if cell != self.blank else []
        return self._spelt(cell) if listed is None or len(listed) > 1 else self._spelt(listed[0]) if listed else None

    def several(self, cell: str) -> list[str] | None:
        if cell == self.blank or (self.hot and set(values.strings_in(cell) or "") == {"-1"}):
            return None
        return list(dict.fromkeys(filter(None, map(self._spelt, self.parts(cell)))))

    def score(self, cell: str) -> float | None:
        if cell == self.blank or (listed := self._listed(cell)) == []:
            return None
        written = listed[0] if listed and len(listed) == 1 else cell
        number = re.sub(r"(?<=\d),(?!\d{3}$)", ".", written)  # 1,234 could be either, and is refused.
        try:
            score = float(re.sub(r"\s*[%％]$", "e-2", number))
        except ValueError:
            score = math.nan
        if not abs(score) < 1e30:
            raise UnreadableError(f"the score {written[:20]!r} is not a number")
        return score

    def parts(self, cell: str) -> list[str]:
        """`心,肺`, `心、肺`, `["心","肺"]` and Python's `['心', '肺']` are all two labels."""
        if (parts := self._listed(cell)) is None:
            if _is_list(cell) and values.parse(cell) is None:
                parts = re.findall(r"""[^\s,，'"]+""", cell[1:-1])
            elif cell.startswith(("[", "{")) or INTERVAL.fullmatch(cell):
                parts = [cell]
            else:
                parts = cell.split(self.separator) if self.separator else _SEPARATORS.split(cell)
        return [part.strip().encode(errors="replace").decode() for part in parts if part.strip()]

    def named(self, label: str) -> str:
        if not self.names or self.hot or not (match := _WHOLE_NUMBER.fullmatch(label)):
            return label
        if not -1 <= int(match[1]) < len(self.names):
            raise UnreadableError(f"--label-names has no name for {label[:20]}")
        return (*self.names, "")[int(match[1])]

    def _listed(self, cell: str) -> list[str] | None:
        if (value := values.parse(cell)) is None:
            return None
        value = values.unwrap(value)
        if isinstance(value, dict) and all(isinstance(v, bool) or _SHARE.fullmatch(str(v)) for v in value.values()):
            return [label for label, share in value.items() if float(share) >= 0.5]
        items = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | bool) for item in items):
            return None
        written = [str(item).strip().encode(errors="replace").decode() for item in items]
        if not self.hot:
            return list(filter(None, written))
        if len(written) != len(self.names) or not {item.lower() for item in written} <= YES | NO | {"-1"}:
            raise UnreadableError(f"not a 0 or a 1 for each of the {len(self.names)} labels")
        return [name for name, item in zip(self.names, written, strict=True) if item.lower() in YES]

    def _spelt(self, label: str) -> str | None:
        if (named := self.named(label)) != label or not (match := _WHOLE_NUMBER.fullmatch(label)):
            return unicodedata.normalize("NFC", named) or None
        return unicodedata.normalize("NFKC", match[1]) + self.suffix


def find_rules(cells: list[str], given: LabelRules, task: str | None) -> LabelRules:
    """From a sample of a dataset's labels."""
    rules, distinct = given, set(cells)
    lists = [values.parse(cell) for cell in distinct]
    sizes = {len(bits) if isinstance(bits, list) else 0 for bits in lists}
    if len(sizes) == 1 and min(sizes) > 1 and {str(bit).lower() for bits in lists for bit in bits} <= YES | NO | {"-1"}:
        return replace(rules, hot=True, names=rules.names or tuple(map(str, range(min(sizes)))))
    if {"-", "entailment"} <= distinct:  # The annotators of an NLI pair didn't agree.
        rules = replace(rules, blank="-")
    if not rules.separator and task in (None, "multilabel") and not any(map(_SEPARATORS.search, distinct)):
        separator = next((sign for sign in _OTHER_SEPARATORS if _combines_others(distinct, sign)), None)
        if task or separator == _OTHER_SEPARATORS[0]:
            rules = replace(rules, separator=separator)
        elif separator:
            first = next(cell for cell in cells if separator in cell)
            console.warn(f"{first!r} is read as one label. If it is several, add: --label-separator {separator!r}")
    numbers = (_WHOLE_NUMBER.fullmatch(part) for cell in distinct for part in rules.parts(cell))
    return replace(rules, suffix=min((match[2] or "" for match in numbers if match), default=""))


def are_multilabel(cells: Iterable[str], rules: LabelRules) -> bool:
    """Whether some labels are lists, or combine parts that also occur otherwise. `Food, drink` alone is one class."""
    parts = {cell: set(rules.parts(cell)) for cell in set(cells)}
    lists = [
        cell for cell in parts if cell.startswith(("[", "{")) and (values.parse(cell) is not None or _is_list(cell))
    ]
    if any(len(parts[cell]) != 1 for cell in lists):
        return True
    combined = [group for group in parts.values() if len(group) > 1]
    uses = Counter(part for group in parts.values() for part in group)
    nested = any(f"{parent}##" in child for group in combined for parent in group for child in group)
    alone = {part for group in parts.values() if len(group) == 1 for part in group}
    return nested or any(all(uses[part] > 1 for part in group) or group & alone for group in combined)


def are_scores(cells: list[str]) -> bool:
    """Numbers with fractions, in more steps than ratings by half stars have, or seldom the same."""
    distinct = set(cells)
    fractions = [cell for cell in distinct if re.fullmatch(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|[\d.,]+\s*[%％])", cell)]
    numbers = len(fractions) + sum(cell.lstrip("-+").isdecimal() for cell in distinct)
    many = numbers > _MOST_RATINGS or (numbers > 5 and numbers > 0.7 * len(cells))
    return many and numbers >= 0.9 * len(distinct) and not all(map(_WHOLE_NUMBER.fullmatch, fractions))


def detect_task(cells: list[str], rules: LabelRules, first_texts: list[str], is_pair: bool, has_qid: bool) -> str:
    """From a sample of labels, and the first texts of the first file."""
    if are_scores(cells):
        return "regression"
    if rules.separator or are_multilabel(cells, rules):
        return "multilabel"
    if not is_pair:
        return "single"
    runs, is_binary = sum(1 for _ in groupby(first_texts)), len(set(map(rules.one, set(cells))) - {None}) <= 2
    return (
        "ranking" if is_binary and (has_qid or (runs > 1 and len(first_texts) >= _ANSWERS_TO_RANK * runs)) else "pair"
    )


def label_counts(labels: pa.Array) -> dict[str, int]:
    """Of a column as it is read. Scores have none."""
    if pa.types.is_floating(labels.type):
        return {}
    if pa.types.is_list(labels.type):
        labels = labels.flatten()
    counted = pc.value_counts((labels.field("type") if pa.types.is_struct(labels.type) else labels).drop_null())
    return dict(zip(counted.field("values").to_pylist(), counted.field("counts").to_pylist(), strict=True))


def _combines_others(labels: set[str], sign: str) -> bool:
    combined = [label.split(sign) for label in labels if sign in label and not label.startswith(("[", "{"))]
    return 2 * sum(labels.issuperset(parts) for parts in combined) >= len(combined) > 0


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")
