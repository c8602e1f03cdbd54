"""Helpers for the trainer's tests."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch

from benchmarks.harness import free_port
from pipeline.storage import fs
from tests.support import read_json

PIPELINE_LIBRARIES = ["apache_beam", "lmdb", "jieba", "numba", "opencc"]
# For each task, a header and the rows about a name of some kind.
TASKS = {
    "single": (("label", "text"), lambda name, kind: [(kind, f"去 {name}")]),
    "pair": (("label", "text_a", "text_b"), lambda name, kind: [(kind, f"去 {name}", "好")]),
    "multilabel": (("labels", "text"), lambda name, kind: [({"山": "高,大", "水": "大,长"}[kind], f"去 {name}")]),
    "ranking": (("label", "text_a", "text_b"), lambda name, kind: [(1, name, "高"), (0, name, "长")]),
    "regression": (("score", "text"), lambda name, kind: [(9000.5 + 3000 * (kind == "山") + len(name), f"去 {name}")]),
    "ner": (
        ("text_a", "label"),
        lambda name, kind: [(f"去 {name} 玩", "O B-HILL O" if kind == "山" else "O B-LAKE O")],
    ),
}


def weights(run):
    return {key: value.clone() for key, value in safetensors.torch.load_file(run / "model.safetensors").items()}


def scores(run):
    return {key: value for key, value in read_json(run / "metrics.json").items() if key != "seconds"}


def main_score(run):
    return scores(run)["test"][scores(run)["main_metric"]]


def corpus_rows(place):
    """Of a folder of predictions, or of one Parquet file. Scores are rounded, since the batch sways them a little."""
    place = str(place)
    parts = (
        [""] if fs.is_file(place) else [f"/{part['path']}" for part in fs.read_json(f"{place}/manifest.json")["files"]]
    )
    rows = [row for part in parts for row in pq.read_table(pa.BufferReader(fs.read(place + part))).to_pylist()]
    return json.loads(json.dumps(rows), parse_float=lambda number: round(float(number), 2))


def torchrun(module, *arguments, lagging=1):
    """A command in two processes, of which the one with the rank `lagging` keeps falling behind."""
    flags = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    program = ["-m", "tests.training.lagging", lagging, module, *arguments]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, *program]
    subprocess.run(list(map(str, command)), check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)


def command_without(libraries, module, *arguments):
    """A command whose process can't import `libraries`."""
    program = f"""
import importlib.machinery, runpy, sys
class Hiding(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in {libraries!r} else super().find_spec(name, *rest)
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
runpy.run_module({module!r}, run_name="__main__")
"""
    return [sys.executable, "-c", program, *map(str, arguments)]


def run_without(libraries, module, *arguments):
    """Returns the command's standard output."""
    command = command_without(libraries, module, *arguments)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
