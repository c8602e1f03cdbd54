"""What a dataset's columns mean: from --columns, else from their names, else from their values.

Labels that take several columns: one for each label, numbered ones, or as many as a row needs.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from kg.errors import InputError
from pipeline.readers.datasets import guessing
from pipeline.readers.datasets.guessing import TEXTS, TITLES
from pipeline.readers.datasets.labels import NO, YES
from pipeline.readers.datasets.ner_tags import are_numbered, looks_tagged
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.datasets.values import strings_in
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.headers import (
    IDS,
    IGNORED,
    NUMBER,
    ROW_NUMBERS,
    find_header,
    parse_roles,
    plain_name,
    unlike_the_rest,
)
from pipeline.support import console

_NUMBERED = re.compile(r"(label|tag|class|category|topic|intent|标签|类别|分类)s?\d+")


def is_numbered_label(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(plain_name(name)))


def label_columns_by_header(names: tuple[str, ...], values: list[list[str]], free: list[int]) -> list[int]:
    """Those of the `free` columns that together hold a row's labels, if there are several."""
    numbered = [index for index in free if is_numbered_label(names[index])]
    hot = [index for index in free if {value.lower() for value in values[index]} <= YES | NO]
    found = numbered if len(numbered) > 1 else hot
    return found if sum(bool(values[index]) for index in found) > 1 else []


def ragged_width(rows: list[list[str]]) -> int | None:
    """The width of the rows with one label, if the others go on with more cells of the same kind."""
    if len(set(map(len, rows))) < 2 and all(row[-1] for row in rows):
        return None
    rows = [row[: max((at for at, cell in enumerate(row, 1) if cell.strip()))] for row in rows if "".join(row).strip()]
    width = min((len(row) for row in rows if len(row) > 1), default=0)
    longer = [row for row in rows if len(row) > width > 0]
    usual = [row[width - 1] for row in rows if len(row) == width]
    more = [cell for row in longer for cell in row[width:]]
    known = {*usual, *more}
    # A comma in a text also makes a row longer, but then what stands in the label's place is no label.
    are_labels = 2 * sum(row[width - 1] in known for row in longer) > len(longer)
    firsts = {row[width - 1] for row in rows if len(row) >= width > 0}
    recur = 2 * sum(cell in firsts for cell in more) > len(more) and len(firsts) < 0.75 * len(rows)
    is_stray = len(longer) < 0.01 * len(rows) or (len(longer) < 3 and all(map(NUMBER.fullmatch, more)))
    return width if are_labels and recur and not is_stray else None


_ROLES = {role: role for role in ("id", "qid", "title", "text_a", "text_b", "label")} | {"text": "text_a"}
# Within a role, an earlier group wins over a later one: `label` over `category`.
_NAMES = {
    "id": [" ".join(IDS), " ".join(ROW_NUMBERS)],
    "qid": ["qid questionid queryid 问题id 问题编号"],
    "title": [" ".join(TITLES)],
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
        "cats",
    ],
}
_NUMBERS = re.compile(r'\[[\d\s,"]+\]')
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


def is_name(cell: str) -> bool:
    return plain_name(cell) in _KNOWN


def is_label(name: str) -> bool:
    return _KNOWN.get(plain_name(name), ("",))[0] == "label"


def with_header(sample: Sample) -> Sample:
    """A header is a row of known names, or of those that --columns gives, or a top row unlike the rows below."""
    asked = {plain_name(name) for _, name in assignments(sample.settings.columns) if not name.isdecimal()}

    def is_header(cells: list[str]) -> bool:
        known = sum(is_name(cell) or is_numbered_label(cell) for cell in cells)
        return known >= min(2, len(cells)) or (bool(asked) and asked <= set(map(plain_name, cells)))

    header = find_header(sample.table, is_header) or unlike_the_rest(sample.table, is_name)
    return replace(sample, header_line=header.line, names=tuple(header.cells)) if header else sample


def assignments(given: str | None) -> list[tuple[str, str]]:
    """The roles and columns of `--columns id=pmid,text=abstract`. Empty if it goes by position."""
    if not given or "=" not in given:
        return []
    if "," in given.partition("=")[0]:
        raise InputError(f"--columns {given} mixes two forms.\nGive a role for each column, or each as role=name.")
    parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", given)]
    roles = parse_roles("--columns", ",".join(role for role, _, _ in parts), _ROLES, repeatable="label")
    return [(role, name.strip()) for role, (_, _, name) in zip(roles, parts, strict=True)]


def find_columns(sample: Sample, earlier: Columns | None, labelled: bool) -> Columns:
    """`earlier` are the columns of the dataset's first file. Unless it is to be `labelled`, no label is guessed."""
    ragged, given = ragged_width(sample.rows), sample.settings.columns
    if ragged and len(sample.names) in (0, ragged) and (not given or "=" in given or given.count(",") + 1 == ragged):
        with suppress(InputError):
            if (found := _columns(replace(sample, narrowed_to=ragged), earlier, True)).roles[-1] == "label":
                return replace(found, ragged=True)
    return _columns(sample, earlier, labelled)


def _columns(sample: Sample, earlier: Columns | None, labelled: bool) -> Columns:
    given, names, line = sample.settings.columns, sample.names, sample.header_line
    by_name = bool(assignments(given))
    assigned = given_roles(sample, needs_label=labelled and not earlier) if by_name else {}
    candidates = ["" if at in assigned else name for at, name in enumerate(_candidates(sample))]
    named = _by_name(candidates, sample.texts) if names else [IGNORED] * sample.width
    # Roles by position were written for the first file, and a later one with another header may be laid out otherwise.
    inherits = earlier and names and earlier.names and not by_name and not (given and names == earlier.names)
    if earlier and inherits and (inherited := _inherit(names, earlier)):
        return Columns(inherited, line, names, earlier.guessed)
    if given and not by_name and not (earlier and len(earlier.roles) != sample.width and "text_a" in named):
        return Columns(_by_position(sample, given, named), line, names)
    taken = {*assigned.values(), *(("title", *TEXTS) if "text_a" in assigned.values() else ())}
    if named.count("label") > 1 and (not labelled or "text_a" in taken):
        taken.add("label")
    named = [assigned.get(at, IGNORED if role in taken else role) for at, role in enumerate(named)]
    is_settled = "text_a" in taken or ("text_a" in named and not labelled)
    roles = named if is_settled else _guessed(sample, named, candidates, labelled)
    if roles is None and earlier and not names and len(earlier.roles) == sample.width:
        roles = list(earlier.roles)
    if roles is None or roles.count("text_a") != 1:
        problem = "no clear text and label columns" if labelled else "no clear text column"
        raise InputError(
            f"{sample.table.path} has {'no text column' if names and 'text_a' not in named else problem} "
            f"({_shown(sample)}).\nName the columns, for example: --columns {guessing.example(sample, named)}"
        )
    return Columns(tuple(roles), line, names, guessed=roles != named)


def _guessed(sample: Sample, named: list[str], candidates: list[str], labelled: bool) -> list[str] | None:
    # A column with a known name that lost to another, and pandas' unnamed index, are not free.
    free = [at for at, role in enumerate(named) if role == IGNORED]
    free = [at for at in free if not candidates or (candidates[at].strip() and not is_name(candidates[at]))]
    if named.count("text_b") > 1 or (named.count("label") > 1 and not sample.settings.columns):
        return None
    several = label_columns_by_header(sample.names, sample.values, free) if candidates and "label" not in named else []
    named = ["label" if at in several else role for at, role in enumerate(named)]
    guess = guessing.texts_and_label if labelled else guessing.texts_alone
    return guess(sample, named, [at for at in free if at not in several])


def given_roles(sample: Sample, needs_label: bool = True) -> dict[int, str]:
    """The roles that --columns gives: by a column's name, by its number from 1, or to every column in turn."""
    if (given := sample.settings.columns) and "=" not in given:
        roles = parse_roles("--columns", given, _ROLES)
        return dict(enumerate(roles)) if len(roles) == sample.width else {}
    places = {str(at + 1): at for at in range(sample.width)}
    places |= {spell(name): at for spell in (plain_name, str) for at, name in enumerate(sample.names) if spell(name)}
    assigned = {}
    for role, name in assignments(sample.settings.columns):
        if (at := places.get(name, places.get(plain_name(name)))) is not None:
            assigned[at] = role
        elif role != "label" or needs_label:
            raise InputError(f"{sample.table.path} has no column {name} ({_shown(sample)}).\nCheck --columns.")
    return assigned


def _by_position(sample: Sample, given: str, named: list[str]) -> tuple[str, ...]:
    roles = parse_roles("--columns", given, _ROLES, repeatable="label")
    if len(roles) == sample.width + roles.count("label"):  # An unlabelled file beside labelled ones.
        roles = [role for role in roles if role != "label"]
    if "text_a" not in roles or not sample.width <= len(roles) <= max(sample.width, sample.table.width):
        raise InputError(
            f"--columns {given} has {given.count(',') + 1} roles. It must name a text, and give a role to each of "
            f"the {sample.width} columns of {sample.table.path} ({_shown(sample)}).\n"
            f"For example: --columns {guessing.example(sample, named)}"
        )
    return tuple(roles)


def _candidates(sample: Sample) -> list[str]:
    """The names, but blank for a tool's bookkeeping, for a text's copy, and for columns of empty lists."""
    columns = sample.by_name
    # A known label may be empty in all of the first rows. But spaCy writes `cats` beside entities, and uses only one.
    empty = [name for name, cells in columns.items() if cells and set(cells) <= {"[]", "{}"}]
    hidden = [*sample.bookkeeping, *(name for name in empty if "cats" in columns or not is_name(name))]
    renamed = dict.fromkeys(hidden, "") | _one_form_of_text(sample)
    return [renamed.get(plain_name(name), name) for name in sample.names]


def _one_form_of_text(sample: Sample) -> dict[str, str]:
    """New names for a text that is there several times: as a string, as tokens, or as its tokens' numbers."""
    firsts = {name: cells[0] for name, cells in sample.by_name.items() if cells}
    texts = [name for name in firsts if _KNOWN.get(name) == ("text_a", 0)]
    numbers = [name for name, cells in sample.by_name.items() if cells and all(map(_NUMBERS.fullmatch, cells[:50]))]
    worded = [name for name in texts if name not in numbers]
    if texts and not worded:  # The numbers have the known name, as `words` has beside `str_words`.
        for name, cell in firsts.items():
            if (
                name not in numbers
                and strings_in(cell)
                and are_numbered(cell, firsts[texts[0]])
                and not looks_tagged(cell)
            ):
                return dict.fromkeys(texts, "") | {name: "tokens"}
        return {}
    listed = [name for name in worded if name in ("tokens", "words") and all(c[0] == "[" for c in sample.by_name[name])]
    if listed and len(worded) > 1:  # Tags belong to its tokens, and spans to its characters.
        tagged = any(
            looks_tagged(cell) or are_numbered(firsts[listed[0]], cell)
            for name, cell in firsts.items()
            if name not in texts
        )
        worded = listed if tagged else [name for name in worded if name not in listed]
    return {name: "" for name in texts if name not in worded}


def _shown(sample: Sample) -> str:
    if sample.names:
        return f"found: {console.listed(sample.names)}"
    return f"no header; the first row is: {console.listed(sample.rows[0])}"


def _inherit(names: tuple[str, ...], earlier: Columns) -> tuple[str, ...] | None:
    """The first file's roles, by name, if this file has its texts, and no other new column than a row number."""
    role_of = dict.fromkeys(ROW_NUMBERS, IGNORED)
    role_of.update(zip(map(plain_name, earlier.names), earlier.roles, strict=False))
    roles = tuple(role_of.get(plain_name(name), "") for name in names)
    has_texts = all(roles.count(role) == earlier.roles.count(role) for role in TEXTS)
    return roles if has_texts and all(roles) else None


def _by_name(names: list[str], texts: int | None) -> list[str]:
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
