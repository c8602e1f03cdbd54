"""A graph's triples and aliases, from a file's records."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.support import console
from kg.support.ragged import Array
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, Rejected, is_blank, mask, to_columns
from pipeline.readers.graphs import names, wide
from pipeline.readers.graphs.layout import ALIAS_PARTS, PARTS, GraphLayout

QUOTED = r"""^\s*[(\[]?\s*["'](.*)["']\s*[)\]]?,?\s*$"""
_GIVE_NAMES = "Give the tables of their names with --kg-names"
_EXPORT = "docs/inputs.md says what to export from each tool"
# Of the parts that it is tried on: what most cells of a misread graph look like, what that is, and the way out.
_SIGNS = (
    (PARTS[:2], names.ID, "ids, not names", _GIVE_NAMES),
    (PARTS[2:], r"Q\d+|/m/\w+", "ids, not names", _GIVE_NAMES),
    (PARTS, r"""["'<(\[{].*["'>)\]}]( \.)?|[(\[]["':].*""", "still in quotes or brackets", _EXPORT),
    (PARTS[:1], r"[A-Za-z]{0,9}:\S+", "IRIs, not names", f"Save the graph as Turtle or N-Triples. Or: {_GIVE_NAMES}"),
)


class Read(NamedTuple):
    """`dropped` counts the rows that are left out, by reason, beside the `malformed` ones."""

    triples: pa.Table
    aliases: pa.Table
    malformed: list[Rejected]
    dropped: Counter[str]


def read(records: ParsedRows, layout: GraphLayout, tables: names.NameTables | None = None) -> Read:
    no_triples, no_aliases = (_table([pa.array([], pa.string())] * len(some), some) for some in (PARTS, ALIAS_PARTS))
    if layout.kind == "names":
        _, aliases, records = names.read(records, layout)
        return Read(no_triples, aliases, records.rejected, Counter())
    records = layout.below_header(records)
    if layout.kind == "wide":
        triples, malformed, dropped = wide.read(records, layout)
        columns = [column.combine_chunks() for column in triples.columns]
    else:
        rows = to_columns(records, layout.width, layout.columns if layout.languages is None else range(layout.width))
        rows = rows.only(~is_blank(rows.columns[1])) if layout.nodes else rows
        columns, malformed, dropped = rows.columns, rows.rejected, Counter()
    if layout.kind == "aliases":
        return Read(no_triples, _table(columns, ALIAS_PARTS), malformed, dropped)
    if layout.quoted:
        columns = [pc.replace_substring_regex(column, QUOTED, r"\1") for column in columns]
    written, keys = columns[: len(PARTS)], columns[len(rdf.NAMES) :]
    faults = {} if layout.languages is None else _by_language(columns[len(PARTS) : len(rdf.NAMES)], layout.languages)
    spelt, aliases = written, no_aliases
    if tables:
        spelt, faults["unnamed_id"] = _named(written, keys, tables)
    if keys:
        is_label = mask(pc.equal(keys[1], rdf.LABEL))
        faults["used_as_name"], faults["unnamed_id"] = is_label, faults.get("unnamed_id", is_label) & ~is_label
        labels, own = is_label & ~faults["other_language"], is_label & ~_matches(written[0], names.ID)
        pairs = (_table([written[at], spelt[0]], ALIAS_PARTS).filter(some) for at, some in ((2, labels), (0, own)))
        aliases = pa.concat_tables(pairs)
    kept = np.ones(len(written[0]), np.bool_)
    for reason, fault in faults.items():
        dropped[reason], kept = int(np.count_nonzero(kept & fault)), kept & ~fault
    triples = _table(spelt, PARTS)
    return Read(triples if kept.all() else triples.filter(kept), aliases, malformed, +dropped)


def shown(triples: pa.Table) -> str:
    return " | ".join(console.shorten(triples[part][0].as_py(), 40) for part in PARTS) if len(triples) else ""


def doubt(triples: pa.Table) -> str:
    """Why these triples can't be what the user meant, if they can't."""
    some = triples.take(np.arange(0, len(triples), 1 + len(triples) // 200)).to_pydict()
    for parts, sign, what, advice in _SIGNS:
        for part in parts:
            if sum(bool(re.fullmatch(sign, cell.strip())) for cell in some[part]) > 0.6 * len(some[part]):
                return f"{part}s are {what}. The first triple was read as: {shown(triples)}\n{advice}."
    return ""


def _table(columns: list[pa.Array], parts: tuple[str, ...]) -> pa.Table:
    return pa.table(columns, names=parts)


def _matches(cells: pa.Array, pattern: str) -> Array:
    return mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def _by_language(columns: list[pa.Array], wanted: tuple[str, ...]) -> dict[str, Array]:
    columns = [pc.utf8_lower(column) for column in columns]

    def either_is(*codes: str) -> Array:
        return np.any([mask(pc.is_in(column, pa.array(codes, pa.string()))) for column in columns], axis=0)

    seen = {code for column in columns for code in pc.unique(column).to_pylist()} - {""}
    # zh takes zh-Hans too.
    others = [code for code in seen if wanted and {code, code.split("-")[0]}.isdisjoint(wanted)]
    nameless = either_is(rdf.BLANK_NODE, rdf.LINK)
    return {"blank_node_or_link": nameless, "schema": either_is(rdf.SCHEMA), "other_language": either_is(*others)}


def _named(written: list[pa.Array], keys: list[pa.Array], tables: names.NameTables) -> tuple[list[pa.Array], Array]:
    """With names for ids; and the rows in which an id of the subject's pattern has none. A literal has no key."""
    found = []
    for at, (part, cells) in enumerate(zip(PARTS, written, strict=True)):
        own = names.named(tables, part, pc.utf8_trim_whitespace(cells))
        if keys:
            own = pc.if_else(pc.equal(keys[at], ""), None, pc.coalesce(names.named(tables, part, keys[at]), own))
        found.append(own)
    subject, object_ = (pc.replace_substring_regex(written[at], r"\d\w*$", "0") for at in (0, 2))
    alike = _matches(written[0], names.ID) & mask(pc.equal(subject, object_))
    unnamed = alike & (mask(found[0].is_null()) != mask(found[2].is_null()))
    return list(map(pc.coalesce, found, written)), unnamed
