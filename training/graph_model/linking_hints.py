"""What a tagger's train rows teach its linker: the kinds that go with each type, and further names for ids."""

from collections import Counter

import pyarrow as pa

from kg.entries import abbreviations
from kg.entries.linking_hints import DevSpan, LabelledName, LinkingHints
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.matches import matches_in
from training.tasks import kind_labels

_LEAST_SPANS = 10  # Of a type. Fewer can't show that the graph lacks that type.
_LEAST_SHARE, _MOST_KINDS = 0.05, 32
_MOST_DEV_SPANS = 3_000  # Each process that gives entries links them once.


def learn(baseline: GraphAlone) -> LinkingHints:
    kinds = _kinds_of_types(baseline.train, baseline.source) if baseline.has_labels else {}
    for kind, label in kind_labels.parse(given) if (given := baseline.settings.kind_labels) else ():
        kinds.setdefault(label, []).append(kind)
    dev = _dev_spans(baseline.scored["dev"]) if "dev" in baseline.scored else []
    return LinkingHints(kinds, _names(baseline.train) if baseline.has_labels else [], dev)


def _dev_spans(rows: pa.RecordBatch) -> list[list[DevSpan]]:
    """Those with one id, text by text. A text's repeats of a span are left out."""
    found: list[list[DevSpan]] = []
    count = 0
    for text, spans in zip(rows["text_a"].to_pylist(), rows["label"].to_pylist(), strict=True):
        linked = [span for span in spans if len(span.get("ids") or ()) == 1]
        if linked and count < _MOST_DEV_SPANS:
            defined = abbreviations.defined_in(text)
            words = [abbreviations.spelt_out(text[span["start"] : span["end"]], defined) for span in linked]
            of_text = {DevSpan(each, span["ids"][0], span["type"]) for each, span in zip(words, linked, strict=True)}
            found.append(sorted(of_text))
            count += len(of_text)
    return found


def _kinds_of_types(rows: pa.RecordBatch, source: str) -> dict[str, list[str]]:
    spans = enumerate(rows["label"].to_pylist())
    type_at = {(row, span["start"], span["end"]): span["type"] for row, found in spans for span in found}
    totals, matches = Counter(type_at.values()), matches_in(rows, source)
    counts = {type_: Counter[str]() for type_ in sorted(totals)}
    places = zip(matches.row.tolist(), matches.start.tolist(), matches.end.tolist(), strict=True)
    for index, place in enumerate(places):
        if place in type_at:
            counts[type_at[place]].update(kind for kind in matches.kinds[index].as_py() if ": " in kind)
    return {
        type_: [kind for kind, count in of_type.most_common(_MOST_KINDS) if count > _LEAST_SHARE * totals[type_]]
        for type_, of_type in counts.items()
        if totals[type_] >= _LEAST_SPANS
    }


def _names(rows: pa.RecordBatch) -> list[LabelledName]:
    """Of the spans with one id, each with its abbreviations spelt out and as it is written. Capitals don't count."""
    counts, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], tuple[str, str, str]]()
    for text, spans in zip(rows["text_a"].to_pylist(), rows["label"].to_pylist(), strict=True):
        linked = [span for span in spans if len(span.get("ids") or ()) == 1]
        defined = abbreviations.defined_in(text) if linked else {}
        for span in linked:
            words, [id_] = text[span["start"] : span["end"]], span["ids"]
            for form in dict.fromkeys([abbreviations.spelt_out(words, defined), words]):
                counts[form.lower(), id_] += 1
                firsts.setdefault((form.lower(), id_), (form, id_, span["type"]))
    return [LabelledName(*firsts[key], times) for key, times in counts.most_common()]
