"""Opening a graph's files, and finding which column is which."""

import re
from typing import NamedTuple

from kg.errors import InputError
from kg.support import console
from pipeline.readers.formats import rdf
from pipeline.readers.graphs import names, triples, wide
from pipeline.readers.graphs.layout import ALIAS_PARTS, PARTS, GraphLayout
from pipeline.readers.headers import IGNORED, filled_width, find_header, parse_roles, plain_name
from pipeline.readers.tables import Record, Table, open_table
from pipeline.settings import GraphSettings, ReadSettings

_ALIAS_NAMES = ("mention", "alias", "name", "别名", "指称", "提及")
_NAMES = {
    "subject": "subject subj sub s head h headentity entity entity1 e1 source src from start startid "
    "主语 主体 实体 实体1 头实体 词条",
    "predicate": "predicate pred p relation relationship rel r property attribute attributename attr edge type "
    "谓语 谓词 关系 属性 属性名",
    "object": "object obj o tail t tailentity entity2 e2 target dst to end endid value attributevalue "
    "宾语 客体 值 属性值 实体2 尾实体",
}
_PART_OF = {name: part for part, names in _NAMES.items() for name in names.split()}


class GraphFile(NamedTuple):
    table: Table
    layout: GraphLayout

    def describe(self) -> str:
        layout = self.layout
        if layout.kind == "wide":
            order = f"a row for each entity, with the predicates {console.some(layout.predicates)}"
        else:
            parts = {"triples": PARTS, "aliases": ALIAS_PARTS, "names": ("id", "name")}[layout.kind]
            order = ", ".join(part for _, part in sorted(zip(layout.columns, parts, strict=False)))
        header = f"; header on line {layout.header_line}" if layout.header_line > 0 else ""
        return f"{self.table.describe()}; {order}{header}"


def inspect(path: str, settings: GraphSettings) -> GraphFile:
    table = open_table(path, settings.reading, _is_name, len(PARTS), rdf.sniff)
    if table.names[: len(rdf.NAMES)] == rdf.NAMES:
        languages = tuple(code.strip().lower() for code in (settings.kg_language or "").split(",") if code.strip())
        if isinstance(table.syntax, rdf.ConceptNet) and not languages:
            console.warn(f"{path} is loaded in all its languages. Choose with --kg-language, such as zh or zh,en.")
        return GraphFile(table, GraphLayout(table.width, (0, 1, 2), languages=languages))
    if table.width == 1 and not settings.kg_separator:
        table = open_table(path, settings.reading, _is_name, 2, rdf.sniff)
    header = find_header(table, lambda cells: len(cells) >= len(PARTS) and sum(map(_is_name, cells)) >= len(PARTS))
    # With several files, the flags are for those whose header doesn't say.
    named = _by_name(header.cells) if header else None
    if settings.kg_layout or settings.kg_columns:
        is_wide = settings.kg_layout == "wide" or "value" in (settings.kg_columns or "").lower()
    else:
        is_wide = not named and wide.detect(table)
    if is_wide and not named:
        return GraphFile(table, wide.layout_of(table, settings))
    width = len(header.cells) if header else max(filled_width(table), len(PARTS))
    roles = named or _given_roles(table, header, width, settings.kg_columns)
    columns, line = tuple(map(roles.index, PARTS)), header.line if header else 0
    cells = [
        row.cells[at] for row in table.sample if row.line > line and len(row.cells) >= width for at in columns[::2]
    ]
    quoted = sum(bool(re.match(triples.QUOTED, cell)) for cell in cells) > 0.9 * len(cells)
    lists_nodes = header and {"_id", "_start", "name"} <= set(header.cells)  # As APOC's export does.
    nodes = (header.cells.index("_id"), header.cells.index("name")) if header and lists_nodes else ()
    return GraphFile(table, GraphLayout(width, columns, line, quoted=quoted, nodes=nodes))


def inspect_names(path: str, settings: GraphSettings) -> GraphFile:
    table = open_table(path, ReadSettings(settings.encoding), wide.is_name, 2, lambda head: None)
    return GraphFile(table, names.layout_of(table))


def _given_roles(table: Table, header: Record | None, width: int, given: str | None) -> list[str]:
    roles = parse_roles("--kg-columns", given, {part: part for part in PARTS}) if given else list(PARTS)
    if len(roles) == width and set(PARTS) <= set(roles) and (given or not header):
        if not header and not given:
            _doubt_order(table)
        return roles
    first = wide.header_of(table).cells
    if min(width, len(first)) < len(PARTS):
        raise InputError(
            f"{table.path} has too few columns for triples ({console.some(first)}).\n"
            "See --kg-separator, and for a row for each entity, --kg-layout."
        )
    problem = f"--kg-columns gives {len(roles)} roles" if given else "no header says"
    example = ["skip"] * width
    known = [_PART_OF.get(_plain(cell)) for cell in first]
    unnumbered = [at for at in range(width) if not "".join(first[at : at + 1]).strip().isdecimal()]
    for part in sorted(PARTS, key=lambda part: part not in known):
        places = [*(at for at, own in enumerate(known[:width]) if own == part), *unnumbered, *range(width)]
        example[next(at for at in places if example[at] == "skip")] = part
    raise InputError(
        f"{table.path} has {width} columns ({console.some(first)}), and {problem}: which are subject, predicate and "
        f"object isn't clear.\nIf each row is a triple, name them, for example: --kg-columns {','.join(example)}\n"
        f"If each row is an entity, and the first names the predicates: {wide.example(table)}"
    )


def inspect_aliases(path: str, settings: GraphSettings) -> GraphFile:
    """A mention-to-entity file: the mention first, unless a header puts it second."""

    def is_name(cell: str) -> bool:
        return plain_name(cell) in _ALIAS_NAMES or _is_name(cell)

    table = open_table(path, ReadSettings(settings.encoding), is_name, len(ALIAS_PARTS), lambda head: None)
    if filled_width(table) != len(ALIAS_PARTS):
        raise InputError(f"{path} doesn't have two columns.\nEach row of --kg-aliases is a mention and its entity.")
    header = find_header(table, lambda cells: len(cells) == len(ALIAS_PARTS) and all(map(is_name, cells)))
    columns = (1, 0) if header and plain_name(header.cells[0]) not in _ALIAS_NAMES else (0, 1)
    return GraphFile(table, GraphLayout(len(ALIAS_PARTS), columns, header.line if header else 0, kind="aliases"))


def _plain(name: str) -> str:
    """Neo4j writes `:START_ID(City)`, and a query's own words: `n.name`, `type(r)` and `m.name`."""
    if re.fullmatch(r"(?i)type\(\w+\)|r\.\w+", name):
        return "relation"
    return (
        "entity"
        if re.fullmatch(r"[A-Za-z]\w*\.name|[a-z]\d?\.\w+|[nm]", name)
        else plain_name(re.sub(r".*(:[A-Z_]+)(\(.*\))?$", r"\1", name))
    )


def _is_name(cell: str) -> bool:
    return _plain(cell[:200]) in _PART_OF


def _by_name(header: list[str]) -> list[str] | None:
    plain = list(map(_plain, header))
    roles = [_PART_OF.get(name, IGNORED) for name in plain]
    if "attributename" in plain and "attribute" in plain and "object" not in roles:
        roles[plain.index("attribute")] = "object"
    if "type" in plain and roles.count("predicate") > 1:
        roles[plain.index("type")] = IGNORED
    if roles.count("subject") == 2 and "object" not in roles:
        roles[len(roles) - 1 - roles[::-1].index("subject")] = "object"
    return roles if all(roles.count(part) == 1 for part in PARTS) else None


def _doubt_order(table: Table) -> None:
    """A graph has far fewer predicates than objects."""
    rows = [record.cells for record in table.sample if len(record.cells) >= len(PARTS)]
    second, third = (len({row[index] for row in rows}) for index in (1, 2))
    if len(rows) >= 50 and second > 1.25 * third:
        console.warn(
            f"{table.path} is read as subject, predicate, object, but its second column varies more than its third "
            f"({console.some(rows[0])}).\nIf the predicate comes last, add: --kg-columns subject,object,predicate"
        )
