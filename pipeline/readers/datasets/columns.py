"""The role of each column of a dataset: from --columns, else from the header, else from the values."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from kg.errors import InputError
from pipeline.readers.advice import UnclearError
from pipeline.readers.datasets import guessing, misreadings
from pipeline.readers.datasets.guessing import TEXTS, TITLES
from pipeline.readers.datasets.labels import YES_OR_NO
from pipeline.readers.datasets.ner_tags import has_numbered_tags, looks_tagged
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.datasets.values import strings_in
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.headers import (
    IDS,
    IGNORED,
    NUMBER,
    ROW_NUMBERS,
    find_header,
    header_by_values,
    parse_roles,
    plain_name,
)
from pipeline.support import console

# The role that each word of --columns stands for.
_ROLES = {role: role for role in ("id", "qid", "title", "text_a", "text_b", "label", "positive", "negative")}
_ROLES["text"] = "text_a"
_REPEATABLE = ("label", "positive", "negative")
# The known names of each role. An earlier group of them wins over a later one: `label` over `category`.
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
_ROLE_AND_RANK = {
    name: (role, rank) for role, groups in _NAMES.items() for rank, names in enumerate(groups) for name in names.split()
}
_OF_ANSWERS = ("anchor", "positive", "negative", "pos", "neg")
_NUMBERED_LABEL = re.compile(r"(label|tag|class|category|topic|intent|标签|类别|分类)s?\d+")
_NAME_THE_COLUMNS = "The roles of --columns are id, qid, text, text_a, text_b, label, positive, negative and skip."
_LIST_OF_NUMBERS = re.compile(r'\[[\d\s,"]+\]')


@dataclass(frozen=True)
class Columns:
    """The role of each column of a file. Several columns may be labels."""

    roles: tuple[str, ...]
    header_line: int = 0
    names: tuple[str, ...] = ()  # The header's cells.
    guessed: bool = False  # Whether the values decided some role.
    ragged: bool = False  # Whether a row may go on with more labels, past the last column.

    @property
    def texts(self) -> int:
        return 2 if "text_b" in self.roles else 1

    @property
    def has_label_columns(self) -> bool:
        """Whether a row's labels lie in several cells, so that `fold_labels` is needed."""
        return self.ragged or self.roles.count("label") > 1

    def fold_labels(self, cells: list[str]) -> list[str]:
        """A record with all its labels, as a list, in the last label's cell."""
        label_places = [at for at, role in enumerate(self.roles) if role == "label"]
        missing_roles = set(self.roles[len(cells) :])
        is_cut_short = len(cells) <= label_places[0] or not missing_roles <= {"label"}
        if is_cut_short or tuple(cells) == self.names:
            return cells
        width = len(self.roles)
        folded = cells + [""] * (width - len(cells))
        labels = [folded[at] for at in label_places]
        if self.ragged:
            labels += folded[width:]
            del folded[width:]
        folded[label_places[-1]] = to_cell(labels) if "".join(labels).strip() else ""
        return folded


def is_known_name(cell: str) -> bool:
    return plain_name(cell) in _ROLE_AND_RANK


def is_label_name(name: str) -> bool:
    role, _ = _role_and_rank(name)
    return role == "label"


def _is_numbered_label(name: str) -> bool:
    return bool(_NUMBERED_LABEL.fullmatch(plain_name(name)))


def _role_and_rank(name: str) -> tuple[str, int]:
    return _ROLE_AND_RANK.get(plain_name(name), (IGNORED, 0))


def with_header(sample: Sample) -> Sample:
    """The sample with its header, if it has one.

    A header is a row of known names, or of those that --columns gives, or a top row unlike the rows below.
    """
    asked = {plain_name(name) for _, name in assignments(sample.settings.columns) if not name.isdecimal()}

    def is_header(cells: list[str]) -> bool:
        known = sum(is_known_name(cell) or _is_numbered_label(cell) or cell in _OF_ANSWERS for cell in cells)
        if known >= min(2, len(cells)):
            return True
        return bool(asked) and asked <= set(map(plain_name, cells))

    header = find_header(sample.table, is_header) or header_by_values(sample.table, is_known_name)
    if not header:
        return sample
    if len(header.cells) == 1 and header.line > sample.table.sample[0].line:  # The rows above may be texts.
        return sample
    return replace(sample, header_line=header.line, names=tuple(header.cells))


def find_columns(sample: Sample, earlier: Columns | None, labelled: bool) -> Columns:
    """Give each column its role. Unless the file is to be `labelled`, no label is guessed.

    `earlier` are the columns of the dataset's first file, if this is a later one.
    """
    width = _ragged_width(sample.rows)
    if width and _may_have_width(sample, width):
        with suppress(InputError):
            found = _find_columns(replace(sample, narrowed_to=width), earlier, labelled=True)
            if found.roles[-1] == "label":
                return replace(found, ragged=True)
    return _find_columns(sample, earlier, labelled)


def _ragged_width(rows: list[list[str]]) -> int | None:
    """The width of the rows with one label, if the others go on with more cells of the same kind."""
    if len(set(map(len, rows))) < 2 and all(row[-1] for row in rows):
        return None
    rows = [_without_blank_end(row) for row in rows if "".join(row).strip()]
    width = min((len(row) for row in rows if len(row) > 1), default=None)
    if width is None:
        return None
    long_rows = [row for row in rows if len(row) > width]
    more_labels = [cell for row in long_rows for cell in row[width:]]
    single_labels = {row[width - 1] for row in rows if len(row) == width}
    first_labels = {row[width - 1] for row in rows if len(row) >= width}
    # A comma in a text also makes a row longer, but then what stands in the label's place is no label.
    known_labels = single_labels.union(more_labels)
    are_labels = 2 * sum(row[width - 1] in known_labels for row in long_rows) > len(long_rows)
    do_recur = 2 * sum(cell in first_labels for cell in more_labels) > len(more_labels)
    are_few = len(first_labels) < 0.75 * len(rows)
    are_stray_numbers = len(long_rows) < 3 and all(map(NUMBER.fullmatch, more_labels))
    are_stray = len(long_rows) < 0.01 * len(rows) or are_stray_numbers
    if are_labels and do_recur and are_few and not are_stray:
        return width
    return None


def _without_blank_end(row: list[str]) -> list[str]:
    last_filled = max(at for at, cell in enumerate(row) if cell.strip())
    return row[: last_filled + 1]


def _may_have_width(sample: Sample, width: int) -> bool:
    """Whether neither the header nor --columns shows another number of columns."""
    given = sample.settings.columns
    if sample.names and len(sample.names) != width:
        return False
    return not given or "=" in given or given.count(",") + 1 == width


def _find_columns(sample: Sample, earlier: Columns | None, labelled: bool) -> Columns:
    given = sample.settings.columns
    names = sample.names
    is_given_by_name = bool(assignments(given))
    assigned = {}
    if is_given_by_name:
        assigned = given_roles(sample, needs_label=labelled and not earlier)
    candidates = _candidate_names(sample, assigned)
    named = [IGNORED] * sample.width
    if names:
        named = _roles_by_name(candidates, sample.texts)

    # Roles by position were written for the first file, and a later one with another header may be laid out otherwise.
    if earlier and earlier.names and names and not is_given_by_name and not (given and names == earlier.names):
        inherited = _inherited_roles(names, earlier)
        if inherited:
            return Columns(inherited, sample.header_line, names, earlier.guessed)
    has_own_roles = earlier is not None and len(earlier.roles) != sample.width and "text_a" in named
    if given and not is_given_by_name and not has_own_roles:
        return Columns(_roles_by_position(sample, given, named), sample.header_line, names)

    named = _with_assigned_roles(named, assigned, labelled)
    roles: list[str] | None = named
    is_settled = "text_a" in assigned.values() or ("text_a" in named and not labelled)
    if not is_settled:
        roles = _guessed_roles(sample, named, candidates, labelled)
    if roles is None and earlier and not names and len(earlier.roles) == sample.width:
        roles = list(earlier.roles)
    if roles is None or roles.count("text_a") != 1:
        raise _unclear_columns(sample, named, labelled)
    return Columns(
        guessing.with_question_numbers(sample, named, roles), sample.header_line, names, guessed=roles != named
    )


def assignments(given: str | None) -> list[tuple[str, str]]:
    """The roles and columns of `--columns id=pmid,text=abstract`. Empty if the flag goes by position."""
    if not given or "=" not in given:
        return []
    if "," in given.partition("=")[0]:
        raise InputError(f"--columns {given} mixes two forms.\nGive a role for each column, or each as role=name.")
    parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", given)]
    written_roles = ",".join(role for role, _, _ in parts)
    roles = parse_roles("--columns", written_roles, _ROLES, _REPEATABLE)
    names = [name.strip() for _, _, name in parts]
    return list(zip(roles, names, strict=True))


def given_roles(sample: Sample, needs_label: bool = True) -> dict[int, str]:
    """The roles that --columns gives: by a column's name, by its number from 1, or to every column in turn."""
    given = sample.settings.columns
    if given and "=" not in given:
        roles = parse_roles("--columns", given, _ROLES, _REPEATABLE[1:])
        if len(roles) != sample.width:
            return {}
        return dict(enumerate(roles))
    # A name as it is written wins over a plain name, and that over a column's number.
    places = {str(at + 1): at for at in range(sample.width)}
    places |= {name: at for at, name in enumerate(map(plain_name, sample.names)) if name}
    places |= {name: at for at, name in enumerate(sample.names) if name}
    assigned = {}
    for role, name in assignments(given):
        at = places.get(name, places.get(plain_name(name)))
        if at is not None:
            assigned[at] = role
        elif role != "label" or needs_label:
            raise InputError(
                f"{sample.table.path} has no column {name} ({_describe_columns(sample)}).\nCheck --columns."
            )
    return assigned


def _roles_by_position(sample: Sample, given: str, named: list[str]) -> tuple[str, ...]:
    roles = parse_roles("--columns", given, _ROLES, _REPEATABLE)
    if len(roles) == sample.width + roles.count("label"):  # This is an unlabelled file beside labelled ones.
        roles = [role for role in roles if role != "label"]
    if "text_a" not in roles or not sample.width <= len(roles) <= max(sample.width, sample.table.width):
        raise unclear(sample, named, f"needs {sample.width} roles with a text among them, and --columns gives {given}")
    return tuple(roles)


def _candidate_names(sample: Sample, assigned: dict[int, str]) -> list[str]:
    """The names from which roles may be found.

    A name is blank if --columns has `assigned` its role, or if it is that of a tool's bookkeeping, of a text's copy, or
    of a column of empty lists.
    """
    renamed = dict.fromkeys(sample.bookkeeping, "")
    for name, cells in sample.by_name.items():
        is_empty = bool(cells) and set(cells) <= {"[]", "{}"}
        # A known label may be empty in all the first rows. But spaCy writes `cats` beside entities, and uses only one.
        if is_empty and ("cats" in sample.by_name or not is_known_name(name)):
            renamed[name] = ""
    renamed |= _one_form_of_text(sample)
    candidates = [renamed.get(plain_name(name), name) for name in sample.names]
    return ["" if at in assigned else name for at, name in enumerate(candidates)]


def _one_form_of_text(sample: Sample) -> dict[str, str]:
    """New names for a text that is there several times: as a string, as tokens, or as its tokens' numbers."""
    columns = {name: cells for name, cells in sample.by_name.items() if cells}
    texts = [name for name in columns if _ROLE_AND_RANK.get(name) == ("text_a", 0)]
    if not texts:
        return {}
    numeric = [name for name, cells in columns.items() if all(map(_LIST_OF_NUMBERS.fullmatch, cells[:50]))]
    kept = [name for name in texts if name not in numeric]
    if not kept:  # The numbers have the known name, as `words` has beside `str_words`.
        numbers = columns[texts[0]][0]
        for name, cells in columns.items():
            if name not in numeric and _are_tokens_of(cells[0], numbers):
                return dict.fromkeys(texts, "") | {name: "tokens"}
        return {}
    token_lists = [name for name in kept if _is_token_list(name, columns[name])]
    if token_lists and len(kept) > 1:  # Tags belong to a text's tokens, and spans to its characters.
        tokens = columns[token_lists[0]][0]
        other_cells = [cells[0] for name, cells in columns.items() if name not in texts]
        if any(looks_tagged(cell) or has_numbered_tags(tokens, cell) for cell in other_cells):
            kept = token_lists
        else:
            kept = [name for name in kept if name not in token_lists]
    return {name: "" for name in texts if name not in kept}


def _are_tokens_of(cell: str, numbers: str) -> bool:
    """Whether a cell lists a word, and not a tag, for each of the `numbers`."""
    return bool(strings_in(cell)) and has_numbered_tags(cell, numbers) and not looks_tagged(cell)


def _is_token_list(name: str, cells: list[str]) -> bool:
    return name in ("tokens", "words") and all(cell.startswith("[") for cell in cells)


def _roles_by_name(names: list[str], texts: int | None) -> list[str]:
    """The roles that known names show. Of the names for one role, only those of the best rank get it."""
    known = [_role_and_rank(name) for name in names]
    best_rank: dict[str, int] = {}
    for role, rank in known:
        best_rank[role] = min(rank, best_rank.get(role, rank))
    roles: list[str] = []
    for role, rank in known:
        is_repeated = role in ("id", "qid", "title") and role in roles
        if rank == best_rank[role] and not is_repeated:
            roles.append(role)
        else:
            roles.append(IGNORED)
    if "title" in roles:
        may_be_in_pair = texts != 1 and roles.count("text_a") == 1 and "text_b" not in roles
        if "text_a" not in roles or may_be_in_pair:
            roles[roles.index("title")] = "text_a"
    if roles.count("text_a") == 2 and "text_b" not in roles:
        _, second = (at for at, role in enumerate(roles) if role == "text_a")
        roles[second] = "text_b"
    return roles


def _inherited_roles(names: tuple[str, ...], earlier: Columns) -> tuple[str, ...] | None:
    """The first file's roles, by name, if this file has its texts, and no other new column than a row number."""
    role_of = dict.fromkeys(ROW_NUMBERS, IGNORED)
    role_of.update(zip(map(plain_name, earlier.names), earlier.roles, strict=False))
    roles = tuple(role_of.get(plain_name(name), "") for name in names)
    has_texts = all(roles.count(role) == earlier.roles.count(role) for role in TEXTS)
    if has_texts and all(roles):
        return roles
    return None


def _with_assigned_roles(named: list[str], assigned: dict[int, str], labelled: bool) -> list[str]:
    """The roles that --columns has `assigned`, and those from names that don't compete with them."""
    taken = set(assigned.values())
    if "text_a" in taken:
        taken.update(("title", *TEXTS))
    if named.count("label") > 1 and (not labelled or "text_a" in taken):
        taken.add("label")
    remaining = [IGNORED if role in taken else role for role in named]
    return [assigned.get(at, role) for at, role in enumerate(remaining)]


def _guessed_roles(sample: Sample, named: list[str], candidates: list[str], labelled: bool) -> list[str] | None:
    """`named` with the roles that it lacks, from the columns' values; None if they leave a choice."""
    if named.count("text_b") > 1 or (named.count("label") > 1 and not sample.settings.columns):
        return None
    roles = list(named)
    free = [at for at, role in enumerate(roles) if role == IGNORED]
    if candidates:
        # A column with a known name that lost to another, and pandas' unnamed index, are not free.
        free = [at for at in free if candidates[at].strip() and not is_known_name(candidates[at])]
    if candidates and "label" not in roles:
        for at in _label_columns(sample, free):
            roles[at] = "label"
            free.remove(at)
    if labelled:
        return guessing.texts_and_label(sample, roles, free)
    return guessing.texts_alone(sample, roles, free)


def _label_columns(sample: Sample, free: list[int]) -> list[int]:
    """Those of the `free` columns that together hold a row's labels: numbered ones, or a yes or a no for each label."""
    found = [at for at in free if _is_numbered_label(sample.names[at])]
    if len(found) < 2:
        found = [at for at in free if set(map(str.lower, sample.values[at])) <= YES_OR_NO]
    filled = [at for at in found if sample.values[at]]
    return found if len(filled) > 1 else []


def _unclear_columns(sample: Sample, named: list[str], labelled: bool) -> InputError:
    if all(NUMBER.fullmatch(cell) for column in sample.values for cell in column):
        return unclear(sample, named, "holds numbers, and no text", f"{misreadings.JOIN_WITH_TEXTS}.")
    if sample.names and "text_a" not in named:
        problem = "no text column"
    elif labelled:
        problem = "no clear text and label columns"
    else:
        problem = "no clear text column"
    return unclear(sample, named, f"has {problem}")


def unclear(sample: Sample, named: list[str], problem: str, otherwise: str = _NAME_THE_COLUMNS) -> UnclearError:
    ways = [(condition, {"columns": roles}) for condition, roles in guessing.likely_roles(sample, named)]
    return UnclearError(sample.table.path, f"{problem} ({_describe_columns(sample)}).", ways, otherwise)


def _describe_columns(sample: Sample) -> str:
    if sample.names:
        return f"found: {console.listed(sample.names)}"
    return f"no header; the first row is: {console.listed(sample.rows[0])}"
