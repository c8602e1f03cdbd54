"""The content of comparison.json: the trials' scores, differences and times, and the verdicts that follow."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kg.ragged import Array
from training.comparison.intervals import CONFIDENCE, Difference, paired_difference, scores_of
from training.comparison.trials import ScoredRows, Tallies, Trial, Trials, control_of, is_candidate, methods
from training.data.splits import Shards
from training.data.views import NO_GRAPH, OVERLAP
from training.graph_model.graph_alone import GraphAlone, why_impossible
from training.settings import TrainingSettings
from training.tasks.metrics import COUNTS

FORMAT_VERSION = 1
_QUICK_HINT = (
    "This is only a hint, from logistic regression on character n-grams, or on a pair's marks. An encoder already "
    "knows much that such a model lacks, so it may gain less from the facts, or more. Run without --quick to find out."
)

_GAIN_WORTH_FINDING = 0.01  # As a share of the metric's span.
# The larger comparisons that may be advised, to settle an unclear verdict.
_MOST_SEEDS = 30
_SEEDS_WITH_MORE_ROWS = (5, 10, 30)
_TIMES_THE_ROWS = (1.5, 2, 3, 5, 10)
_TIMES_THE_ROWS_WITH_MOST_SEEDS = (20, 50, 100, 1000)


def summarise(trials: Trials, tallies: Tallies, test: ScoredRows, seeds: range, quick: bool) -> dict[str, Any]:
    """The part of comparison.json that comes from the trials."""
    first = trials[NO_GRAPH][0]
    enough_seeds = quick or len(seeds) > 1
    views = {view: _view_entry(view, trials, tallies, test, enough_seeds) for view in trials}
    best_on_dev, run_to_use = _choose_run(trials, views)
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION, "quick": quick}
    if quick:
        summary["hint"] = _QUICK_HINT
    return summary | {
        "main_metric": first.task.main_metric,
        "positive_label": first.task.positive_label,
        "confidence": CONFIDENCE,
        "seeds": list(seeds),
        "rows": {split: first.metrics[split]["rows"] for split in ("train", "dev", "test") if split in first.metrics},
        "device": "cpu" if quick else first.metrics["device"],
        "best_on_dev": best_on_dev,
        "run_to_use": run_to_use,
        "views": views,
        "between": _between(trials, tallies),
    }


def _between(trials: Trials, tallies: Tallies) -> list[dict[str, Any]]:
    """The difference between each two views that a user might choose, but for `none`, which each entry has."""
    candidates = [view for view in methods() if view in trials and is_candidate(view) and view != NO_GRAPH]
    span = trials[NO_GRAPH][0].task.span
    return [
        {"view": view, "other": other, **_as_json(_difference(view, other, tallies, span))}
        for other, view in combinations(candidates, 2)
    ]


def _view_entry(view: str, trials: Trials, tallies: Tallies, test: ScoredRows, enough_seeds: bool) -> dict[str, Any]:
    task = trials[view][0].task
    minus_none = _difference(view, NO_GRAPH, tallies, task.span)
    over_none = minus_none.as_gain(task.sign)
    gains = [over_none]

    control = control_of(view)
    over_control = None
    control_entry = None
    if control is not None and control in trials:
        minus_control = _difference(view, control, tallies, task.span)
        control_entry = {"view": control, **_as_json(minus_control)}
        over_control = minus_control.as_gain(task.sign)
        gains.append(over_control)

    # The graph gets no credit for what marking a pair's shared tokens gains without it.
    over_overlap = None
    overlap_entry = None
    if control is not None and OVERLAP in trials:
        minus_overlap = _difference(view, OVERLAP, tallies, task.span)
        overlap_entry = _as_json(minus_overlap)
        over_overlap = minus_overlap.as_gain(task.sign)
        gains.append(over_overlap)

    verdict = judge(view, over_none, over_control, enough_seeds, over_overlap)
    is_winning_control = control is None and over_none.low > 0  # More seeds would give it no other verdict.
    is_open = verdict.verdict == "unclear" and view != NO_GRAPH and not is_winning_control
    needs = to_settle(gains, len(test.rows)) if is_open else None

    by_seed = [trial.metrics for trial in trials[view]]
    seconds = _mean_seconds(trials[view])
    return {
        "scores": {split: _scores(by_seed, split) for split in ("dev", "test") if split in by_seed[0]},
        **_as_json(minus_none),
        "control": control_entry,
        "overlap": overlap_entry,
        **verdict._asdict(),
        "to_settle": needs,
        "subsets": {name: _subset_entry(view, trials, tallies, cases, test) for name, cases in test.subsets.items()},
        "seconds": seconds,
        "speedup_over_kbert": _speedup_over_kbert(trials, seconds),
        "train": {name: _mean([metrics["train"][name] for metrics in by_seed]) for name in by_seed[0]["train"]},
        "runs": [trial.run for trial in trials[view] if trial.run],
    }


def _subset_entry(
    view: str, trials: Trials, tallies: Tallies, in_subset: Array, test: ScoredRows
) -> dict[str, Any] | None:
    """The view's score on a subset of the cases. None if those hold nothing to score, such as no entity."""
    within = {name: [tally.only(in_subset) for tally in tallies[name]] for name in (view, NO_GRAPH)}
    if not any(tally.denominator.any() for tally in within[view] + within[NO_GRAPH]):
        return None
    task = trials[view][0].task
    if not task.tallies_add_up:
        within = {name: test.tallies_within(trials[name], in_subset) for name in within}
    return {
        "rows": int(in_subset[test.case].sum()),
        **_spread(scores_of(within[view]).tolist()),
        **_as_json(_difference(view, NO_GRAPH, within, task.span)),
    }


def _difference(view: str, other: str, tallies: Tallies, span: float) -> Difference:
    if view == other:
        return Difference(0.0, 0.0, 0.0)
    return paired_difference(tallies[view], tallies[other], span)


def _as_json(difference: Difference) -> dict[str, Any]:
    return {"difference": difference.mean, "interval": [difference.low, difference.high]}


class Verdict(NamedTuple):
    verdict: str
    reason: str


def judge(
    view: str,
    over_none: Difference,
    over_control: Difference | None,
    enough_seeds: bool,
    over_overlap: Difference | None = None,
) -> Verdict:
    """The verdict on a view, from its gains.

    `over_control` is needed only if it has a control and beats `none`, and `over_overlap` only then, for pairs.
    """
    if view == NO_GRAPH:
        return Verdict("unclear", "the baseline")
    if not enough_seeds:
        return Verdict("unclear", "one seed can't show the noise between seeds")
    if over_none.high < 0:
        return Verdict("hurts", "worse than none")
    if over_none.low <= 0:
        return Verdict("unclear", "within the noise of none")
    if view == OVERLAP:
        return Verdict("helps", "beats none, and uses no graph")
    control = control_of(view)
    if not control:
        return Verdict("unclear", "beats none, but as a control, without the right facts")
    if over_overlap and over_overlap.low <= 0:
        return Verdict("unclear", "beats none, but not overlap, which uses no graph")
    if over_control and over_control.low > 0:
        beaten = "none, overlap" if over_overlap else "none"
        return Verdict("helps", f"beats {beaten} and {control}")
    return Verdict("unclear", f"beats none, but not {methods()[control].as_control}")


def to_settle(gains: list[Difference], rows: int) -> dict[str, Any]:
    """The gain that these seeds and rows could have found, and those that would find the one seen, or one point.

    `gains` are over `none`, and over the control if it was trained. The counts are None if none within reach will do.
    """
    noises = [gain.noise for gain in gains if gain.noise]
    span = noises[0].span if noises else 1
    least_gain = min(abs(gain.mean) for gain in gains)
    sought = max(least_gain, _GAIN_WORTH_FINDING * span)
    needs = {"findable": 1.0, "gain": sought, "seeds": None, "test_rows": None}
    if not noises:
        return needs
    needs["findable"] = max(noise.findable() for noise in noises)
    for seeds, times in _larger_comparisons(noises[0].seeds):
        if all(noise.scaled(seeds, times).findable() <= sought for noise in noises):
            test_rows = rows if times == 1 else _to_two_digits(rows * times)
            return needs | {"seeds": seeds, "test_rows": test_rows}
    return needs


def _larger_comparisons(seeds_now: int) -> Iterator[tuple[int, float]]:
    """Pairs of a number of seeds and a multiple of the test rows. More seeds come first, since they need no labels."""
    for seeds in range(seeds_now + 1, _MOST_SEEDS + 1):
        yield seeds, 1.0
    for seeds in _SEEDS_WITH_MORE_ROWS:
        for times in _TIMES_THE_ROWS:
            yield max(seeds, seeds_now), times
    for times in _TIMES_THE_ROWS_WITH_MOST_SEEDS:
        yield max(_MOST_SEEDS, seeds_now), times


def _to_two_digits(count: float) -> int:
    return int(float(f"{count:.2g}"))


def _choose_run(trials: Trials, views: dict[str, Any]) -> tuple[str | None, str | None]:
    """The view that did best on dev, and its best run there. With no dev, None and the first run that helps."""
    first = trials[NO_GRAPH][0]
    if "dev" not in first.metrics:
        helping = (view for view in trials if views[view]["verdict"] == "helps")
        return None, trials[next(helping, NO_GRAPH)][0].run
    metric = first.task.main_metric
    sign = first.task.sign
    candidates = [view for view in trials if is_candidate(view)]
    best_view = max(candidates, key=lambda view: sign * views[view]["scores"]["dev"][metric]["mean"])
    best_trial = max(trials[best_view], key=lambda trial: sign * trial.metrics["dev"][metric])
    return best_view, best_trial.run


def score_graph_alone(folder: str, settings: TrainingSettings, seeds: range) -> dict[str, Any] | None:
    """The scores of `--graph-only` with each seed's labelled rows; None if the shards allow no such run."""
    shards = Shards(folder)
    if why_impossible(shards.manifest):
        return None
    by_seed = []
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        for seed in seeds:
            view = "append" if shards.manifest.graph else OVERLAP
            seeded = replace(settings, seed=seed, knowledge=view, whole_words=True)
            by_seed.append(GraphAlone(shards, seeded, Path(cache)).scores())
    return {"scores": {split: _scores(by_seed, split) for split in by_seed[0]}}


def main_scores(trials: Trials, folder: str, settings: TrainingSettings, seeds: range) -> dict[str, Any]:
    """Each view's main metric on test, and that of the graph alone."""
    metric = trials[NO_GRAPH][0].task.main_metric
    scores = {}
    for view, by_seed in trials.items():
        scores[view] = _spread([trial.metrics["test"][metric] for trial in by_seed])
    graph_alone = score_graph_alone(folder, settings, seeds)
    if graph_alone:
        scores["graph_only"] = graph_alone["scores"]["test"][metric]
    return scores


def _scores(by_seed: list[dict[str, Any]], split: str) -> dict[str, Any]:
    """Each score on a split, from each seed's metrics."""
    names = [name for name in by_seed[0][split] if name not in COUNTS]
    return {name: _spread([metrics[split][name] for metrics in by_seed]) for name in names}


def _spread(values: list[float]) -> dict[str, Any]:
    spread = None
    if len(values) > 1:
        spread = float(np.std(values, ddof=1))
    return {"mean": _mean(values), "spread": spread, "by_seed": values}


def _mean_seconds(trials: list[Trial]) -> dict[str, float]:
    by_seed = [trial.metrics["seconds"] for trial in trials]
    means = {}
    for name in by_seed[0]:
        if name != "injection":
            means[name] = round(_mean([seconds[name] for seconds in by_seed]), 3)
    return means


def _speedup_over_kbert(trials: Trials, seconds: dict[str, float]) -> float | None:
    if "kbert" not in trials:
        return None
    kbert_seconds = _mean_seconds(trials["kbert"])
    return round(kbert_seconds["training"] / seconds["training"], 3)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
