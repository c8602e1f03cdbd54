"""GeoNames' dumps, such as cities15000.txt: 19 columns and no header."""

import re

from pipeline.readers.graphs import wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings

_WIDTH = 19
_ROW = re.compile(r"\d+\t[^\t]+\t[^\t]*\t[^\t]*(\t-?\d[\d.,]*){2}\t[A-Z]?\t[A-Z\d]*\t[A-Z]{0,2}(\t.*)?")
_COLUMNS = (
    Column(0, "geonameid", Role.ID, "none"),
    Column(2, "asciiname", Role.ALIAS, "none"),
    Column(3, "alternatenames", Role.ALIAS, ","),
    Column(6, "class", separator="none"),
    Column(7, "type", separator="none"),
    Column(8, "country", separator="none"),
)


def fits(table: Table) -> bool:
    return table.width == _WIDTH and 2 * len(_places(table)) > len(table.sample)


def reader(table: Table, settings: GraphSettings) -> wide.Wide:
    """Any rows above the first place are a title or a header."""
    return wide.Wide(_WIDTH, (1,), min(_places(table), default=1) - 1, others=_COLUMNS)


def _places(table: Table) -> list[int]:
    return [record.line for record in table.sample if _ROW.fullmatch("\t".join(map(str.strip, record.cells)))]
