"""The page's charts, as coordinates for its SVG."""

import math
from typing import Any, NamedTuple

import numpy as np

from kg.support.ragged import Array
from training.comparison.trials import Trial, Trials
from training.data.views.base import BASELINE

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 468, 10, 220
_BARS_LEFT, _BARS_RIGHT = 250, 960
_MOST_POINTS = 60


class Axis(NamedTuple):
    """Round values that cover some data, laid out from `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    @staticmethod
    def over(values: Array, start: float, end: float, least_step: float = 1e-3) -> "Axis":
        low, high = float(values.min()), float(values.max())
        rough = max((high - low) / 5, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = math.floor(low / step)
        return Axis([index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def labels(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{tick:,.10g}") for tick in self.ticks]


def curves(trials: Trials) -> list[dict[str, Any]]:
    """Dev scores by epoch, and the loss by step, where the trials have them."""
    metric = trials[BASELINE][0].task.main_metric
    dev = {view: [_dev_points(trial, metric) for trial in some] for view, some in trials.items()}
    loss = {view: list(map(_loss_points, some)) for view, some in trials.items()}
    charts = {"dev": (f"Dev {metric}, %", "epoch", dev), "loss": ("Training loss", "step", loss)}
    return [
        {"id": name, "title": title, "across": across, **_lines(points)}
        for name, (title, across, points) in charts.items()
        if len(points[BASELINE][0])
    ]


def intervals(comparison: dict[str, Any]) -> dict[str, Any] | None:
    """A bar for each difference, in points."""
    found = []
    for name, view in comparison["views"].items():
        if name != BASELINE:
            found.append((name, BASELINE, view))
        if view["control"]:
            found.append((name, view["control"]["view"], view["control"]))
    if not found:
        return None
    values = 100 * np.array([[item["difference"], *item["interval"]] for *_, item in found])
    axis = Axis.over(np.append(values, 0), _BARS_LEFT, _BARS_RIGHT)
    bars = [(name, other, *map(axis.place, row)) for (name, other, _), row in zip(found, values, strict=True)]
    return {"axis": axis, "bars": bars}


def _dev_points(trial: Trial, metric: str) -> Array:
    return np.array([(entry["epoch"], 100 * entry["dev"][metric]) for entry in trial.log if "dev" in entry])


def _loss_points(trial: Trial) -> Array:
    points = np.array([(entry["step"], entry["loss"]) for entry in trial.log if "loss" in entry])
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([some.mean(axis=0) for some in np.array_split(points, _MOST_POINTS)])


def _lines(points: dict[str, list[Array]]) -> dict[str, Any]:
    """For each view the seeds' mean, and a band from the lowest to the highest. Seeds of `cag` differ in steps."""
    every = np.concatenate([some for seeds in points.values() for some in seeds])
    across, up = Axis.over(every[:, 0], _LEFT, _RIGHT, least_step=1), Axis.over(every[:, 1], _BOTTOM, _TOP)

    def placed(xs: Array, ys: Array) -> list[tuple[float, float]]:
        return list(zip(map(across.place, xs.tolist()), map(up.place, ys.tolist()), strict=True))

    lines = {}
    for view, seeds in points.items():
        xs = seeds[0][:, 0]
        ys = np.array([np.interp(xs, *some.T) for some in seeds])
        lines[view] = placed(xs, ys.mean(axis=0)), placed(xs, ys.min(axis=0)) + placed(xs, ys.max(axis=0))[::-1]
    return {"x": across, "y": up, "lines": lines}
