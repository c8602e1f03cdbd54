"""How a graph is read into a store."""

from dataclasses import fields

from kg.errors import InputError
from kg.support.settings import Location, Names, setting
from pipeline.settings.kinds import Sources
from pipeline.settings.reading import ABOUT_QUOTING, QUOTINGS, EncodingSettings, ReadSettings


class GraphSettings(EncodingSettings, group="graph"):
    kg: Sources = setting("files or globs: lists of names, tables, triples or ontologies", default=())
    store: Location[str | None] = setting(
        "built if missing or stale (default: in your cache folder)", default=None, metavar="DIR"
    )
    kg_filter: str = setting("which triples to drop", default="basic", choices=("basic", "paper"))
    kg_layout: str | None = setting(
        "such as names, terms, jieba, wide or triples (default: detected)", default=None, metavar="NAME"
    )
    kg_columns: str | None = setting(
        "by position, such as subject,object,predicate or id,name,type,alias", default=None, metavar="ROLES"
    )
    kg_value_separator: str | None = setting(
        "between the values in a wide table's cell; or none (default: detected)", default=None, metavar="TEXT"
    )
    kg_names: Sources = setting("rows of id, name, aliases…", default=())
    kg_separator: str | None = setting("between a graph's cells (default: detected)", default=None, metavar="TEXT")
    kg_quoting: str | None = setting(ABOUT_QUOTING, default=None, choices=QUOTINGS)
    kg_language: str | None = setting("for ConceptNet and RDF, such as zh or zh,en", default=None, metavar="CODES")
    kg_sheet: str | None = setting("of a workbook (default: the first with a table)", default=None, metavar="NAME")
    kg_aliases: Sources = setting("rows of mention, entity", default=())
    alias_predicates: Names = setting(
        "those whose object is another name (default: 别名, 简称, alias, …); or none", default=()
    )

    def __post_init__(self) -> None:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        if not self.kg and (idle := [name for name in changed if name not in ("store", "encoding")]):
            raise InputError(
                f"--{idle[0].replace('_', '-')} is for building a store.\nGive the graph's files with --kg."
            )

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(
            encoding=self.encoding, separator=self.kg_separator, quoting=self.kg_quoting, sheet=self.kg_sheet
        )
