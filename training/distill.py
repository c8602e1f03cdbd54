"""Train a small student on a finished run's outputs and on the labels. The student is an ordinary run.

The view defaults to the teacher's. The default student, a small ALBERT, also defaults to --head bigru (linear for NER)
and --learning-rate 1e-3; `--student teacher` defaults to the teacher's head.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from kg.support import cli
from pipeline.shards.manifest import read_manifest
from pipeline.storage import fs
from training import runs
from training.cli.flags import add_run_flags, add_training_flags, given_settings
from training.cli.summary import describe
from training.data.views.registry import VIEWS
from training.settings import SMALL_STUDENT, TEACHER_STUDENT, DistillationSettings, Given

_SMALL_LEARNING_RATE = 1e-3


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("training.distill", __doc__, "--teacher out/run --shards out/reviews --output out/student")
    parser.add_argument("--teacher", required=True, type=Path, metavar="RUN", help="a finished run")
    add_run_flags(parser, "RUN", "where the student and its scores go", "replace the run that --output holds")
    group = parser.add_argument_group("distillation")
    about = f"{SMALL_STUDENT} (default), {TEACHER_STUDENT} to cut it down with --layers, or a hub name or folder"
    group.add_argument("--student", metavar="NAME", help=about)
    about = "shards whose train rows are learnt from the teacher alone"
    group.add_argument("--unlabelled", action="extend", nargs="+", metavar="DIR", help=about)
    group.add_argument("--temperature", type=float, metavar="T", help="softens the outputs (default: 2)")
    group.add_argument("--teacher-weight", type=float, metavar="SHARE", help="of a labelled row's loss (default: 0.9)")
    add_training_flags(parser)
    arguments = parser.parse_all(argv)
    if arguments.student and arguments.model:
        parser.error("--student and --model both name the student. Give only one.")
    if arguments.knowledge and VIEWS[arguments.knowledge].as_control:
        parser.error(f"--knowledge {arguments.knowledge} is a control, and such a student could not predict.")
    if arguments.output.resolve() == arguments.teacher.resolve():
        parser.error("--output is the teacher's folder. Give the student its own.")
    info = runs.read_run(arguments.teacher, "--teacher")
    given, how = _given(arguments, info), cli.settings_from(DistillationSettings, arguments)
    for shards in (arguments.shards, *how.unlabelled):
        read_manifest(shards)  # A mistyped path is reported before the seconds that importing torch takes.

    from training.distillation.recipe import Distillation
    from training.distillation.teacher import Teacher
    from training.model.devices import open_machine
    from training.trainer.fit import TrainingJob, fit

    recipe = Distillation(
        arguments.shards, given, None if arguments.overwrite else arguments.output, Teacher(arguments.teacher), how
    )
    settings = recipe.settings
    with open_machine(arguments.device, arguments.precision) as machine:
        metrics = fit(TrainingJob(recipe, arguments.output, arguments.checkpoint_steps, arguments.overwrite), machine)
    if machine.is_main:
        same_rows = (info.shards, info.training.max_eval_rows) == (recipe.manifest.fingerprint, settings.max_eval_rows)
        print(describe(arguments.output, settings, metrics, _beside(arguments.teacher, metrics, same_rows)))


def _given(arguments: argparse.Namespace, teacher: runs.RunInfo) -> Given:
    """The flags, over what the teacher and the kind of student decide."""
    student = arguments.student or arguments.model or SMALL_STUDENT
    defaults: Given = {"knowledge": teacher.training.knowledge, "metric": teacher.training.metric}
    if teacher.training.positive_label is not None:
        defaults["positive_label"] = teacher.training.positive_label
    if student == SMALL_STUDENT:
        defaults |= {
            "head": "linear" if teacher.to_task().per_token else "bigru",
            "learning_rate": _SMALL_LEARNING_RATE,
        }
    elif student == TEACHER_STUDENT:
        defaults |= {"head": teacher.training.head, "gru_size": teacher.training.gru_size}
    return defaults | given_settings(arguments) | {"model": student}


def _beside(teacher: Path, metrics: dict[str, Any], same_rows: bool) -> list[str]:
    """The student's size, and its share of the teacher's score if both were scored on the same rows."""
    lines = [f"Student    {metrics['parameters']:,} parameters"]
    if same_rows and "test" in metrics and (teacher / runs.METRICS).is_file():
        name = metrics["main_metric"]
        if theirs := fs.read_json(str(teacher / runs.METRICS))["test"][name]:
            share = f"the student {'has' if name == 'rmse' else 'keeps'} {metrics['test'][name] / theirs:.1%}"
            lines.append(f"Teacher    test {name} {theirs:.4f}; {share}")
    return lines


if __name__ == "__main__":
    sys.exit(main())
