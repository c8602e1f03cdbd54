"""Tagging bc5cdr on one core: a MiniLM tagger and its student, beside transformers' `pipeline()` on the same weights.

The tagger learns 300 labelled rows and the train split's texts, with default flags. The runs are kept in --work, so a
second call only measures. If there is a GPU, the teacher alone is timed, there.
"""

import functools
import json
import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import harness
from benchmarks.harness import measure, module
from pipeline.support import console
from training import runs
from training.model.devices import choose_device
from training.predictor import Predictor

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_LABELLED = 300
_TIMED = {"cpu": 400, "cuda": 2000}
_BATCH_SIZES = {"cpu": (8, 16, 32, 64), "cuda": (32, 128, 512)}


def prepare(data: Path, work: Path, with_exports: bool = True) -> tuple[Path, Path]:
    """The teacher's run and the student's. Unless they are wanted `with_exports`, only the teacher is made."""
    dataset, labelled, teacher, student = (
        data / "datasets/bc5cdr",
        work / "labelled.jsonl",
        work / "teacher",
        work / "student",
    )
    work.mkdir(parents=True, exist_ok=True)
    lines = (dataset / "train.jsonl").read_bytes().splitlines(keepends=True)
    labelled.write_bytes(b"".join(random.Random(0).sample(lines, _LABELLED)))
    graph = ["--kg", data / "graphs/en_mesh.spo.gz", "--store", work / "store", "--marks", "--tokenizer", _ENCODER]
    files = ["--input", dataset, "--train", labelled, "--unlabelled", dataset / "train.jsonl"]
    measure(module("pipeline.inject", *graph, *files, "--output", work / "shards"))
    common = ["--shards", work / "shards", "--max-dev-rows", _LABELLED, "--max-eval-rows", 1000]
    measure(module("training.train", *common, "--output", teacher))
    if not with_exports:
        return teacher, student
    measure(module("training.distill", *common, "--teacher", teacher, "--output", student))
    for run in (teacher, student):
        if not (run / runs.EXPORTS).exists():
            measure(module("training.export", "--run", run, "--int8"))
    return teacher, student


def f1(predictor: Predictor, rows: list[dict[str, Any]]) -> float:
    predicted, gold = (
        {(row, span["start"], span["end"], span["type"]) for row, each in enumerate(side) for span in each["label"]}
        for side in (predictor.predict([row["text"] for row in rows]), rows)
    )
    return 200 * len(predicted & gold) / (len(predicted) + len(gold))


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def peers(run: Path, texts: list[str], device: str) -> dict[str, Callable[[], object]]:
    """`pipeline()` at its best batch size in each precision. The texts are sorted by length."""

    def load(dtype: torch.dtype) -> Any:
        task: Any = "token-classification"
        return transformers.pipeline(task, str(run), aggregation_strategy="first", device=device, dtype=dtype)

    in_float32 = load(torch.float32)
    by_precision = {
        "float32": in_float32,
        "under autocast": torch.autocast(device, torch.bfloat16)(in_float32.__call__),
        "bfloat16": load(torch.bfloat16),
    }
    calls: dict[str, Callable[[], object]] = {}
    for name, peer in by_precision.items():
        peer(texts[:32])
        by_size = {size: functools.partial(peer, texts, batch_size=size) for size in _BATCH_SIZES[device]}
        times = {size: seconds(call) for size, call in by_size.items()}
        best = min(times, key=times.__getitem__)
        calls[f"pipeline(), {name}, batches of {best}"] = by_size[best]
    return calls


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    device = choose_device("auto").type
    teacher, student = prepare(arguments.data, arguments.work / "tagging", with_exports=device == "cpu")
    machine = harness.machine()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    rows = list(map(json.loads, (arguments.data / "datasets/bc5cdr/test.jsonl").read_bytes().splitlines()))
    timed = random.Random(0).sample(rows, _TIMED[device])
    texts = sorted((row["text"] for row in timed), key=len)

    ours = {"teacher": Predictor(teacher), "teacher, float32": Predictor(teacher, precision="float32")}
    if device == "cpu":
        ours["teacher, int8"] = Predictor(teacher, backend="onnx")
        ours["student, int8"] = Predictor(student, backend="onnx")
    theirs = peers(teacher, texts, device)
    scores = [""] * len(theirs) + [f"{f1(predictor, rows):.2f}" for predictor in ours.values()]  # This warms them up.
    calls = theirs | {name: functools.partial(predictor.predict, texts) for name, predictor in ours.items()}
    turns = [[seconds(call) for call in calls.values()] for _ in range(harness.TURNS)]
    best = min(range(len(theirs)), key=lambda place: statistics.median(turn[place] for turn in turns))

    table = [["", "sentences a second", "over its best", f"F1 on {len(rows):,} test rows"]]
    for place, (name, score) in enumerate(zip(calls, scores, strict=True)):
        rates, ratios = [len(texts) / turn[place] for turn in turns], [turn[best] / turn[place] for turn in turns]
        table.append([name, harness.with_range(rates, ",.0f"), harness.with_range(ratios, ".2f"), score])
    print(f"On {device}, with one of {machine}\n{console.table(table)}")


if __name__ == "__main__":
    main()
