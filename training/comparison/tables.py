"""comparison.json in words and tables, which the terminal and the page share. Scores are in per cent."""

from typing import Any

from pipeline.support import console
from training.data.views import NO_GRAPH

Table = list[list[str]]
_SUBSETS = {"with_facts": "with facts", "without_facts": "without facts", "not_in_train": "not in train"}


def factor(metric: str) -> int:
    """RMSE is in the scores' own units."""
    return 1 if metric == "rmse" else 100


def number(value: float, metric: str, sign: str = "") -> str:
    return format(value * factor(metric), f"{sign}.2f" if factor(metric) > 1 else f"{sign}.4g")


def score(scores: dict[str, Any], metric: str) -> str:
    return " ± ".join(number(scores[name], metric) for name in ("mean", "spread") if scores[name] is not None)


def difference(found: dict[str, Any], metric: str) -> str:
    return "{} [{}, {}]".format(*(number(value, metric, "+") for value in (found["difference"], *found["interval"])))


def verdict(view: dict[str, Any], name: str, quick: bool) -> str:
    return "baseline" if name == NO_GRAPH else "hint: " * quick + view["verdict"]


def reason(view: dict[str, Any], comparison: dict[str, Any]) -> str:
    if not (needs := view["to_settle"]):
        return view["reason"]
    one_seed = len(comparison["seeds"]) == 1
    who = "The test rows" if one_seed else "This comparison"
    times = factor(comparison["main_metric"])
    findable, gain = (format(times * needs[name], ".1f" if times > 1 else ".2g") for name in ("findable", "gain"))
    found = f"{who} could have shown a gain of {findable}{' points' * (times > 1)}"
    if needs["seeds"] is None:
        plan = "is out of reach"
    else:
        more = needs["test_rows"] > comparison["rows"]["test"]
        parts = [f"--seeds {needs['seeds']}"] * (not comparison["quick"]) + [f"{needs['test_rows']:,} test rows"] * more
        plan = f"takes {'at least' if one_seed else 'about'} {' and '.join(parts) or 'the full comparison'}"
    return f"{view['reason']}. {found}; to settle one of {gain} {plan}."


def run_to_use(comparison: dict[str, Any]) -> str | None:
    if not comparison["run_to_use"]:
        return None
    why = "the best on dev" if comparison["best_on_dev"] else "the first run of a view that helps, or else of none"
    return f"Use {comparison['run_to_use']} ({why})."


def advice(comparison: dict[str, Any]) -> str | None:
    """Where the verdicts, which go by test, and the choice on dev don't agree."""
    helping = [name for name, view in comparison["views"].items() if view["verdict"] == "helps"]
    if not helping or (best := comparison["best_on_dev"]) in (None, *helping):
        return None
    metric, views = comparison["main_metric"], comparison["views"]
    theirs, ours = (number(views[name]["scores"]["dev"][metric]["mean"], metric) for name in (best, helping[0]))
    step = (
        f"To settle it, compare again without --quick, with --views {','.join(helping)}."
        if comparison["quick"]
        else f"If dev is the smaller split, trust the verdict and use {views[helping[0]]['runs'][0]}. Else add --seeds."
    )
    return f"Test favours {helping[0]}, but on dev it has {ours}, and {best} has {theirs}. {step}"


def scores(comparison: dict[str, Any]) -> Table:
    metric, splits = comparison["main_metric"], list(comparison["views"][NO_GRAPH]["scores"])
    table = [["view", *(f"{split} {metric}" for split in splits), "minus none", "minus its control", "verdict"]] + [
        [
            name,
            *(score(view["scores"][split][metric], metric) for split in splits),
            "" if name == NO_GRAPH else difference(view, metric),
            difference(view["control"], metric) if view["control"] else "",
            verdict(view, name, comparison["quick"]),
        ]
        for name, view in comparison["views"].items()
    ]
    if alone := comparison["graph_only"]:
        table.append(["graph_only", *(score(alone["scores"][split][metric], metric) for split in splits), "", "", ""])
    return table


def worse_than_graph(comparison: dict[str, Any]) -> str | None:
    if comparison["quick"] or not comparison["graph_only"]:
        return None
    metric, views = comparison["main_metric"], comparison["views"] | {"graph_only": comparison["graph_only"]}
    means = {name: view["scores"]["test"][metric]["mean"] for name, view in views.items()}
    worse = [name for name in comparison["views"] if means[name] < means["graph_only"]]
    return (
        f"The graph alone does better on test than {', '.join(worse)}. It needs no encoder: --graph-only."
        if worse
        else None
    )


def curve(comparison: dict[str, Any]) -> Table:
    points, metric = comparison["curve"], comparison["main_metric"]
    rows = [[f"{point['rows']:,}", *(score(view, metric) for view in point["views"].values())] for point in points]
    return [["labelled rows", *points[0]["views"]], *rows]


def subsets(comparison: dict[str, Any]) -> Table:
    views, metric = comparison["views"], comparison["main_metric"]
    shown = [subset for subset in _SUBSETS if any(view["subsets"][subset] for view in views.values())]
    rows = {subset: max((view["subsets"][subset] or {}).get("rows", 0) for view in views.values()) for subset in shown}

    def cell(name: str, found: dict[str, Any] | None) -> str:
        if not found:
            return ""
        return number(found["mean"], metric) + f" ({number(found['difference'], metric, '+')})" * (name != NO_GRAPH)

    return [["test rows", *(f"{_SUBSETS[subset]} ({rows[subset]:,})" for subset in shown)]] + [
        [name, *(cell(name, view["subsets"][subset]) for subset in shown)] for name, view in views.items()
    ]


def times(comparison: dict[str, Any]) -> Table:
    views = comparison["views"]
    work = [name for name in ("steps", "tokens") if name in views[NO_GRAPH]["train"]]
    over = ["speed-up over kbert"] * ("kbert" in views)
    return [["view", "training seconds", *work, *over]] + [
        [
            name,
            f"{view['seconds']['training']:.3f}",
            *(f"{view['train'][count]:,.0f}" for count in work),
            *(f"{view['speedup_over_kbert']:.2f}×" for _ in over),
        ]
        for name, view in views.items()
    ]


def method(comparison: dict[str, Any]) -> str:
    seeds, rows = len(comparison["seeds"]), comparison["rows"]
    sizes = f"{rows['train']:,} train rows and {rows['test']:,} test rows"
    if (label := comparison["positive_label"]) is not None:
        sizes += f", with {label} as the positive label"
    interval = f"Brackets hold a {comparison['confidence']:.0%} interval that covers"
    if seeds == 1:
        return f"One seed, {sizes}. {interval} only the test rows."
    return f"Mean ± standard deviation of {seeds} seeds, {sizes}. {interval} seeds and test rows."


def selection(comparison: dict[str, Any]) -> str:
    if comparison["best_on_dev"]:
        return f"Best on dev: {comparison['best_on_dev']}. Test was used to choose nothing."
    return (
        f"There is no dev split, so no view is best on it{'' if comparison['quick'] else ', and last epochs are kept'}."
    )


def costs(comparison: dict[str, Any]) -> list[str]:
    seconds, counts = comparison["seconds"], comparison["operations"]
    return [
        f"Injection took {seconds['injection']:.3f} s for all rows, once for every view. "
        f"Loading the graph took {seconds['graph']:.3f} s.",
        f"Operations: N + M = {counts['cagbert']:,} against (N + M)² + P = {counts['kbert']:,}, "
        f"{counts['kbert'] / counts['cagbert']:.1f} times as many.",
        counts["note"],
    ]


def for_terminal(comparison: dict[str, Any], page: str) -> str:
    reasons = [f"{name}: {reason(view, comparison)}" for name, view in comparison["views"].items() if name != NO_GRAPH]
    parts = [
        method(comparison),
        console.table(scores(comparison)),
        "\n".join(filter(None, [*reasons, selection(comparison), advice(comparison)])),
        comparison["curve"] and console.table(curve(comparison)),
        console.table(subsets(comparison)),
        console.table(times(comparison)),
        "\n".join(costs(comparison)),
        comparison.get("hint"),
        f"Page: {page}",
        run_to_use(comparison),
    ]
    return "\n\n".join(filter(None, parts))
