"""The step that fine-tunes an encoder, and its command."""

import sys

from pipeline.shards import read_manifest
from pipeline.support import cli
from training.results import RunResult
from training.settings import TrainingSettings, TrainSettings
from training.trainer import graph_only
from training.trainer.summary import describe, warn_of_faults


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.SettingsParser("train", TrainSettings, "--shards out/reviews --output out/reviews-run --layers 4")
    result = run(parser.settings(argv))
    if result.summary:
        print(result.summary)


def run(settings: TrainSettings) -> RunResult:
    """Train a run, or find it finished. Of torchrun's processes, only the first has a summary."""
    read_manifest(settings.shards)  # A mistyped path is reported before the seconds that importing torch takes.
    given = settings.given(TrainingSettings)
    output = settings.output
    if settings.graph_only:
        metrics = graph_only.train(settings.shards, given, output, settings.overwrite)
        warn_of_faults(settings, metrics)
        return RunResult(str(output), describe(output, settings, metrics), metrics)

    from training.model.devices import open_machine
    from training.trainer import fine_tuning
    from training.trainer.fit import TrainingJob, fit

    recipe = fine_tuning.recipe(settings.shards, given, None if settings.overwrite else output)
    job = TrainingJob(recipe, output, settings.checkpoint_steps, settings.overwrite)
    with open_machine(settings.device, settings.precision) as machine:
        metrics = fit(job, machine)
    if not machine.is_main:
        return RunResult(str(output), "", metrics)
    warn_of_faults(recipe.settings, metrics)
    return RunResult(str(output), describe(output, recipe.settings, metrics), metrics)


if __name__ == "__main__":
    sys.exit(main())
