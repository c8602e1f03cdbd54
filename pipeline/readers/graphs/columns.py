"""What a column of entities holds, or a predicate states, as far as its name and a sample of its values show.

The several values that one cell of a table may hold.
"""

import re
from typing import NamedTuple

from pipeline.readers.datasets import values
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.graphs.names import CODE
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import IDS, ROW_NUMBERS, plain_name
from pipeline.readers.tables import Table

# All are matched against `plain_name`.
_NAME = re.compile("name|title|entity|term|subject|.{0,6}名称|名字|实体|词条|术语")
_LIKELY_NAME = re.compile(".{1,4}名(?<![别曾用文又]名)|.+name")  # Or the first of a list of places: Suriname, 茂名.
_PREFERRED_NAME = re.compile("name|名称|pref(erred)?(label|name|term)")
_TERM = re.compile(
    "(word|term|name|keyword|phrase|pattern|concept|mention)s?|entities|text|symbol|词[语汇]?|关键[词字]"
)
_THING = re.compile(
    "label|disease|drug|symptom|product|company|city|country|person|疾病|药品|药物|症状|产品|商品|公司|城市|人物"
)
_TYPE = re.compile(
    ".*types?|(entity|ner)?(label|tag|class|group)s?|categor(y|ies)|kind|pos|.{0,2}(类型|类别|分类)|标签|词性"
)
_SYNONYM = re.compile(
    "(?!.*(related|broad|narrow)).*synonyms?|(alt|alternate|alternative|other|ascii)names?|altlabels|entryterms"
    "|abbreviations|acronyms?|aka|同义词"
)
# Fewer than the columns' names, since 编号 or a CAS number is a fact like any other in an encyclopaedia.
_ID_PREDICATE = re.compile(
    "((has)?alt(ernative)?|entity|concept|term|mesh(descriptor)?|omim|umls|wikidata|drugbank|chebi|geonames?|uu)?ids?"
    "|identifiers?|(umls)?cui|uri|iri|curie|notation|accession"
)
_OWN_ID = re.compile("|".join([*IDS, _ID_PREDICATE.pattern, "alt.+ids?|code|casrn"]))
_ANY_ID = re.compile(".+ids?")
_PARENT = re.compile(
    "(parent|broader|superclass|subclassof|isa|semantictype)s?(id|code)?s?|(上级|父级?)(id|编号|编码)?"
)
_UNREAD = re.compile("|".join(ROW_NUMBERS) + "||unnamed0|.*treenumbers?|(db)?xrefs?|inchikey")
_COUNT = re.compile("freq|frequency|count|weight|词频")
_OBSOLETE = re.compile("(is)?(obsolete|deprecated)")
# A quick test, in Arrow's dialect, that passes every predicate to which `role_of_predicate` gives a role.
MAY_HAVE_ROLE = r"(?i)ids?\W*$|identifier|cui|[ui]ri|notation|accession|parent|broader|class|^\W*is.?a\W*$|上级|父"
_ID_ENDING = re.compile(r"(?:[ _.-]+(?i:id|code)|(?<=[a-z])I[Dd])s?$|(?<=[级父])(?i:id|编号|编码)$")


class Column(NamedTuple):
    """`separator` and `commas` are as in `cells.values_in`."""

    at: int
    predicate: str
    role: Role = Role.VALUE
    separator: str | None = None
    commas: bool = True


def property_name(cell: str) -> str:
    """Without what Neo4j adds: `n.name` and `name:string` are `name`, `:ID` is `id`, and `:LABEL` is `type`."""
    typed = re.fullmatch(
        r"(?:[a-z]\d?\.)?(.*?)(?::(ID|LABEL|string|int|long|float|double|boolean|date)(?:\(.*\)|\[\])?)?", cell
    )
    name, kind = typed.groups() if typed else (cell, None)
    return "type" if kind == "LABEL" or cell == "_labels" else name if kind != "ID" or is_name(name) else "id"


def _is(cell: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(plain_name(property_name(cell[:200]))) for pattern in patterns)


def is_name(cell: str) -> bool:
    return any(pattern.fullmatch(plain_name(cell)) for pattern in (_NAME, _LIKELY_NAME, _PREFERRED_NAME))


def is_subject(cell: str) -> bool:
    return is_name(property_name(cell)) or _is(cell, _TERM, _THING)


def is_thing(cell: str) -> bool:
    """A word such as `drug`, which may head a column of names, or be a type in a row."""
    return _is(cell, _THING) and not is_type(cell)


def is_type(cell: str) -> bool:
    return _is(cell, _TYPE) and bool(
        re.search(r"(?i:(?<![a-z])|entity)(?i:types?)$|Types?$|(?<!type)(?<!types)$", cell)
    )


def is_synonym(cell: str) -> bool:
    return _is(cell, _SYNONYM)


def is_parent(column: Column) -> bool:
    return column.role == Role.REFERENCE and _is(column.predicate, _PARENT)


def is_obsolete(cell: str) -> bool:
    return _is(cell, _OBSOLETE)


def is_known(cell: str) -> bool:
    """Whether a cell is a column's name, and would hardly be anything else."""
    is_compound = re.search(r"[ _.](?i:name|id)$|[a-z](Name|I[Dd])$", cell.strip())
    return bool(is_compound) or is_type(cell) or _is(cell, _NAME, _PREFERRED_NAME, _TERM, _SYNONYM, _OWN_ID)


def sampled(table: Table, header_line: int, width: int) -> list[list[str]]:
    """Each column's cells in the sample, stripped, with "" for those that a short row lacks."""
    rows = [record.cells for record in table.sample if record.line > header_line]
    return [[row[at].strip() if at < len(row) else "" for row in rows] for at in range(width)]


def hold_codes(cells: list[str]) -> bool:
    filled = [re.sub(r"""[\[\]"']|(?<=[,;|]) +""", "", cell) for cell in filter(None, cells)]
    return sum(bool(re.fullmatch(CODE, cell)) for cell in filled) >= 0.9 * len(filled)


def role_of_predicate(predicate: str) -> Role:
    """That of a triple with this predicate, if its object is a code."""
    name = plain_name(predicate)
    return Role.REFERENCE if _PARENT.fullmatch(name) else Role.ID if _ID_PREDICATE.fullmatch(name) else Role.VALUE


def subject_of(header: list[str], cells: list[list[str]]) -> int:
    """A column called `name`; else the first, if it is some thing; else a name of some kind; else the first."""
    kept = [at for at, name in enumerate(header) if not (_is(name, _UNREAD, _SYNONYM) or _is_plain_id(name))] or [0]
    if len(kept) == 2:  # `entity` and `label` head the types as often as the names.
        types, names = sorted(kept, key=lambda at: len(set(cells[at])))
        could_be = is_type(header[types]) or (plain_name(header[types]) == "entity" and _is(header[names], _TERM))
        if could_be and len(set(cells[types])) < len(set(cells[names])):
            return names

    def rank(at: int) -> tuple[bool, ...]:
        name, is_first = header[at], at == kept[0]
        is_code = _is(name, _OWN_ID, _ANY_ID) and hold_codes(cells[at])
        return (
            _is(name, _PREFERRED_NAME),
            is_first and (is_thing(name) or _is(name, _TERM)),
            is_name(property_name(name)),
            _is(name, _TERM) and len(kept) <= 3,
            is_first and _is(name, _THING),
            is_subject(name) and (is_type(header[kept[0]]) or hold_codes(cells[kept[0]])) and not is_code,
            not is_type(name),
        )

    return max(kept, key=rank)


def find(header: list[str], cells: list[list[str]], subject: int) -> list[Column]:
    """The columns beside the subject's that are worth reading."""
    roles = {at: _role(header, cells, at, subject) for at in range(len(header)) if at != subject}
    if Role.ID in roles.values():
        roles |= {at: Role.REFERENCE for at in roles if _is(header[at], _PARENT)}
    return [column(at, header[at], role, cells[at]) for at, role in roles.items() if role is not None]


def column(at: int, name: str, role: Role, cells: list[str]) -> Column:
    """Where some cells of a column have a bar, the commas in the others are part of a value too."""
    stronger = "|" if role == Role.VALUE else "|;\n"
    predicate = _ID_ENDING.sub("", name) if role == Role.REFERENCE else name
    return Column(at, property_name(predicate), role, None, not any(sign in "".join(cells) for sign in stronger))


def _is_plain_id(name: str) -> bool:
    return plain_name(property_name(name)) in IDS


def _role(header: list[str], cells: list[list[str]], at: int, subject: int) -> Role | None:
    name, filled = header[at], list(filter(None, cells[at]))
    is_count = _is(name, _COUNT) and _is(header[subject], _TERM) and all(map(str.isdecimal, filled))
    if is_count or _is(name, _UNREAD, _OBSOLETE):
        return None
    if is_synonym(name):
        return Role.ALIAS
    if _is_plain_id(name) or (_is(name, _OWN_ID) and hold_codes(filled)):
        return Role.ID
    if not (_is(name, _ANY_ID) and (filled or _ID_ENDING.search(name)) and hold_codes(filled)):
        return Role.VALUE
    # DiseaseID beside DiseaseName is the entity's own, and so is an id that no two rows share. category_id is not.
    is_namesake = plain_name(header[subject]).startswith(plain_name(_ID_ENDING.sub("", name)))
    is_own = at == 0 or is_namesake or len(set(filled)) >= 0.9 * len(filled)
    return Role.ID if is_own and not _is(name, _PARENT) else Role.REFERENCE


_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
# Commas that separate nothing: April 1, 1976; Monday, 3 May; 1,200; N,N-dimethyl; Acme, Inc.
_INNER_COMMAS = (
    rf"{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?, ?\d{{4}}\b",
    rf"\b[A-Z][a-z]{{2,5}}day, (?=\d|{_MONTH} \d)",
    r"(?<=\d),(?=\d)",
    r"(?:(?<=\b[A-Z\d])|(?<=')),(?=(?:[A-Z\d]'*,){0,8}[A-Z\d]'*-)",
    r", (?:Inc|Ltd|LLC|Jr|Sr|D\.C)\b",
)
_BRACKETS = r"[(（][^()（）]*+[)）]"
_VALUE = {
    (commas, is_list): re.compile(
        "(?:" + "|".join([*_INNER_COMMAS, *[_BRACKETS] * is_list, f"[^、;；，\\n{',' * commas}]"]) + ")++"
    )
    for commas in (False, True)
    for is_list in (False, True)
}
_LONGEST_VALUE = 60  # In bytes: 20 Chinese characters. A cell with a longer part is prose.


def values_in(cell: str, separator: str | None = None, commas: bool = True, is_list: bool = False) -> list[str]:
    """A list is split, and so is a cell at `separator`, which may be `none`.

    Without one, a cell with a bar is split only there. Any other is split at semicolons, line ends and commas, but
    ASCII commas only with `commas`, and not if it reads as prose, unless its column `is_list` of names or ids.
    """
    parsed = values.parse(cell)
    if isinstance(parsed, dict) and is_list and len(parsed) == 1:  # MongoDB's {"$oid": …}.
        parsed = list(parsed.values())
    if isinstance(parsed, list):
        texts = (item if isinstance(item, str) else to_cell(item) for item in parsed)
        parts = [text.encode(errors="replace").decode() for text in texts]
    elif separator:
        parts = [cell] if separator == "none" else cell.split(separator)
    elif "|" in cell:
        parts = cell.split("|")
    elif len(parts := _VALUE[commas, is_list].findall(cell)) > 1 and not is_list:
        is_prose = re.search(r"[。！？]|\w\w[.!?]$", cell) or max(len(part.encode()) for part in parts) > _LONGEST_VALUE
        cuts_brackets = any(len(re.findall(r"[(（{]", part)) != len(re.findall(r"[)）}]", part)) for part in parts)
        parts = [cell] if is_prose or cuts_brackets else parts
    return [part.strip() for part in parts if part.strip()]
