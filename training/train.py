"""Fine-tune BERT or ALBERT on shards from pipeline.inject.

The same command resumes a run that was killed. For several GPUs, start it with
`torchrun --nproc-per-node N -m training.train …`.
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kg.support import cli, console
from pipeline.shards.manifest import read_manifest
from training.metrics import COUNTS
from training.settings import TrainingSettings, add_run_flags, add_training_flags


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("training.train", __doc__, "--shards out/reviews --output out/reviews-run --layers 4")
    add_run_flags(parser, "RUN", "where the model and its scores go", "replace the run that --output holds")
    add_training_flags(parser)
    arguments = parser.parse_all(argv)
    settings = cli.settings_from(TrainingSettings, arguments)
    read_manifest(arguments.shards)  # A mistyped path is reported before the seconds that importing torch takes.

    from training.devices import open_machine
    from training.fitting import Job, fit
    from training.recipes import Recipe

    job = Job(Recipe(arguments.shards, settings), arguments.output, arguments.checkpoint_steps, arguments.overwrite)
    with open_machine(arguments.device, arguments.precision) as machine:
        metrics = fit(job, machine)
    if machine.is_main:
        print(describe(job.output, settings, metrics))


def describe(run: Path, settings: TrainingSettings, metrics: dict[str, Any], more: Iterable[str] = ()) -> str:
    train, seconds = metrics["train"], metrics["seconds"]
    kept = f"epoch {metrics['best_epoch']}, the best on dev" if "dev" in metrics else "the last epoch; there is no dev"
    lines = [
        f"Run        {run} ({settings.knowledge} view, {settings.head} head)",
        f"Trained    {train['rows']:,} rows in {train['steps']:,} steps on {metrics['device']}; kept {kept}",
    ]
    if splits := [split for split in ("dev", "test") if split in metrics]:
        names = list(metrics[splits[0]])
        cells = [[format(metrics[split][name], "," if name in COUNTS else ".4f") for name in names] for split in splits]
        lines += [
            "",
            console.table([["split", *names], *([s, *row] for s, row in zip(splits, cells, strict=True))]),
            "",
        ]
    lines += more
    lines.append("Seconds    " + ", ".join(f"{name} {value:.3f}" for name, value in seconds.items()))
    if settings.knowledge != "shuffled":
        flags = ("--run", str(run), "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('training.predict', *flags)}")
    return console.printable("\n".join(lines))


if __name__ == "__main__":
    sys.exit(main())
