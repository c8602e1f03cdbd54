"""What a run got wrong: by label, by pair of labels, and by row."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from training.data.overlaps import SpanIndex
from training.evaluation.scoring import Scored
from training.tasks.metrics import precision_recall_f1

Item = tuple[str, int, int]  # A label; for an entity, with its start and end.


class Mistake(NamedTuple):
    """`confidence` is the model's in what it got wrong. A score has none, and `badness` is then its distance."""

    row: int
    gold: Any
    prediction: Any
    confidence: float | None
    badness: float


class Findings(NamedTuple):
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: list[Mistake]  # The worst first.


def find(scored: Scored) -> Findings:
    task, rows = scored[:2]
    correct, predicted, actual, confused = Counter[str](), Counter[str](), Counter[str](), Counter[tuple[Any, Any]]()
    mistakes = []
    for row, (gold, decision) in enumerate(zip(rows["label"].to_pylist(), scored.decisions, strict=True)):
        if task.scale:
            mistakes += [Mistake(row, gold, decision.label, None, abs(gold - decision.label))] * (
                gold != decision.label
            )
            continue
        ours, theirs = items_of(decision.label), items_of(gold)
        for counts, items in ((correct, ours & theirs), (predicted, ours), (actual, theirs)):
            counts.update(label for label, _, _ in items)
        if ours != theirs:
            confused.update(_pairs(sorted(theirs - ours), sorted(ours - theirs), task.per_token))
            confidence = round(_confidence(scored, row, {label for label, _, _ in ours ^ theirs}), 6)
            mistakes.append(Mistake(row, gold, decision.label, confidence, confidence))
    labels = {
        label: {**precision_recall_f1(correct[label], predicted[label], actual[label]), "support": actual[label]}
        for label in sorted(task.labels, key=lambda label: -actual[label])
    }
    confusions = [{"gold": gold, "predicted": ours, "count": count} for (gold, ours), count in confused.most_common()]
    return Findings(labels, confusions, sorted(mistakes, key=lambda mistake: -mistake.badness))


def items_of(label: str | list[Any]) -> set[Item]:
    items = [label] if isinstance(label, str) else label
    return {(item, 0, 0) if isinstance(item, str) else (item["type"], item["start"], item["end"]) for item in items}


def _pairs(missed: list[Item], spurious: list[Item], by_place: bool) -> Iterator[tuple[str | None, str | None]]:
    """Each missed label with the one given in its place, if any. An entity's type twice means other bounds."""
    if not by_place:
        yield from zip_longest(*((label for label, _, _ in items) for items in (missed, spurious)))
        return
    places = SpanIndex(*np.array([item[1:] for item in spurious], int).reshape(-1, 2).T)
    unpaired = dict(enumerate(spurious))
    for label, start, end in missed:
        other = next((index for index in places.overlapping(start, end).tolist() if index in unpaired), None)
        yield label, None if other is None else unpaired.pop(other)[0]
    yield from ((None, label) for label, _, _ in unpaired.values())


def _confidence(scored: Scored, row: int, wrong: set[str]) -> float:
    """Of several wrong labels or tags, the highest."""
    task = scored.task
    scores = task.probabilities(scored.outputs[row])
    if task.several_labels:
        numbers = (task.labels.index(label) for label in wrong)
        return max(
            scores[at] if scores[at] > (task.thresholds[at] if task.thresholds else 0.5) else 1 - scores[at]
            for at in numbers
        )
    if not task.per_token:
        return float(scores.max())
    targets = task.targets(scored.rows[row : row + 1])[0]
    return float(np.max(scores.max(axis=1), where=(targets >= 0) & (targets != scores.argmax(axis=1)), initial=0))
