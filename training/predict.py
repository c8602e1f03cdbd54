"""The step that predicts some texts, some files or a whole corpus, and its command."""

import sys
from typing import NamedTuple

from kg.errors import InputError
from pipeline.jobs import config, launcher
from pipeline.jobs.outcomes import Outcomes
from pipeline.storage import folders
from pipeline.support import cli, console
from pipeline.support.settings import declared
from training import runs
from training.inference import annotation_tools, corpus_job, loaded, one_file, writers
from training.inference.loaded import check_confidence
from training.results import Predictions
from training.settings import PredictCommandSettings, PredictSettings

_EXAMPLE = "--run out/reviews-run --input new.csv --output predictions.csv"


class _Job(NamedTuple):
    name: str
    output: str


@cli.command
def main(argv: list[str]) -> int:
    outcomes = Outcomes("predictions", as_json="--json" in argv)
    with outcomes.catching():
        settings = launcher.parse_command(argv, "predict", PredictCommandSettings, _EXAMPLE)
        if settings.beam:
            launcher.checked_runner(settings, "predict")  # A misspelt flag is among these, and is refused first.
        if settings.config:
            _predict_each_of_config(settings.config, settings, outcomes)
        elif settings.output_dir:
            _predict_into_folder("", settings.given(PredictSettings), outcomes)
        else:
            _predict_into_file(settings)
    return outcomes.finish()


def _predict_into_file(settings: PredictCommandSettings) -> None:
    """Predict texts or files in this process, into --output or else to standard output."""
    if settings.json:
        raise InputError("--json is for the summary of a job with --output-dir.\nPredictions are JSON anyway.")
    result = run(settings.part(PredictSettings))
    if result.path:
        stream = sys.stderr if folders.is_stdout(result.path) else sys.stdout
        print(result.summary, file=stream)


def _predict_into_folder(name: str, given: config.Given, outcomes: Outcomes) -> None:
    """Run one corpus job, and add its outcome or its failure to the `outcomes`."""
    job = _Job(name, given.get("output_dir", ""))
    with outcomes.catching(job):
        if not job.output:
            raise InputError("output_dir is missing: name a folder for the predictions.")
        outcome = run_corpus_job(PredictSettings(**given))
        outcomes.add(job, outcome.summary(), **outcome.json_fields())


def _predict_each_of_config(path: str, settings: PredictCommandSettings, outcomes: Outcomes) -> None:
    """Run a corpus job for each prediction in a jobs.toml. The command's flags override the file's values."""
    given = settings.given(PredictSettings)
    for name in ("input", "output_dir"):
        if name in given:
            flag = declared(PredictSettings)[name].flag
            raise InputError(f"{flag} can't be given with --config, whose predictions name their own.")
    tables = config.read_group(path, "predictions", PredictSettings, given)
    if not tables:
        raise config.no_tables(path, "predictions")
    for name, values in tables.items():
        _predict_into_folder(name, values, outcomes)


def run(settings: PredictSettings) -> Predictions:
    if settings.output_dir:
        return run_corpus_job(settings).result()
    folder = loaded.local_run_folder(settings.run, settings.backend)
    info = runs.read_run(folder)
    _check_flags_suit_run(settings, info)
    return one_file.predict(settings, folder, info)


def run_corpus_job(settings: PredictSettings) -> corpus_job.CorpusOutcome:
    folder = loaded.local_run_folder(settings.run, settings.backend)
    runner = launcher.checked_runner(settings, "predict")
    info = runs.read_run(folder)
    _check_flags_suit_run(settings, info)
    return corpus_job.predict(settings, folder, info, runner)


def why_stale(settings: PredictSettings) -> list[str]:
    """Why a corpus job would write anything. It writes nothing itself."""
    folder = loaded.local_run_folder(settings.run, settings.backend)
    return corpus_job.why_stale(settings, folder, runs.read_run(folder))


def _check_flags_suit_run(settings: PredictSettings, info: runs.RunInfo) -> None:
    check_confidence(settings.min_confidence, info)
    if settings.min_confidence and not info.calibration:
        console.warn("This run was not calibrated on a dev split, so --min-confidence goes by its scores.")
    if info.only_label is not None:
        console.warn(f"This run failed in training: it gave every row the same label, {info.only_label}.")
    if settings.pick and info.scale:
        raise InputError(
            "--pick goes by the model's uncertainty, and a run that gives a score has none.\nLeave it out."
        )
    if settings.for_tool:
        annotation_tools.check_tool_suits_run(settings.for_tool, info)
        ending = writers.ending_of(settings.output)
        if ending in writers.TABLES:
            wanted = ".jsonl" if settings.for_tool == "doccano" else ".json"
            raise InputError(f"--for {settings.for_tool} writes JSON, not {ending}.\nName a {wanted} file.")


if __name__ == "__main__":
    sys.exit(main())
