"""The layouts of RDF and ConceptNet, whose records `formats.rdf` describes."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean
from kg.ragged import Array
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs import columns, names, triples
from pipeline.readers.graphs.names import NameTables, are_ids
from pipeline.readers.graphs.reader import ALIAS_PARTS, ID_PARTS, PARTS, GraphRows, Reader, Role
from pipeline.readers.tables import Chunk, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_USUAL_LANGUAGES = ("zh", "", "en")
_SYNONYMS = "#hasExactSynonym$|/skos/core#hiddenLabel$|/IAO_0000118$|//schema.org/alternateName$"
_METADATA = "/oboInOwl#(hasDbXref|inSubset|created_by|creation_date)$|/skos/core#[a-z]+Match$"
# Beside the labels, the table of names holds two kinds of note, each under a prefix and a key.
_STATUS = "status:"  # Why a subject is no entity: it is `obsolete`, or part of the `schema`.
_LANGUAGE = "language:"  # The language of a SKOS-XL label.


class _Statements(NamedTuple):
    """The columns of RDF's records, in the order of `rdf.NAMES` and `rdf.KEYS`."""

    subject: pa.Array
    predicate: pa.Array
    object: pa.Array
    subject_language: pa.Array
    object_language: pa.Array
    subject_key: pa.Array
    predicate_key: pa.Array
    object_key: pa.Array


@dataclass(frozen=True)
class LinkedData(Reader):
    languages: tuple[str, ...] = ()  # The languages to keep. With none, all are kept.
    predicates: tuple[str, ...] = ()  # The keys of those in the file's sample. Their labels are no entities' names.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        rows = to_columns(records, self.width, range(self.width))
        if self.width > len(rdf.NAMES):
            return self._read_rdf(rows, tables)
        subjects, predicates, objects, *languages = rows.columns
        kept, dropped = _kept(self._faults_by_language(languages))
        return GraphRows(rows.rejected, dropped, pa.table([subjects, predicates, objects], PARTS).filter(kept))

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """RDF's labels, first those that spell their IRI and then by language, and the notes that go with them."""
        by_chunk = [self._labels(chunk) for chunk in chunks if not isinstance(chunk.syntax, rdf.ConceptNet)]
        if not by_chunk:
            return []
        labels, label_nodes = (pa.concat_tables(tables) for tables in zip(*by_chunk, strict=True))
        places = pc.index_in(label_nodes["node"], labels["id"].combine_chunks())
        through_nodes = labels.take(places).set_column(0, "id", label_nodes["id"]).filter(places.is_valid())
        return [pa.concat_tables([labels, through_nodes]).sort_by("rank").drop_columns("rank")]

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        """Each entity under its best label."""
        tables = []
        for table in named:
            best = table.group_by("id", use_threads=False).aggregate([("name", "first")])
            ids = best["id"].combine_chunks()
            has_status = pc.is_in(_prefixed(_STATUS, ids), ids)
            is_note = pc.match_substring_regex(ids, f"^({_STATUS}|{_LANGUAGE})")
            is_predicate = pc.is_in(ids, pa.array(self.predicates, pa.string()))
            is_entity = ~(mask(has_status) | mask(is_note) | mask(is_predicate))
            tables.append(names.listings(ids, best["name_first"].combine_chunks()).filter(is_entity))
        return tables

    def _read_rdf(self, rows: ParsedRows, tables: NameTables | None) -> GraphRows:
        cells = _Statements(*rows.columns)
        if tables:
            cells = _with_plain_labels(cells, tables)
        written = [cells.subject, cells.predicate, cells.object]
        keys = list(map(_label_keys, written, [cells.subject_key, cells.predicate_key, cells.object_key]))
        subject_keys = keys[0]

        subjects = cells.subject
        status = pa.nulls(len(rows), pa.string())
        if tables:
            subjects = pc.coalesce(tables.look_up(subject_keys), tables.look_up(cells.subject), cells.subject)
            status = tables.look_up(_prefixed(_STATUS, subject_keys))
        subjects = self.with_senses(subjects, [subject_keys, cells.subject])
        is_predicate_or_blank = mask(pc.is_in(subject_keys, pa.array([*self.predicates, "_:"])))
        is_entity = mask(status.is_null()) & ~is_predicate_or_blank
        is_label = mask(pc.equal(cells.predicate_key, rdf.LABEL))

        faults = self._faults_by_language([cells.subject_language, cells.object_language])
        faults["schema"] = faults["schema"] | ~is_entity
        faults["used_as_name"] = is_label
        faults["obsolete"] = mask(pc.equal(status, "obsolete").fill_null(False))
        faults["metadata"] = mask(pc.match_substring_regex(cells.predicate_key, _METADATA))
        kept, dropped = _kept(faults)
        kept_parts = [part.filter(kept) for part in written]
        kept_keys = [key.filter(kept) for key in keys]
        roles = _roles(cells, has_names=bool(tables))
        stated = self.sort_out(rows, kept_parts, roles[kept], tables, dropped, kept_keys)

        # A labelled entity also answers to its other labels, and to the end of its IRI, which is a name or else an id.
        is_entity_label = is_label & is_entity
        is_wanted_label = is_entity_label & ~faults["other_language"]
        ends_in_id = are_ids(cells.subject)
        aliases = [
            stated.aliases,
            pa.table([cells.object, subjects], ALIAS_PARTS).filter(is_wanted_label),
            pa.table([cells.subject, subjects], ALIAS_PARTS).filter(is_entity_label & ~ends_in_id),
        ]
        iris = pc.replace_substring_regex(cells.subject_key, "^file:///", "")
        ids = [
            _distinct_ids(subjects, iris, is_wanted_label | kept),
            _distinct_ids(subjects, cells.subject, is_wanted_label & ends_in_id),
            stated.ids,
        ]
        return stated._replace(aliases=pa.concat_tables(aliases), ids=pa.concat_tables(ids))

    def _faults_by_language(self, languages: list[pa.Array]) -> dict[str, Array]:
        """The rows that each reason drops, from the `languages` of their subjects and objects."""
        languages = [pc.utf8_lower(column) for column in languages]

        def either_is(*codes: str) -> Array:
            wanted = pa.array(codes, pa.string())
            return np.any([mask(pc.is_in(column, wanted)) for column in languages], axis=0)

        seen = {code for column in languages for code in pc.unique(column).to_pylist()}
        unwanted = [code for code in seen if code and not self._keeps_language(code)]
        return {
            "blank_node_or_link": either_is(rdf.BLANK_NODE, rdf.LINK),
            "schema": either_is(rdf.SCHEMA, rdf.LABEL_NODE),
            "other_language": either_is(*unwanted),
        }

    def _keeps_language(self, code: str) -> bool:
        main_language = code.split("-")[0]  # zh takes zh-Hans too.
        return not self.languages or code in self.languages or main_language in self.languages

    def _labels(self, chunk: Chunk) -> tuple[pa.Table, pa.Table]:
        """Ids with names and ranks; and ids with the SKOS-XL `node` that holds their name."""
        if isinstance(chunk.syntax, rdf.NTriples):
            chunk = replace(chunk, syntax=rdf.NTriples(only_labels=True))
        width = len(_Statements._fields)
        cells = _Statements(*to_columns(chunk.records(), width, range(width)).columns)
        keys = _label_keys(cells.subject, cells.subject_key)
        languages = pc.utf8_lower(cells.object_language)
        ranks = self._label_ranks(cells, languages)
        labels = clean(cells.object)

        def ranked(prefix: str, values: pa.Array, chosen: pa.Array) -> pa.Table:
            return pa.table({"id": _prefixed(prefix, keys), "name": values, "rank": ranks}).filter(chosen)

        is_label = pc.and_(pc.equal(cells.predicate_key, rdf.LABEL), pc.not_equal(labels, ""))
        is_label_node = pc.equal(cells.subject_language, rdf.LABEL_NODE)
        is_true = pc.is_in(labels, pa.array(["true", "1"]))
        is_obsolete = pc.and_(pc.ends_with(cells.predicate_key, rdf.DEPRECATED), is_true)
        states_type = pc.ends_with(cells.predicate_key, "#type")
        is_schema = pc.and_(states_type, pc.match_substring_regex(cells.object_key, rdf.NO_ENTITIES))
        is_no_entity = pc.or_(pc.or_(is_obsolete, is_schema), is_label_node)
        found = [
            ranked("", labels, is_label),
            ranked(_STATUS, pc.if_else(is_obsolete, "obsolete", "schema"), is_no_entity),
            ranked(_LANGUAGE, languages, is_label_node),
        ]
        leads_to_name = pc.ends_with(cells.predicate_key, rdf.XL_NAME)
        label_nodes = pa.table({"id": keys, "node": cells.object_key}).filter(leads_to_name)
        return pa.concat_tables(found), label_nodes

    def _label_ranks(self, cells: _Statements, languages: pa.Array) -> Array:
        """Each label's place in the order of languages, or -1 if it spells its IRI in a language that is kept."""
        order = pa.array(self.languages or _USUAL_LANGUAGES, pa.string())
        main_languages = pc.replace_substring_regex(languages, "-.*", "")
        ranks = pc.coalesce(pc.index_in(languages, order), pc.index_in(main_languages, order), len(order)).to_numpy()
        is_best = mask(pc.equal(pc.replace_substring(cells.subject, "_", " "), cells.object))
        if self.languages:
            is_best = is_best & (ranks < len(order))
        return np.where(is_best, -1, ranks)


def is_rdf(table: Table) -> bool:
    return isinstance(table.syntax, rdf.NTriples | rdf.Document)


def is_conceptnet(table: Table) -> bool:
    return isinstance(table.syntax, rdf.ConceptNet)


def reader(table: Table, settings: GraphSettings) -> LinkedData:
    codes = (settings.kg_language or "").split(",")
    languages = tuple(code.strip().lower() for code in codes if code.strip())
    if is_conceptnet(table) and not languages:
        console.warn(f"{table.path} is loaded in all its languages. Choose with --kg-language, such as zh or zh,en.")
    sample = [pa.array(column, pa.string()) for column in columns.sampled(table, 0, table.width)]
    predicates = set()
    if is_rdf(table):
        cells = _Statements(*sample)
        predicates = set(_label_keys(cells.predicate, cells.predicate_key).to_pylist())
    return LinkedData(table.width, (0, 1, 2), languages=languages, predicates=tuple(sorted(predicates)))


def _with_plain_labels(cells: _Statements, tables: NameTables) -> _Statements:
    """Each statement that leads to a SKOS-XL label, as the plain SKOS statement that has the label's text."""
    leads_to_label = pc.match_substring_regex(cells.predicate_key, rdf.XL_LABEL)
    if not leads_to_label.true_count:
        return cells
    text = pc.if_else(leads_to_label, tables.look_up(cells.object_key), None)
    has_text = text.is_valid()
    noted_language = tables.look_up(_prefixed(_LANGUAGE, cells.object_key)).fill_null("")
    label_language = pc.if_else(has_text, noted_language, rdf.LINK)
    plain_key = pc.if_else(pc.ends_with(cells.predicate_key, rdf.XL_NAME), rdf.LABEL, "/skos/core#hiddenLabel")
    return cells._replace(
        object=pc.coalesce(text, cells.object),
        object_language=pc.if_else(leads_to_label, label_language, cells.object_language),
        predicate_key=pc.if_else(has_text, plain_key, cells.predicate_key),
        object_key=pc.if_else(has_text, "", cells.object_key),
    )


def _label_keys(written: pa.Array, iris: pa.Array) -> pa.Array:
    """The keys by which terms' labels are found: their IRIs, or else Wikidata's ids.

    A property of Wikidata's has several IRIs, and only one has the label.
    """
    is_wikidata_id = pc.and_(pc.match_substring_regex(written, r"^[QPL]\d+$"), pc.not_equal(iris, ""))
    return pc.if_else(is_wikidata_id, written, iris)


def _prefixed(prefix: str, keys: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, keys, "")


def _roles(cells: _Statements, has_names: bool) -> Array:
    roles = triples.roles_of(cells.predicate, cells.object, has_names)
    is_literal = mask(pc.equal(cells.object_key, ""))
    roles[(roles == Role.ID) & ~is_literal] = Role.VALUE
    is_synonym = mask(pc.match_substring_regex(cells.predicate_key, _SYNONYMS))
    roles[is_synonym] = Role.ALIAS
    return roles


def _kept(faults: dict[str, Array]) -> tuple[Array, Counter[str]]:
    """The rows that have no fault, and the number of the others by the first fault that each has."""
    kept = np.ones(len(faults["schema"]), np.bool_)
    dropped = Counter[str]()
    for reason, fault in faults.items():
        dropped[reason] = int(np.count_nonzero(kept & fault))
        kept &= ~fault
    return kept, dropped


def _distinct_ids(entities: pa.Array, ids: pa.Array, chosen: Array) -> pa.Table:
    table = pa.table([entities, ids], ID_PARTS).filter(chosen)
    return table.group_by(ID_PARTS, use_threads=False).aggregate([])
