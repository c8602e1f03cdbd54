import functools
import hashlib
import random

import pytest

from pipeline import inject, load_kg
from tests.support import Command, succeed, write
from tests.training.support import TASKS
from training import train


@pytest.fixture(scope="session")
def shards_for(made_once, encoders):
    """`shards_for(task)` are constructed: but for ranking, only a fact gives a name's label."""
    chooser = random.Random(0)
    kinds = [(f"n{number}x", chooser.choice("山水")) for number in chooser.sample(range(1000), 400)]

    def load_graph(folder):
        graph = write(folder / "graph.spo", [(name, "类别", kind) for name, kind in kinds])
        succeed(load_kg.main, "--kg", graph, "--store", folder / "store")

    def inject_task(task, output):
        (header, rows_of), folder = TASKS[task], output.parent
        for split, named in {"train": kinds[:240], "dev": kinds[240:300], "test": kinds[300:]}.items():
            write(folder / task / f"{split}.tsv", [header, *(row for item in named for row in rows_of(*item))])
        flags = ["--input", folder / task, "--task", task, "--marks", "--tokenizer", encoders["bert"]]
        succeed(inject.main, "--store", folder / "store", *flags, "--output", output)

    made_once("constructed", load_graph)
    return lambda task: made_once(f"constructed/{task}-shards", functools.partial(inject_task, task))


@pytest.fixture
def only_the_graph_knows(shards_for):
    return shards_for("single")


@pytest.fixture(scope="session")
def run_for(made_once, shards_for):
    """`run_for(task, *flags)` has learnt `shards_for(task)`. Tests share it, so copy it before changing it."""

    def run_for(task, *flags):
        epochs = 20 if task in ("ner", "multilabel") else 6
        usual = ["--device", "cpu", "--epochs", epochs, "--batch-size", 16, "--learning-rate", 3e-3]
        words = ["--shards", shards_for(task), "--recipe", "paper", *usual, *flags]
        name = f"run-{task}-{hashlib.sha256(repr(flags).encode()).hexdigest()[:8]}"
        return made_once(name, lambda folder: succeed(train.main, *words, "--output", folder))

    return run_for


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def fit(example_shards, encoders, run):
    """`fit(*flags)` trains the tiny BERT on the example for an epoch, into `run`, unless the flags say otherwise."""
    places = ["--shards", example_shards, "--output", run, "--model", encoders["bert"], "--device", "cpu"]
    recipe = ["--recipe", "paper", "--epochs", 1, "--batch-size", 16, "--learning-rate", 3e-3]
    return Command(train.main, lambda: [*places, *recipe])
