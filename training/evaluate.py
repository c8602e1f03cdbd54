"""The step that scores a run on labelled rows, and its command."""

import functools
import sys
from pathlib import Path
from typing import Any

from kg.support import cli, console
from pipeline.settings import ReadSettings
from pipeline.storage import folders
from training import runs
from training.evaluation import links, mistakes, report, scoring
from training.prediction import files, remote
from training.prediction.loaded import LoadedRun
from training.results import Evaluation
from training.step_settings import EvaluateSettings
from training.tasks import unseen


@cli.command
def main(argv: list[str]) -> None:
    example = "--run out/reviews-run --input checked.csv --output out/checked"
    print(run(cli.SettingsParser("evaluate", EvaluateSettings, example).settings(argv)).summary)


def run(settings: EvaluateSettings) -> Evaluation:
    info, folder = runs.read_run(remote.local_folder(settings.run, settings.backend)), settings.output
    if split := settings.split:
        shards = scoring.own_shards(info, settings.shards, split)
        paths, score = [shards.folder], functools.partial(scoring.of_split, shards=shards, split=split)
    else:
        inputs = files.Inputs(settings.input, settings.part(ReadSettings), info, labelled=True)
        paths, score = inputs.paths, functools.partial(scoring.of_files, inputs=inputs)
    if folder:
        _check_output(folder, [*paths, settings.run])

    loaded = LoadedRun.from_flags(settings)
    scored = score(loaded)
    findings = mistakes.find(scored)
    about_it = {"run": settings.run, "input": paths, "split": split, "task": info.task, "graph": loaded.graph}
    evaluation = report.summarise(scored, findings, about_it) | {"links": links.score(loaded, scored)}
    if split == "test":
        evaluation |= unseen.scores(scored.task, scored.outputs, scored.rows, shards)
    wrong_rows = report.table_of_mistakes(scored, findings.mistakes, with_files=len(paths) > 1)
    if folder:
        with folders.lock(str(folder)):
            folders.remove_drafts(str(folder))
            report.write(folder, evaluation, scored, findings.mistakes, wrong_rows)
    for warning in report.warnings(evaluation):
        console.warn(warning)
    parts: dict[str, Any] = {
        name: evaluation[name] for name in ("scores", "labels", "confusions", "links", "calibration")
    }
    summary = report.for_terminal(folder, evaluation)
    return Evaluation(str(folder) if folder else None, summary, mistakes=wrong_rows, **parts)


def _check_output(folder: Path, inputs: list[str]) -> None:
    folders.check_unread(str(folder), "--output", inputs)
    is_earlier = (folder / report.PAGE).is_file() or (folder / folders.LOCK).is_file()
    folders.check_owned(
        str(folder), "--output", lambda name: is_earlier and name in (report.EVALUATION, report.ERRORS, report.PAGE)
    )


if __name__ == "__main__":
    sys.exit(main())
