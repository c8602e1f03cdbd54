"""What comparison.html shows beside the tables: charts, and the rows that knowledge fixed or broke."""

from typing import Any

import numpy as np

from kg.ragged import Array
from pipeline.reporting import pages
from training.comparison import tables
from training.comparison.trials import ScoredRows, Tallies, Trial, Trials, control_of
from training.data.views import NO_GRAPH

_SHOWN_ROWS, _MOST_POINTS = 5, 60


def render(comparison: dict[str, Any], trials: Trials, tallies: Tallies, test: ScoredRows) -> str:
    return pages.render(
        "training.comparison",
        "comparison.html",
        comparison=comparison,
        tables=tables,
        curves=_curves(trials),
        by_labels=_by_labels(comparison) if comparison["curve"] else None,
        intervals=_intervals(comparison),
        changes={view: changed_rows(view, trials, tallies, test) for view in trials if control_of(view)},
    )


def _curves(trials: Trials) -> list[dict[str, Any]]:
    """Dev scores by epoch, and the loss by step, where the trials have them."""
    metric = trials[NO_GRAPH][0].task.main_metric
    dev = {view: [_dev_points(trial, metric) for trial in by_seed] for view, by_seed in trials.items()}
    loss = {view: list(map(_loss_points, by_seed)) for view, by_seed in trials.items()}
    both = ((f"Dev {metric}" + ", %" * (tables.factor(metric) > 1), "epoch", dev), ("Training loss", "step", loss))
    return [pages.lines(title, across, points) for title, across, points in both if len(points[NO_GRAPH][0])]


def _by_labels(comparison: dict[str, Any]) -> dict[str, Any]:
    curve, metric = comparison["curve"], comparison["main_metric"]
    rows, points = [point["rows"] for point in curve], {}
    for view in curve[0]["views"]:
        by_seed = tables.factor(metric) * np.array([point["views"][view]["by_seed"] for point in curve]).T
        points[view] = [np.column_stack([rows, scores]) for scores in by_seed]
    return pages.lines(f"Test {metric}" + ", %" * (tables.factor(metric) > 1), "labelled rows", points)


def _dev_points(trial: Trial, metric: str) -> Array:
    times = tables.factor(metric)
    return np.array([(entry["epoch"], times * entry["dev"][metric]) for entry in trial.log if "dev" in entry])


def _loss_points(trial: Trial) -> Array:
    points = np.array([(entry["step"], entry["loss"]) for entry in trial.log if "loss" in entry])
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([stretch.mean(axis=0) for stretch in np.array_split(points, _MOST_POINTS)])


def _intervals(comparison: dict[str, Any]) -> dict[str, Any] | None:
    """A bar for each difference, in points."""
    views = [(name, view) for name, view in comparison["views"].items() if name != NO_GRAPH]
    found = [(name, item) for name, view in views for item in (view, view["control"]) if item]
    times = tables.factor(comparison["main_metric"])
    values = times * np.array([[item["difference"], *item["interval"]] for _, item in found])
    bars = [(name, f"{name} − {item.get('view', NO_GRAPH)}") for name, item in found]
    return pages.intervals(bars, values) if bars else None


def changed_rows(view: str, trials: Trials, tallies: Tallies, test: ScoredRows) -> dict[str, tuple[int, list[Any]]]:
    """How many cases with facts scored better, and worse, in most seeds; and the clearest of each kind."""
    both = np.array([[tally.by_row() for tally in tallies[name]] for name in (view, NO_GRAPH)])
    # A case with nothing to find and nothing found is right.
    above, below = both[:, :, 0], both[:, :, 1]
    scores = np.where(below > 0, above / np.maximum(below, 1), 1)
    scores *= trials[view][0].task.sign
    changes = {}
    for kind, gains in (("fixed", scores[0] - scores[1]), ("broke", scores[1] - scores[0])):
        cases = np.flatnonzero(((gains > 0).mean(axis=0) > 0.5) & test.subsets["with_facts"])
        shown = []
        for case in cases[np.argsort(-gains.mean(axis=0)[cases], kind="stable")][:_SHOWN_ROWS]:
            seed = gains[:, case].argmax()
            shown.append(_shown(np.flatnonzero(test.case == case), trials[NO_GRAPH][seed], trials[view][seed], test))
        changes[kind] = len(cases), shown
    return changes


def _shown(indices: Any, before: Trial, after: Trial, test: ScoredRows) -> dict[str, Any]:
    """One row of a case, with what each trial made of it. Of a question, that is its first right answer."""
    rows = test.rows.take(indices)
    place = int(after.task.tally([after.outputs[index] for index in indices], rows).by_row()[1].argmax())
    row = rows.slice(place, 1).to_pylist()[0]
    answers = [trial.task.answer([trial.outputs[index] for index in indices], rows, place) for trial in (before, after)]
    return {**pages.shown_row(row), "answers": [pages.label_text(answer, row["text_a"]) for answer in answers]}
