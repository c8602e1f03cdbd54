"""Records: all the facts of one name, as the store keeps them.

A record is subject, predicate and object of each fact, in file order, joined by tabs (cleaning leaves none in a cell).
A subject that equals the one before it is left empty.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.arrays import Array, offsets_of, positions_within
from kg.text import Texts, hash_stretches


class RecordCounts(NamedTuple):
    triples: int
    entities: int
    names: int
    trie_nodes: int
    duplicates: int


class Facts(NamedTuple):
    """The facts of some names. Those of name `i` are `offsets[i]` to `offsets[i + 1]`.

    Fact `f` is `cells[3 * f : 3 * f + 3]`, but its subject may be written in an earlier cell: `subject_cell[f]`.
    """

    cells: pa.Array
    subject_cell: Array
    offsets: Array

    def triples(self, facts: Array) -> tuple[pa.Array, pa.Array, pa.Array]:
        take = self.cells.take
        return take(self.subject_cell[facts]), take(3 * facts + 1), take(3 * facts + 2)

    def only(self, keep: Array) -> "Facts":
        """The facts for which the mask `keep` is set."""
        kept = np.flatnonzero(keep)
        cells = np.column_stack([self.subject_cell[kept], 3 * kept + 1, 3 * kept + 2])
        repeated = np.flatnonzero(np.diff(cells[:, 0]) == 0) + 1
        elided = np.zeros(cells.shape, np.bool_)
        elided[repeated, 0] = True
        taken = self.cells.take(pa.array(cells.ravel(), mask=elided.ravel())).fill_null("")
        return _facts(taken, np.searchsorted(kept, self.offsets))

    def rank_in_name(self) -> Array:
        return positions_within(np.diff(self.offsets))


def partition_of(names: pa.Array, partitions: int) -> Array:
    """The partition of each folded name: the same on every machine."""
    return (hash_stretches(*Texts.from_binary(names)) >> 32) % partitions


def group_into_records(triples: pa.Table) -> tuple[pa.RecordBatch, RecordCounts]:
    """One row of `name` and `record` for each name among filtered triples, sorted by name and without duplicates."""
    name, subject, predicate, object_ = (column.combine_chunks() for column in triples.columns)
    lines = pc.dictionary_encode(pc.binary_join_element_wise(subject, predicate, object_, "\t")).indices.to_numpy()
    # Values are numbered as they first appear, so a triple is new where the running maximum rises.
    unique = np.flatnonzero(np.diff(np.maximum.accumulate(lines), prepend=-1))
    distinct = pc.dictionary_encode(name)
    by_name = pc.sort_indices(distinct.dictionary).to_numpy()
    group = np.argsort(by_name)[distinct.indices.to_numpy()[unique]]
    order = unique[np.argsort(group, kind="stable")]

    subject = subject.take(order)
    repeated = np.zeros(len(order), np.bool_)
    repeated[1:] = pc.equal(subject[1:], subject[:-1]).to_numpy(zero_copy_only=False)
    written = pc.if_else(repeated, "", subject)
    facts = pc.binary_join_element_wise(written, predicate.take(order), object_.take(order), "\t")
    records = pc.binary_join(pa.LargeListArray.from_arrays(offsets_of(np.bincount(group)), facts), "\t")
    names = distinct.dictionary.take(by_name)
    counts = RecordCounts(
        triples=len(order),
        entities=pc.count_distinct(subject.filter(~repeated)).as_py(),
        names=len(names),
        trie_nodes=trie.count_nodes(Texts.from_binary(names)),
        duplicates=len(triples) - len(order),
    )
    return pa.record_batch({"name": names, "record": records}), counts


def parse_records(records: pa.Array) -> Facts:
    cells = pc.split_pattern(records, "\t")
    return _facts(cells.flatten(), cells.offsets.to_numpy().astype(np.int64) // 3)


def _facts(cells: pa.Array, offsets: Array) -> Facts:
    written = pc.binary_length(cells).to_numpy()[::3] > 0
    return Facts(cells, np.maximum.accumulate(np.arange(0, len(cells), 3) * written), offsets)
