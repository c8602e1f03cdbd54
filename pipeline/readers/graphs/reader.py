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
from pipeline.readers.graphs.names import NameTables, are_codes, look_up_in
from pipeline.readers.tables import Chunk

PARTS, ALIAS_PARTS, ID_PARTS = ("subject", "predicate", "object"), ("mention", "entity"), ("entity", "id")


class Role(IntEnum):
    """What a statement's object is to its subject."""

    VALUE = 0
    ALIAS = 1
    ID = 2
    REFERENCE = 3  # Another entity's id, which makes a fact only if its name is known.


Statement = tuple[str, str, str, Role]


def _no_rows(names: Iterable[str]) -> pa.Table:
    """Arrow's `empty_table` imports pandas, before a command can tell it not to."""
    return pa.Table.from_batches([], pa.schema(dict.fromkeys(names, pa.string())))


class Read(NamedTuple):
    malformed: list[Rejected]
    dropped: Counter[str]  # The other rows that are left out, by reason.
    triples: pa.Table = _no_rows(PARTS)
    aliases: pa.Table = _no_rows(ALIAS_PARTS)
    ids: pa.Table = _no_rows(ID_PARTS)


@dataclass(frozen=True)
class Reader:
    """Workers get a copy, and its `repr` is part of their units' fingerprints. `parts` says what `columns` hold."""

    width: int
    columns: tuple[int, ...]
    header_line: int = 0
    parts: tuple[str, ...] = PARTS
    file_type: str = ""  # From the file's name, for the entities that have no other type.
    senses: str = ""  # The path of the subjects that `namesakes.senses_of` found, if there are any.

    def describe(self) -> str:
        return ", ".join(part for _, part in sorted(zip(self.columns, self.parts, strict=False)))

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        raise NotImplementedError

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """The ids that the file names, with their names, the best first. They are gathered before any file is read."""
        return []

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        """The `namesakes.listings` of its entities that have ids. `named` is what `names_in` gave.

        Triples have none, since there a subject is one entity, however many ids it has.
        """
        return []

    def below_header(self, records: ParsedRows) -> ParsedRows:
        records = replace(records, rejected=[row for row in records.rejected if row.line > self.header_line])
        return records.only(records.lines > self.header_line)

    def with_senses(self, subjects: pa.Array, ids: Sequence[pa.Array]) -> pa.Array:
        """A subject's id may be written in several ways, which `ids` are."""
        if not self.senses:
            return subjects
        return pc.coalesce(*(look_up_in(self.senses, names.keys_of(each, subjects)) for each in ids), subjects)

    def sort_out(
        self,
        rows: ParsedRows,
        written: list[pa.Array],
        roles: Array,
        tables: NameTables | None,
        dropped: Counter[str] | None = None,
        keys: Sequence[pa.Array] = (),
        subject_ids: Sequence[pa.Array] = (),
    ) -> Read:
        """What statements say, with names in place of ids. `written` has their three parts; `keys` are `spell`'s."""
        dropped = dropped or Counter()
        if not tables and not roles.any():
            return Read(rows.rejected, dropped, pa.table(written, PARTS))
        spelt, unnamed = tables.spell(written, keys) if tables else (written, np.zeros(len(roles), np.bool_))
        spelt = [self.with_senses(spelt[0], subject_ids or [*keys[:1], written[0]]), *spelt[1:]]
        if (references := roles == Role.REFERENCE).any():
            unnamed |= references & mask(pc.equal(spelt[2], written[2])) & are_codes(written[2])
        are_facts = references | (roles == Role.VALUE)
        return Read(
            rows.rejected,
            dropped + Counter(unnamed_id=int(np.count_nonzero(are_facts & unnamed))),
            pa.table(spelt, PARTS).filter(are_facts & ~unnamed),
            pa.table([written[2], spelt[0]], ALIAS_PARTS).filter(roles == Role.ALIAS),
            pa.table([spelt[0], written[2]], ID_PARTS).filter(roles == Role.ID),
        )


class EntityReader(Reader):
    """For a layout that says all about an entity in one place, such as a row or a stanza."""

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        raise NotImplementedError

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        dropped, statements, ids = Counter[str](), list[Statement](), list[str]()
        for entity in self.entities(records, dropped):
            statements += entity
            ids += [_id_of(entity)] * len(entity) if self.senses else []
        parts = [pa.array([statement[at] for statement in statements], pa.string()) for at in range(len(PARTS))]
        roles = np.array([statement[3] for statement in statements], np.int8)
        return self.sort_out(records, parts, roles, tables, dropped, subject_ids=[pa.array(ids, pa.string())])

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            entities = self.entities(self.below_header(chunk.records()), Counter())
            rows = [(id_, entity[0][0], _type_of(entity)) for entity in entities if (id_ := _id_of(entity))]
            columns = (pa.array([row[at] for row in rows], pa.string()) for at in range(len(names.COLUMNS)))
            tables.append(names.listings(*columns))
        return tables


def _id_of(entity: list[Statement]) -> str:
    return next((value for _, _, value, role in entity if role == Role.ID), "")


def _type_of(entity: list[Statement]) -> str:
    return next((value for _, predicate, value, role in entity if role == Role.VALUE and gives_type(predicate)), "")
