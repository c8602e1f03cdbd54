"""Records: all the facts of one name, as the store keeps them.

A record is subject, predicate and object of each fact, in file order, joined by tabs (cleaning leaves none in a cell).
A subject that equals the one before it is left empty. Two kinds of row are no facts: the pointers of `kg.aliases`, and
the ids of `kg.aliases`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.ragged import Array, offsets_of, ranges
from kg.text import Texts, hash_slices, run_starts, value_buffers

ID = "\x01"  # In place of a predicate. Cleaning leaves no control character in a real one.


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
        take = self.cells.take
        return take(self.subject_cell[facts]), take(3 * facts + 1), take(3 * facts + 2)

    def predicates(self) -> pa.Array:
        return self.cells.take(np.arange(1, len(self.cells), 3))

    def is_pointer(self) -> Array:
        """See `kg.aliases`."""
        return pc.binary_length(self.cells).to_numpy()[1::3] == 0

    def is_id(self) -> Array:
        return _is_id(self.predicates())

    def is_fact(self) -> Array:
        return ~(self.is_pointer() | self.is_id())

    def owners(self) -> Array:
        """The name that each fact belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def take(self, facts: Array, offsets: Array) -> "Facts":
        cells = np.column_stack([self.subject_cell[facts], 3 * facts + 1, 3 * facts + 2])
        elided = np.zeros(cells.shape, np.bool_)
        elided[1:, 0] = np.diff(cells[:, 0]) == 0
        taken = self.cells.take(pa.array(cells.ravel(), mask=elided.ravel())).fill_null("")
        return _facts(taken, offsets)._replace(identity=self.identity[facts])

    def only(self, keep: Array) -> "Facts":
        """The facts for which the mask `keep` is set."""
        kept = np.flatnonzero(keep)
        return self.take(kept, np.searchsorted(kept, self.offsets))

    def to_records(self) -> list[str]:
        lines = pc.binary_join_element_wise(*self.triples(np.arange(self.offsets[-1])), "\t")
        return pc.binary_join(pa.LargeListArray.from_arrays(self.offsets, lines), "\t").to_pylist()

    def joined(self, other: "Facts") -> "Facts":
        offsets = np.append(self.offsets, self.offsets[-1] + other.offsets[1:])
        return _facts(pa.concat_arrays([self.cells, other.cells]), offsets)


def partition_of(names: pa.Array, partitions: int) -> Array:
    """The partition of each name's key: the same on every machine."""
    return (hash_slices(*Texts.from_binary(names)) >> 32) % partitions


def group_into_records(triples: pa.Table) -> tuple[pa.RecordBatch, RecordCounts]:
    """`name`, `record` and `is_entity` for each name among filtered triples, pointers and ids, sorted and distinct."""
    name, subject, predicate, object_ = (column.combine_chunks() for column in triples.columns)
    # A subject's triples mostly follow one another, so only the first of each such run is sorted.
    starts = run_starts(name)
    by_name = pc.sort_indices(heads := name.take(starts)).to_numpy()
    firsts, sizes = run_starts(heads := heads.take(by_name)), np.diff(starts, append=len(name))[by_name]
    order = ranges(starts[by_name], sizes)
    group = np.repeat(np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(heads))), sizes)
    is_new = _is_new(subject, predicate, object_)[order]
    order, group, names = order[is_new], group[is_new], heads.take(firsts)

    subject = subject.take(order)
    repeated = np.zeros(len(order), np.bool_)
    repeated[1:] = pc.equal(subject[1:], subject[:-1]).to_numpy(zero_copy_only=False) & (np.diff(group) == 0)
    is_pointer, is_id = pc.binary_length(predicate).to_numpy() == 0, _is_id(predicate)
    facts_read = int(np.count_nonzero(~(is_pointer | is_id)))
    describes, ids = ~is_pointer[order], int(is_id[order].sum())  # An entity is described by its facts and its ids.
    written = pc.if_else(repeated, "", subject)
    facts = pc.binary_join_element_wise(written, predicate.take(order), object_.take(order), "\t")
    records = pc.binary_join(pa.LargeListArray.from_arrays(offsets_of(np.bincount(group)), facts), "\t")
    is_entity = np.bincount(group, describes, len(names)) > 0
    # Only a name whose record spells out several subjects can have more than one entity.
    is_shared = (np.bincount(group, ~repeated) > 1)[group]
    counts = RecordCounts(
        triples=(facts_kept := int(describes.sum()) - ids),
        entities=pc.count_distinct(subject.filter(describes & is_shared)).as_py()
        + int(np.count_nonzero(np.bincount(group, describes & ~is_shared))),
        names=len(names),
        aliases=len(order) - int(describes.sum()),
        ids=ids,
        trie_nodes=trie.count_nodes(Texts.from_binary(names)),
        duplicates=facts_read - facts_kept,
    )
    return pa.record_batch({"name": names, "record": records, "is_entity": is_entity}), counts


def _is_id(predicates: pa.Array) -> Array:
    return pc.equal(predicates, ID).to_numpy(zero_copy_only=False)


def _is_new(*columns: pa.Array) -> Array:
    """Whether no earlier row is the same. Only rows that share their hash with another are compared."""
    hashes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        hashes = hashes * 31 + hash_slices(*value_buffers(column))
    ranked, is_new = np.sort(hashes), np.ones(len(hashes), np.bool_)
    doubtful = np.flatnonzero(pc.is_in(hashes, pa.array(ranked[1:][ranked[1:] == ranked[:-1]])))
    lines = pc.binary_join_element_wise(*(column.take(doubtful) for column in columns), "\t")
    # Values are numbered as they first appear, so a row is new where the running maximum rises.
    is_new[doubtful] = np.diff(np.maximum.accumulate(pc.dictionary_encode(lines).indices.to_numpy()), prepend=-1) > 0
    return is_new


def parse_records(records: pa.Array) -> Facts:
    """A null record has no facts."""
    cells = pc.split_pattern(records, "\t")
    return _facts(cells.flatten(), cells.offsets.to_numpy().astype(np.int64) // 3)


def _facts(cells: pa.Array, offsets: Array) -> Facts:
    written = pc.binary_length(cells).to_numpy()[::3] > 0
    return Facts(cells, np.maximum.accumulate(np.arange(0, len(cells), 3) * written), offsets, np.arange(len(written)))
