"""A reader turns a file's records into statements, and sorts those into triples, aliases and ids."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.predicates import gives_type
from kg.ragged import Array
from pipeline.readers.formats.syntax import ParsedRows, Rejected, mask
from pipeline.readers.graphs import names
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.tables import Chunk

PARTS = ("subject", "predicate", "object")
ALIAS_PARTS = ("mention", "entity")
ID_PARTS = ("entity", "id")


class Role(IntEnum):
    """What a statement's object is to its subject."""

    VALUE = 0
    ALIAS = 1
    ID = 2
    REFERENCE = 3  # Another entity's id, which makes a fact only if its name is known.


Statement = tuple[str, str, str, Role]  # A subject, a predicate, an object, and the object's role.


def _no_rows(columns: Iterable[str]) -> pa.Table:
    """An empty table. Arrow's own `empty_table` imports pandas, before a command can tell it not to."""
    return pa.Table.from_batches([], pa.schema(dict.fromkeys(columns, pa.string())))


class GraphRows(NamedTuple):
    """What a reader makes of some records."""

    malformed: list[Rejected]
    dropped: Counter[str]  # The other rows that are left out, by reason.
    triples: pa.Table = _no_rows(PARTS)
    aliases: pa.Table = _no_rows(ALIAS_PARTS)
    ids: pa.Table = _no_rows(ID_PARTS)


@dataclass(frozen=True)
class Reader:
    """How one file is read. Workers get a copy, and its `repr` is part of their units' fingerprints."""

    width: int
    columns: tuple[int, ...]
    header_line: int = 0
    parts: tuple[str, ...] = PARTS  # What the `columns` hold.
    file_type: str = ""  # From the file's name, for the entities that have no other type.
    senses: str = ""  # The path of the subjects that `names.senses_of` found, if there are any.

    def describe(self) -> str:
        by_column = sorted(zip(self.columns, self.parts, strict=False))
        return ", ".join(part for _, part in by_column)

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        raise NotImplementedError

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """The ids that the file names, with their names, the best first. They are gathered before any file is read."""
        return []

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        """The `names.listings` of the file's entities that have ids. `named` is what `names_in` gave.

        Triples have none, since there a subject is one entity, however many ids it has.
        """
        return []

    def below_header(self, records: ParsedRows) -> ParsedRows:
        records = replace(records, rejected=[row for row in records.rejected if row.line > self.header_line])
        return records.only(records.lines > self.header_line)

    def with_senses(self, subjects: pa.Array, id_spellings: Sequence[pa.Array]) -> pa.Array:
        """The subjects, each with its sense if it has namesakes. Each spelling of its id is tried in turn."""
        if not self.senses:
            return subjects
        found = [names.look_up_in(self.senses, names.sense_keys(ids, subjects)) for ids in id_spellings]
        return pc.coalesce(*found, subjects)

    def sort_out(
        self,
        rows: ParsedRows,
        written: list[pa.Array],
        roles: Array,
        tables: NameTables | None,
        dropped: Counter[str] | None = None,
        keys: Sequence[pa.Array] = (),
        subject_ids: Sequence[pa.Array] = (),
    ) -> GraphRows:
        """Sort statements into triples, aliases and ids, with names in the place of ids.

        `written` has the statements' three parts as the file has them. `keys` are as in `NameTables.spell`.
        """
        dropped = dropped or Counter()
        if not tables and not roles.any():
            return GraphRows(rows.rejected, dropped, pa.table(written, PARTS))
        written_subjects, _, written_objects = written
        if tables:
            spelt, unnamed = tables.spell(written, keys)
        else:
            spelt = written
            unnamed = np.zeros(len(roles), np.bool_)
        subjects, predicates, objects = spelt
        subjects = self.with_senses(subjects, subject_ids or [*keys[:1], written_subjects])

        is_reference = roles == Role.REFERENCE
        if is_reference.any():
            is_still_code = mask(pc.equal(objects, written_objects)) & names.are_codes(written_objects)
            unnamed |= is_reference & is_still_code
        is_fact = is_reference | (roles == Role.VALUE)
        unnamed_facts = int(np.count_nonzero(is_fact & unnamed))
        return GraphRows(
            rows.rejected,
            dropped + Counter(unnamed_id=unnamed_facts),
            triples=pa.table([subjects, predicates, objects], PARTS).filter(is_fact & ~unnamed),
            aliases=pa.table([written_objects, subjects], ALIAS_PARTS).filter(roles == Role.ALIAS),
            ids=pa.table([subjects, written_objects], ID_PARTS).filter(roles == Role.ID),
        )


class EntityReader(Reader):
    """The reader of a layout that says all about an entity in one place, such as a row or a stanza."""

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        """The statements about each entity. What is left out is counted in `dropped`."""
        raise NotImplementedError

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        dropped = Counter[str]()
        statements: list[Statement] = []
        ids: list[str] = []
        for entity in self.entities(records, dropped):
            statements += entity
            if self.senses:
                ids += [_id_of(entity)] * len(entity)
        written = string_columns(statements, len(PARTS))
        roles = np.array([statement[3] for statement in statements], np.int8)
        return self.sort_out(records, written, roles, tables, dropped, subject_ids=[pa.array(ids, pa.string())])

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            rows = []
            for entity in self.entities(self.below_header(chunk.records()), Counter()):
                entity_id = _id_of(entity)
                if entity_id:
                    name = entity[0][0]
                    rows.append((entity_id, name, _type_of(entity)))
            tables.append(names.listings(*string_columns(rows, 3)))
        return tables


def string_columns(rows: Sequence[Sequence[object]], width: int) -> list[pa.Array]:
    """The first `width` columns of the rows, which hold strings."""
    return [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]


def _id_of(entity: list[Statement]) -> str:
    return next((value for _, _, value, role in entity if role == Role.ID), "")


def _type_of(entity: list[Statement]) -> str:
    return next((value for _, predicate, value, role in entity if role == Role.VALUE and gives_type(predicate)), "")
