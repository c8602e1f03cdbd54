"""What a tagger's labelled rows teach its linker: the kinds that go with each type, and further names for ids."""

from collections import Counter
from typing import Any

import pyarrow as pa

from kg.entries import abbreviations
from kg.entries.linking_hints import DevSpan, LabelledName, LinkingHints
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.matches import matches_in, types_by_place
from training.tasks import kind_labels

_LEAST_SPANS = 10  # Of a type. Fewer can't show that the graph lacks that type.
_LEAST_SHARE = 0.05  # Of a type's spans, for a kind that goes with it.
_MOST_KINDS = 32
_MOST_DEV_SPANS = 3_000  # Each process that gives entries links them once.


def learn(graph_alone: GraphAlone) -> LinkingHints:
    kinds = {}
    names = []
    dev = []
    if graph_alone.has_labels:
        kinds = _kinds_of_types(graph_alone.train, graph_alone.source)
        names = _labelled_names(graph_alone.train)
    if graph_alone.settings.kind_labels:
        for kind, label in kind_labels.parse(graph_alone.settings.kind_labels):
            kinds.setdefault(label, []).append(kind)
    if "dev" in graph_alone.scored:
        dev = _dev_spans(graph_alone.scored["dev"])
    return LinkingHints(kinds, names, dev)


def _kinds_of_types(rows: pa.RecordBatch, source: str) -> dict[str, list[str]]:
    type_at = types_by_place(rows)
    totals = Counter(type_at.values())
    matches = matches_in(rows, source)
    counts = {type_: Counter[str]() for type_ in sorted(totals)}
    for index, place in enumerate(matches.places()):
        if place in type_at:
            counts[type_at[place]].update(kind for kind in matches.kinds[index].as_py() if ": " in kind)
    kinds_of_type = {}
    for type_, kind_counts in counts.items():
        if totals[type_] >= _LEAST_SPANS:
            commonest = kind_counts.most_common(_MOST_KINDS)
            kinds_of_type[type_] = [kind for kind, count in commonest if count > _LEAST_SHARE * totals[type_]]
    return kinds_of_type


def _labelled_names(rows: pa.RecordBatch) -> list[LabelledName]:
    """The words of the spans with one id, both with abbreviations spelt out and as written. Capitals don't count."""
    counts = Counter[tuple[str, str]]()
    first_seen: dict[tuple[str, str], tuple[str, str, str]] = {}
    for text, spans in _texts_with_linked_spans(rows):
        defined = abbreviations.defined_in(text)
        for span in spans:
            words = text[span["start"] : span["end"]]
            [id_] = span["ids"]
            for form in dict.fromkeys([abbreviations.spelt_out(words, defined), words]):
                counts[form.lower(), id_] += 1
                first_seen.setdefault((form.lower(), id_), (form, id_, span["type"]))
    return [LabelledName(*first_seen[key], times) for key, times in counts.most_common()]


def _dev_spans(rows: pa.RecordBatch) -> list[list[DevSpan]]:
    """The spans with one id, text by text. A text's repeats of a span are left out."""
    found = []
    count = 0
    for text, spans in _texts_with_linked_spans(rows):
        if count >= _MOST_DEV_SPANS:
            break
        defined = abbreviations.defined_in(text)
        distinct = set()
        for span in spans:
            words = abbreviations.spelt_out(text[span["start"] : span["end"]], defined)
            distinct.add(DevSpan(words, span["ids"][0], span["type"]))
        found.append(sorted(distinct))
        count += len(distinct)
    return found


def _texts_with_linked_spans(rows: pa.RecordBatch) -> list[tuple[str, list[dict[str, Any]]]]:
    """Each text that has spans with exactly one id, and those spans."""
    found = []
    for text, spans in zip(rows["text_a"].to_pylist(), rows["label"].to_pylist(), strict=True):
        linked = [span for span in spans if len(span.get("ids") or ()) == 1]
        if linked:
            found.append((text, linked))
    return found
