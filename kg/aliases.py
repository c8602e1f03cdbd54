"""Aliases: other names of an entity.

The store keeps one under its own name as a *pointer*: a fact with the entity as its subject and an empty predicate,
which no triple can have. `kg.fetching` replaces it with that entity's facts.

Ids: what the graph calls an entity besides its name, such as MESH:D003920 or Q42.

The store keeps one in its entity's record, as a row whose predicate is `ID`, which no triple can have. So an entity
that has nothing but ids is still a name. An id is no fact and no kind, and it is never looked for in a text.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import MAX_NAME_BYTES, filter_triples, names_of
from kg.predicates import is_among
from kg.ragged import Array
from kg.records import ID
from kg.spelling import name_keys
from kg.text import run_starts

_NO_ALIAS = ("暂无", "不详", "未知", "没有", "其他", "none", "unknown", "n/a", "null")


def pointers_in(triples: pa.Table, predicates: tuple[str, ...]) -> tuple[pa.Table, int]:
    """As `pointers`, for the aliases that filtered triples state.

    The object of an alias predicate may list several. And a Chinese name with spaces is as often typed without them.
    """
    stated = triples.filter(is_among(triples["predicate"].combine_chunks(), predicates))
    entities = stated["subject"].combine_chunks()
    lists = _split(stated["object"].combine_chunks(), entities)
    subjects = triples["subject"].combine_chunks()
    subjects = subjects.take(run_starts(subjects))
    spaced = pc.unique(subjects.filter(pc.match_substring(subjects, " ")))
    spaced = spaced.filter(pc.match_substring_regex(spaced, r"\p{Han}"))
    return pointers(
        pa.concat_arrays([lists.flatten(), pc.replace_substring(spaced, " ", "")]),
        pa.concat_arrays([entities.take(pc.list_parent_indices(lists)), spaced]),
    )


def pointers(aliases: pa.Array, entities: pa.Array) -> tuple[pa.Table, int]:
    """Rows like filtered triples for clean aliases, and the number that can't be names.

    An alias that is blank, or its entity's own name, is in neither.
    """
    aliases = names_of(pc.utf8_trim(aliases, ' "“”。'))
    name = name_keys(aliases)
    needed = _all(pc.not_equal(aliases, ""), pc.not_equal(name, name_keys(names_of(entities))))
    usable = _all(
        pc.greater_equal(pc.utf8_length(aliases), 2),
        pc.less_equal(pc.binary_length(aliases), MAX_NAME_BYTES),
        pc.match_substring_regex(aliases, r"\pL"),
        pc.invert(pc.is_in(pc.utf8_lower(aliases), pa.array(_NO_ALIAS))),
        pc.not_equal(entities, ""),
    )
    table = pa.table({"name": name, "subject": entities, "predicate": pa.repeat("", len(name)), "object": aliases})
    return table.filter(needed & usable), int(np.count_nonzero(needed & ~usable))


def _split(objects: pa.Array, entities: pa.Array) -> pa.Array:
    """A semicolon is part of a Latin name if it is in brackets, or if the entity has a triple for each of its aliases.

    So it is in "t(9;22) leukemia" and "Sclerosis; Brain". In a cell with bars, only those part the aliases.
    """
    numbers = pc.dictionary_encode(entities).indices.to_numpy()
    is_alone = np.bincount(numbers)[numbers] == 1
    is_bracketed, is_chinese = (_all(pc.match_substring_regex(objects, sign)) for sign in (r"\([^()]*;", r"\p{Han}"))
    barred = pc.replace_substring_regex(objects, "[、，；]", "|")
    barred = pc.if_else(is_chinese | (is_alone & ~is_bracketed), pc.replace_substring(barred, ";", "|"), barred)
    has_bars = _all(pc.match_substring(objects, "|")) & ~is_chinese
    return pc.split_pattern(pc.if_else(has_bars, objects, barred), "|")


def _all(*tests: pa.Array) -> Array:
    return np.all([test.to_numpy(zero_copy_only=False) for test in tests], axis=0)


def rows(entities: pa.Array, ids: pa.Array) -> pa.Table:
    """Rows like filtered triples, cleaned, for the ids that aren't empty and whose entity's name is usable."""
    stated = pa.table({"subject": entities, "predicate": pa.repeat("id", len(ids)), "object": ids})
    usable, _ = filter_triples(stated, paper=False)
    return usable.set_column(usable.column_names.index("predicate"), "predicate", pa.repeat(ID, len(usable)))
