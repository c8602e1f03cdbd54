"""What is printed about a finished run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kg.support import console
from training.settings import TrainingSettings
from training.tasks.metrics import COUNTS


def describe(run: Path, settings: TrainingSettings, metrics: dict[str, Any], more: Iterable[str] = ()) -> str:
    train, seconds = metrics["train"], metrics["seconds"]
    kept = f"epoch {metrics['best_epoch']}, the best on dev" if "dev" in metrics else "the last epoch; there is no dev"
    lines = [
        f"Run        {run} ({settings.knowledge} view, {settings.head} head)",
        f"Trained    {train['rows']:,} rows in {train['steps']:,} steps on {metrics['device']}; kept {kept}",
    ]
    if splits := [split for split in ("dev", "test") if split in metrics]:
        names = list(metrics[splits[0]])
        cells = [[_shown(name, metrics[split][name]) for name in names] for split in splits]
        lines += [
            "",
            console.table([["split", *names], *([s, *row] for s, row in zip(splits, cells, strict=True))]),
            "",
        ]
    if (label := metrics.get("positive_label")) is not None:
        lines.append(f"Positive   label {label}; --positive-label chooses the other")
    lines += more
    lines.append("Seconds    " + ", ".join(f"{name} {value:.3f}" for name, value in seconds.items()))
    if not settings.view.as_control:
        flags = ("--run", str(run), "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('predict', *flags)}")
    return console.printable("\n".join(lines))


def _shown(name: str, value: float) -> str:
    return f"{value:,}" if name in COUNTS else console.score(value)
