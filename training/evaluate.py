"""The step that scores a run on labelled rows, and its command."""

import functools
import sys
from pathlib import Path
from typing import Any

from pipeline.settings import ReadSettings
from pipeline.storage import folders
from pipeline.support import cli, console
from training import runs
from training.inference import evaluation_report, files, remote
from training.inference.evaluation import find, of_files, of_split, own_shards, score_links
from training.inference.loaded import LoadedRun
from training.results import Evaluation
from training.settings import EvaluateSettings
from training.tasks import unseen


@cli.command
def main(argv: list[str]) -> None:
    example = "--run out/reviews-run --input checked.csv --output out/checked"
    print(run(cli.SettingsParser("evaluate", EvaluateSettings, example).settings(argv)).summary)


def run(settings: EvaluateSettings) -> Evaluation:
    info, folder = runs.read_run(remote.local_folder(settings.run, settings.backend)), settings.output
    if split := settings.split:
        shards = own_shards(info, settings.shards, split)
        paths, score = [shards.folder], functools.partial(of_split, shards=shards, split=split)
    else:
        inputs = files.Inputs(settings.input, settings.part(ReadSettings), info, labelled=True)
        paths, score = inputs.paths, functools.partial(of_files, inputs=inputs)
    if folder:
        _check_output(folder, [*paths, settings.run])

    loaded = LoadedRun.from_flags(settings)
    scored = score(loaded)
    findings = find(scored)
    about_it = {"run": settings.run, "input": paths, "split": split, "task": info.task, "graph": loaded.graph}
    evaluation = evaluation_report.summarise(scored, findings, about_it) | {"links": score_links(loaded, scored)}
    if split == "test":
        evaluation |= unseen.scores(scored.task, scored.outputs, scored.rows, shards)
    wrong_rows = evaluation_report.table_of_mistakes(scored, findings.mistakes, with_files=len(paths) > 1)
    if folder:
        with folders.lock(str(folder)):
            folders.remove_drafts(str(folder))
            evaluation_report.write(folder, evaluation, scored, findings.mistakes, wrong_rows)
    for warning in evaluation_report.warnings(evaluation):
        console.warn(warning)
    parts: dict[str, Any] = {
        name: evaluation[name] for name in ("scores", "labels", "confusions", "links", "calibration")
    }
    summary = evaluation_report.for_terminal(folder, evaluation)
    return Evaluation(str(folder) if folder else None, summary, mistakes=wrong_rows, **parts)


def _check_output(folder: Path, inputs: list[str]) -> None:
    folders.check_unread(str(folder), "--output", inputs)
    is_earlier = (folder / evaluation_report.PAGE).is_file() or (folder / folders.LOCK).is_file()
    folders.check_owned(
        str(folder),
        "--output",
        lambda name: (
            is_earlier and name in (evaluation_report.EVALUATION, evaluation_report.ERRORS, evaluation_report.PAGE)
        ),
    )


if __name__ == "__main__":
    sys.exit(main())
