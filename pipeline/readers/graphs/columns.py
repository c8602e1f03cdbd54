"""What a column holds, as far as its name and a sample of its cells show, and the several values in one cell."""

import functools
import re
from typing import NamedTuple

from pipeline.readers.datasets import values
from pipeline.readers.formats.json_records import as_cells
from pipeline.readers.graphs.names import CODE
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import IDS, ROW_NUMBERS, plain_name
from pipeline.readers.tables import Table

LONGEST_NAME = 60  # A longer cell is no column's name.

# These are all matched against a column's `plain_name`.
_NAME = re.compile("name|title|entity|term|subject|.{0,6}名称|名字|实体|词条|术语")
# Such a cell is only likely to be a header, since it may be the first of a list of places: Suriname, 茂名.
_LIKELY_NAME = re.compile(".{1,4}名(?<![别曾用文又]名)|.+name")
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
# Fewer predicates than columns state an id, since 编号 or a CAS number is a fact like any other in an encyclopaedia.
_ID_PREDICATE = re.compile(
    "((has)?alt(ernative)?|entity|concept|term|mesh(descriptor)?|omim|umls|wikidata|drugbank|chebi|geonames?|uu)?ids?"
    "|identifiers?|(umls)?cui|uri|iri|curie|notation|accession"
)
_OWN_ID = re.compile(
    "|".join([*IDS, _ID_PREDICATE.pattern, "alt.+ids?|code|casrn|(concept|entity|term|class)[ui]r[il]"])
)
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
_NEO4J_PROPERTY = re.compile(
    r"(?:[a-z]\d?\.)?(.*?)(?::(ID|LABEL|string|int|long|float|double|boolean|date)(?:\(.*\)|\[\])?)?"
)
# This matches any name but one whose last word merely ends in `type`, such as `phenotype`.
_UNLIKE_PHENOTYPE = re.compile(r"(?i:(?<![a-z])|entity)(?i:types?)$|Types?$|(?<!type)(?<!types)$")


class Column(NamedTuple):
    """A column beside the subject's, at the place `at`. `separator` and `commas` are as in `values_in`."""

    at: int
    predicate: str
    role: Role = Role.VALUE
    separator: str | None = None
    commas: bool = True


def property_name(cell: str) -> str:
    """A column's name without Neo4j's additions.

    `n.name` and `name:string` are `name`, `:ID` is `id`, and `:LABEL` is `type`.
    """
    match = _NEO4J_PROPERTY.fullmatch(cell)
    if not match:
        return cell
    name, kind = match.groups()
    if kind == "LABEL" or cell == "_labels":
        return "type"
    if kind == "ID" and not is_name(name):
        return "id"
    return name


def _is_called(cell: str, *patterns: re.Pattern[str]) -> bool:
    name = plain_name(property_name(cell[:200]))
    return any(pattern.fullmatch(name) for pattern in patterns)


def is_name(cell: str) -> bool:
    return any(pattern.fullmatch(plain_name(cell)) for pattern in (_NAME, _LIKELY_NAME, _PREFERRED_NAME))


def is_subject(cell: str) -> bool:
    return is_name(property_name(cell)) or _is_called(cell, _TERM, _THING)


def is_thing(cell: str) -> bool:
    """Whether it is a word such as `drug`, which may head a column of names, or be a type in a row."""
    return _is_called(cell, _THING) and not is_type(cell)


def is_type(cell: str) -> bool:
    return _is_called(cell, _TYPE) and bool(_UNLIKE_PHENOTYPE.search(cell))


def is_synonym(cell: str) -> bool:
    return _is_called(cell, _SYNONYM)


def is_parent(column: Column) -> bool:
    return column.role == Role.REFERENCE and _is_called(column.predicate, _PARENT)


def is_obsolete(cell: str) -> bool:
    return _is_called(cell, _OBSOLETE)


def is_known(cell: str) -> bool:
    """Whether a cell is a column's name, and would hardly be anything else."""
    is_compound = re.search(r"[ _.](?i:name|id)$|[a-z](Name|I[Dd])$", cell.strip())
    return bool(is_compound) or is_type(cell) or _is_called(cell, _NAME, _PREFERRED_NAME, _TERM, _SYNONYM, _OWN_ID)


def _is_plain_id(cell: str) -> bool:
    return plain_name(property_name(cell)) in IDS


def role_of_predicate(predicate: str) -> Role:
    """The role of a triple with this predicate, if its object is a code."""
    name = plain_name(predicate)
    if _PARENT.fullmatch(name):
        return Role.REFERENCE
    if _ID_PREDICATE.fullmatch(name):
        return Role.ID
    return Role.VALUE


def sampled(table: Table, header_line: int, width: int) -> list[list[str]]:
    """Each column's cells in the sample, stripped, with "" for those that a short row lacks."""
    rows = [record.cells for record in table.sample if record.line > header_line]
    return [[row[at].strip() if at < len(row) else "" for row in rows] for at in range(width)]


def hold_codes(cells: list[str]) -> bool:
    """Whether nearly every filled cell is a code, or a list of codes."""
    unwrapped = [re.sub(r"""[\[\]"']|(?<=[,;|]) +""", "", cell) for cell in cells if cell]
    codes = sum(bool(re.fullmatch(CODE, cell)) for cell in unwrapped)
    return codes >= 0.9 * len(unwrapped)


def subject_of(header: list[str], cells: list[list[str]]) -> int:
    """The place of the subject's column.

    It is one called `name`; else the first, if it is some thing; else a name of some kind; else the first. Beside
    only ids and types, it is the column of synonyms.
    """
    candidates = [at for at, name in enumerate(header) if _may_be_subject(name)] or [0]
    first = candidates[0]
    synonyms = [at for at, name in enumerate(header) if is_synonym(name)]
    named = [at for at in candidates if not _is_called(header[at], _OWN_ID)]
    if synonyms and all(is_type(header[at]) and len(set(cells[at])) < len(cells[at]) for at in named):
        return synonyms[0]
    if len(candidates) == 2:  # `entity` and `label` head the types as often as the names.
        distinct = {at: len(set(cells[at])) for at in candidates}
        types_at, names_at = sorted(candidates, key=lambda at: distinct[at])
        is_entity_beside_term = plain_name(header[types_at]) == "entity" and _is_called(header[names_at], _TERM)
        if (is_type(header[types_at]) or is_entity_beside_term) and distinct[types_at] < distinct[names_at]:
            return names_at

    def rank(at: int) -> tuple[bool, ...]:
        name = header[at]
        is_code = _is_called(name, _OWN_ID, _ANY_ID) and hold_codes(cells[at])
        return (
            _is_called(name, _PREFERRED_NAME),
            at == first and (is_thing(name) or _is_called(name, _TERM)),
            is_name(property_name(name)),
            _is_called(name, _TERM) and len(candidates) <= 3,
            at == first and _is_called(name, _THING),
            is_subject(name) and (is_type(header[first]) or hold_codes(cells[first])) and not is_code,
            not is_type(name),
        )

    return max(candidates, key=rank)


def _may_be_subject(name: str) -> bool:
    return not _is_called(name, _UNREAD, _SYNONYM) and not _is_plain_id(name)


def beside_subject(header: list[str], cells: list[list[str]], subject: int) -> list[Column]:
    """The columns beside the subject's that are worth reading."""
    roles = {at: _role_of_column(header, cells, at, subject) for at in range(len(header)) if at != subject}
    if is_synonym(header[subject]) and len(header) > 1:
        roles[subject] = Role.ALIAS
    if Role.ID in roles.values():
        roles |= {at: Role.REFERENCE for at in roles if _is_called(header[at], _PARENT)}
    return [column_of(at, header[at], role, cells[at]) for at, role in roles.items() if role is not None]


def column_of(at: int, name: str, role: Role, cells: list[str]) -> Column:
    """The column with this name and role, from a sample of its cells."""
    if role == Role.REFERENCE:
        name = _ID_ENDING.sub("", name)
    if role == Role.REFERENCE and plain_name(name) == "type":  # A code tells the types apart as well as a word does.
        role = Role.VALUE
    return Column(at, property_name(name), role, commas=commas_separate(cells, role))


def commas_separate(cells: list[str], role: Role) -> bool:
    """Whether commas part a column's values. Where some cells have a stronger sign, all commas are inside values."""
    stronger_signs = "|" if role == Role.VALUE else "|;\n"
    text = "".join(cells)
    return not any(sign in text for sign in stronger_signs)


def _role_of_column(header: list[str], cells: list[list[str]], at: int, subject: int) -> Role | None:
    """The role of the column `at`, or None if it isn't worth reading."""
    name = header[at]
    filled = [cell for cell in cells[at] if cell]
    is_count = _is_called(name, _COUNT) and _is_called(header[subject], _TERM) and all(map(str.isdecimal, filled))
    if is_count or _is_called(name, _UNREAD, _OBSOLETE):
        return None
    if is_synonym(name):
        return Role.ALIAS
    if _is_plain_id(name) or (_is_called(name, _OWN_ID) and hold_codes(filled)):
        return Role.ID
    if at == 0 and len(set(filled)) == len(filled) > 1 and all(re.fullmatch(r"https?://\S+", cell) for cell in filled):
        return Role.ID
    holds_ids = _is_called(name, _ANY_ID) and (filled or _ID_ENDING.search(name)) and hold_codes(filled)
    if not holds_ids:
        return Role.VALUE
    # DiseaseID beside DiseaseName is the entity's own, and so is an id that no two rows share. category_id is not.
    stem = plain_name(_ID_ENDING.sub("", name))
    shares_stem = plain_name(header[subject]).startswith(stem)
    is_entitys_id = at == 0 or shares_stem or len(set(filled)) >= 0.9 * len(filled)
    if is_entitys_id and not _is_called(name, _PARENT):
        return Role.ID
    return Role.REFERENCE


_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
# Commas that separate nothing.
_INNER_COMMAS = (
    rf"{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?, ?\d{{4}}\b",  # April 1, 1976
    rf"\b[A-Z][a-z]{{2,5}}day, (?=\d|{_MONTH} \d)",  # Monday, 3 May
    r"(?<=\d),(?=\d)",  # 1,200
    r"(?:(?<=\b[A-Z\d])|(?<=')),(?=(?:[A-Z\d]'*,){0,8}[A-Z\d]'*-)",  # N,N-dimethyl
    r", (?:Inc|Ltd|LLC|Jr|Sr|D\.C)\b",  # Acme, Inc.
)
_IN_BRACKETS = r"[(（][^()（）]*+[)）]"
_LONGEST_VALUE = 60  # In bytes, which is 20 Chinese characters. A cell with a longer part is prose.


def values_in(cell: str, separator: str | None = None, commas: bool = True, is_list: bool = False) -> list[str]:
    """The values in a cell. A list is split, and so is a cell at `separator`, which may be `none`.

    Without one, a cell with a bar is split only there. Any other is split at semicolons, line ends and commas, but
    ASCII commas only with `commas`, and not if it reads as prose, unless its column `is_list` of names or ids.
    """
    parsed = values.parse(cell)
    if isinstance(parsed, dict) and is_list and len(parsed) == 1:  # MongoDB writes an id as {"$oid": …}.
        parsed = list(parsed.values())
    if isinstance(parsed, list):
        parts = [text.encode(errors="replace").decode() for text in as_cells(parsed)]
    elif separator == "none":
        parts = [cell]
    elif separator:
        parts = cell.split(separator)
    elif "|" in cell:
        parts = cell.split("|")
    else:
        parts = _value_pattern(commas, is_list).findall(cell)
        if len(parts) > 1 and not is_list and _is_prose(cell, parts):
            parts = [cell]
    return [part.strip() for part in parts if part.strip()]


@functools.cache
def _value_pattern(commas: bool, is_list: bool) -> re.Pattern[str]:
    """The pattern of one value: all that comes before the next separator."""
    separators = r"、;；，\n"
    if commas:
        separators += ","
    pieces = list(_INNER_COMMAS)
    if is_list:
        pieces.append(_IN_BRACKETS)
    pieces.append(f"[^{separators}]")
    return re.compile(f"(?:{'|'.join(pieces)})++")


def _is_prose(cell: str, parts: list[str]) -> bool:
    """Whether the cell ends a sentence, or one of its parts is long or is cut inside brackets."""
    if re.search(r"[。！？]|\w\w[.!?]$", cell) or max(len(part.encode()) for part in parts) > _LONGEST_VALUE:
        return True
    return any(len(re.findall(r"[(（{]", part)) != len(re.findall(r"[)）}]", part)) for part in parts)
