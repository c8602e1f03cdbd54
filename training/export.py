"""The step that exports a run to ONNX, and its command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from kg.errors import InputError
from pipeline.results import rows_of
from pipeline.settings import UNLABELLED
from pipeline.shards import TOKENIZER, read_manifest
from pipeline.support import cli, console
from training import runs
from training.data.splits import read_sample
from training.results import ExportResult
from training.settings import ExportSettings

if TYPE_CHECKING:
    from training.inference.onnx_export import Exported

_LEAST_AGREEMENT_WITHOUT_WARNING = 0.97


@cli.command
def main(argv: list[str]) -> None:
    settings = cli.SettingsParser("export", ExportSettings, "--run out/student --int8").settings(argv)
    print(run(settings).summary)


def run(settings: ExportSettings) -> ExportResult:
    info = runs.read_run(settings.run)
    if info.training.graph_only:
        raise InputError(f"{settings.run} has no encoder to export.\nIt predicts and serves without torch as it is.")
    split, rows = _rows_to_check_on(settings.shards or info.shards_folder, info, settings.rows)

    from training.inference import onnx_export  # Mistakes are reported before the seconds that importing torch takes.

    exported = onnx_export.export(settings.run, info, rows, settings.int8)
    agreement = exported.checked["same_answers"]
    if agreement < _LEAST_AGREEMENT_WITHOUT_WARNING:
        console.warn(f"The export changes {1 - agreement:.1%} of the answers. Check that it will do.")
    return _result(settings.run, info, split, exported)


def _rows_to_check_on(shards: str | None, info: runs.RunInfo, count: int) -> tuple[str, pa.RecordBatch]:
    """The name of a split and a sample of its rows: of dev, or else of the next split that there is."""
    advice = "Give --shards the run's shards, or others like them."
    if shards is None:
        raise InputError(f"An export is checked on real rows, and this run doesn't say where its shards are.\n{advice}")
    try:
        manifest = read_manifest(shards)
    except InputError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"An export is checked on real rows, but {cause}\n{advice}") from error
    suits_run = (
        manifest.task == info.task
        and manifest.texts == info.texts
        and manifest.files[TOKENIZER] == info.files[TOKENIZER]
        and manifest.settings["max_length"] <= info.injection.max_length
        and set(manifest.labels) <= set(info.labels)
    )
    if not suits_run:
        raise InputError(f"{shards} differs from the run in its task, labels, tokenizer or --max-length.\n{advice}")
    reason = info.why_unreadable(manifest)
    if reason:
        raise InputError(reason)
    split = next(split for split in ("dev", "test", "train", UNLABELLED) if split in manifest.splits)
    return split, read_sample(shards, manifest, split, count)


def _result(folder: Path, info: runs.RunInfo, split: str, exported: "Exported") -> ExportResult:
    table = _comparison_table(info, exported)
    checked = exported.checked
    lines = [
        f"Export     {exported.path}",
        f"Agreement  {checked['same_answers']:.1%} of the answers are the same, in {checked['rows']:,} {split} rows; "
        f"probabilities differ by at most {checked['max_error']:.2g}",
        f"\n{console.table(table)}\n",
        "Speeds are the model's alone, on this CPU, without injection.",
    ]
    if not info.training.as_control:
        flags = ("--run", str(folder), "--backend", "onnx", "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('predict', *flags)}")
    summary = console.printable("\n".join(lines))
    return ExportResult(str(exported.path), summary, checked, rows_of(table))


def _comparison_table(info: runs.RunInfo, exported: "Exported") -> list[list[str]]:
    """The size, speed and score of the torch model and of its export."""
    task = info.to_task()
    has_score = exported.torch.score is not None and task.scores_any_rows
    header = ["", "size", "rows a second"]
    if has_score:
        header.append(task.main_metric)
    table = [header]
    for name, measured in (("torch", exported.torch), (exported.path.name, exported.onnx)):
        row = [name, f"{measured.bytes / 1e6:,.1f} MB", f"{measured.rows_per_second:,.0f}"]
        if has_score:
            row.append(console.score(measured.score or 0))
        table.append(row)
    return table


if __name__ == "__main__":
    sys.exit(main())
