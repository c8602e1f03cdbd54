"""Helpers for the tests."""

import contextlib
import io
import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "pipeline/example"
BERT = "google-bert/bert-base-chinese"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def call(main, *arguments):
    """Run a command's `main` in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    out.seek(0)
    return Result(status, out.read(), err.getvalue())


def succeed(main, *arguments):
    result = call(main, *arguments)
    assert result.status == 0, result.err
    return result


class Command:
    """A command with its usual flags. A call must succeed; `attempt` is for one that may not."""

    def __init__(self, main, usual_flags):
        self._main, self._usual_flags = main, usual_flags

    def __call__(self, *flags, **choices):
        return succeed(self._main, *self._usual_flags(**choices), *flags)

    def attempt(self, *flags, **choices):
        return call(self._main, *self._usual_flags(**choices), *flags)


def refused(result, *phrases):
    assert result.status == 2, result
    assert "error: " in result.err
    assert "Traceback" not in result.err
    for phrase in phrases:
        assert phrase in result.err


def shared(relative):
    path = ROOT.parent / "shared/data" / relative
    if not path.exists():
        pytest.skip(f"../shared/data/{relative} is absent")
    return path


def write(path, content):
    """Bytes or text as they are; rows of cells as TSV."""
    if not isinstance(content, str | bytes):
        content = "".join("\t".join(map(str, row)) + "\n" for row in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def same_rows(path):
    """Another file with the same rows, for a test that scores what was learnt by heart. A plain copy is refused."""
    return write(path.parent / "again" / path.name, path.read_bytes() + b"\n")


def read_json(path):
    return json.loads(path.read_bytes())


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def shard_rows(folder, split="train"):
    files = read_json(folder / "manifest.json")["splits"][split]["files"]
    return [row for file in files for row in pq.read_table(folder / file["path"]).to_pylist()]


def snapshot(folder):
    """Each file's content and time of change."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".cagbert-lock"]
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def triples(row):
    return [(fact["subject"], fact["predicate"], fact["object"]) for fact in row["facts"]]


def mentioned(row):
    return [(row["text_a"], row["text_b"])[fact["field"]][fact["start"] : fact["end"]] for fact in row["facts"]]


def example_rows(count, seed=0):
    """A header, and distinct rows constructed from the example's."""
    chooser = random.Random(seed)
    rows = [line.split("\t") for line in (EXAMPLE / "train.tsv").read_text("utf-8").splitlines()[1:]]
    drawn = [(chooser.choice(rows), chooser.choice(rows)) for _ in range(count)]
    return [("label", "text_a"), *((label, f"{a}，{b}{seed}-{n}") for n, ((label, a), (_, b)) in enumerate(drawn))]


def real_texts():
    paths = [path for name in ("book_review", "chnsenticorp") for path in sorted(shared(f"datasets/{name}").iterdir())]
    return [line.split("\t", 1)[1] for path in paths for line in path.read_text("utf-8").split("\n")[1:] if line]


def generated_texts(count, seed=0):
    """Han, Latin, marks, controls, spaces, emoji and anything else in Unicode, mixed."""
    chooser = random.Random(seed)
    blocks = [(0, 0x80), (0x61, 0x7B), (0x80, 0x500), (0x300, 0x370), (0x2000, 0x3100), (0x4E00, 0x5200)]
    blocks += [(0xAC00, 0xAD00), (0xF900, 0x10000), (0x1F300, 0x1F700), (0x20000, 0x20100), (0xE000, 0x110000)]
    words = ["[SEP]", "[CLS]", "iPhone", "unaffable", " ", "ΟΔΟΣ", "İ", "x" * 101, "1997", "\0"]

    def piece():
        if chooser.random() < 0.15:
            return chooser.choice(words)
        block = chooser.choice(blocks)
        return "".join(chr(chooser.randrange(*block)) for _ in range(chooser.randint(1, 3)))

    return ["".join(piece() for _ in range(chooser.randrange(12))) for _ in range(count)]


def inject_command(*arguments, chunk_bytes=4096):
    """`pipeline.inject` as a process, with units small enough that a test's file has many."""
    program = f"import pipeline.inject as i, pipeline.jobs.dataset.build as b; b.CHUNK_BYTES = {chunk_bytes}; "
    program += "raise SystemExit(i.main())"
    return [sys.executable, "-c", program, *map(str, arguments)]
