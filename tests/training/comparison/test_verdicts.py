import numpy as np
import pytest
import scipy.stats

from benchmarks.verdicts import TRUTHS, Experiment
from training.comparison import tables
from training.comparison.intervals import CONFIDENCE, Difference, paired_difference
from training.comparison.summary import judge, to_settle
from training.tasks.metrics import Tally

UP, LEVEL, DOWN = Difference(0.1, 0.05, 0.15), Difference(0.1, -0.05, 0.25), Difference(-0.1, -0.15, -0.05)


def accuracy(right):
    return list(map(Tally.of_rows, right))


@pytest.mark.slow
@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(cases=50, seed_noise=0),
        Experiment(cases=3000, seed_noise=0.03),
        Experiment(seeds=2),
        Experiment(entities=True),
        Experiment(failures=0.2),
    ],
    ids=str,
)
@pytest.mark.parametrize("truth", ["none, and the control is worse", "wrong facts gain as much"])
def test_without_a_true_gain_helps_is_rare(experiment, truth):
    assert experiment.share_of_helps(*TRUTHS[truth], repeats=400) <= 0.05


@pytest.mark.parametrize("experiment", [Experiment(), Experiment(cases=200), Experiment(entities=True)], ids=str)
def test_a_large_gain_nearly_always_helps(experiment):
    assert experiment.share_of_helps(*TRUTHS["+20 points"], repeats=200) >= 0.98


@pytest.mark.slow
def test_a_gain_of_two_points_is_found_more_often_with_more_seeds():
    three, ten = (Experiment(seeds=seeds).share_of_helps(*TRUTHS["+2 points"], repeats=400) for seeds in (3, 10))
    assert (three > 0.08, ten > 0.5) == (True, True)


def test_the_advised_size_finds_the_gain():
    small = Experiment(cases=500, seeds=5)
    seen = small.differences(np.random.default_rng(0), 0.02, 0)[0]._replace(mean=0.02)
    needs = to_settle([seen], small.cases)
    assert needs["findable"] > 0.02
    larger = Experiment(cases=needs["test_rows"], seeds=needs["seeds"])
    assert 0.6 < larger.share_of_helps(0.02, -0.2, repeats=200) < 0.99


def test_where_seeds_agree_the_interval_is_the_paired_t_interval_of_the_rows():
    ours, theirs = np.random.default_rng(0).random((2, 1, 5000)) < [[[0.8]], [[0.7]]]
    found = paired_difference(accuracy(ours.repeat(3, axis=0)), accuracy(theirs.repeat(3, axis=0)))
    expected = scipy.stats.ttest_rel(ours[0] * 1.0, theirs[0] * 1.0).confidence_interval(CONFIDENCE)
    assert (found.low, found.high) == pytest.approx(expected, abs=2e-5)


def test_where_rows_are_many_the_interval_is_the_t_interval_of_the_seeds():
    shares = np.array([[0.70, 0.80, 0.75], [0.60, 0.62, 0.71]])
    ours, theirs = np.random.default_rng(0).random((2, 3, 200_000)) < shares[:, :, None]
    found = paired_difference(accuracy(ours), accuracy(theirs))
    assert (found.low, found.high) == pytest.approx(
        scipy.stats.ttest_rel(*shares).confidence_interval(CONFIDENCE), abs=0.01
    )


def test_a_few_rows_fixed_in_every_seed_prove_nothing():
    theirs = np.ones((3, 100), bool)
    theirs[:, :4] = False
    assert paired_difference(accuracy(np.ones_like(theirs)), accuracy(theirs)).low < 0


@pytest.mark.parametrize(
    ("view", "over_none", "over_control", "enough_seeds", "verdict"),
    [
        ("append", UP, UP, True, "helps"),
        ("append", UP, UP, False, "unclear"),
        ("kbert", UP, LEVEL, True, "unclear"),
        ("cag", UP, DOWN, True, "unclear"),
        ("cag", LEVEL, UP, True, "unclear"),
        ("append", DOWN, UP, True, "hurts"),
        ("shuffled", UP, None, True, "unclear"),
        ("shuffled", DOWN, None, True, "hurts"),
    ],
)
def test_helps_needs_both_the_baseline_and_the_control_beaten(view, over_none, over_control, enough_seeds, verdict):
    assert judge(view, over_none, over_control, enough_seeds).verdict == verdict


@pytest.mark.parametrize(("quick", "step"), [(True, "--views append"), (False, "use runs/append-0")])
def test_a_view_that_helps_but_is_not_best_on_dev_gets_advice(quick, step):
    def view(name, verdict, dev):
        return {"verdict": verdict, "scores": {"dev": {"accuracy": {"mean": dev}}}, "runs": [f"runs/{name}-0"]}

    views = {"none": view("none", "unclear", 0.9), "append": view("append", "helps", 0.9)}
    comparison = {"views": views, "main_metric": "accuracy", "quick": quick, "best_on_dev": "none"}
    assert step in tables.advice(comparison)
    assert tables.advice(comparison | {"best_on_dev": "append"}) is None
