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
    example = "--teacher out/run --shards out/reviews --output out/student"
    parser = cli.SettingsParser("distill", DistillSettings, example)
    result = run(parser.settings(argv))
    if result.summary:
        print(result.summary)


def run(settings: DistillSettings) -> RunResult:
    """Train a student, or find it finished. Of torchrun's processes, only the first has a summary."""
    # A mistyped path is reported before the seconds that importing torch takes.
    teacher_info = runs.read_run(settings.teacher, "--teacher")
    for shards in (settings.shards, *settings.unlabelled):
        read_manifest(shards)

    from training.model.devices import open_machine
    from training.trainer import distillation
    from training.trainer.fit import TrainingJob, fit
    from training.trainer.teacher import Teacher

    given = settings.given(TrainingSettings) | settings.given(DistillationSettings)
    unlabelled = given.pop("unlabelled", ())
    if settings.student:
        given["model"] = settings.student
    output = settings.output
    teacher = Teacher(settings.teacher)
    recipe = distillation.recipe(settings.shards, given, None if settings.overwrite else output, teacher, unlabelled)
    job = TrainingJob(recipe, output, settings.checkpoint_steps, settings.overwrite)
    with open_machine(settings.device, settings.precision) as machine:
        metrics = fit(job, machine)
    if not machine.is_main:
        return RunResult(str(output), "", metrics)

    warn_of_faults(recipe.settings, metrics)
    lines = [f"Student    {metrics['parameters']:,} parameters"]
    has_same_shards = teacher_info.shards == recipe.shards.manifest.fingerprint
    if has_same_shards and teacher_info.training.max_eval_rows == settings.max_eval_rows:
        lines += _beside_teacher(settings.teacher, metrics)
    return RunResult(str(output), describe(output, recipe.settings, metrics, lines), metrics)


def _beside_teacher(teacher: Path, metrics: dict[str, Any]) -> list[str]:
    """A line with the student's share of the teacher's test score, if they have one. Both had the same rows."""
    if "test" not in metrics or not (teacher / runs.METRICS).is_file():
        return []
    name = metrics["main_metric"]
    teachers_score = fs.read_json(str(teacher / runs.METRICS))["test"][name]
    if not teachers_score:
        return []
    verb = "has" if name == "rmse" else "keeps"
    share = metrics["test"][name] / teachers_score
    return [f"Teacher    test {name} {console.score(teachers_score)}; the student {verb} {share:.1%}"]


if __name__ == "__main__":
    sys.exit(main())
