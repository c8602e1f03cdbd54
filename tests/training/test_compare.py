import random
import shutil
import statistics

import pytest

from pipeline.shards import read_manifest
from tests.browser import MARKUP, in_browser
from tests.support import (
    EXAMPLE,
    call,
    example_rows,
    read_json,
    refused,
    same_rows,
    shard_rows,
    snapshot,
    succeed,
    write,
)
from tests.training.support import PIPELINE_LIBRARIES, TASKS, main_score, run_without, scores, torchrun
from training import compare as command
from training.comparison.trials import choose_views
from training.trainer import loop

pytestmark = pytest.mark.slow

FLAGS = ["--device", "cpu", "--recipe", "paper", "--batch-size", 16, "--learning-rate", 3e-3]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "compared"


@pytest.fixture
def compare(example_shards, encoders, folder):
    """`compare(*flags)` runs two seeds of an epoch on the example, unless the flags say otherwise."""
    usual = ["--shards", example_shards, "--output", folder, *FLAGS, "--epochs", 1, "--seeds", 2]
    usual += ["--model", encoders["bert"]]
    return lambda *flags: call(command.main, *usual, *flags)


@pytest.fixture
def whole(made_once, shards_for):
    """The folder and the output of a comparison of the views that read facts, where only the graph knows."""
    flags = ["--shards", shards_for("single"), *FLAGS, "--epochs", 6, "--views", "append,kbert,cag,shuffled"]

    def make(folder):
        write(folder / "printed.txt", succeed(command.main, *flags, "--output", folder / "compared").out)

    folder = made_once("whole-comparison", make)
    return folder / "compared", (folder / "printed.txt").read_text("utf-8")


def views(folder):
    return read_json(folder / "comparison.json")["views"]


def test_only_the_views_that_see_the_right_facts_help(whole):
    found = views(whole[0])
    assert {name: view["verdict"] for name, view in found.items()} == {
        **dict.fromkeys(["append", "kbert"], "helps"),
        **dict.fromkeys(["none", "cag", "shuffled"], "unclear"),
    }
    assert found["append"]["control"]["view"] == "shuffled"
    assert read_json(whole[0] / "comparison.json")["best_on_dev"] in ("append", "kbert")


def test_an_unclear_verdict_says_what_would_settle_it_and_a_run_is_named(whole):
    (folder, printed), comparison = whole, read_json(whole[0] / "comparison.json")
    assert {name for name, view in views(folder).items() if view["to_settle"]} == {"cag", "shuffled"}
    assert printed.count("could have shown a gain of") == 2
    best = comparison["views"][comparison["best_on_dev"]]
    on_dev = best["scores"]["dev"]["accuracy"]["by_seed"]
    assert comparison["run_to_use"] == best["runs"][on_dev.index(max(on_dev))]
    assert printed.splitlines()[-1].startswith(f"Use {comparison['run_to_use']}")


def test_the_default_views_are_those_that_suit_the_shards(example_shards, shards_for):
    plain, tagged = (
        choose_views((), read_manifest(str(shards)), False) for shards in (example_shards, shards_for("ner"))
    )
    assert plain == ["none", "append", "kbert", "cag", "shuffled"]
    assert tagged == ["none", "append", "kbert", "marks", "shuffled", "shuffled_marks"]


def test_the_figures_are_those_of_the_runs_and_the_shards(whole, shards_for):
    (folder, printed), shards = whole, shards_for("single")
    found = views(folder)
    ours, none = ([main_score(folder / f"runs/{view}-{seed}") for seed in range(3)] for view in ("append", "none"))
    mean, spread = pytest.approx(statistics.mean(ours)), pytest.approx(statistics.stdev(ours))
    assert found["append"]["scores"]["test"]["accuracy"] == {"mean": mean, "spread": spread, "by_seed": ours}
    assert found["append"]["difference"] == pytest.approx(statistics.mean(ours) - statistics.mean(none))
    seconds = {name: view["seconds"]["training"] for name, view in found.items()}
    assert found["cag"]["speedup_over_kbert"] == pytest.approx(seconds["kbert"] / seconds["cag"], abs=1e-3)
    injection = read_json(shards / "manifest.json")["seconds"]["injection"]
    assert f"Injection took {injection:.3f} s" in printed
    assert f"{seconds['append']:.3f}" in printed


def test_the_page_shows_curves_intervals_and_fixed_rows_in_a_browser(whole, tmp_path):
    page = in_browser(whole[0] / "comparison.html", tmp_path / "profile")
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (3, 2 * 5)
    for shown in [("title", "Does the graph help?"), ("b", "helps"), ("text", "append − shuffled")]:
        assert shown in page.texts
    assert any(tag == "mark" and text.endswith("x") for tag, text in page.texts)
    assert any(tag == "h3" and text.startswith("append fixed") and text[-2:] != " 0" for tag, text in page.texts)


def test_markup_stays_text_in_the_page(compare, folder, job, out, tmp_path, store_of):
    kinds = {f"name{number}": random.Random(number).choice(["<b>", "<u>"]) for number in range(100)}
    store = store_of([(name, "<blink>", f"{kind[1]} 1<2") for name, kind in kinds.items()])
    rows = [(kind, f"{name} {MARKUP}") for name, kind in kinds.items()]
    for split, some in {"train": rows[:60], "test": rows[60:]}.items():
        write(tmp_path / "data" / f"{split}.tsv", [("label", "text"), *some])
    job("--store", store, "--input", tmp_path / "data")
    assert compare("--shards", out, "--quick").status == 0
    page = in_browser(folder / "comparison.html", tmp_path / "profile")
    assert {"script", "img", "blink", "u", "link"}.isdisjoint(page.tags)
    assert {"src", "href", "onerror"}.isdisjoint(page.attributes)
    for text in (MARKUP, "<blink>", "<u>", "only a hint"):
        assert any(text in shown for _, shown in page.texts), text


def test_a_gain_that_extra_steps_explain_is_no_help(compare, folder, job, out, tmp_path, store_of):
    """The text gives the label, and the facts only make `cag` train nine times as long."""
    store = store_of([("泰山", "类别", f"山{number}") for number in range(8)])
    rows = [("label", "text"), *((word, f"{word}{n} 泰山") for n in range(16) for word in "甲乙丙丁戊己")]
    path = write(tmp_path / "rows.tsv", rows)
    job("--store", store, "--train", path, "--test", same_rows(path), "--facts-per-entity", 8, "--max-facts", 8)
    assert compare("--shards", out, "--views", "cag", "--seeds", 3).status == 0
    found = views(folder)
    assert (found["cag"]["interval"][0] > 0, found["cag"]["verdict"]) == (True, "unclear")
    assert [view["train"]["steps"] for view in found.values()] == [6, 54, 54]
    assert list(found) == ["none", "cag", "none_same_steps"]


@pytest.mark.parametrize("task", ["multilabel", "ranking", "ner"])
def test_each_task_is_compared_on_its_main_metric(compare, folder, shards_for, task):
    assert (
        compare("--shards", shards_for(task), "--views", "append", "--max-eval-rows", 40, "--max-train-rows", 64).status
        == 0
    )
    for name, view in views(folder).items():
        reported = [main_score(folder / f"runs/{name}-{seed}") for seed in (0, 1)]
        assert view["subsets"]["with_facts"]["by_seed"] == pytest.approx(reported)
        assert (view["subsets"]["with_facts"]["rows"], view["subsets"]["without_facts"]) == (40, None)


def test_subsets_part_the_rows_with_facts_and_those_seen_in_train(compare, folder, job, out, tmp_path):
    train = example_rows(40)
    test = [*train[:8], *example_rows(10, seed=1)[1:], *((train[1][0], f"今天{n}") for n in range(5))]
    job("--train", write(tmp_path / "train.tsv", train), "--test", write(tmp_path / "test.tsv", test))
    result = compare("--shards", out, "--views", "none")
    [view], with_facts = views(folder).values(), sum(bool(row["facts"]) for row in shard_rows(out, "test"))
    assert [subset["rows"] for subset in view["subsets"].values()] == [with_facts, 22 - with_facts, 15]
    right = sum(view["subsets"][name]["mean"] * view["subsets"][name]["rows"] for name in list(view["subsets"])[:2])
    assert right / 22 == pytest.approx(view["scores"]["test"]["accuracy"]["mean"])
    assert (read_json(folder / "comparison.json")["best_on_dev"], "no dev split" in result.out) == (None, True)


def test_a_killed_comparison_resumes_and_grows(compare, folder, tmp_path, monkeypatch):
    flags, take = ["--views", "append", "--checkpoint-steps", 2], loop.Stepper.take
    compare(*flags, "--output", tmp_path / "whole", "--seeds", 3)

    def dying(stepper, step):
        if (stepper.schedule.seed, step.number) == (1, 3):
            raise SystemExit
        return take(stepper, step)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop.Stepper, "take", dying)
        compare(*flags)
    finished = snapshot(folder / "runs/append-0")
    assert "Resuming at step 2" in compare(*flags).err
    assert compare(*flags, "--seeds", 3, "--overwrite").status == 0
    assert snapshot(folder / "runs/append-0") == finished
    for key in ("scores", "interval"):
        assert views(folder)["append"][key] == views(tmp_path / "whole")["append"][key]


def test_other_settings_and_a_damaged_run_are_refused(compare, folder):
    compare("--views", "none", "--seeds", 1)
    refused(compare("--views", "none", "--epochs", 2), "--epochs", "--overwrite")
    refused(compare("--quick"), "holds a full comparison")
    assert compare("--views", "none", "--epochs", 2, "--overwrite").status == 0
    assert scores(folder / "runs/none-0")["train"]["steps"] == 8
    write(folder / "runs/none-1/test_logits.arrow", "x")
    refused(compare("--views", "none", "--epochs", 2), "none-1 is damaged")
    shutil.rmtree(folder / "runs/none-1")
    assert compare("--views", "none", "--epochs", 2).status == 0


def test_one_seed_gives_no_verdict(compare, folder, only_the_graph_knows):
    result = compare("--shards", only_the_graph_knows, "--views", "append", "--seeds", 1, "--epochs", 4)
    assert (views(folder)["append"]["interval"][0] > 0, views(folder)["append"]["verdict"]) == (True, "unclear")
    assert "covers only the test rows" in result.out


def test_two_processes_compare_as_one_does(compare, folder, tmp_path, example_shards):
    flags = ["--views", "cag,none_same_steps", "--dropout", 0, "--seeds", 1, "--epochs", 1]
    compare(*flags)
    torchrun("training.compare", "--shards", example_shards, "--output", tmp_path / "two", *FLAGS, *flags, lagging=0)
    assert [view["scores"] for view in views(tmp_path / "two").values()] == [
        view["scores"] for view in views(folder).values()
    ]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--views", "none,apend"], "'apend'"),
        (["--views", "none_same_steps"], "Add cag"),
        (["--views", "kbert", "--quick"], "--quick takes only"),
        (["--knowledge", "cag"], "--knowledge"),
        (["--seeds", 0], "--seeds"),
        (["--output", EXAMPLE], "didn't write"),
    ],
)
def test_bad_flags_are_refused(compare, flags, phrase):
    refused(compare(*flags), phrase)


def test_shards_that_cannot_be_compared_are_refused(compare, job, out, shards_for):
    job("--train", EXAMPLE / "train.tsv")
    refused(compare("--shards", out), "no labelled test rows")
    refused(compare("--shards", shards_for("ner"), "--views", "cag"), "can't be used for NER")


@pytest.mark.parametrize("task", [task for task in TASKS if task != "ranking"])
def test_the_hint_finds_facts_that_give_the_label(compare, folder, shards_for, task):
    assert "only a hint" in compare("--shards", shards_for(task), "--quick").out
    helping = [name for name, view in views(folder).items() if view["verdict"] == "helps"]
    assert helping == ["append", "marks"]


def test_the_hint_finds_no_help_in_facts_that_say_nothing(compare, folder, job, out, tmp_path, shards_for, store_of):
    data = shards_for("single").with_name("single")
    names = [line.split("\t")[0] for line in data.with_name("graph.spo").read_text("utf-8").splitlines()]
    job("--input", data, "--store", store_of([(name, "类别", "高长"[n % 2]) for n, name in enumerate(names)]))
    compare("--shards", out, "--quick")
    assert (views(folder)["append"]["verdict"], views(folder)["append"]["subsets"]["with_facts"]["rows"]) == (
        "unclear",
        100,
    )


def test_the_hint_needs_no_torch(folder, shards_for):
    flags = ["--shards", shards_for("ranking"), "--output", folder, "--quick"]
    assert "test mrr" in run_without(["torch", "transformers", *PIPELINE_LIBRARIES], "training.compare", *flags)
