"""Aliases: other names of an entity.

The store keeps one under its own name as a *pointer*: a fact with the entity as its subject and an empty predicate,
which no triple can have. `kg.fetching` replaces it with that entity's facts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.predicates import is_among
from kg.spelling import name_keys
from kg.text import run_starts

_LONGEST = 40
_NO_ALIAS = ("暂无", "不详", "未知", "没有", "其他", "none", "unknown", "n/a", "null")


def pointers_in(triples: pa.Table, predicates: tuple[str, ...]) -> pa.Table:
    """The pointers that filtered triples give.

    The object of an alias predicate may list several. And a Chinese name with spaces is as often typed without them.
    """
    stated = triples.filter(is_among(triples["predicate"].combine_chunks(), predicates))
    lists = pc.split_pattern_regex(stated["object"].combine_chunks(), "[、，；;]")
    entities = stated["subject"].combine_chunks().take(pc.list_parent_indices(lists))
    subjects = triples["subject"].combine_chunks()
    subjects = subjects.take(run_starts(subjects))
    spaced = pc.unique(subjects.filter(pc.match_substring(subjects, " ")))
    spaced = spaced.filter(pc.match_substring_regex(spaced, r"\p{Han}"))
    return pointers(
        pa.concat_arrays([lists.flatten(), pc.replace_substring(spaced, " ", "")]), pa.concat_arrays([entities, spaced])
    )


def pointers(aliases: pa.Array, entities: pa.Array) -> pa.Table:
    """Rows like filtered triples, for the clean aliases that could be names and aren't their entity's own."""
    aliases = names_of(pc.utf8_trim(aliases, ' "“”。'))
    name, length = name_keys(aliases), pc.utf8_length(aliases)
    usable = [
        pc.and_(pc.greater_equal(length, 2), pc.less_equal(length, _LONGEST)),
        pc.match_substring_regex(aliases, r"\pL"),
        pc.invert(pc.is_in(pc.utf8_lower(aliases), pa.array(_NO_ALIAS))),
        pc.not_equal(entities, ""),
        pc.not_equal(name, name_keys(names_of(entities))),
    ]
    table = pa.table({"name": name, "subject": entities, "predicate": pa.repeat("", len(name)), "object": aliases})
    return table.filter(np.all([test.to_numpy(zero_copy_only=False) for test in usable], axis=0))
