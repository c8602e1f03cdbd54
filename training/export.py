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
from training.data.views import check_view
from training.results import ExportResult
from training.settings import ExportSettings

if TYPE_CHECKING:
    from training.inference.onnx_export import Exported

_LEAST_AGREEMENT = 0.97


@cli.command
def main(argv: list[str]) -> None:
    print(run(cli.SettingsParser("export", ExportSettings, "--run out/student --int8").settings(argv)).summary)


def run(settings: ExportSettings) -> ExportResult:
    info = runs.read_run(settings.run)
    if info.training.graph_only:
        raise InputError(f"{settings.run} has no encoder to export.\nIt predicts and serves without torch as it is.")
    split, rows = _real_rows(settings.shards, info, settings.rows)

    from training.inference import onnx_export  # Mistakes are reported before the seconds that importing torch takes.

    done = onnx_export.export(settings.run, info, rows, settings.int8)
    if done.checked["same_answers"] < _LEAST_AGREEMENT:
        console.warn(
            f"The export changes {1 - done.checked['same_answers']:.1%} of the answers. Check that it will do."
        )
    return _result(settings.run, info, split, done)


def _real_rows(given: str | None, info: runs.RunInfo, most: int) -> tuple[str, pa.RecordBatch]:
    """A sample of dev, or else of the next split that there is."""
    shards, advice = given or info.shards_folder, "Give --shards the run's shards, or others like them."
    if shards is None:
        raise InputError(f"An export is checked on real rows, and this run doesn't say where its shards are.\n{advice}")
    try:
        manifest = read_manifest(shards)
    except InputError as error:
        raise InputError(f"An export is checked on real rows, but {str(error).splitlines()[0]}\n{advice}") from error
    theirs = (manifest.task, manifest.texts, manifest.files[TOKENIZER])
    too_long = manifest.settings["max_length"] > info.injection.max_length
    if theirs != (info.task, info.texts, info.files[TOKENIZER]) or too_long or set(manifest.labels) - set(info.labels):
        raise InputError(f"{shards} differs from the run in its task, labels, tokenizer or --max-length.\n{advice}")
    check_view(info.training.knowledge, manifest)
    split = next(split for split in ("dev", "test", "train", UNLABELLED) if split in manifest.splits)
    return split, read_sample(shards, manifest, split, most)


def _result(folder: Path, info: runs.RunInfo, split: str, done: "Exported") -> ExportResult:
    scored = done.torch.score is not None and info.to_task().scores_any_rows
    table = [["", "size", "rows a second", *[info.to_task().main_metric] * scored]]
    for name, measured in (("torch", done.torch), (done.path.name, done.onnx)):
        score = [console.score(measured.score or 0)] if scored else []
        table.append([name, f"{measured.bytes / 1e6:,.1f} MB", f"{measured.rows_per_second:,.0f}", *score])
    checked = done.checked
    lines = [
        f"Export     {done.path}",
        f"Agreement  {checked['same_answers']:.1%} of the answers are the same, in {checked['rows']:,} {split} rows; "
        f"probabilities differ by at most {checked['max_error']:.2g}",
        f"\n{console.table(table)}\n",
        "Speeds are the model's alone, on this CPU, without injection.",
    ]
    if not info.training.as_control:
        flags = ("--run", str(folder), "--backend", "onnx", "--input", "FILE", "--output", "predictions.jsonl")
        lines.append(f"Next       {console.command('predict', *flags)}")
    return ExportResult(str(done.path), console.printable("\n".join(lines)), checked, rows_of(table))


if __name__ == "__main__":
    sys.exit(main())
