"""Gathering the names of a graph's ids, and the senses of its namesakes, before any unit reads its triples."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.chunks import Chunk
from pipeline.readers.graphs import names, namesakes
from pipeline.readers.graphs.files import GraphFile
from pipeline.readers.graphs.name_files import Names


def sampled_predicates(opened: dict[str, GraphFile]) -> list[str]:
    """Those at the start of each file of triples, as they are written."""
    return sorted(
        {
            record.cells[reader.columns[1]].strip()
            for table, layout, reader in opened.values()
            if layout in ("triples", "rdf", "conceptnet")
            for record in table.sample
            if len(record.cells) >= reader.width and record.line > reader.header_line
        }
    )


class Gathered(NamedTuple):
    tables: names.NameTables | None  # None if no file names anything.
    senses: str  # As `Reader.senses`.
    file_of_predicates: str | None  # A file of --kg-names that names the predicates, and so no entity.


def gather_names(opened: dict[str, GraphFile], chunks: dict[str, list[Chunk]], work: str) -> Gathered:
    given_first = sorted(opened, key=lambda path: not isinstance(opened[path].reader, Names))
    named = {path: opened[path].reader.names_in(chunks[path]) for path in given_first}
    tables, file_of_predicates = _tables(opened, named, work)
    about_entities = [path for path in given_first if path != file_of_predicates]
    senses = namesakes.senses_of(opened[path].reader.listings_in(chunks[path], named[path]) for path in about_entities)
    return Gathered(tables, "" if senses is None else names.write(work, [senses]), file_of_predicates)


def _tables(
    opened: dict[str, GraphFile], named: dict[str, list[pa.Table]], work: str
) -> tuple[names.NameTables | None, str | None]:
    found = {path: pa.concat_tables(tables) for path, tables in named.items() if sum(map(len, tables))}
    if not found:
        return None, None
    # Of several tables, the smallest that knows most of the predicates. Its ids may be the entities' numbers too.
    wanted = pa.array(sampled_predicates(opened), pa.string())
    fitting = [path for path in found if 2 * pc.is_in(wanted, found[path]["id"]).true_count > len(wanted)]
    if len(found) == 1 or not fitting:
        return names.NameTables(names.write(work, list(found.values())), ""), None
    of_predicates = found.pop(path := min(fitting, key=lambda path: len(found[path])))
    tables = names.NameTables(names.write(work, [*found.values(), of_predicates]), names.write(work, [of_predicates]))
    return tables, path if isinstance(opened[path].reader, Names) else None
