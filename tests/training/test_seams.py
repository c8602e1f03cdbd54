"""A view and a task that the product has never heard of go through the commands, once registered."""

import numpy as np
import pytest

from pipeline import inject, settings
from tests.support import read_json, succeed
from tests.training.support import main_score
from training import compare, export, train
from training.data.views import VIEWS, View, unpack
from training.predictor import Predictor
from training.tasks.classification import Task
from training.tasks.metrics import Tally
from training.tasks.registry import TASKS

pytestmark = pytest.mark.slow

FLAGS = ["--device", "cpu", "--recipe", "paper", "--batch-size", 16, "--learning-rate", 3e-3, "--epochs", 6]


class ObjectOnEveryToken(View):
    needs_graph, control = True, "shuffled"

    def inputs(self, batch, other, rows, max_length):
        return [
            row.text()._replace(values={"object": np.full(row.text_length, row.ids[-2] % 97)}) for row in unpack(batch)
        ]

    def tables(self, width):
        return {"objects": (97, width)}

    def embed(self, words, tables, inputs):
        return words + tables["objects"][inputs["object"]]


class ErrorRate(Task):
    metric_names, sign = ("error",), -1

    def score(self, outputs, rows):
        return {"error": 1 - super().score(outputs, rows)["accuracy"]}

    def tally(self, outputs, rows):
        return Tally.of_rows(np.argmax(outputs, axis=1) != self.targets(rows))


def assert_both_backends_agree(run, shards):
    succeed(export.main, "--run", run)
    texts = [line.split("\t")[1] for line in (shards.parent / "single/test.tsv").read_text("utf-8").splitlines()[1:]]
    ours, theirs = (Predictor(run, backend=backend).predict(texts) for backend in ("torch", "onnx"))
    assert {answer["label"] for answer in ours} == {"山", "水"}
    for one, other in zip(ours, theirs, strict=True):
        assert one["scores"] == pytest.approx(other["scores"], abs=1e-4)


def test_a_view_with_inputs_and_parameters_of_its_own(monkeypatch, only_the_graph_knows, run):
    monkeypatch.setitem(VIEWS, "objects", ObjectOnEveryToken())
    flags = [*FLAGS, "--knowledge", "objects", "--epochs", 10]  # The tiny encoder first uses the table in its fifth.
    succeed(train.main, "--shards", only_the_graph_knows, "--output", run, *flags)
    assert main_score(run) == 1
    assert_both_backends_agree(run, only_the_graph_knows)


def test_a_task_whose_lower_scores_are_better(monkeypatch, only_the_graph_knows, encoders, out, run):
    monkeypatch.setitem(settings.TASKS, "errors", settings.LabelSpec(1))
    monkeypatch.setitem(TASKS, "errors", ErrorRate)
    source = only_the_graph_knows.parent
    flags = ["--store", source / "store", "--input", source / "single", "--tokenizer", encoders["bert"]]
    succeed(inject.main, *flags, "--task", "errors", "--output", out)
    succeed(compare.main, "--shards", out, "--output", run, *FLAGS, "--views", "append")
    comparison = read_json(run / "comparison.json")
    assert (comparison["best_on_dev"], comparison["views"]["append"]["verdict"]) == ("append", "helps")
    assert comparison["views"]["append"]["difference"] < -0.3
