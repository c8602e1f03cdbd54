"""The layouts of RDF and ConceptNet, whose records `formats.rdf` describes."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean
from kg.support import console
from kg.support.ragged import Array
from pipeline.readers.chunks import Chunk
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs.names import NameTables, are_ids
from pipeline.readers.graphs.reader import ALIAS_PARTS, PARTS, Read, Reader
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings

_USUAL_LANGUAGES = ("zh", "", "en")


@dataclass(frozen=True)
class LinkedData(Reader):
    languages: tuple[str, ...] = ()  # Empty to keep all.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        rows = to_columns(records, self.width, range(self.width))
        written, keys = rows.columns[: len(PARTS)], rows.columns[len(rdf.NAMES) :]
        faults = self._by_language(rows.columns[len(PARTS) : len(rdf.NAMES)])
        is_label = mask(pc.equal(keys[1], rdf.LABEL)) if keys else np.zeros(len(rows), np.bool_)
        spelt, unnamed = tables.spell(written, keys) if tables else (written, is_label)
        faults |= {"unnamed_id": unnamed & ~is_label, "used_as_name": is_label}
        labels = pa.table([written[2], spelt[0]], ALIAS_PARTS).filter(is_label & ~faults["other_language"])
        iri_names = pa.table([written[0], spelt[0]], ALIAS_PARTS).filter(is_label & ~are_ids(written[0]))
        kept, dropped = np.ones(len(rows), np.bool_), Counter[str]()
        for reason, fault in faults.items():
            dropped[reason], kept = int(np.count_nonzero(kept & fault)), kept & ~fault
        return Read(rows.rejected, dropped, pa.table(spelt, PARTS).filter(kept), pa.concat_tables([labels, iri_names]))

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """RDF's labels: first those that spell their IRI, and then by language."""
        ranked = [self._labels(chunk) for chunk in chunks if not isinstance(chunk.syntax, rdf.ConceptNet)]
        return [pa.concat_tables(ranked).sort_by("rank").drop_columns("rank")] if ranked else []

    def _labels(self, chunk: Chunk) -> pa.Table:
        if isinstance(chunk.syntax, rdf.NTriples):
            chunk = replace(chunk, syntax=rdf.NTriples(only_labels=True))
        subject, _, label, _, language, key, predicate, _ = to_columns(chunk.records(), 8, range(8)).columns
        order, language = pa.array(self.languages or _USUAL_LANGUAGES, pa.string()), pc.utf8_lower(language)
        main_language = pc.replace_substring_regex(language, "-.*", "")
        rank = pc.coalesce(pc.index_in(language, order), pc.index_in(main_language, order), len(order)).to_numpy()
        spells_iri = mask(pc.equal(pc.replace_substring(subject, "_", " "), label))
        rank = np.where(spells_iri & ((rank < len(order)) | (not self.languages)), -1, rank)
        table = pa.table({"id": key, "name": clean(label), "rank": rank})
        return table.filter(pc.and_(pc.equal(predicate, rdf.LABEL), pc.not_equal(table["name"], "")))

    def _by_language(self, columns: list[pa.Array]) -> dict[str, Array]:
        columns = [pc.utf8_lower(column) for column in columns]

        def either_is(*codes: str) -> Array:
            return np.any([mask(pc.is_in(column, pa.array(codes, pa.string()))) for column in columns], axis=0)

        seen = {code for column in columns for code in pc.unique(column).to_pylist()} - {""}
        # zh takes zh-Hans too.
        others = [code for code in seen if self.languages and {code, code.split("-")[0]}.isdisjoint(self.languages)]
        nameless = either_is(rdf.BLANK_NODE, rdf.LINK)
        return {"blank_node_or_link": nameless, "schema": either_is(rdf.SCHEMA), "other_language": either_is(*others)}


def reader(table: Table, settings: GraphSettings) -> LinkedData:
    languages = tuple(code.strip().lower() for code in (settings.kg_language or "").split(",") if code.strip())
    if isinstance(table.syntax, rdf.ConceptNet) and not languages:
        console.warn(f"{table.path} is loaded in all its languages. Choose with --kg-language, such as zh or zh,en.")
    return LinkedData(table.width, (0, 1, 2), languages=languages)
