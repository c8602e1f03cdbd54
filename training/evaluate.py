"""The step that scores a run on labelled rows, or an index on labelled queries, and its command."""

import functools
import sys
from pathlib import Path

from pipeline.readers.paths import expand_folders
from pipeline.settings import ReadSettings
from pipeline.storage import folders
from pipeline.support import cli, console
from training import runs
from training.inference import evaluation_report, files
from training.inference.evaluation import find_mistakes, own_shards, score_files, score_links, score_split
from training.inference.evaluation_report import ERRORS, EVALUATION, PAGE
from training.inference.loaded import LoadedRun, local_run_folder
from training.results import Evaluation
from training.settings import EvaluateSettings
from training.tasks import registry


@cli.command
def main(argv: list[str]) -> None:
    example = "--run out/reviews-run --input checked.csv --output out/checked"
    settings = cli.SettingsParser("evaluate", EvaluateSettings, example).settings(argv)
    print(run(settings).summary)


def run(settings: EvaluateSettings) -> Evaluation:
    if settings.index:
        return _evaluate_index(settings, settings.index)
    # The rows and the output are checked first, since loading the model takes seconds.
    info = runs.read_run(local_run_folder(settings.run, settings.backend))
    if settings.split:
        shards = own_shards(info, settings.shards, settings.split)
        paths = [shards.folder]
        score = functools.partial(score_split, shards=shards, split=settings.split)
    else:
        inputs = files.Inputs(settings.input, settings.part(ReadSettings), info, labelled=True)
        paths = inputs.paths
        score = functools.partial(score_files, inputs=inputs)
    output = settings.output
    if output:
        _check_output(output, [*paths, settings.run])

    loaded = LoadedRun.from_settings(settings)
    scored = score(loaded)
    findings = find_mistakes(scored)
    about = {"run": settings.run, "input": paths, "split": settings.split, "task": info.task, "graph": loaded.graph}
    evaluation = evaluation_report.summarise(scored, findings, about)
    evaluation["links"] = score_links(loaded, scored)
    if settings.split == "test":
        evaluation |= registry.scores_not_in_train(scored.task, scored.outputs, scored.rows, shards)
    wrong_rows = evaluation_report.table_of_mistakes(scored, findings.mistakes, with_files=len(paths) > 1)

    if output:
        page = evaluation_report.page(evaluation, scored, findings.mistakes)
        evaluation_report.write(output, evaluation, page, wrong_rows)
    for warning in evaluation_report.warnings(evaluation):
        console.warn(warning)
    folder = str(output) if output else None
    return Evaluation(
        folder,
        evaluation_report.for_terminal(output, evaluation),
        scores=evaluation["scores"],
        labels=evaluation["labels"],
        confusions=evaluation["confusions"],
        mistakes=wrong_rows,
        links=evaluation["links"],
        calibration=evaluation["calibration"],
    )


def _evaluate_index(settings: EvaluateSettings, index: str) -> Evaluation:
    from training.retrieval.evaluation import evaluate  # A run needs none of a search's libraries.
    from training.retrieval.loaded import LoadedIndex

    paths = expand_folders(settings.input, "--input")
    if settings.output:
        _check_output(settings.output, [*paths, index])
    return evaluate(LoadedIndex(index, settings.device), paths, settings.part(ReadSettings), settings.output)


def _check_output(folder: Path, inputs: list[str]) -> None:
    """Refuse a folder that holds an input, or anything but an earlier evaluation."""
    folders.check_unread(str(folder), "--output", inputs)
    has_evaluation = (folder / PAGE).is_file() or (folder / folders.LOCK).is_file()
    folders.check_owned(str(folder), "--output", lambda name: has_evaluation and name in (EVALUATION, ERRORS, PAGE))


if __name__ == "__main__":
    sys.exit(main())
