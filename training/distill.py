"""The step that teaches a student, and its command."""

import sys
from pathlib import Path
from typing import Any

from pipeline.shards import read_manifest
from pipeline.storage import fs
from pipeline.support import cli, console
from training import runs
from training.results import RunResult
from training.settings import DistillationSettings, DistillSettings, TrainingSettings
from training.trainer.summary import describe, warn_of_faults


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.SettingsParser(
        "distill", DistillSettings, "--teacher out/run --shards out/reviews --output out/student"
    )
    if summary := run(parser.settings(argv)).summary:
        print(summary)


def run(settings: DistillSettings) -> RunResult:
    """Of several processes, only the first has a summary."""
    info, output = runs.read_run(settings.teacher, "--teacher"), settings.output
    for shards in (settings.shards, *settings.unlabelled):
        read_manifest(shards)  # A mistyped path is reported before the seconds that importing torch takes.

    from training.model.devices import open_machine
    from training.trainer import distillation
    from training.trainer.fit import TrainingJob, fit
    from training.trainer.teacher import Teacher

    given = settings.given(TrainingSettings) | settings.given(DistillationSettings)
    given |= {"model": settings.student} if settings.student else {}
    unlabelled, earlier = given.pop("unlabelled", ()), None if settings.overwrite else output
    recipe = distillation.recipe(settings.shards, given, earlier, Teacher(settings.teacher), unlabelled)
    with open_machine(settings.device, settings.precision) as machine:
        metrics = fit(TrainingJob(recipe, output, settings.checkpoint_steps, settings.overwrite), machine)
    if machine.is_main:
        warn_of_faults(recipe.settings, metrics)
    same_rows = (info.shards, info.training.max_eval_rows) == (
        recipe.shards.manifest.fingerprint,
        settings.max_eval_rows,
    )
    summary = describe(output, recipe.settings, metrics, _beside(settings.teacher, metrics, same_rows))
    return RunResult(str(output), summary if machine.is_main else "", metrics)


def _beside(teacher: Path, metrics: dict[str, Any], same_rows: bool) -> list[str]:
    """The student's size, and its share of the teacher's score if both were scored on the same rows."""
    lines = [f"Student    {metrics['parameters']:,} parameters"]
    if same_rows and "test" in metrics and (teacher / runs.METRICS).is_file():
        name = metrics["main_metric"]
        if theirs := fs.read_json(str(teacher / runs.METRICS))["test"][name]:
            share = f"the student {'has' if name == 'rmse' else 'keeps'} {metrics['test'][name] / theirs:.1%}"
            lines.append(f"Teacher    test {name} {console.score(theirs)}; {share}")
    return lines


if __name__ == "__main__":
    sys.exit(main())
