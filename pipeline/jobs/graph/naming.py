"""Gathering the names of a graph's ids, before any unit reads its triples."""

from dataclasses import replace

import pyarrow as pa

from pipeline.readers.chunks import Chunk
from pipeline.readers.formats import rdf
from pipeline.readers.graphs import names
from pipeline.readers.graphs.files import GraphFile


def gather_names(
    opened: dict[str, GraphFile], chunks: dict[str, list[Chunk]], work: str
) -> tuple[names.NameTables | None, str | None]:
    """None if no file names anything. Also the file that names the predicates, whose aliases are no entity's."""
    given_first = sorted(opened, key=lambda path: opened[path].layout.kind != "names")
    found = {path: table for path in given_first if (table := _names_in(opened[path], chunks[path]))}
    if not found:
        return None, None
    predicates = {
        record.cells[layout.columns[1]].strip()
        for table, layout in opened.values()
        if layout.kind == "triples"
        for record in table.sample
        if len(record.cells) >= layout.width and record.line > layout.header_line
    }
    place = names.names_predicates(list(found.values()), predicates)
    path = None if place is None else list(found)[place]
    return names.write(work, list(found.values()), place), path if path and opened[
        path
    ].layout.kind == "names" else None


def _names_in(file: GraphFile, chunks: list[Chunk]) -> pa.Table | None:
    layout = file.layout
    if isinstance(file.table.syntax, rdf.NTriples):
        chunks = [replace(chunk, syntax=rdf.NTriples(only_labels=True)) for chunk in chunks]
    if isinstance(file.table.syntax, rdf.NTriples | rdf.Document):
        return names.labels_in((chunk.records() for chunk in chunks), layout.languages or ())
    if layout.nodes:
        layout = replace(layout, kind="names", columns=layout.nodes)
    if layout.kind != "names":
        return None
    return pa.concat_tables(names.read(chunk.records(), layout)[0] for chunk in chunks)
