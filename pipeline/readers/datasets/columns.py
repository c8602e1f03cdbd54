"""What a dataset's columns mean: from --columns, else from their names, else from their values."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets import label_columns
from pipeline.readers.datasets.ner_tags import are_numbered, looks_tagged
from pipeline.readers.datasets.spans import written_spans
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


def holds_entities(label: str) -> bool:
    return looks_tagged(label) or bool(written_spans(label))


def is_name(cell: str) -> bool:
    return plain_name(cell) in _KNOWN


def find_columns(table: Table, given: str | None, texts: int | None = None, earlier: Columns | None = None) -> Columns:
    """`texts` is the number of text columns, where the task is known. `earlier` are the columns of the first file."""
    header = find_header(
        table,
        lambda cells: sum(is_name(cell) or label_columns.is_numbered(cell) for cell in cells) >= min(2, len(cells)),
    )
    header = header or _first_row_header(table)
    line, names = (header.line, tuple(header.cells)) if header else (0, ())
    rows = [record.cells for record in table.sample if record.line > line]
    width, ragged = len(names) or filled_width(table), label_columns.ragged_width(rows)
    if ragged and len(names) in (0, ragged) and (not given or given.count(",") + 1 == ragged):
        with suppress(InputError):
            if (found := _columns(table, rows, ragged, line, names, given, texts, earlier)).roles[-1] == "label":
                return replace(found, ragged=True)
    return _columns(table, rows, width, line, names, given, texts, earlier)


def _columns(
    table: Table,
    rows: list[list[str]],
    width: int,
    line: int,
    names: tuple[str, ...],
    given: str | None,
    texts: int | None,
    earlier: Columns | None,
) -> Columns:
    values = [
        [row[index].strip() for row in rows if len(row) >= width and row[index].strip()] for index in range(width)
    ]
    candidates, verdicts = _without_extras(names, values)
    named = _by_name(candidates, texts) if names else [IGNORED] * width
    if given:
        roles = parse_roles("--columns", given, _ROLES, repeatable="label")
        if len(roles) == width + roles.count("label"):  # An unlabelled file beside labelled ones.
            roles = [role for role in roles if role != "label"]
        if "text_a" not in roles or not width <= len(roles) <= max(width, table.width):
            raise InputError(
                f"--columns {given} has {given.count(',') + 1} roles. It must name a text, and give a role to each of "
                f"the {width} columns of {table.path} ({_shown(table, names)}).\n"
                f"For example: --columns {_example(named, values, texts)}"
            )
        return Columns(tuple(roles), line, names)
    if earlier and names and earlier.names and (inherited := _inherit(names, earlier)):
        return Columns(inherited, line, names, earlier.guessed)
    free = [index for index, name in enumerate(candidates) if name.strip() and not is_name(name)]
    several = label_columns.by_header(names, values, free) if "label" not in named else []
    guessed = _by_value(
        ["label" if index in several else role for index, role in enumerate(named)], values, candidates, texts, several
    )
    if guessed is None and earlier and not names and len(earlier.roles) == width:
        guessed = list(earlier.roles)
    if guessed is None or guessed.count("text_a") != 1:
        problem = "no text column" if names and "text_a" not in named else "no clear text and label columns"
        raise InputError(
            f"{table.path} has {problem} ({_shown(table, names)}).\n"
            f"Name the columns, for example: --columns {_example(named, values, texts)}"
        )
    roles = ["verdict" if index in verdicts else role for index, role in enumerate(guessed)]
    return Columns(tuple(roles), line, names, guessed != named)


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


def _shown(table: Table, names: tuple[str, ...]) -> str:
    return (
        f"found: {console.listed(names)}"
        if names
        else f"no header; the first row is: {console.listed(table.sample[0].cells)}"
    )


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
