"""What a dataset's columns mean: from --columns, else from their names, else from their values."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets.ner_tags import looks_tagged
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
        "class target y sentiment polarity intent tags tag entities spans 类别 分类 情感 情感倾向 意图",
        "category categories cat topic rating star stars score 星级 评分 类型",
    ],
}
_KNOWN = {
    name: (role, rank) for role, groups in _NAMES.items() for rank, names in enumerate(groups) for name in names.split()
}


@dataclass(frozen=True)
class Columns:
    """The role of each column, and the header's line and cells. `guessed` says that values decided some role."""

    roles: tuple[str, ...]
    header_line: int = 0
    names: tuple[str, ...] = ()
    guessed: bool = False

    @property
    def texts(self) -> int:
        return 2 if "text_b" in self.roles else 1


def is_name(cell: str) -> bool:
    return plain_name(cell) in _KNOWN


def find_columns(table: Table, given: str | None, texts: int | None = None, earlier: Columns | None = None) -> Columns:
    """`texts` is the number of text columns, where the task is known. `earlier` are the columns of the first file."""
    header = find_header(table, lambda cells: sum(map(is_name, cells)) >= min(2, len(cells)))
    header = header or _first_row_header(table)
    line, names = (header.line, tuple(header.cells)) if header else (0, ())
    width = len(names) or filled_width(table)
    rows = [record.cells for record in table.sample if record.line > line and len(record.cells) >= width]
    values = [[row[index].strip() for row in rows if row[index].strip()] for index in range(width)]
    if given:
        roles = parse_roles("--columns", given, _ROLES)
        if len(roles) == width + 1 and "label" in roles:  # An unlabelled file beside labelled ones.
            roles.remove("label")
        if "text_a" not in roles or not width <= len(roles) <= max(width, table.width):
            raise InputError(
                f"--columns {given} must name a text column, and give a role to each of the {width} columns of "
                f"{table.path} ({_shown(table, names)}).\nWrite skip for a column to leave out."
            )
        return Columns(tuple(roles), line, names)
    if earlier and names and earlier.names and (inherited := _inherit(names, earlier)):
        return Columns(inherited, line, names, earlier.guessed)
    named = _by_name(names, texts) if names else [IGNORED] * width
    guessed = _by_value(named, values, names, texts)
    if guessed is None and earlier and not names and len(earlier.roles) == width:
        guessed = list(earlier.roles)
    if guessed is None or guessed.count("text_a") != 1:
        problem = "no text column" if names and "text_a" not in named else "no clear text and label columns"
        raise InputError(
            f"{table.path} has {problem} ({_shown(table, names)}).\n"
            f"Name the columns, for example: --columns {_example(width)}"
        )
    return Columns(tuple(guessed), line, names, guessed != named)


def _shown(table: Table, names: tuple[str, ...]) -> str:
    return (
        f"found: {console.some(names)}"
        if names
        else f"no header; the first row is: {console.some(table.sample[0].cells)}"
    )


def _example(width: int) -> str:
    return {1: "text", 2: "text,label"}.get(width, ",".join(["id", *["skip"] * min(width - 3, 8), "text", "label"]))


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
        roles = [{"title": "text_a", "text_a": "text_b"}.get(role, role) for role in roles]
    if roles.count("text_a") == 2 and "text_b" not in roles:
        roles[len(roles) - 1 - roles[::-1].index("text_a")] = "text_b"
    return roles


def _by_value(named: list[str], values: list[list[str]], names: tuple[str, ...], texts: int | None) -> list[str] | None:
    """`named` with a text and a label where it lacks them and the values leave one choice; else None."""
    roles = list(named)
    if roles.count("label") > 1 or roles.count("text_b") > 1:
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
    if tagged := [index for index in free if 2 * sum(map(looks_tagged, values[index][:50])) > len(values[index][:50])]:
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
