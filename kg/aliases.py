"""Aliases: other names of an entity.

The store keeps one under its own name as a *pointer*: a fact with the entity as its subject and an empty predicate,
which no triple can have. Fetching replaces it with that entity's facts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.predicates import is_among
from kg.records import Facts
from kg.store import Store
from kg.support.ragged import Array, offsets_of, positions_within, ranges
from kg.text import decode

_LONGEST = 40
_MOST_ENTITIES = 16
_NO_ALIAS = ("暂无", "不详", "未知", "没有", "其他", "none", "unknown", "n/a", "null")


def pointers_in(triples: pa.Table, predicates: tuple[str, ...]) -> pa.Table:
    """The pointers that filtered triples give.

    The object of an alias predicate may list several. And a Chinese name with spaces is as often typed without them.
    """
    stated = triples.filter(is_among(triples["predicate"].combine_chunks(), predicates))
    lists = pc.split_pattern_regex(stated["object"].combine_chunks(), "[、，；;]")
    entities = stated["subject"].combine_chunks().take(pc.list_parent_indices(lists))
    spaced = pc.unique(triples["subject"].filter(pc.match_substring(triples["subject"], " ")))
    spaced = spaced.filter(pc.match_substring_regex(spaced, r"\p{Han}"))
    return pointers(
        pa.concat_arrays([lists.flatten(), pc.replace_substring(spaced, " ", "")]), pa.concat_arrays([entities, spaced])
    )


def pointers(aliases: pa.Array, entities: pa.Array) -> pa.Table:
    """Rows like filtered triples, for the clean aliases that could be names and aren't their entity's own."""
    aliases = names_of(pc.utf8_trim(aliases, ' "“”。'))
    name, length = decode(aliases).folded().to_binary(), pc.utf8_length(aliases)
    usable = [
        pc.and_(pc.greater_equal(length, 2), pc.less_equal(length, _LONGEST)),
        pc.match_substring_regex(aliases, r"\pL"),
        pc.invert(pc.is_in(pc.utf8_lower(aliases), pa.array(_NO_ALIAS))),
        pc.not_equal(entities, ""),
        pc.not_equal(name, decode(names_of(entities)).folded().to_binary()),
    ]
    table = pa.table({"name": name, "subject": entities, "predicate": pa.repeat("", len(name)), "object": aliases})
    return table.filter(np.all([test.to_numpy(zero_copy_only=False) for test in usable], axis=0))


def fetch(store: Store, names: Array, follow: bool = True) -> Facts:
    """Each name's own facts, and then, if `follow` is set, those of the entities that it is an alias of."""
    facts = store.facts(names)
    is_pointer = facts.is_pointer()
    if not is_pointer.any():
        return facts
    if not follow:
        return facts.only(~is_pointer)
    owner = facts.owners()
    pointing = np.flatnonzero(is_pointer)
    pointing = pointing[positions_within(np.unique(owner[pointing], return_counts=True)[1]) < _MOST_ENTITIES]
    entities = facts.cells.take(facts.subject_cell[pointing])
    targets = store.numbers(names_of(entities))
    pointing, entities, targets = pointing[targets >= 0], entities.filter(targets >= 0), targets[targets >= 0]

    more = np.setdiff1d(targets, names)
    every, numbers = facts.joined(store.facts(more)), np.concatenate([names, more])
    order = np.argsort(numbers)
    place = order[np.searchsorted(numbers[order], targets)]
    sizes = np.diff(every.offsets)[place]
    offered, source = ranges(every.offsets[place], sizes), np.repeat(np.arange(len(place)), sizes)
    # A pointer is to one sense. If the graph has no subject spelt just so, it is to all that share the name.
    is_fact = ~every.is_pointer()[offered]
    same = pc.equal(every.cells.take(every.subject_cell[offered]), entities.take(source)).to_numpy(zero_copy_only=False)
    has_no_sense = pc.equal(names_of(entities), entities).to_numpy(zero_copy_only=False)
    loose = has_no_sense & (np.bincount(source, same & is_fact, len(place)) == 0)
    keep = is_fact & (same | loose[source])

    chosen = np.concatenate([np.flatnonzero(~is_pointer), offered[keep]])
    owners = np.concatenate([owner[~is_pointer], owner[pointing][source[keep]]])
    return every.take(chosen[np.argsort(owners, kind="stable")], offsets_of(np.bincount(owners, minlength=len(names))))
