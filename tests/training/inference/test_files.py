"""What `predict` and `evaluate` do when their files change under them, or when they are killed."""

import os

import pytest

from pipeline.storage import folders
from tests.support import call, refused, succeed, write
from training import evaluate, predict
from training.inference import files

ROWS = [("text", "label"), *((f"去 n{number}x", "山") for number in range(100, 160))]
CHANGES = {
    "longer": lambda path: os.replace(write(path.with_name("new"), [*ROWS, ("去", "水")]), path),
    "as long": lambda path: write(path, path.read_text("utf-8").replace("山", "水")),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("command", [predict, evaluate])
@pytest.mark.parametrize("change", CHANGES)
def test_an_input_that_changes_is_refused_and_nothing_is_written(command, change, run_for, tmp_path, monkeypatch):
    run, path, infer = run_for("single"), write(tmp_path / "rows.tsv", ROWS), files.infer

    def changing(*arguments):
        monkeypatch.setattr(files, "infer", infer)
        CHANGES[change](path)
        return infer(*arguments)

    monkeypatch.setattr(files, "_PIECE_BYTES", 256)
    monkeypatch.setattr(files, "infer", changing)
    result = call(command.main, "--run", run, "--input", path, "--output", tmp_path / "result")
    refused(result, "rows.tsv changed while it was being read")
    assert {file.name for file in tmp_path.iterdir()} <= {"rows.tsv"}


@pytest.mark.slow
@pytest.mark.parametrize(("command", "draft"), [(predict, ".out[1]"), (evaluate, "out[1]/.errors.csv")])
def test_a_rerun_removes_the_draft_that_a_killed_command_left(command, draft, run_for, tmp_path):
    left = write(tmp_path / f"{draft}.0123abcd.cagbert-tmp", "half")
    another_outputs = write(tmp_path / ".other.0123abcd.cagbert-tmp", "half")
    flags = ["--input", write(tmp_path / "rows.tsv", ROWS), "--output", tmp_path / "out[1]"]
    succeed(command.main, "--run", run_for("single"), *flags)
    assert (left.exists(), another_outputs.exists()) == (False, True)


def test_a_draft_that_is_being_written_is_spared(tmp_path):
    with folders.create_output_file(str(tmp_path / "out")) as slower:
        slower.write(b"slower")
        with folders.create_output_file(str(tmp_path / "out")) as faster:
            faster.write(b"faster")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slower"]
