"""The commands on a pretend GPU. This file is also the program that runs them, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support import json_lines, read_json, succeed

pytestmark = pytest.mark.slow

FEW = ["--epochs", 1, "--max-train-rows", 16, "--max-eval-rows", 8, "--batch-size", 8]
FLAGS = {
    "ner": ["--class-weights", "balanced"],  # With marks and votes.
    "single": ["--knowledge", "kbert", "--head", "bigru", "--class-weights", "balanced"],
    "multilabel": ["--knowledge", "marks", "--class-weights", "balanced"],
    "regression": [],
    "ranking": ["--knowledge", "cag"],
}
STUDENTS = {"ner": "teacher", "multilabel": "small-albert", "regression": "teacher"}


def test_the_commands_keep_their_tensors_on_one_device(shards_for, tmp_path):
    [sources] = {shards_for(task).parent for task in FLAGS}
    command = [sys.executable, "-m", __name__, sources, tmp_path]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}, timeout=600)
    runs = [*FLAGS, *(f"{task}-student" for task in STUDENTS), "compared/runs/none-0", "compared/runs/append-0"]
    assert {read_json(tmp_path / run / "metrics.json")["device"] for run in runs} == {"card"}
    assert len(json_lines((tmp_path / "ner.jsonl").read_text("utf-8"))) == 60


def run_the_commands(sources, folder):
    from training import compare, distill, evaluate, predict, train

    for task, flags in FLAGS.items():
        shards, run, rows = sources / f"{task}-shards", folder / task, sources / task / "dev.tsv"
        succeed(train.main, "--shards", shards, "--output", run, *FEW, *flags)
        succeed(predict.main, "--run", run, "--input", rows, "--output", folder / f"{task}.jsonl")
        if task in STUDENTS:
            student = ["--output", folder / f"{task}-student", "--student", STUDENTS[task]]
            succeed(distill.main, "--teacher", run, "--shards", shards, *student, *FEW)
    succeed(evaluate.main, "--run", folder / "ner", "--input", sources / "ner/dev.tsv", "--output", folder / "scored")
    one_view = ["--output", folder / "compared", "--views", "append", "--seeds", 1]
    succeed(compare.main, "--shards", sources / "single-shards", *one_view, *FEW)


def plant_a_mismatch(sources, folder):
    import torch

    from training import train
    from training.tasks.classification import Task

    left_on_the_cpu = mock.patch.object(Task, "weights_for", return_value=torch.ones(2))
    with left_on_the_cpu, pytest.raises(RuntimeError, match="on two devices"):
        succeed(train.main, "--shards", sources / "single-shards", "--output", folder / "mismatched", *FEW)


if __name__ == "__main__":
    from tests.training.model import pretend_card

    with pretend_card.installed():
        run_the_commands(*map(Path, sys.argv[1:]))
        plant_a_mismatch(*map(Path, sys.argv[1:]))
