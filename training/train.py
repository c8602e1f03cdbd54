"""Fine-tune an encoder on shards from pipeline.inject.

The same command resumes a run that was killed. For several GPUs, start it with
`torchrun --nproc-per-node N -m training.train …`.
"""

import sys
from pathlib import Path
from typing import Any

from kg.support import cli
from pipeline.shards.manifest import read_manifest
from training.cli.flags import add_run_flags, add_training_flags, given_settings
from training.cli.summary import describe


@cli.command
def main(argv: list[str]) -> None:
    if summary := run(argv)[2]:
        print(summary)


def run(argv: list[str]) -> tuple[Path, dict[str, Any], str]:
    """The run's folder, its metrics, and in the first process its summary."""
    parser = cli.Parser("training.train", __doc__, "--shards out/reviews --output out/reviews-run --layers 4")
    add_run_flags(parser, "RUN", "where the model and its scores go", "replace the run that --output holds")
    add_training_flags(parser)
    arguments = parser.parse_all(argv)
    given = given_settings(arguments)
    read_manifest(arguments.shards)  # A mistyped path is reported before the seconds that importing torch takes.

    from training.model.devices import open_machine
    from training.trainer.fit import TrainingJob, fit
    from training.trainer.recipe import Recipe

    recipe = Recipe(arguments.shards, given, None if arguments.overwrite else arguments.output)
    job = TrainingJob(recipe, arguments.output, arguments.checkpoint_steps, arguments.overwrite)
    with open_machine(arguments.device, arguments.precision) as machine:
        metrics = fit(job, machine)
    return job.output, metrics, describe(job.output, recipe.settings, metrics) if machine.is_main else ""


if __name__ == "__main__":
    sys.exit(main())
