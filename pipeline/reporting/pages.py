"""What the HTML pages share: rendering a template, and rows and charts in the form that its macros take.

Each page is one file, with no script and nothing fetched, in which users' text stays text.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kg.ragged import Array
from pipeline.support import console

SHOWN_CHARACTERS = 600
# The edges of a chart's plot, within the view box that charts.html gives it.
_LEFT = 46
_RIGHT = 468
_TOP = 10
_BOTTOM = 220


def render(package: str, template: str, **values: Any) -> str:
    """Fill in a template of `package`. It may use this package's page.html, rows.html, tables.html and charts.html."""
    import jinja2  # A rerun that has nothing to do doesn't need it.

    loaders = [jinja2.PackageLoader(package), jinja2.PackageLoader("pipeline.reporting")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "shorten": console.shorten}
    return environment.get_template(template).render(**values)


def shown_row(row: dict[str, Any]) -> dict[str, Any]:
    """A shard's row, as the macros of rows.html take it."""
    texts = []
    for field, text in enumerate((row["text_a"], row["text_b"])):
        if text is not None:
            facts = [fact for fact in row["facts"] if fact["field"] == field]
            texts.append(_cut_at_mentions(text[:SHOWN_CHARACTERS], facts))
    return {"texts": texts, "facts": row["facts"], "label": label_text(row["label"], row["text_a"])}


def _cut_at_mentions(text: str, facts: list[dict[str, Any]]) -> list[tuple[str, bool]]:
    """The text in parts, each with whether it is a mention."""
    mentions = sorted({(fact["start"], fact["end"]) for fact in facts})
    cuts = [0]
    for start, end in mentions:
        cuts += [start, end]
    cuts.append(len(text))
    parts = [text[start:end] for start, end in pairwise(cuts)]
    return [(part, index % 2 == 1) for index, part in enumerate(parts)]


def label_text(label: str | float | list[Any] | None, text: str) -> str:
    """A label of any task in words. An entity is shown as its words in `text`, with its type."""
    if isinstance(label, float):
        return f"{label:g}"
    if not isinstance(label, list):
        return label or ""
    items = []
    for item in label:
        if isinstance(item, str):
            items.append(item)
        else:
            words = text[item["start"] : item["end"]]
            items.append(f"{words} ({item['type']})")
    return ", ".join(items)


class _Axis(NamedTuple):
    """Round values that cover some data, laid out from `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    @staticmethod
    def over(values: Array, start: float, end: float, least_step: float = 1e-3) -> "_Axis":
        """An axis of about five steps, each of which is 1, 2 or 5 times a power of ten."""
        low = float(values.min())
        high = float(values.max())
        rough_step = max((high - low) / 5, least_step)
        power = 10 ** math.floor(math.log10(rough_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough_step)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        ticks = [index * step for index in range(first, last + 1)]
        return _Axis(ticks, start, end)

    def place(self, value: float) -> float:
        """The coordinate of a value."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def labels(self) -> list[tuple[float, str]]:
        """Each tick's coordinate and text."""
        return [(self.place(tick), f"{tick:,.10g}") for tick in self.ticks]


def line_chart(title: str, x_title: str, points: dict[str, list[Array]]) -> dict[str, Any]:
    """A line chart, for the macro `lines` of charts.html.

    Each series has one or more arrays of x and y. It is drawn as their mean, in a band from the lowest to the highest.
    """
    all_points = np.concatenate([line for series in points.values() for line in series])
    x_axis = _Axis.over(all_points[:, 0], _LEFT, _RIGHT, least_step=1)
    y_axis = _Axis.over(all_points[:, 1], _BOTTOM, _TOP)

    def coordinates(xs: Array, ys: Array) -> list[tuple[float, float]]:
        return [(x_axis.place(x), y_axis.place(y)) for x, y in zip(xs.tolist(), ys.tolist(), strict=True)]

    drawn = {}
    for name, series in points.items():
        xs = series[0][:, 0]
        ys = np.array([np.interp(xs, *line.T) for line in series])
        mean = coordinates(xs, ys.mean(axis=0))
        lowest = coordinates(xs, ys.min(axis=0))
        highest = coordinates(xs, ys.max(axis=0))
        band = lowest + highest[::-1]
        drawn[name] = (mean, band)
    return {"title": title, "across": x_title, "x": x_axis, "y": y_axis, "lines": drawn}


def interval_chart(bars: list[tuple[str, str]], values: Array) -> dict[str, Any]:
    """A chart of intervals, for the macro `intervals` of charts.html.

    Each bar has a series and a label, and in `values` its middle, low and high.
    """
    axis = _Axis.over(np.append(values, 0), _LEFT, _RIGHT)
    drawn = []
    for (series, label), interval in zip(bars, values, strict=True):
        middle, low, high = map(axis.place, interval)
        drawn.append((series, label, middle, low, high))
    return {"axis": axis, "bars": drawn}
