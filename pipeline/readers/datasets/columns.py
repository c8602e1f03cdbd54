"""What a dataset's columns mean: from --columns, else from their names, else from their values."""

import re
import shlex
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets import label_columns
from pipeline.readers.datasets.ner_tags import are_numbered, looks_tagged
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.datasets.spans import written_spans
from pipeline.readers.datasets.values import parse
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.headers import IGNORED, NUMBER, filled_width, find_header, parse_roles, plain_name
from pipeline.readers.tables import Record, Table

_ROLES = {role: role for role in ("id", "qid", "title", "text_a", "text_b", "label")} | {"text": "text_a"}
# Within a role, an earlier group wins over a later one: `label` over `category`.
_NAMES = {
    "id": ["id idx guid uid pairid 编号 序号", "index no"],
    "qid": ["qid questionid queryid 问题id 问题编号"],
    "title": ["title headline 标题"],
    "text_a": [
        "text texta text1 sentence sentence1 sent1 s1 premise question question1 q1 query query1 review reviewtext "
        "content comment commenttext body document passage tweet message tokens words 文本 文本1 文本a 内容 文本内容 "
        "评论 评论内容 评价内容 句子 句子1 正文 问题 问题1 问句 前提 症状",
        "input context description 描述",
    ],
    "text_b": [
        "textb text2 sentence2 sent2 s2 hypothesis question2 q2 query2 answer reply "
        "文本2 文本b 句子2 问题2 答案 回答 回复 假设"
    ],
    "label": [
        "label labels goldlabel isbest isduplicate nertags 标签",
        "class target y sentiment polarity intent tags tag entities spans accept 类别 分类 情感 情感倾向 意图",
        "category categories cat topic rating star stars score annotations 星级 评分 类型",
    ],
}
# Columns that a tool adds to its exports, by the one that shows it to be that tool's.
_BOOKKEEPING = {
    "annotationid": "annotationid annotator createdat updatedat leadtime agreement",  # Label Studio
    "inputhash": "inputhash taskhash viewid sessionid annotatorid timestamp isbinary meta options config",  # Prodigy
}
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|(?<!\S)[^\W\d]")  # Two characters of Chinese count as one.
_KNOWN = {
    name: (role, rank) for role, groups in _NAMES.items() for rank, names in enumerate(groups) for name in names.split()
}


@dataclass(frozen=True)
class Columns:
    """The role of each column, and the header's line and cells. `guessed` says that values decided some role.

    Several columns may be labels, and a `ragged` row may go on with more.
    """

    roles: tuple[str, ...]
    header_line: int = 0
    names: tuple[str, ...] = ()
    guessed: bool = False
    ragged: bool = False

    @property
    def texts(self) -> int:
        return 2 if "text_b" in self.roles else 1

    @property
    def folds(self) -> bool:
        return self.ragged or self.roles.count("label") > 1

    def fold(self, cells: list[str]) -> list[str]:
        """A record with all its labels, as a list, in the last label's cell."""
        places, width = [at for at, role in enumerate(self.roles) if role == "label"], len(self.roles)
        if len(cells) <= places[0] or set(self.roles[len(cells) :]) - {"label"} or tuple(cells) == self.names:
            return cells
        cells, rest = [*cells, *[""] * width][:width], cells[width:]
        labels = [cells[at] for at in places] + rest * self.ragged
        cells[places[-1]] = to_cell(labels) if "".join(labels).strip() else ""
        return cells if self.ragged else cells + rest


class Wanted(NamedTuple):
    """--columns; the number of texts in a row, where it is known; the first file's columns; whether labels matter."""

    given: str
    texts: int | None
    earlier: Columns | None
    labelled: bool


def holds_entities(label: str) -> bool:
    return looks_tagged(label) or bool(written_spans(label))


def is_name(cell: str) -> bool:
    return plain_name(cell) in _KNOWN


def sample_of(table: Table, given: str | None) -> Sample:
    """Finds the header: a row of known names, or of those that --columns gives, or one unlike the rows below."""
    asked = {plain_name(name) for _, name in assignments(given) if not name.isdecimal()}

    def is_header(cells: list[str]) -> bool:
        known = sum(is_name(cell) or label_columns.is_numbered(cell) for cell in cells)
        return known >= min(2, len(cells)) or (bool(asked) and asked <= set(map(plain_name, cells)))

    header = find_header(table, is_header) or _first_row_header(table)
    return Sample(table, header.line, tuple(header.cells)) if header else Sample(table, 0, ())


def assignments(given: str | None) -> list[tuple[str, str]]:
    """The roles and columns of `--columns id=pmid,text=abstract`. Empty if it goes by position."""
    if not given or "=" not in given:
        return []
    if "," in given.partition("=")[0]:
        raise InputError(f"--columns {given} mixes two forms.\nGive a role for each column, or each as role=name.")
    parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", given)]
    roles = parse_roles("--columns", ",".join(role for role, _, _ in parts), _ROLES, repeatable="label")
    return [(role, name.strip()) for role, (_, _, name) in zip(roles, parts, strict=True)]


def find_columns(sample: Sample, wanted: Wanted) -> Columns:
    ragged, by_position = label_columns.ragged_width(sample.rows), wanted.given and "=" not in wanted.given
    if ragged and len(sample.names) in (0, ragged) and (not by_position or wanted.given.count(",") + 1 == ragged):
        with suppress(InputError):
            narrowed = replace(sample, narrowed_to=ragged)
            if (found := _columns(narrowed, wanted._replace(labelled=True))).roles[-1] == "label":
                return replace(found, ragged=True)
    return _columns(sample, wanted)


def _columns(sample: Sample, wanted: Wanted) -> Columns:
    given, texts, earlier, _ = wanted
    names, line = sample.names, sample.header_line
    assigned = _assigned(sample, wanted)
    candidates, verdicts = _without_extras(names, sample.values)
    candidates = tuple("" if at in assigned else name for at, name in enumerate(candidates))
    named = _by_name(candidates, texts) if names else [IGNORED] * sample.width
    if given and not assigned:
        return Columns(_by_position(sample, wanted, named), line, names)
    if not given and earlier and names and earlier.names and (inherited := _inherit(names, earlier)):
        return Columns(inherited, line, names, earlier.guessed)
    taken = {*assigned.values(), *(("title", "text_a", "text_b") if "text_a" in assigned.values() else ())}
    named = [assigned.get(at, IGNORED if role in taken else role) for at, role in enumerate(named)]
    if "text_a" in assigned.values():  # Whoever names the text wants no guesses.
        roles = named if "label" in taken else _with_one_label(named)
    else:
        roles = (_guessed if wanted.labelled else _guessed_texts)(sample, named, candidates, texts)
    if roles is None and earlier and not names and len(earlier.roles) == sample.width:
        roles = list(earlier.roles)
    if roles is None or roles.count("text_a") != 1:
        problem = "no clear text and label columns" if wanted.labelled else "no clear text column"
        problem = "no text column" if names and "text_a" not in named else problem
        raise InputError(
            f"{sample.table.path} has {problem} ({_shown(sample)}).\n"
            f"Name the columns, for example: --columns {_example(named, sample.values, texts)}"
        )
    guessed = any(role not in (IGNORED, by_name) for role, by_name in zip(roles, named, strict=True))
    return Columns(tuple("verdict" if at in verdicts else role for at, role in enumerate(roles)), line, names, guessed)


def _assigned(sample: Sample, wanted: Wanted) -> dict[int, str]:
    """The roles that --columns gives by a column's name, or by its number from 1."""
    places = {str(at + 1): at for at in range(sample.width)}
    places |= {spell(name): at for spell in (plain_name, str) for at, name in enumerate(sample.names) if spell(name)}
    assigned = {}
    for role, name in assignments(wanted.given):
        if (at := places.get(name, places.get(plain_name(name)))) is not None:
            assigned[at] = role
        elif role != "label" or (wanted.labelled and not wanted.earlier):  # A test file may lack the label.
            raise InputError(f"{sample.table.path} has no column {name} ({_shown(sample)}).\nCheck --columns.")
    return assigned


def _by_position(sample: Sample, wanted: Wanted, named: list[str]) -> tuple[str, ...]:
    given, width = wanted.given, sample.width
    roles = parse_roles("--columns", given, _ROLES, repeatable="label")
    if len(roles) == width + roles.count("label"):  # An unlabelled file beside labelled ones.
        roles = [role for role in roles if role != "label"]
    if "text_a" not in roles or not width <= len(roles) <= max(width, sample.table.width):
        raise InputError(
            f"--columns {given} has {given.count(',') + 1} roles. It must name a text, and give a role to each of "
            f"the {width} columns of {sample.table.path} ({_shown(sample)}).\n"
            f"For example: --columns {_example(named, sample.values, wanted.texts)}"
        )
    return tuple(roles)


def _guessed(sample: Sample, named: list[str], names: tuple[str, ...], texts: int | None) -> list[str] | None:
    free = [at for at, name in enumerate(names) if name.strip() and not is_name(name)]
    several = label_columns.by_header(sample.names, sample.values, free) if "label" not in named else []
    named = ["label" if at in several else role for at, role in enumerate(named)]
    return _by_value(named, sample.values, names, texts, several)


def _guessed_texts(sample: Sample, named: list[str], names: tuple[str, ...], texts: int | None) -> list[str] | None:
    """For prediction, which needs no label. Only tags are kept, since they tell how a text's tokens are joined."""
    named = _with_one_label(named)
    if "text_a" in named:
        return named
    if roles := _guessed(sample, named, names, texts):
        return [
            IGNORED if role == "label" and not any(map(holds_entities, column[:20])) else role
            for role, column in zip(roles, sample.values, strict=True)
        ]
    free = [at for at, role in enumerate(named) if role == IGNORED]
    return _with_texts(named, free if len(free) == 1 else [at for at in free if is_prose(sample.values[at])], texts)


def _with_one_label(roles: list[str]) -> list[str]:
    return [IGNORED if role == "label" and roles.count(role) > 1 else role for role in roles]


def is_prose(column: list[str]) -> bool:
    """Whether a column's values are running text, of three words or more: not labels, dates, addresses or JSON."""
    cells = column[:200]
    wordy = sum(len(_WORD.findall(cell[:200])) >= 3 and parse(cell) is None for cell in cells)
    return 2 * wordy > len(cells)


def warn_of_skipped_text(sample: Sample, found: Columns) -> None:
    """A title is known by its name, and the abstract beside it is not."""
    lengths = [fmean(map(len, column or [""])) for column in sample.values]
    roles = list(found.roles[: sample.width])
    texts = [at for at, role in enumerate(roles) if role in ("text_a", "text_b")]
    skipped = [at for at, role in enumerate(roles) if role == IGNORED and is_prose(sample.values[at])]
    longest = max([*texts, *skipped], key=lengths.__getitem__)
    if longest in skipped:
        names = found.names or [str(at + 1) for at in range(sample.width)]
        read = console.listed([names[at] for at in texts])
        roles[longest], roles[texts[-1]] = roles[texts[-1]], IGNORED
        example = ",".join(f"{role}={name}" for role, name in zip(roles, names, strict=False) if role in _ROLES)
        console.warn(
            f"{sample.table.path}: the text is read from the column {read}, and {names[longest]}, which is longer, is "
            f"skipped.\nTo read that instead: --columns {shlex.quote(example)}"
        )


def _without_extras(names: tuple[str, ...], values: list[list[str]]) -> tuple[tuple[str, ...], list[int]]:
    """The names, but blank for what a tool writes beside text and label; and the column of Prodigy's verdicts."""
    plain = list(map(plain_name, names))
    extras = {name for sign, own in _BOOKKEEPING.items() if sign in plain for name in own.split()}
    columns = dict(zip(plain, values, strict=False))
    if "accept" in columns.get("answer", ()) and set(columns["answer"]) <= {"accept", "reject", "ignore"}:
        extras.add("answer")
    extras |= {name for name in plain if not is_name(name) and columns[name] and set(columns[name]) <= {"[]", "{}"}}
    texts = [name for name in plain if _KNOWN.get(name) == ("text_a", 0)]
    listed = [name for name in texts if name in ("tokens", "words") and all(c[0] == "[" for c in columns[name])]
    if listed and len(texts) > 1:  # The same text twice. Tags belong to its tokens, and spans to its characters.
        firsts = [column[0] for column in values if column]
        tagged = any(looks_tagged(cell) or are_numbered("".join(columns[listed[0]][:1]), cell) for cell in firsts)
        extras |= set(texts) - set(listed) if tagged else set(listed)
    candidates = tuple("" if key in extras else name for name, key in zip(names, plain, strict=True))
    return candidates, [plain.index("answer")] if "answer" in extras else []


def _shown(sample: Sample) -> str:
    if sample.names:
        return f"found: {console.listed(sample.names)}"
    return f"no header; the first row is: {console.listed(sample.rows[0])}"


def _example(named: list[str], values: list[list[str]], texts: int | None) -> str:
    """For --columns: the texts and the label that names show; else the longest columns, and the least varied word."""
    roles = ["skip"] * len(named)
    by_length = sorted(range(len(named)), key=lambda index: -fmean(map(len, values[index] or [""])))
    by_variety = sorted(by_length, key=lambda at: (all(map(NUMBER.fullmatch, values[at])), len(set(values[at])), at))
    wanted = ["text_a", "text_b"][: texts or 1 + ("text_b" in named)]
    for role in [*wanted, "label"]:
        order = [*(at for at, own in enumerate(named) if own == role), *(by_variety if role == "label" else by_length)]
        if free := [index for index in order if roles[index] == "skip" and (values[index] or role != "label")]:
            roles[free[0]] = "text" if wanted == [role] else role
    return ",".join(roles)


def _first_row_header(table: Table) -> Record | None:
    """A first row that has few known names, but is unlike the rows below it."""
    rows = [record for record in table.sample if len(record.cells) == table.width]
    first, *below = rows
    cells = [cell.strip() for cell in first.cells[: filled_width(table)]]
    columns = [[row.cells[index].strip() for row in below if row.cells[index].strip()] for index in range(len(cells))]
    pairs = list(zip(cells, columns, strict=True))
    if any(NUMBER.fullmatch(cell) or len(cell) > 40 or cell in column for cell, column in pairs):
        return None
    above_numbers = any(cell and len(column) > 1 and all(map(NUMBER.fullmatch, column)) for cell, column in pairs)
    # A few labels that all recur, and none of them in this row, whose cells are all short words.
    above_labels = any(len(column) > 5 and min(Counter(column).values()) > 2 for column in columns)
    are_words = len(cells) > 1 and all(re.fullmatch(r"[A-Za-z][\w ]{0,19}|\w{1,4}", cell) for cell in cells)
    is_header = any(map(is_name, cells)) or above_numbers or (above_labels and are_words)
    return Record(first.line, cells) if is_header else None


def _inherit(names: tuple[str, ...], earlier: Columns) -> tuple[str, ...] | None:
    """The first file's roles, by name, if this file's columns are among its columns and include its texts."""
    role_of = dict(zip(map(plain_name, earlier.names), earlier.roles, strict=False))
    roles = tuple(role_of.get(plain_name(name), "") for name in names)
    has_texts = all(roles.count(role) == earlier.roles.count(role) for role in ("text_a", "text_b"))
    return roles if has_texts and all(roles) else None


def _by_name(names: tuple[str, ...], texts: int | None) -> list[str]:
    known = [_KNOWN.get(plain_name(name), (IGNORED, 0)) for name in names]
    roles = [role if rank == min(other for same, other in known if same == role) else IGNORED for role, rank in known]
    for role in ("id", "qid", "title"):
        roles = [IGNORED if found == role and role in roles[:index] else found for index, found in enumerate(roles)]
    if "title" in roles and (
        "text_a" not in roles or ("text_b" not in roles and roles.count("text_a") == 1 and texts != 1)
    ):
        roles = ["text_a" if role == "title" else role for role in roles]
    if roles.count("text_a") == 2 and "text_b" not in roles:
        roles[len(roles) - 1 - roles[::-1].index("text_a")] = "text_b"
    return roles


def _by_value(
    named: list[str], values: list[list[str]], names: tuple[str, ...], texts: int | None, several: list[int]
) -> list[str] | None:
    """`named` with a text and a label where it lacks them and the values leave one choice; else None."""
    roles = list(named)
    if roles.count("label") > max(len(several), 1) or roles.count("text_b") > 1:
        return None
    # A column with a known name that lost to another, and pandas' unnamed index, are not candidates.
    free = [
        index
        for index, role in enumerate(roles)
        if role == IGNORED and values[index] and not (names and (is_name(names[index]) or not names[index].strip()))
    ]
    if not names and len(free) <= (texts or 1):
        return _with_texts(roles, free, texts)
    numeric = [index for index in free if all(map(NUMBER.fullmatch, values[index]))]
    unique = [index for index in numeric if len(set(values[index])) == len(values[index])]
    unique = [index for index in unique if all(float(value).is_integer() for value in values[index])]  # Else scores.
    if "id" not in roles and unique and (len(numeric) > 1 or "label" in roles or len(values[unique[0]]) > 10):
        if len(unique) > 1:
            return roles if "text_a" in roles and "label" in roles else None
        roles[unique[0]] = "id" if not names else IGNORED
        free, numeric = ([index for index in some if index != unique[0]] for some in (free, numeric))
    if "label" not in roles:
        labels = _label_candidates(values, free, numeric, has_text="text_a" in roles)
        if len(labels) > 1 or (not labels and "text_a" not in roles and len(free) > (texts or 1)):
            return None
        for index in labels:
            roles[index] = "label"
            free.remove(index)
    return (
        roles
        if "text_a" in roles
        else _with_texts(roles, [index for index in free if index not in numeric] or free, texts)
    )


def _label_candidates(values: list[list[str]], free: list[int], numeric: list[int], has_text: bool) -> list[int]:
    """Columns of tags; else those of numbers or of short words that recur; else the one with far the fewest values."""
    filled = {index: [value for value in values[index] if value not in ("[]", "{}")][:50] for index in free}
    if tagged := [index for index in free if 2 * sum(map(holds_entities, filled[index])) > len(filled[index])]:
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


def _with_texts(roles: list[str], free: list[int], texts: int | None) -> list[str] | None:
    wanted = [role for role in ("text_a", "text_b") if role not in roles]
    if not 1 <= len(free) <= min(len(wanted), texts or 2):
        return None
    for index, role in zip(free, wanted, strict=False):
        roles[index] = role
    return roles
