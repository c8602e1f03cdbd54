"""Score a finished run on a labelled file, in any format that pipeline.inject reads, and show its mistakes."""

import sys
from pathlib import Path
from typing import Any

from kg.support import cli, console
from pipeline.cli import flags
from pipeline.settings import ReadSettings
from pipeline.storage import folders
from training import runs
from training.cli.flags import add_model_flags, local_folder
from training.evaluation import mistakes, report, scoring
from training.prediction import files
from training.prediction.loaded import LoadedRun


@cli.command
def main(argv: list[str]) -> None:
    print(report.for_terminal(*run(argv)))


def run(argv: list[str]) -> tuple[Path, dict[str, Any]]:
    """The output folder, and the content of its evaluation.json."""
    parser = cli.Parser("training.evaluate", __doc__, "--run out/reviews-run --input checked.csv --output out/checked")
    add_model_flags(parser)
    parser.add_argument("--input", required=True, action="extend", nargs="+", metavar="FILE", help="labelled rows")
    about = f"gets {report.EVALUATION}, {report.ERRORS} and {report.PAGE}"
    parser.add_argument("--output", required=True, type=local_folder, metavar="DIR", help=about)
    flags.add_reading_flags(parser)
    arguments = parser.parse_all(argv)
    info, folder = runs.read_run(arguments.run), arguments.output
    opened = files.open_files(arguments.input, cli.settings_from(ReadSettings, arguments), info, labelled=True)
    paths = [file.table.path for file in opened]
    folders.check_unread(str(folder), "--output", [*paths, str(arguments.run)])
    is_earlier = (folder / report.PAGE).is_file() or (folder / folders.LOCK).is_file()
    folders.check_owned(
        str(folder), "--output", lambda name: is_earlier and name in (report.EVALUATION, report.ERRORS, report.PAGE)
    )

    loaded = LoadedRun.from_flags(arguments)
    scored = scoring.score(loaded, opened)
    findings = mistakes.find(scored)
    about_it = {"run": str(arguments.run), "input": paths, "task": info.task, "graph": loaded.graph}
    evaluation = report.summarise(scored, findings, about_it)
    with folders.lock(str(folder)):
        report.write(folder, evaluation, scored, findings.mistakes)
    for warning in report.warnings(evaluation):
        console.warn(warning)
    return folder, evaluation


if __name__ == "__main__":
    sys.exit(main())
