"""What a trained run answers with: its encoder, the graph alone, or their mix. And whether it has learnt anything."""

import copy

import pyarrow as pa

from kg.ragged import Array
from training.graph_model import mixing
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.registry import Votes
from training.graph_model.rules import Rules
from training.tasks.classification import Task


def best_on_dev(task: Task, baseline: GraphAlone, votes: Votes | None, outputs: list[Array]) -> Votes | None:
    """`outputs` are the encoder's on dev, and `votes` are those that it would have had. None is the encoder alone."""
    rows = baseline.scored["dev"]

    def score(candidate: Votes | None) -> float:
        tuned, answers = copy.copy(task), candidate.added_to(outputs, rows) if candidate else outputs
        tuned.tune(answers, rows)
        return task.sign * tuned.score(answers, rows)[task.main_metric]

    candidates = [by_train_rows(baseline, votes), None]  # The first wins a tie.
    if isinstance(baseline.model, Rules) and baseline.has_labels:
        candidates += [Votes(baseline.model, 1.0, mix) for mix in mixing.MIXES]
    if baseline.model.kinds:
        candidates.append(Votes(baseline.model, 1.0, alone=True))
    return max(candidates, key=score)


def by_train_rows(baseline: GraphAlone, votes: Votes | None) -> Votes | None:
    """A classifier's `votes` have their weight from the train rows already."""
    if not (isinstance(baseline.model, Rules) and baseline.has_labels):
        return votes
    mix = mixing.by_train_rows(baseline.model, baseline.train)
    return Votes(baseline.model, 1.0, mix) if mix else None


def only_label(task: Task, outputs: list[Array], rows: pa.RecordBatch) -> str | None:
    """The label that a classifier gives to every one of these rows, if it does so though their own labels differ.

    A ranking goes by its scores, so it may do well though it calls every answer wrong.
    """
    if task.is_ner or task.scale or not task.scores_any_rows:
        return None

    def spelt(label: str | list[str]) -> str:
        return label if isinstance(label, str) else f"[{', '.join(sorted(label))}]"

    given = {spelt(decision.label) for decision in task.decide(outputs, rows, 1)}
    return min(given) if len(given) == 1 < len(set(map(spelt, rows["label"].to_pylist()))) else None
