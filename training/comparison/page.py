"""What comparison.html shows beside the tables: charts, and the rows that knowledge fixed or broke."""

from typing import Any

import numpy as np

from kg.ragged import Array
from pipeline.reporting import pages
from training.comparison import tables
from training.comparison.trials import ScoredRows, Tallies, Trial, Trials, control_of
from training.data.views import NO_GRAPH
from training.tasks.metrics import Tally

_SHOWN_ROWS = 5
_MOST_POINTS = 60


def render(comparison: dict[str, Any], trials: Trials, tallies: Tallies, test: ScoredRows) -> str:
    changes = {view: _changed_rows(view, trials, tallies, test) for view in trials if control_of(view)}
    return pages.render(
        "training.comparison",
        "comparison.html",
        comparison=comparison,
        tables=tables,
        curves=_learning_curves(trials),
        by_labels=_chart_by_labels(comparison),
        intervals=_chart_of_intervals(comparison),
        changes=changes,
    )


def _learning_curves(trials: Trials) -> list[dict[str, Any]]:
    """Charts of the dev scores by epoch, and of the loss by step, where the trials have them."""
    metric = trials[NO_GRAPH][0].task.main_metric
    dev = {view: [_dev_points(trial, metric) for trial in by_seed] for view, by_seed in trials.items()}
    loss = {view: [_loss_points(trial) for trial in by_seed] for view, by_seed in trials.items()}
    charts = []
    if len(dev[NO_GRAPH][0]):
        charts.append(pages.line_chart(_title("Dev", metric), "epoch", dev))
    if len(loss[NO_GRAPH][0]):
        charts.append(pages.line_chart("Training loss", "step", loss))
    return charts


def _dev_points(trial: Trial, metric: str) -> Array:
    factor = tables.factor(metric)
    return np.array([(entry["epoch"], factor * entry["dev"][metric]) for entry in trial.log if "dev" in entry])


def _loss_points(trial: Trial) -> Array:
    points = np.array([(entry["step"], entry["loss"]) for entry in trial.log if "loss" in entry])
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([stretch.mean(axis=0) for stretch in np.array_split(points, _MOST_POINTS)])


def _chart_by_labels(comparison: dict[str, Any]) -> dict[str, Any] | None:
    """The test score against the number of labelled rows, if --curve asked for it."""
    curve = comparison["curve"]
    if not curve:
        return None
    metric = comparison["main_metric"]
    rows = [point["rows"] for point in curve]
    lines = {}
    for view in curve[0]["views"]:
        by_point = np.array([point["views"][view]["by_seed"] for point in curve])
        by_seed = tables.factor(metric) * by_point.T
        lines[view] = [np.column_stack([rows, scores]) for scores in by_seed]
    return pages.line_chart(_title("Test", metric), "labelled rows", lines)


def _title(split: str, metric: str) -> str:
    unit = ", %" if tables.is_in_per_cent(metric) else ""
    return f"{split} {metric}{unit}"


def _chart_of_intervals(comparison: dict[str, Any]) -> dict[str, Any] | None:
    """A bar for each view's difference from `none`, and for that from its control."""
    bars = []
    values = []
    for name, view in comparison["views"].items():
        if name == NO_GRAPH:
            continue
        differences = {NO_GRAPH: view}
        if view["control"]:
            differences[view["control"]["view"]] = view["control"]
        for other, difference in differences.items():
            bars.append((name, f"{name} − {other}"))
            values.append([difference["difference"], *difference["interval"]])
    if not bars:
        return None
    return pages.interval_chart(bars, tables.factor(comparison["main_metric"]) * np.array(values))


def _changed_rows(view: str, trials: Trials, tallies: Tallies, test: ScoredRows) -> dict[str, tuple[int, list[Any]]]:
    """How many cases with facts scored better, and worse, in most seeds; and the clearest of each kind."""
    sign = trials[view][0].task.sign
    view_gains = sign * (_case_scores(tallies[view]) - _case_scores(tallies[NO_GRAPH]))
    changes = {}
    for kind, gains in (("fixed", view_gains), ("broke", -view_gains)):
        in_most_seeds = (gains > 0).mean(axis=0) > 0.5
        cases = np.flatnonzero(in_most_seeds & test.subsets["with_facts"])
        clearest_first = cases[np.argsort(-gains.mean(axis=0)[cases], kind="stable")]
        shown = []
        for case in clearest_first[:_SHOWN_ROWS]:
            seed = gains[:, case].argmax()
            shown.append(_shown_case(case, trials[NO_GRAPH][seed], trials[view][seed], test))
        changes[kind] = (len(cases), shown)
    return changes


def _case_scores(tallies: list[Tally]) -> Array:
    """The score of each `[seed, case]`. A case with nothing to find and nothing found is right."""
    by_row = np.array([tally.by_row() for tally in tallies])
    numerators = by_row[:, 0]
    denominators = by_row[:, 1]
    return np.where(denominators > 0, numerators / np.maximum(denominators, 1), 1)


def _shown_case(case: int, before: Trial, after: Trial, test: ScoredRows) -> dict[str, Any]:
    """One row of a case, with what each trial made of it. Of a question, that is its first right answer."""
    indices = np.flatnonzero(test.case == case)
    rows = test.rows.take(indices)
    outputs_before = [before.outputs[index] for index in indices]
    outputs_after = [after.outputs[index] for index in indices]
    _, denominators = after.task.tally(outputs_after, rows).by_row()
    place = int(denominators.argmax())
    row = rows.slice(place, 1).to_pylist()[0]
    answers = [before.task.answer(outputs_before, rows, place), after.task.answer(outputs_after, rows, place)]
    return {**pages.shown_row(row), "answers": [pages.label_text(answer, row["text_a"]) for answer in answers]}
