"""comparison.json: the trials' scores, differences, verdicts and times.

The rule for a verdict.

What to do after a comparison: how to settle an unclear verdict, and which run to use.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from kg.ragged import Array
from pipeline.shards import Manifest
from training.comparison.intervals import CONFIDENCE, Difference, paired_difference, scores_of
from training.comparison.trials import ScoredRows, Tallies, Trial, Trials, control_of, methods
from training.data.splits import Shards, tables
from training.data.views import NO_GRAPH
from training.graph_model.graph_alone import GraphAlone, why_impossible
from training.settings import TrainingSettings
from training.tasks.metrics import COUNTS


class Verdict(NamedTuple):
    verdict: str
    reason: str


def judge(view: str, over_baseline: Difference, over_control: Difference | None, enough_seeds: bool) -> Verdict:
    """From the view's gains. `over_control` is needed only if it has a control and beats the baseline."""
    if view == NO_GRAPH:
        return Verdict("unclear", "the baseline")
    if not enough_seeds:
        return Verdict("unclear", "one seed can't show the noise between seeds")
    if over_baseline.high < 0:
        return Verdict("hurts", "worse than none")
    if over_baseline.low <= 0:
        return Verdict("unclear", "within the noise of none")
    if not (control := control_of(view)):
        return Verdict("unclear", "beats none, but as a control, without the right facts")
    if over_control and over_control.low > 0:
        return Verdict("helps", f"beats none and {control}")
    return Verdict("unclear", f"beats none, but not {methods()[control].as_control}")


_WORTH_FINDING = 0.01
_MOST_SEEDS, _SEEDS_WITH_MORE_ROWS = 30, (5, 10, 30)
_TIMES_THE_ROWS = (1.5, 2, 3, 5, 10, 20, 50, 100, 1000)


def to_settle(gains: list[Difference], rows: int) -> dict[str, Any]:
    """The gain that these seeds and rows could have found, and those that would find the one seen, or one point.

    `gains` are over the baseline, and over the control if it was trained. A count is None if none within reach will do.
    """
    noises = [gain.noise for gain in gains if gain.noise]
    sought = max(min(abs(gain.mean) for gain in gains), _WORTH_FINDING * (noises[0].span if noises else 1))
    if not noises:
        return {"findable": 1.0, "gain": sought, "seeds": None, "test_rows": None}
    now = max(noises[0].seeds, 2)
    plans = [(seeds, 1.0) for seeds in range(now + (noises[0].seeds > 1), _MOST_SEEDS + 1)]
    plans += [(max(seeds, now), times) for seeds in _SEEDS_WITH_MORE_ROWS for times in _TIMES_THE_ROWS[:5]]
    plans += [(max(_MOST_SEEDS, now), times) for times in _TIMES_THE_ROWS[5:]]
    enough = (plan for plan in plans if all(noise.scaled(*plan).findable() <= sought for noise in noises))
    seeds, times = next(enough, (None, 0))
    test_rows = None if seeds is None else rows if times == 1 else int(float(f"{rows * times:.2g}"))
    return {
        "findable": max(noise.findable() for noise in noises),
        "gain": sought,
        "seeds": seeds,
        "test_rows": test_rows,
    }


def run_to_use(trials: Trials, views: dict[str, Any]) -> tuple[str | None, str | None]:
    """The view that did best on dev, and its best run there. With no dev, the first run of a view that helps."""
    task = trials[NO_GRAPH][0].task
    if "dev" not in trials[NO_GRAPH][0].metrics:
        helping = (view for view in trials if views[view]["verdict"] == "helps")
        return None, trials[next(helping, NO_GRAPH)][0].run
    candidates = [view for view in trials if view == NO_GRAPH or control_of(view)]
    best = max(candidates, key=lambda view: task.sign * views[view]["scores"]["dev"][task.main_metric]["mean"])
    return best, max(trials[best], key=lambda trial: task.sign * trial.metrics["dev"][task.main_metric]).run


FORMAT_VERSION = 1
HINT = (
    "This is only a hint, from logistic regression on character n-grams. An encoder already knows much that such a "
    "model lacks, so it may gain less from the facts, or more. Run without --quick to find out."
)
NOTE = (
    "The paper's formula, not a measurement: our kbert view never stores a matrix. N is a row's text tokens, M its "
    "facts' tokens, and P is read as one soft position a token."
)


def summarise(trials: Trials, tallies: Tallies, test: ScoredRows, seeds: range, quick: bool) -> dict[str, Any]:
    first = trials[NO_GRAPH][0]
    views = {view: _view(view, trials, tallies, test, quick or len(seeds) > 1) for view in trials}
    best, run = run_to_use(trials, views)
    return {
        "format_version": FORMAT_VERSION,
        "quick": quick,
        **({"hint": HINT} if quick else {}),
        "main_metric": first.task.main_metric,
        "positive_label": first.task.positive_label,
        "confidence": CONFIDENCE,
        "seeds": list(seeds),
        "rows": {split: first.metrics[split]["rows"] for split in ("train", "dev", "test") if split in first.metrics},
        "device": first.metrics.get("device", "cpu"),
        "best_on_dev": best,
        "run_to_use": run,
        "views": views,
    }


def _view(view: str, trials: Trials, tallies: Tallies, test: ScoredRows, enough: bool) -> dict[str, Any]:
    by_seed, control = trials[view], control_of(view) or ""
    over_baseline = _difference(view, tallies, NO_GRAPH, by_seed[0].task.span)
    over_control = _difference(view, tallies, control, by_seed[0].task.span) if control in trials else None
    seconds, sign = _mean_seconds(by_seed), by_seed[0].task.sign
    gains = [difference.as_gain(sign) for difference in (over_baseline, over_control) if difference]
    verdict = judge(view, gains[0], gains[1] if over_control else None, enough)
    is_winning_control = not control and gains[0].low > 0  # More seeds would give it no other verdict.
    is_open = verdict.verdict == "unclear" and view != NO_GRAPH and not is_winning_control
    return {
        "scores": {
            split: _scores([trial.metrics for trial in by_seed], split)
            for split in ("dev", "test")
            if split in by_seed[0].metrics
        },
        **_as_json(over_baseline),
        "control": over_control and {"view": control, **_as_json(over_control)},
        **verdict._asdict(),
        "to_settle": to_settle(gains, len(test.rows)) if is_open else None,
        "subsets": {name: _subset(view, trials, tallies, cases, test) for name, cases in test.subsets.items()},
        "seconds": seconds,
        "speedup_over_kbert": _speedup(trials["kbert"], seconds) if "kbert" in trials else None,
        "train": {
            name: _mean([trial.metrics["train"][name] for trial in by_seed]) for name in by_seed[0].metrics["train"]
        },
        "runs": [trial.run for trial in by_seed if trial.run],
    }


def _difference(view: str, tallies: Tallies, other: str, span: float) -> Difference:
    return Difference(0.0, 0.0, 0.0) if view == other else paired_difference(tallies[view], tallies[other], span)


def _as_json(difference: Difference) -> dict[str, Any]:
    return {"difference": difference.mean, "interval": [difference.low, difference.high]}


def _subset(view: str, trials: Trials, tallies: Tallies, cases: Array, test: ScoredRows) -> dict[str, Any] | None:
    """None if the cases hold nothing to score, such as no entity."""
    within = {name: [tally.only(cases) for tally in tallies[name]] for name in (view, NO_GRAPH)}
    if not any(tally.below.any() for by_seed in within.values() for tally in by_seed):
        return None
    if not (task := trials[view][0].task).tallies_add_up:
        within = {name: test.tallies_of(trials[name], cases) for name in within}
    difference = _as_json(_difference(view, within, NO_GRAPH, task.span))
    return {"rows": int(cases[test.case].sum()), **_spread(scores_of(within[view]).tolist()), **difference}


def graph_alone(folder: str, settings: TrainingSettings, seeds: range) -> dict[str, Any] | None:
    """The scores of `--graph-only` with each seed's labelled rows; None where there is no such run."""
    shards = Shards(folder)
    if why_impossible(shards.manifest):
        return None
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        by_seed = [
            GraphAlone(shards, replace(settings, seed=seed, knowledge="append", whole_words=True), Path(cache)).scores()
            for seed in seeds
        ]
    return {"scores": {split: _scores(by_seed, split) for split in by_seed[0]}}


def main_scores(trials: Trials, folder: str, settings: TrainingSettings, seeds: range) -> dict[str, Any]:
    """Each view's main metric on test, and that of the graph alone."""
    scores = {view: _scores([trial.metrics for trial in by_seed], "test") for view, by_seed in trials.items()}
    if alone := graph_alone(folder, settings, seeds):
        scores["graph_only"] = alone["scores"]["test"]
    return {view: by_metric[trials[NO_GRAPH][0].task.main_metric] for view, by_metric in scores.items()}


def _scores(by_seed: list[dict[str, Any]], split: str) -> dict[str, Any]:
    names = [name for name in by_seed[0][split] if name not in COUNTS]
    return {name: _spread([metrics[split][name] for metrics in by_seed]) for name in names}


def _spread(values: list[float]) -> dict[str, Any]:
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": _mean(values), "spread": spread, "by_seed": values}


def _mean_seconds(trials: list[Trial]) -> dict[str, float]:
    names = [name for name in trials[0].metrics["seconds"] if name != "injection"]
    return {name: round(_mean([trial.metrics["seconds"][name] for trial in trials]), 3) for name in names}


def _speedup(kbert: list[Trial], seconds: dict[str, float]) -> float:
    return round(_mean_seconds(kbert)["training"] / seconds["training"], 3)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def count_operations(shards: str, manifest: Manifest) -> dict[str, Any]:
    """Summed over every row of every split."""
    squares = 0
    for split in manifest.splits:
        for table in tables(shards, manifest, split, ["token_type_ids"], unlabelled=True):
            squares += int(np.square(pc.list_value_length(table["token_type_ids"]).to_numpy(), dtype=np.int64).sum())
    text, tokens = manifest.total("text_tokens"), manifest.total("tokens")
    return {"N": text, "M": tokens - text, "cagbert": tokens, "kbert": squares + tokens, "note": NOTE}
