"""What the pages share. Each is one file, with no script and nothing fetched, in which users' text stays text.

The pages' charts, as coordinates for the SVG macros of charts.html.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kg.ragged import Array
from pipeline.support import console

SHOWN_CHARACTERS = 600


def render(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may use this package's page.html, rows.html and charts.html."""
    import jinja2  # Not needed by a rerun that has nothing to do.

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "pipeline.reporting")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "shorten": console.shorten}
    return environment.get_template(template).render(**values)


def shown_row(row: dict[str, Any]) -> dict[str, Any]:
    """A shard's row, as the macros of rows.html take it."""
    texts = [
        _marked(text[:SHOWN_CHARACTERS], [fact for fact in row["facts"] if fact["field"] == field])
        for field, text in enumerate((row["text_a"], row["text_b"]))
        if text is not None
    ]
    return {"texts": texts, "facts": row["facts"], "label": label_text(row["label"], row["text_a"])}


def label_text(label: str | float | list[Any] | None, text: str) -> str:
    if not isinstance(label, list):
        return f"{label:g}" if isinstance(label, float) else label or ""
    return ", ".join(
        item if isinstance(item, str) else f"{text[item['start'] : item['end']]} ({item['type']})" for item in label
    )


def _marked(text: str, facts: list[dict[str, Any]]) -> list[tuple[str, bool]]:
    """The text in parts, each with whether it is a mention."""
    cuts = [0, *(cut for span in sorted({(fact["start"], fact["end"]) for fact in facts}) for cut in span), len(text)]
    return [(text[cuts[index] : cuts[index + 1]], index % 2 == 1) for index in range(len(cuts) - 1)]


_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 468, 10, 220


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


def lines(title: str, across_title: str, points: dict[str, list[Array]]) -> dict[str, Any]:
    """Each series has one or more arrays of x and y. It gets their mean, and a band from the lowest to the highest."""
    every = np.concatenate([line for arrays in points.values() for line in arrays])
    across, up = Axis.over(every[:, 0], _LEFT, _RIGHT, least_step=1), Axis.over(every[:, 1], _BOTTOM, _TOP)

    def placed(xs: Array, ys: Array) -> list[tuple[float, float]]:
        return list(zip(map(across.place, xs.tolist()), map(up.place, ys.tolist()), strict=True))

    drawn = {}
    for name, arrays in points.items():
        xs = arrays[0][:, 0]
        ys = np.array([np.interp(xs, *line.T) for line in arrays])
        drawn[name] = placed(xs, ys.mean(axis=0)), placed(xs, ys.min(axis=0)) + placed(xs, ys.max(axis=0))[::-1]
    return {"title": title, "across": across_title, "x": across, "y": up, "lines": drawn}


def intervals(bars: list[tuple[str, str]], values: Array) -> dict[str, Any]:
    """Each bar has a series and a label, and in `values` its middle, low and high."""
    axis = Axis.over(np.append(values, 0), _LEFT, _RIGHT)
    return {"axis": axis, "bars": [(*bar, *map(axis.place, row)) for bar, row in zip(bars, values, strict=True)]}
