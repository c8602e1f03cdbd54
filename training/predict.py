"""The step that predicts some texts, some files or a whole corpus, and its command."""

import sys
from typing import NamedTuple

from kg.errors import InputError
from pipeline.jobs import config, launcher
from pipeline.jobs.outcomes import Outcomes
from pipeline.settings import Runner
from pipeline.storage import folders
from pipeline.support import cli, console
from pipeline.support.settings import declared
from training import runs
from training.inference import annotation_tools, corpus_job, one_file, remote, writers
from training.inference.loaded import check_confidence
from training.results import Predictions
from training.settings import PredictCommandSettings, PredictSettings


class _Job(NamedTuple):
    name: str
    output: str


@cli.command
def main(argv: list[str]) -> int:
    outcomes = Outcomes("prediction", as_json="--json" in argv)
    with outcomes.catching():
        example = "--run out/reviews-run --input new.csv --output predictions.csv"
        asked = launcher.parse(argv, "predict", PredictCommandSettings, example)
        if asked.beam:
            launcher.checked_runner(asked, "predict")
        if not (asked.output_dir or asked.config):
            if asked.json:
                raise InputError("--json is for the summary of a job with --output-dir.\nPredictions are JSON anyway.")
            if (result := run(asked.part(PredictSettings))).path:
                print(result.summary, file=sys.stderr if folders.is_stdout(result.path) else sys.stdout)
            return 0
        for name, given in _jobs(asked).items():
            with outcomes.catching(named := _Job(name, given.get("output_dir", ""))):
                if not named.output:
                    raise InputError("output_dir is missing: name a folder for the predictions.")
                made = _corpus(PredictSettings(**given))
                outcomes.add(named, made.summary(), **made.values())
    return outcomes.finish()


def run(settings: PredictSettings) -> Predictions:
    if settings.output_dir:
        return _corpus(settings).result()
    folder = remote.local_folder(settings.run, settings.backend)
    return one_file.predict(settings, folder, _checked(settings, runs.read_run(folder)))


def _corpus(settings: PredictSettings) -> corpus_job.CorpusOutcome:
    folder, runner = remote.local_folder(settings.run, settings.backend), launcher.checked_runner(settings, "predict")
    return corpus_job.predict(settings, folder, _checked(settings, runs.read_run(folder)), runner)


def _jobs(asked: PredictCommandSettings) -> dict[str, config.Given]:
    """Each one's settings, by its name. Of a jobs.toml's top-level keys, only the runner's are for predictions."""
    given = asked.given(PredictSettings)
    if not (path := asked.config):
        return {"": given}
    if own := [name for name in ("input", "output_dir") if name in given]:
        flag = declared(PredictSettings)[own[0]].flag
        raise InputError(f"{flag} can't be given with --config, whose predictions name their own.")
    top, tables = config.read(path, "predictions")
    top = {key: value for key, value in top.items() if key.replace("-", "_") in declared(Runner)}
    shared, jobs = config.settings_in(path, top, "the top level", Runner), {}
    for name, table in tables.items():
        values = shared | config.settings_in(path, table, f"[predictions.{name}]", PredictSettings)
        jobs[name] = values | given | {"beam": (*values.get("beam", ()), *asked.beam)}
    return jobs


def _checked(settings: PredictSettings, info: runs.RunInfo) -> runs.RunInfo:
    """Refuse the flags that don't suit this run."""
    check_confidence(settings.min_confidence, info)
    if settings.min_confidence and not info.calibration:
        console.warn("This run was not calibrated on a dev split, so --min-confidence goes by its scores.")
    if info.only_label is not None:
        console.warn(f"This run failed in training: it gave every row the same label, {info.only_label}.")
    if settings.pick and info.scale:
        raise InputError("--pick goes by the model's doubt, and a run that gives a score has none.\nLeave it out.")
    if settings.for_tool:
        annotation_tools.check(settings.for_tool, info)
        if (ending := writers.ending_of(settings.output)) in writers.TABLES:
            wanted = ".jsonl" if settings.for_tool == "doccano" else ".json"
            raise InputError(f"--for {settings.for_tool} writes JSON, not {ending}.\nName a {wanted} file.")
    return info


if __name__ == "__main__":
    sys.exit(main())
