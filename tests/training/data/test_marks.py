import random

import numpy as np
import pyarrow as pa
import pytest

from pipeline.api import Injector
from tests.support import call, read_json, refused, shard_rows, succeed
from tests.training.support import PIPELINE_LIBRARIES, main_score, run_without, scores, weights
from training import compare, distill, export
from training.data.examples import Examples
from training.data.splits import SplitRows
from training.data.views import Marks, ShuffledMarks
from training.predictor import Predictor


def rows_of(store, vocabulary, texts):
    rows = Injector(store, vocabulary, marks=True, max_length=20).inject(texts)
    table = pa.Table.from_pylist([{**row, "text_hash": number} for number, row in enumerate(rows)])
    return rows, SplitRows(table.to_batches(max_chunksize=7))


def lines_of(view, rows):
    return [sequence.values["marks"] for sequence in Examples(rows, view, 20).take(np.arange(len(rows)))[0]]


@pytest.mark.parametrize("seed", range(3))
def test_tokens_share_a_vector_just_where_they_share_a_feature(store_of, vocabulary, seed):
    chooser = random.Random(seed)

    def word(least, most):
        return "".join(chooser.choices("山水天", k=chooser.randint(least, most)))

    store = store_of([(word(2, 5), "类别", chooser.choice("甲乙")) for _ in range(14)])
    rows, stored = rows_of(store, vocabulary, [(word(0, 12), word(0, 9)) for _ in range(40)])
    state = Marks().fit(stored, np.arange(len(stored)))
    expected, found = {}, {}
    for number, (row, lines) in enumerate(zip(rows, lines_of(Marks(**state), stored), strict=True)):
        for token, line in zip(*np.nonzero(lines), strict=True):
            found.setdefault(lines[token, line], set()).add((number, token))
        for mark in row["marks"]:
            others = [other for other in row["marks"] if other != mark and other["field"] == mark["field"]]
            is_inside = any(other["start"] <= mark["start"] and mark["end"] <= other["end"] for other in others)
            tokens = range(mark["mention_start"], mark["mention_end"])
            for token in tokens:
                for kind in set(mark["kinds"]) & set(state["kinds"]) or [None]:
                    for length in (0, min(mark["end"] - mark["start"], 4)):
                        feature = (kind, token == tokens[0], token == tokens[-1], is_inside, length)
                        expected.setdefault(feature, set()).add((number, token))
    assert len(expected) > 20
    assert sorted(map(sorted, found.values())) == sorted(map(sorted, expected.values()))


def test_the_control_has_another_rows_marks_and_only_on_text(store_of, vocabulary):
    store = store_of([("泰山", "类别", "山"), ("华山", "类别", "山")])
    _, rows = rows_of(store, vocabulary, ["泰山今天", "好好好华山"])
    state = Marks().fit(rows, np.arange(2))
    marked = [np.flatnonzero(lines.any(axis=1)).tolist() for lines in lines_of(ShuffledMarks(**state), rows)]
    assert marked == [[4], [1, 2]]
    assert not lines_of(ShuffledMarks(**state), SplitRows([rows.take(np.arange(1))]))[0].any()


def test_the_table_stays_small_on_a_graph_of_many_kinds(store_of, vocabulary):
    store = store_of([(f"n{n}", f"p{p}", f"o{n // 2}") for n in range(3000) for p in range(3)])
    _, rows = rows_of(store, vocabulary, [f"n{n}" for n in range(3000)])
    assert Marks(**Marks().fit(rows, np.arange(3000))).tables(8) == {"marks": (4097, 8)}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pair", "ner"])
def test_marks_go_through_predict_distill_and_export(run_for, shards_for, task, run):
    shards, flags = shards_for(task), ["--device", "cpu", "--batch-size", 16, "--epochs", 6]
    teacher = run_for(task, "--knowledge", "marks", "--view-learning-rate", 0.01)
    succeed(distill.main, "--teacher", teacher, "--shards", shards, "--output", run, *flags)
    assert min(main_score(teacher), main_score(run)) > 0.95
    succeed(export.main, "--run", run)
    rows = shard_rows(shards, "test")[:9]
    texts = [(row["text_a"], row["text_b"]) if row["text_b"] else row["text_a"] for row in rows]
    in_torch, in_onnx = (Predictor(run, backend=backend).predict(texts) for backend in ("torch", "onnx"))
    for row, ours, theirs in zip(rows, in_torch, in_onnx, strict=True):
        assert (ours["label"], ours["scores"]) == (theirs["label"], pytest.approx(theirs["scores"], abs=1e-4))
        assert ours["marks"] == [{key: mark[key] for key in ours["marks"][0]} for mark in row["marks"]]
        assert ours["facts"] == []
    if task == "ner":
        printed = run_without(["torch"], "training.predict", "--run", run, "--backend", "onnx", "--text", texts[0])
        assert '"kinds": ["类别"' in printed


@pytest.mark.slow
def test_kinds_keep_their_meaning_in_another_graph(run_for, store_of):
    run = run_for("single", "--knowledge", "marks", "--view-learning-rate", 0.01)
    store = store_of([*((f"other{n}", "别的", "东西") for n in range(9)), ("n5y", "类别", "水"), ("n6y", "类别", "山")])
    found = Predictor(run, store).predict(["去 n5y", "去 n6y", "去 other1"])
    assert ([row["label"] for row in found[:2]], found[2]["marks"][0]["kinds"]) == (["水", "山"], [])


@pytest.mark.slow
def test_marks_start_as_the_plain_model_with_the_same_head_order_and_dropout(fit, shards_for, run, tmp_path):
    fit("--shards", shards_for("ner"), "--knowledge", "marks", "--view-learning-rate", 0, "--max-grad-norm", 0)
    fit("--shards", shards_for("ner"), "--knowledge", "none", "--max-grad-norm", 0, "--output", tmp_path / "none")
    plain = weights(tmp_path / "none")
    assert all(value.equal(plain[name]) for name, value in weights(run).items())


@pytest.mark.slow
def test_marks_are_judged_against_their_own_control(only_the_graph_knows, run):
    flags = ["--shards", only_the_graph_knows, "--output", run, "--views", "marks", "--learning-rate", 3e-3]
    flags += ["--epochs", 3, "--batch-size", 24, "--layers", 1, "--view-learning-rate", 0.03]
    run_without(PIPELINE_LIBRARIES, "training.compare", *flags)
    found = read_json(run / "comparison.json")["views"]["marks"]
    assert (found["verdict"], found["control"]["view"]) == ("helps", "shuffled_marks")


@pytest.mark.slow
def test_shards_without_marks_name_the_flag(fit, example_shards, run):
    refused(fit.attempt("--knowledge", "marks"), "--marks")
    refused(call(compare.main, "--shards", example_shards, "--output", run, "--views", "marks"), "--marks")


@pytest.mark.slow
def test_votes_alone_tag_what_the_marks_tell_and_are_kept_in_the_run(fit, run, shards_for):
    """The encoder learns nothing here."""
    flags = ["--shards", shards_for("ner"), "--learning-rate", 0, "--view-learning-rate", 0, "--overwrite"]
    fit(*flags, "--knowledge", "shuffled_marks")
    assert main_score(run) < 0.7
    fit(*flags, "--knowledge", "marks")
    assert (scores(run)["vote_weight"] > 0, scores(run)["dev"]["f1"], main_score(run)) == (True, 1, 1)
    succeed(export.main, "--run", run)
    rows = shard_rows(shards_for("ner"), "test")[:9]
    for backend in ("torch", "onnx"):
        found = Predictor(run, backend=backend).predict(row["text_a"] for row in rows)
        assert [row["label"][0]["type"] for row in found] == [row["label"][0]["type"] for row in rows]
