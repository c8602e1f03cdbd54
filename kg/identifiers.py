"""Ids: what the graph calls an entity besides its name, such as MESH:D003920 or Q42.

The store keeps one in its entity's record, as a row whose predicate is `ID`, which no triple can have. So an entity
that has nothing but ids is still a name. An id is no fact and no kind, and it is never looked for in a text.
"""

import pyarrow as pa

from kg.filters import filter_triples
from kg.records import ID


def rows(entities: pa.Array, ids: pa.Array) -> pa.Table:
    """Rows like filtered triples, cleaned, for the ids that aren't empty and whose entity's name is usable."""
    stated = pa.table({"subject": entities, "predicate": pa.repeat("id", len(ids)), "object": ids})
    usable, _ = filter_triples(stated, paper=False)
    return usable.set_column(usable.column_names.index("predicate"), "predicate", pa.repeat(ID, len(usable)))
