"""What is printed about a finished run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.support import console
from training.settings import TrainingSettings
from training.tasks.metrics import COUNTS, TEST_NOT_IN_TRAIN, scores_by_title


def describe(run: Path, settings: TrainingSettings, metrics: dict[str, Any], more: Iterable[str] = ()) -> str:
    seconds, alone = metrics["seconds"], metrics.get("graph_only", {})
    if settings.graph_only:
        lines = [f"Run        {run} (the graph alone)"]
    else:
        lines = [f"Run        {run} ({settings.knowledge} view, {settings.head} head)", *_work(metrics)]
    if alone:
        lines.append(f"Graph      {alone['rules']}")
    if answers := metrics.get("answers_with"):
        lines.append(f"Answers    {answers}; {'the best on dev' if 'dev' in metrics else 'chosen without a dev split'}")
    if scored := scores_by_title(metrics):
        names = list(next(iter(scored.values())))
        rows = [[title, *(_shown(name, scores[name]) for name in names)] for title, scores in scored.items()]
        lines += ["", console.table([["split", *names], *rows]), ""]
    if (label := metrics.get("positive_label")) is not None:
        lines.append(f"Positive   label {label}; --positive-label chooses the other")
    lines += more
    lines.append("Seconds    " + ", ".join(f"{name} {value:.3f}" for name, value in seconds.items()))
    if not settings.as_control and not metrics.get("only_label"):
        flags = ("--run", str(run), "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('predict', *flags)}")
    return console.printable("\n".join(lines))


def warn_of_faults(settings: TrainingSettings, metrics: dict[str, Any]) -> None:
    alone, name = metrics.get("graph_only", {}), metrics["main_metric"]
    split = "test" if "test" in alone else "dev"
    if metrics.get(TEST_NOT_IN_TRAIN, {}) is None:
        console.warn("Every test text is also in train, so the test score shows only what was learnt by heart.")
    if (label := metrics.get("only_label")) is not None:
        advice = "Train an encoder" if settings.graph_only else "Train for more --epochs, or with more --layers"
        console.warn(
            f"This run failed: it gives every row the same label, {label}, so it has learnt nothing.\n"
            f"{advice}; or label more rows."
        )
    if not settings.best_answer and split in alone and alone[split][name] > metrics[split][name]:
        console.warn(
            f"The graph alone does better on {split}: {name} {console.score(alone[split][name])}, against the model's "
            f"{console.score(metrics[split][name])}.\nUse --graph-only. Or leave out --knowledge, --no-votes and "
            "--recipe, and the run answers with the best of the encoder, the graph and their mix."
        )


def _work(metrics: dict[str, Any]) -> list[str]:
    train, first, lines = metrics["train"], metrics.get("first_stage"), []
    kept = f"epoch {metrics['best_epoch']}, the best on dev" if "dev" in metrics else "the last epoch; there is no dev"
    if first:
        lines.append(f"Unlabelled {first['rows']:,} rows in {first['steps']:,} steps, to learn the graph's kinds")
    if not (first and all(first[count] == train[count] for count in train)):
        lines.append(
            f"Trained    {train['rows']:,} rows in {train['steps']:,} steps on {metrics['device']}; kept {kept}"
        )
    return lines


def _shown(name: str, value: float) -> str:
    return f"{value:,}" if name in COUNTS else console.score(value)
