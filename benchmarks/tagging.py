"""Tagging bc5cdr on one core: a MiniLM tagger and its student, beside transformers' `pipeline()` on the same weights.

The tagger learns 300 labelled rows and the train split's texts, with default flags. The runs are kept in --work, so a
second call only measures.
"""

import functools
import json
import os
import random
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
from training.predictor import Predictor

_ENCODER, _LABELLED, _TIMED = "sentence-transformers/all-MiniLM-L6-v2", 300, 400
_BATCH_SIZES = (8, 16, 32, 64)


def prepare(data: Path, work: Path) -> tuple[Path, Path]:
    """The teacher's run and the student's, each with an int8 export."""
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
    started = time.process_time()
    call()
    return time.process_time() - started


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    teacher, student = prepare(arguments.data, arguments.work / "tagging")
    machine = harness.machine()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    rows = list(map(json.loads, (arguments.data / "datasets/bc5cdr/test.jsonl").read_bytes().splitlines()))
    texts = sorted((row["text"] for row in random.Random(0).sample(rows, _TIMED)), key=len)

    peer = transformers.pipeline("token-classification", str(teacher), aggregation_strategy="first", device="cpu")
    peer(texts[:32])
    by_size = {size: functools.partial(peer, texts, batch_size=size) for size in _BATCH_SIZES}
    best = min(by_size, key=lambda size: seconds(by_size[size]))
    ours = {
        "teacher, in torch": Predictor(teacher, device="cpu"),
        "teacher, int8": Predictor(teacher, backend="onnx"),
        "student, int8": Predictor(student, backend="onnx"),
    }
    scores = ["", *(f"{f1(predictor, rows):.2f}" for predictor in ours.values())]  # This also warms them up.
    calls = {f"pipeline(), batches of {best}": by_size[best]}
    calls |= {name: functools.partial(predictor.predict, texts) for name, predictor in ours.items()}
    turns = [[seconds(call) for call in calls.values()] for _ in range(harness.TURNS)]

    table = [["", "sentences a second", "over pipeline()", f"F1 on {len(rows):,} test rows"]]
    for place, (name, score) in enumerate(zip(calls, scores, strict=True)):
        rates, ratios = [len(texts) / turn[place] for turn in turns], [turn[0] / turn[place] for turn in turns]
        table.append([name, harness.with_range(rates, ",.0f"), harness.with_range(ratios, ".2f"), score])
    print(f"One of {machine}\n{console.table(table)}")


if __name__ == "__main__":
    main()
