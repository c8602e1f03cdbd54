"""The rows of a store that name an entity and state no fact: its aliases and its ids.

An *alias* is another name of an entity. The store keeps it under that name as a *pointer*: a row with the entity as
its subject and an empty predicate, which no triple can have. `kg.fetching` replaces it with the entity's facts.

An *id* is what the graph calls an entity besides its name, such as MESH:D003920 or Q42. The store keeps it in the
entity's record, as a row whose predicate is `ID`, which no triple can have either. So an entity that has nothing but
ids is still a name. An id is no fact and no kind, and it is never looked for in a text.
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

# What graphs write where an entity has no alias.
_PLACEHOLDERS = ("暂无", "不详", "未知", "没有", "其他", "none", "unknown", "n/a", "null")


def pointers(aliases: pa.Array, entities: pa.Array) -> tuple[pa.Table, int]:
    """The pointers for cleaned `aliases`, in the columns of filtered triples; and how many aliases can't be names.

    An alias that is blank, or is its entity's own name, gets no pointer and isn't counted.
    """
    aliases = names_of(pc.utf8_trim(aliases, ' "“”。'))
    keys = name_keys(aliases)
    entity_keys = name_keys(names_of(entities))
    is_needed = _all(pc.not_equal(aliases, ""), pc.not_equal(keys, entity_keys))
    is_usable = _all(
        pc.greater_equal(pc.utf8_length(aliases), 2),
        pc.less_equal(pc.binary_length(aliases), MAX_NAME_BYTES),
        pc.match_substring_regex(aliases, r"\pL"),
        pc.invert(pc.is_in(pc.utf8_lower(aliases), pa.array(_PLACEHOLDERS))),
        pc.not_equal(entities, ""),
    )
    table = pa.table({"name": keys, "subject": entities, "predicate": pa.repeat("", len(keys)), "object": aliases})
    unusable = int(np.count_nonzero(is_needed & ~is_usable))
    return table.filter(is_needed & is_usable), unusable


def pointers_in(triples: pa.Table, predicates: tuple[str, ...]) -> tuple[pa.Table, int]:
    """What `pointers` gives for the aliases that filtered `triples` state, with one of the alias `predicates`.

    One object may list several aliases. A Chinese name with spaces also gets an alias without them, since it is as
    often typed that way.
    """
    stated = triples.filter(is_among(triples["predicate"].combine_chunks(), predicates))
    entities = stated["subject"].combine_chunks()
    lists = _split_aliases(stated["object"].combine_chunks(), entities)
    entity_of_alias = entities.take(pc.list_parent_indices(lists))

    subjects = triples["subject"].combine_chunks()
    subjects = subjects.take(run_starts(subjects))
    spaced = pc.unique(subjects.filter(pc.match_substring(subjects, " ")))
    spaced = spaced.filter(pc.match_substring_regex(spaced, r"\p{Han}"))
    unspaced = pc.replace_substring(spaced, " ", "")

    aliases = pa.concat_arrays([lists.flatten(), unspaced])
    return pointers(aliases, pa.concat_arrays([entity_of_alias, spaced]))


def id_rows(entities: pa.Array, ids: pa.Array) -> pa.Table:
    """The cleaned rows for `ids`, in the columns of filtered triples. An empty id or an unusable name gets none."""
    stated = pa.table({"subject": entities, "predicate": pa.repeat("id", len(ids)), "object": ids})
    usable, _ = filter_triples(stated, paper=False)
    column = usable.column_names.index("predicate")
    return usable.set_column(column, "predicate", pa.repeat(ID, len(usable)))


def _split_aliases(objects: pa.Array, entities: pa.Array) -> pa.Array:
    """The list of aliases in each of `objects`.

    A semicolon is part of a Latin name if it is in brackets, as in "t(9;22) leukemia", or if the entity has a triple
    for each of its aliases, as with "Sclerosis; Brain". In a Latin cell with bars, only the bars part the aliases.
    """
    entity_numbers = pc.dictionary_encode(entities).indices.to_numpy()
    is_only_triple = np.bincount(entity_numbers)[entity_numbers] == 1
    is_bracketed = _all(pc.match_substring_regex(objects, r"\([^()]*;"))
    is_chinese = _all(pc.match_substring_regex(objects, r"\p{Han}"))
    splits_at_semicolons = is_chinese | (is_only_triple & ~is_bracketed)
    barred = pc.replace_substring_regex(objects, "[、，；]", "|")
    barred = pc.if_else(splits_at_semicolons, pc.replace_substring(barred, ";", "|"), barred)
    has_bars = _all(pc.match_substring(objects, "|")) & ~is_chinese
    return pc.split_pattern(pc.if_else(has_bars, objects, barred), "|")


def _all(*tests: pa.Array) -> Array:
    """A numpy mask of the places where all of Arrow's `tests` hold."""
    return np.all([test.to_numpy(zero_copy_only=False) for test in tests], axis=0)
