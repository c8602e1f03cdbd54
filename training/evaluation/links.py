"""How well a run ties spans to entries, where the gold spans have ids."""

from collections import Counter, defaultdict
from typing import Any

from kg.entries.linker import has_id
from training.evaluation.scoring import Scored
from training.prediction.loaded import LoadedRun
from training.tasks.metrics import precision_recall_f1

_SHOWN_MISTAKES = 20


def score(run: LoadedRun, scored: Scored) -> dict[str, Any] | None:
    """None if there is nothing to score. A gold span with no id, or with several, counts for neither side."""
    golds = scored.rows["label"].to_pylist() if scored.task.per_token else []
    if not run.linker or not any(span.get("ids") for gold in golds for span in gold):
        return None
    texts, found = scored.rows["text_a"], [decision.label for decision in scored.decisions]
    seen, counts = {name.words.lower() for name in run.linker.lessons.names}, defaultdict[str, Counter[str]](Counter)
    wrong, left_out = Counter[tuple[str, str, str, str | None]](), 0
    rows = zip(texts.to_pylist(), golds, run.entries(texts, golds), found, run.entries(texts, found), strict=True)
    for text, gold, gold_links, entities, links in rows:
        ids: dict[tuple[int, int, str], list[str]] = {_place(span): span["ids"] or [] for span in gold}
        for span, link in zip(gold, gold_links, strict=True):
            if len(own := ids[_place(span)]) != 1:
                left_out += 1
                continue
            words, right = text[span["start"] : span["end"]].lower(), has_id(link, own[0])
            is_new = words not in seen
            counts[span["type"]].update(
                spans=1, given=bool(link), right=right, unseen=is_new, unseen_right=right and is_new
            )
            wrong[span["type"], words, own[0], link["name"] if link else None] += not right
        for entity, link in zip(entities, links, strict=True):
            if link and len(own := ids.get(_place(entity), [""])) == 1:
                counts[entity["type"]].update(linked=1, both_right=bool(own[0]) and has_id(link, own[0]))
    # A type that the graph lacks altogether would fill the list.
    mistakes = [(key[1:], n) for key, n in (+wrong).most_common() if counts[key[0]]["right"]][:_SHOWN_MISTAKES]
    return _scores(sum(counts.values(), Counter[str]())) | {
        "left_out": left_out,
        "min_link_score": run.linker.least_score,
        "types": {type_: _scores(counts[type_]) for type_ in sorted(counts) if counts[type_]["spans"]},
        "mistakes": [{"text": text, "id": id_, "entry": name, "count": n} for (text, id_, name), n in mistakes],
    }


def _scores(counts: Counter[str]) -> dict[str, Any]:
    return {
        "spans": counts["spans"],
        "accuracy": counts["right"] / counts["spans"] if counts["spans"] else None,
        "right_of_given": counts["right"] / counts["given"] if counts["given"] else None,
        "unseen_spans": counts["unseen"],
        "unseen_accuracy": counts["unseen_right"] / counts["unseen"] if counts["unseen"] else None,
        **precision_recall_f1(counts["both_right"], counts["linked"], counts["spans"]),
    }


def _place(span: dict[str, Any]) -> tuple[int, int, str]:
    return span["start"], span["end"], span["type"]
