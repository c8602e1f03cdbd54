"""What a user is told about a run: its recipe as it starts, its scores as it ends, and whether it failed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.ragged import Array
from pipeline.support import console
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.metrics import COUNTS, TEST_NOT_IN_TRAIN, scores_by_title
from training.trainer.recipe import Recipe, Schedule


def announce(recipe: Recipe, schedule: Schedule, steps_per_epoch: int) -> None:
    settings = recipe.settings
    parts = [
        f"{settings.knowledge} view",
        f"batch {schedule.batch_size}",
        f"{schedule.epochs} epochs of {steps_per_epoch:,} steps",
        f"learning rate {schedule.learning_rate:g}",
    ]
    if schedule.head_learning_rate is not None:
        parts.append(f"{schedule.head_learning_rate:g} for the head")
    if settings.freeze_embeddings:
        parts.append("word embeddings frozen")
    if settings.attention_dropout is not None:
        parts.append(f"attention dropout {settings.attention_dropout:g}")
    console.note(f"Recipe {settings.recipe}, for {recipe.examples:,} rows: {', '.join(parts)}")


def describe(run: Path, settings: TrainingSettings, metrics: dict[str, Any], more: Iterable[str] = ()) -> str:
    """The summary of a finished run, with `more` lines below its scores."""
    if settings.graph_only:
        lines = [f"Run        {run} (the graph alone)"]
    else:
        lines = [f"Run        {run} ({settings.knowledge} view, {settings.head} head)", *_work_done(metrics)]
    if "graph_only" in metrics:
        lines.append(f"Graph      {metrics['graph_only']['rules']}")
    if "answers_with" in metrics:
        how_chosen = "the best on dev" if "dev" in metrics else "chosen without a dev split"
        lines.append(f"Answers    {metrics['answers_with']}; {how_chosen}")
    table = score_table(metrics, corner="split")
    if table:
        lines += ["", console.table(table), ""]
    if metrics.get("positive_label") is not None:
        lines.append(f"Positive   label {metrics['positive_label']}; --positive-label chooses the other")
    lines += more
    lines.append("Seconds    " + ", ".join(f"{name} {value:.3f}" for name, value in metrics["seconds"].items()))
    if not settings.as_control and not metrics.get("only_label"):
        flags = ("--run", str(run), "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('predict', *flags)}")
    return console.printable("\n".join(lines))


def score_table(metrics: dict[str, Any], corner: str) -> list[list[str]]:
    """A header that begins with `corner`, and a row for each set of scores. Empty if the run was not scored."""
    scores_of = scores_by_title(metrics)
    if not scores_of:
        return []
    names = list(next(iter(scores_of.values())))
    table = [[corner, *names]]
    for title, scores in scores_of.items():
        table.append([title, *(_shown(name, scores[name]) for name in names)])
    return table


def only_label(task: Task, outputs: list[Array], rows: pa.RecordBatch) -> str | None:
    """The label that a classifier gives to every one of these rows, if it does so though their own labels differ.

    A ranking goes by its scores, so it may do well though it calls every answer wrong.
    """
    if task.is_ner or task.scale or not task.scores_any_rows:
        return None

    def spelt(label: str | list[str]) -> str:
        return label if isinstance(label, str) else f"[{', '.join(sorted(label))}]"

    predicted = {spelt(decision.label) for decision in task.decide(outputs, rows, 1)}
    true = {spelt(label) for label in rows["label"].to_pylist()}
    if len(predicted) == 1 and len(true) > 1:
        return predicted.pop()
    return None


def warn_of_faults(settings: TrainingSettings, metrics: dict[str, Any]) -> None:
    if TEST_NOT_IN_TRAIN in metrics and metrics[TEST_NOT_IN_TRAIN] is None:
        console.warn("Every test text is also in train, so the test score shows only what was learnt by heart.")
    label = metrics.get("only_label")
    if label is not None:
        advice = "Train an encoder" if settings.graph_only else "Train for more --epochs, or with more --layers"
        console.warn(
            f"This run failed: it gives every row the same label, {label}, so it has learnt nothing.\n"
            f"{advice}; or label more rows."
        )
    if not settings.best_answer:
        _warn_if_graph_does_better(metrics)


def _warn_if_graph_does_better(metrics: dict[str, Any]) -> None:
    graph_alone = metrics.get("graph_only", {})
    split = "test" if "test" in graph_alone else "dev"
    if split not in graph_alone:
        return
    name = metrics["main_metric"]
    graph_score = graph_alone[split][name]
    model_score = metrics[split][name]
    is_better = graph_score < model_score if name == "rmse" else graph_score > model_score
    if is_better:
        console.warn(
            f"The graph alone does better on {split}: {name} {console.score(graph_score)}, against the model's "
            f"{console.score(model_score)}.\nUse --graph-only. Or leave out --knowledge, --no-votes and "
            "--recipe, and the run answers with the best of the encoder, the graph and their mix."
        )


def _work_done(metrics: dict[str, Any]) -> list[str]:
    lines = []
    train = metrics["train"]
    first = metrics.get("first_stage")
    if first:
        lines.append(f"Unlabelled {first['rows']:,} rows in {first['steps']:,} steps, to learn the graph's kinds")
        if train.items() <= first.items():  # The first stage was the only one.
            return lines
    kept = "the last epoch; there is no dev"
    if "dev" in metrics:
        kept = f"epoch {metrics['best_epoch']}, the best on dev"
    lines.append(f"Trained    {train['rows']:,} rows in {train['steps']:,} steps on {metrics['device']}; kept {kept}")
    return lines


def _shown(name: str, value: float) -> str:
    return f"{value:,}" if name in COUNTS else console.score(value)
