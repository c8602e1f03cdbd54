import functools
import random

import pytest

from pipeline import inject, load_kg
from tests.support import EXAMPLE, Command, succeed, write
from tests.training.support import TASKS
from training import train


@pytest.fixture(scope="session")
def example_shards(tmp_path_factory, example_store, encoders):
    folder = tmp_path_factory.mktemp("shards")
    succeed(
        inject.main, "--store", example_store, "--input", EXAMPLE, "--tokenizer", encoders["bert"], "--output", folder
    )
    return folder


@pytest.fixture(scope="session")
def shards_for(tmp_path_factory, encoders):
    """`shards_for(task)` are constructed: but for ranking, only a fact gives a name's label."""
    chooser, folder = random.Random(0), tmp_path_factory.mktemp("constructed")
    kinds = [(f"n{number}x", chooser.choice("山水")) for number in chooser.sample(range(1000), 400)]
    graph = write(folder / "graph.spo", [(name, "类别", kind) for name, kind in kinds])
    succeed(load_kg.main, "--kg", graph, "--store", folder / "store")

    @functools.cache
    def shards_for(task):
        header, rows_of = TASKS[task]
        for split, some in {"train": kinds[:240], "dev": kinds[240:300], "test": kinds[300:]}.items():
            write(folder / task / f"{split}.tsv", [header, *(row for item in some for row in rows_of(*item))])
        flags = ["--input", folder / task, "--task", task, "--marks", "--tokenizer", encoders["bert"]]
        succeed(inject.main, "--store", folder / "store", *flags, "--output", folder / f"{task}-shards")
        return folder / f"{task}-shards"

    return shards_for


@pytest.fixture
def only_the_graph_knows(shards_for):
    return shards_for("single")


@pytest.fixture(scope="session")
def run_for(tmp_path_factory, shards_for):
    """`run_for(task, *flags)` has learnt `shards_for(task)`. Tests share it, so copy it before changing it."""

    @functools.cache
    def run_for(task, *flags):
        folder = tmp_path_factory.mktemp("run")
        epochs = 20 if task in ("ner", "multilabel") else 6
        usual = ["--device", "cpu", "--epochs", epochs, "--batch-size", 16, "--learning-rate", 3e-3]
        succeed(train.main, "--shards", shards_for(task), "--output", folder, "--recipe", "paper", *usual, *flags)
        return folder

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
