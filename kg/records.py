"""Records: all the facts of one name, as the store keeps them.

A record is subject, predicate and object of each fact, in file order, joined by tabs (cleaning leaves none in a cell).
A subject that equals the one before it is left empty. Two kinds of row are no facts: the pointers and the ids of
`kg.aliases`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.ragged import Array, offsets_of, owners_of, ranges
from kg.text import Texts, hash_slices, run_starts, value_buffers

ID = "\x01"  # The predicate of an id's row. Cleaning leaves no control character in a real one.


class RecordCounts(NamedTuple):
    triples: int
    entities: int
    names: int
    aliases: int
    ids: int
    trie_nodes: int
    duplicates: int


class Facts(NamedTuple):
    """The facts of some names. Those of name `i` are `offsets[i]` to `offsets[i + 1]`.

    Fact `f` is `cells[3 * f : 3 * f + 3]`, but its subject may be written in an earlier cell: `subject_cell[f]`. One
    that two names share, through an alias, has the same `identity` under both.
    """

    cells: pa.Array
    subject_cell: Array
    offsets: Array
    identity: Array

    def triples(self, facts: Array) -> tuple[pa.Array, pa.Array, pa.Array]:
        """The subjects, predicates and objects of the facts with these numbers."""
        return self.subjects(facts), self.cells.take(3 * facts + 1), self.cells.take(3 * facts + 2)

    def subjects(self, facts: Array) -> pa.Array:
        """The subjects of some facts, which are given by their numbers or as a mask."""
        return self.cells.take(self.subject_cell[facts])

    def predicates(self) -> pa.Array:
        return self.cells.take(np.arange(1, len(self.cells), 3))

    def spells_subject(self) -> Array:
        """Whether each fact has its subject in its own first cell."""
        return np.diff(self.subject_cell, prepend=-1) > 0

    def is_pointer(self) -> Array:
        """Whether each row is the pointer of an alias, which has no predicate."""
        return pc.binary_length(self.cells).to_numpy()[1::3] == 0

    def is_id(self) -> Array:
        return _is_id(self.predicates())

    def is_fact(self) -> Array:
        return ~(self.is_pointer() | self.is_id())

    def owners(self) -> Array:
        """The name that each fact belongs to."""
        return owners_of(np.diff(self.offsets))

    def take(self, facts: Array, offsets: Array) -> "Facts":
        """The facts with these numbers, divided among names by the new `offsets`."""
        cells = np.column_stack([self.subject_cell[facts], 3 * facts + 1, 3 * facts + 2])
        is_elided = np.zeros(cells.shape, np.bool_)
        is_elided[1:, 0] = np.diff(cells[:, 0]) == 0
        taken = self.cells.take(pa.array(cells.ravel(), mask=is_elided.ravel())).fill_null("")
        return _facts_from_cells(taken, offsets)._replace(identity=self.identity[facts])

    def only(self, keep: Array) -> "Facts":
        """The facts for which the mask `keep` is set."""
        kept = np.flatnonzero(keep)
        return self.take(kept, np.searchsorted(kept, self.offsets))

    def joined(self, other: "Facts") -> "Facts":
        """These names and then the other's. Every fact gets a new identity."""
        offsets = np.append(self.offsets, self.offsets[-1] + other.offsets[1:])
        return _facts_from_cells(pa.concat_arrays([self.cells, other.cells]), offsets)

    def to_records(self) -> list[str]:
        triples = self.triples(np.arange(self.offsets[-1]))
        lines = pc.binary_join_element_wise(*triples, "\t")
        return _join_lines(lines, self.offsets).to_pylist()


def parse_records(records: pa.Array) -> Facts:
    """The facts in `records`. A null record has none."""
    cells = pc.split_pattern(records, "\t")
    offsets = cells.offsets.to_numpy().astype(np.int64) // 3
    return _facts_from_cells(cells.flatten(), offsets)


def partition_of(names: pa.Array, partitions: int) -> Array:
    """The partition of each name's key, which is the same on every machine."""
    return (hash_slices(*Texts.from_binary(names)) >> 32) % partitions


def group_into_records(triples: pa.Table) -> tuple[pa.RecordBatch, RecordCounts]:
    """Make a record for each name among filtered triples, pointers and ids, without the rows that are repeated.

    The batch has the columns `name`, `record` and `is_entity`, and is sorted by name.
    """
    name, subject, predicate, object_ = (column.combine_chunks() for column in triples.columns)
    names, order, owners = _sort_by_name(name)
    is_new = _is_new(subject, predicate, object_)[order]
    order = order[is_new]
    owners = owners[is_new]

    subject = subject.take(order)
    repeats_subject = np.zeros(len(order), np.bool_)
    repeats_subject[1:] = pc.equal(subject[1:], subject[:-1]).to_numpy(zero_copy_only=False) & (np.diff(owners) == 0)
    written = pc.if_else(repeats_subject, "", subject)
    lines = pc.binary_join_element_wise(written, predicate.take(order), object_.take(order), "\t")
    records = _join_lines(lines, offsets_of(np.bincount(owners)))

    is_pointer = pc.binary_length(predicate).to_numpy() == 0
    is_id = _is_id(predicate)
    describes = ~is_pointer[order]  # An entity is described by its facts and its ids.
    is_entity = np.bincount(owners, describes, len(names)) > 0
    facts_and_ids = int(describes.sum())
    ids = int(is_id[order].sum())
    facts_kept = facts_and_ids - ids
    facts_read = int(np.count_nonzero(~(is_pointer | is_id)))
    counts = RecordCounts(
        triples=facts_kept,
        entities=_count_entities(subject, owners, describes, repeats_subject),
        names=len(names),
        aliases=len(order) - facts_and_ids,
        ids=ids,
        trie_nodes=trie.count_nodes(Texts.from_binary(names)),
        duplicates=facts_read - facts_kept,
    )
    return pa.record_batch({"name": names, "record": records, "is_entity": is_entity}), counts


def _sort_by_name(name: pa.Array) -> tuple[pa.Array, Array, Array]:
    """The distinct names, sorted; the rows in that order; and the number of each such row's name.

    A subject's triples mostly follow one another, so only the first of each such run is sorted.
    """
    starts = run_starts(name)
    run_names = name.take(starts)
    run_order = pc.sort_indices(run_names).to_numpy()
    run_names = run_names.take(run_order)
    run_sizes = np.diff(starts, append=len(name))[run_order]
    first_runs = run_starts(run_names)
    owner_of_run = owners_of(np.diff(first_runs, append=len(run_names)))
    order = ranges(starts[run_order], run_sizes)
    return run_names.take(first_runs), order, np.repeat(owner_of_run, run_sizes)


def _is_new(*columns: pa.Array) -> Array:
    """Whether no earlier row is the same. Only rows that share their hash with another are compared."""
    hashes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        hashes = hashes * 31 + hash_slices(*value_buffers(column))
    ranked = np.sort(hashes)
    shared_hashes = ranked[1:][ranked[1:] == ranked[:-1]]
    compared = np.flatnonzero(pc.is_in(hashes, pa.array(shared_hashes)))
    lines = pc.binary_join_element_wise(*(column.take(compared) for column in columns), "\t")
    # Values are numbered as they first appear, so a row is new where the running maximum rises.
    numbers = pc.dictionary_encode(lines).indices.to_numpy()
    is_new = np.ones(len(hashes), np.bool_)
    is_new[compared] = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return is_new


def _count_entities(subjects: pa.Array, owners: Array, describes: Array, repeats_subject: Array) -> int:
    """The number of distinct subjects among the rows that describe one."""
    # Only a name whose record spells out several subjects can have more than one entity.
    is_shared = (np.bincount(owners, ~repeats_subject) > 1)[owners]
    with_shared_name = pc.count_distinct(subjects.filter(describes & is_shared)).as_py()
    with_own_name = int(np.count_nonzero(np.bincount(owners, describes & ~is_shared)))
    return with_shared_name + with_own_name


def _join_lines(lines: pa.Array, offsets: Array) -> pa.Array:
    """The record of each name, from a line for each fact and the names' `offsets`."""
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, lines), "\t")


def _facts_from_cells(cells: pa.Array, offsets: Array) -> Facts:
    spells_subject = pc.binary_length(cells).to_numpy()[::3] > 0
    subject_cell = np.maximum.accumulate(np.arange(0, len(cells), 3) * spells_subject)
    return Facts(cells, subject_cell, offsets, identity=np.arange(len(subject_cell)))


def _is_id(predicates: pa.Array) -> Array:
    return pc.equal(predicates, ID).to_numpy(zero_copy_only=False)
