"""What a graph file's columns are."""

from dataclasses import dataclass, replace

from pipeline.readers.formats.syntax import ParsedRows

PARTS, ALIAS_PARTS = ("subject", "predicate", "object"), ("mention", "entity")


@dataclass(frozen=True)
class GraphLayout:
    """What `columns` holds, by `kind`.

    triples  the column of each of `PARTS`
    aliases  that of each of `ALIAS_PARTS`
    wide     the subject's, and then one for each of `predicates`
    names    the id's, the name's, and then those of aliases; without a header, any further cell is one too
    """

    width: int
    columns: tuple[int, ...]
    header_line: int = 0
    languages: tuple[str, ...] | None = None  # None for a syntax that has none, and empty to keep all.
    kind: str = "triples"
    predicates: tuple[str, ...] = ()
    value_separator: str | None = None
    quoted: bool = False  # Whether every name still has quotes around it.
    nodes: tuple[int, ...] = ()  # The columns of id and name, where the triples' own file lists its nodes.

    def below_header(self, records: ParsedRows) -> ParsedRows:
        records = replace(records, rejected=[row for row in records.rejected if row.line > self.header_line])
        return records.only(records.lines > self.header_line)
