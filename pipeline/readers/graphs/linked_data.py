"""The layouts of RDF and ConceptNet, whose records `formats.rdf` describes."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean
from kg.ragged import Array
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs import columns, names, triples
from pipeline.readers.graphs.names import NameTables, are_ids
from pipeline.readers.graphs.reader import ALIAS_PARTS, ID_PARTS, PARTS, Read, Reader, Role
from pipeline.readers.tables import Chunk, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_USUAL_LANGUAGES = ("zh", "", "en")
_SYNONYMS = "#hasExactSynonym$|/skos/core#hiddenLabel$|/IAO_0000118$|//schema.org/alternateName$"
_METADATA = "/oboInOwl#(hasDbXref|inSubset|created_by|creation_date)$|/skos/core#[a-z]+Match$"
_STATUS = "status:"  # Before a key, to look up why its subject is no entity: it is `obsolete`, or part of the `schema`.
_LANGUAGE = "language:"  # Before the key of a SKOS-XL label, to look up its language.


@dataclass(frozen=True)
class LinkedData(Reader):
    languages: tuple[str, ...] = ()  # Empty to keep all.
    predicates: tuple[str, ...] = ()  # The keys of those in the file's sample. Their labels are no entities' names.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        rows = to_columns(records, self.width, range(self.width))
        if tables and self.width > len(rdf.NAMES):
            rows = replace(rows, columns=_with_plain_labels(rows.columns, tables))
        written, iris = rows.columns[: len(PARTS)], rows.columns[len(rdf.NAMES) :]
        faults = self._by_language(rows.columns[len(PARTS) : len(rdf.NAMES)])
        if not iris:
            kept, dropped = _kept(faults)
            return Read(rows.rejected, dropped, pa.table(written, PARTS).filter(kept))
        keys = [_key(name, iri) for name, iri in zip(written, iris, strict=True)]
        subjects = (
            pc.coalesce(tables.look_up(keys[0]), tables.look_up(written[0]), written[0]) if tables else written[0]
        )
        subjects = self.with_senses(subjects, [keys[0], written[0]])
        status = (
            tables.look_up(pc.binary_join_element_wise(_STATUS, keys[0], ""))
            if tables
            else pa.nulls(len(rows), pa.string())
        )
        is_obsolete = mask(pc.equal(status, "obsolete").fill_null(False))
        is_entity = mask(status.is_null()) & ~mask(pc.is_in(keys[0], pa.array([*self.predicates, "_:"])))
        is_label, roles = mask(pc.equal(iris[1], rdf.LABEL)), triples.roles_of(written[1], written[2], bool(tables))
        roles[(roles == Role.ID) & ~mask(pc.equal(iris[2], ""))] = Role.VALUE  # An id is a literal.
        roles[mask(pc.match_substring_regex(iris[1], _SYNONYMS))] = Role.ALIAS
        faults |= {"used_as_name": is_label, "obsolete": is_obsolete, "schema": faults["schema"] | ~is_entity}
        faults["metadata"] = mask(pc.match_substring_regex(iris[1], _METADATA))
        kept, dropped = _kept(faults)
        read = self.sort_out(
            rows, [part.filter(kept) for part in written], roles[kept], tables, dropped, [k.filter(kept) for k in keys]
        )
        # A labelled entity also answers to its other labels, and to the end of its IRI, which is a name or else an id.
        is_label &= is_entity
        is_named, is_id = is_label & ~faults["other_language"], are_ids(written[0])
        aliases = [
            pa.table([names, subjects], ALIAS_PARTS).filter(chosen)
            for names, chosen in ((written[2], is_named), (written[0], is_label & ~is_id))
        ]
        absolute = pc.replace_substring_regex(iris[0], "^file:///", "")
        ids = [
            pa.table([subjects, spelling], ID_PARTS).filter(chosen).group_by(ID_PARTS, use_threads=False).aggregate([])
            for spelling, chosen in ((absolute, is_named | kept), (written[0], is_named & is_id))
        ]
        return read._replace(aliases=pa.concat_tables([read.aliases, *aliases]), ids=pa.concat_tables([*ids, read.ids]))

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """RDF's labels: first those that spell their IRI, and then by language. Also each subject's `_STATUS`."""
        ranked = [self._labels(chunk) for chunk in chunks if not isinstance(chunk.syntax, rdf.ConceptNet)]
        if not ranked:
            return []
        labels, label_nodes = (pa.concat_tables(tables) for tables in zip(*ranked, strict=True))
        at = pc.index_in(label_nodes["node"], labels["id"].combine_chunks())
        by_node = labels.take(at).set_column(0, "id", label_nodes["id"]).filter(at.is_valid())
        return [pa.concat_tables([labels, by_node]).sort_by("rank").drop_columns("rank")]

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        """Each entity under its best label."""
        tables = []
        for table in named:
            best = table.group_by("id", use_threads=False).aggregate([("name", "first")])
            ids = best["id"].combine_chunks()
            has_status = pc.is_in(pc.binary_join_element_wise(_STATUS, ids, ""), ids)
            is_note = pc.match_substring_regex(ids, f"^({_STATUS}|{_LANGUAGE})")
            is_predicate = pc.is_in(ids, pa.array(self.predicates, pa.string()))
            is_entity = ~(mask(has_status) | mask(is_note) | mask(is_predicate))
            tables.append(names.listings(ids, best["name_first"].combine_chunks()).filter(is_entity))
        return tables

    def _labels(self, chunk: Chunk) -> tuple[pa.Table, pa.Table]:
        """Ids with names and ranks; and ids with the SKOS-XL `node` that holds their name."""
        if isinstance(chunk.syntax, rdf.NTriples):
            chunk = replace(chunk, syntax=rdf.NTriples(only_labels=True))
        subject, _, label, role, language, iri, predicate, target = to_columns(chunk.records(), 8, range(8)).columns
        order, language = pa.array(self.languages or _USUAL_LANGUAGES, pa.string()), pc.utf8_lower(language)
        main_language = pc.replace_substring_regex(language, "-.*", "")
        rank = pc.coalesce(pc.index_in(language, order), pc.index_in(main_language, order), len(order)).to_numpy()
        spells_iri = mask(pc.equal(pc.replace_substring(subject, "_", " "), label))
        rank = np.where(spells_iri & ((rank < len(order)) | (not self.languages)), -1, rank)
        key = _key(subject, iri)

        def rows(prefix: str, values: pa.Array, chosen: pa.Array) -> pa.Table:
            ids = pc.binary_join_element_wise(prefix, key, "")
            return pa.table({"id": ids, "name": values, "rank": rank}).filter(chosen)

        label, is_label_node = clean(label), pc.equal(role, rdf.LABEL_NODE)
        is_obsolete = pc.and_(pc.ends_with(predicate, rdf.DEPRECATED), pc.is_in(label, pa.array(["true", "1"])))
        is_schema = pc.and_(pc.ends_with(predicate, "#type"), pc.match_substring_regex(target, rdf.NO_ENTITIES))
        is_no_entity = pc.or_(pc.or_(is_obsolete, is_schema), is_label_node)
        found = [
            rows("", label, pc.and_(pc.equal(predicate, rdf.LABEL), pc.not_equal(label, ""))),
            rows(_STATUS, pc.if_else(is_obsolete, "obsolete", "schema"), is_no_entity),
            rows(_LANGUAGE, language, is_label_node),
        ]
        label_nodes = pa.table({"id": key, "node": target}).filter(pc.ends_with(predicate, rdf.XL_NAME))
        return pa.concat_tables(found), label_nodes

    def _by_language(self, languages: list[pa.Array]) -> dict[str, Array]:
        languages = [pc.utf8_lower(column) for column in languages]

        def either_is(*codes: str) -> Array:
            return np.any([mask(pc.is_in(column, pa.array(codes, pa.string()))) for column in languages], axis=0)

        seen = {code for column in languages for code in pc.unique(column).to_pylist()} - {""}
        # zh takes zh-Hans too.
        others = [code for code in seen if self.languages and {code, code.split("-")[0]}.isdisjoint(self.languages)]
        nameless = either_is(rdf.BLANK_NODE, rdf.LINK)
        return {
            "blank_node_or_link": nameless,
            "schema": either_is(rdf.SCHEMA, rdf.LABEL_NODE),
            "other_language": either_is(*others),
        }


def _with_plain_labels(cells: list[pa.Array], tables: NameTables) -> list[pa.Array]:
    """Each statement that leads to a SKOS-XL label, as the plain SKOS statement that has the label's text."""
    subject, predicate, object_, subject_language, language, subject_key, predicate_key, object_key = cells
    leads_to_label = pc.match_substring_regex(predicate_key, rdf.XL_LABEL)
    if not leads_to_label.true_count:
        return cells
    text = pc.if_else(leads_to_label, tables.look_up(object_key), None)
    its_language = tables.look_up(pc.binary_join_element_wise(_LANGUAGE, object_key, "")).fill_null("")
    plain_key = pc.if_else(pc.ends_with(predicate_key, rdf.XL_NAME), rdf.LABEL, "/skos/core#hiddenLabel")
    return [
        subject,
        predicate,
        pc.coalesce(text, object_),
        subject_language,
        pc.if_else(leads_to_label, pc.if_else(text.is_valid(), its_language, rdf.LINK), language),
        subject_key,
        pc.if_else(text.is_valid(), plain_key, predicate_key),
        pc.if_else(text.is_valid(), "", object_key),
    ]


def _key(names: pa.Array, iris: pa.Array) -> pa.Array:
    """By which a term's label is found. A property of Wikidata's has several IRIs, and only one has the label."""
    return pc.if_else(pc.and_(pc.match_substring_regex(names, r"^[QPL]\d+$"), pc.not_equal(iris, "")), names, iris)


def _kept(faults: dict[str, Array]) -> tuple[Array, Counter[str]]:
    """The rows with no fault, and the others' number by their first."""
    kept, dropped = np.ones(len(faults["schema"]), np.bool_), Counter[str]()
    for reason, fault in faults.items():
        dropped[reason], kept = int(np.count_nonzero(kept & fault)), kept & ~fault
    return kept, dropped


def reader(table: Table, settings: GraphSettings) -> LinkedData:
    languages = tuple(code.strip().lower() for code in (settings.kg_language or "").split(",") if code.strip())
    if isinstance(table.syntax, rdf.ConceptNet) and not languages:
        console.warn(f"{table.path} is loaded in all its languages. Choose with --kg-language, such as zh or zh,en.")
    cells = [pa.array(column, pa.string()) for column in columns.sampled(table, 0, table.width)]
    predicates = sorted(set(_key(cells[1], cells[6]).to_pylist())) if table.width > len(rdf.NAMES) else ()
    return LinkedData(table.width, (0, 1, 2), languages=languages, predicates=tuple(predicates))
