"""comparison.json in words and tables, which the terminal and the page share."""

from typing import Any

from pipeline.support import console
from training.data.views import NO_GRAPH, OVERLAP

Table = list[list[str]]
_SUBSETS = {"with_facts": "with facts", "without_facts": "without facts", "not_in_train": "not in train"}


def is_in_per_cent(metric: str) -> bool:
    """All metrics are shown in per cent but RMSE, which is in the scores' own units."""
    return metric != "rmse"


def factor(metric: str) -> int:
    """What a score is multiplied by when it is shown."""
    return 100 if is_in_per_cent(metric) else 1


def _number(value: float, metric: str, sign: str = "") -> str:
    digits = ".2f" if is_in_per_cent(metric) else ".4g"
    return format(value * factor(metric), sign + digits)


def score(scores: dict[str, Any], metric: str) -> str:
    """The seeds' mean, and their spread if there are several."""
    mean = _number(scores["mean"], metric)
    if scores["spread"] is None:
        return mean
    return f"{mean} ± {_number(scores['spread'], metric)}"


def difference(entry: dict[str, Any], metric: str) -> str:
    """The difference in a view's or a control's entry, with its interval."""
    mean, low, high = (_number(value, metric, "+") for value in (entry["difference"], *entry["interval"]))
    return f"{mean} [{low}, {high}]"


def verdict(view: dict[str, Any], name: str, quick: bool) -> str:
    if name == NO_GRAPH:
        return "baseline"
    if quick:
        return f"hint: {view['verdict']}"
    return view["verdict"]


def reason(view: dict[str, Any], comparison: dict[str, Any]) -> str:
    """The reason for a view's verdict and, if that is still open, what would settle it."""
    found = view["reason"] + _whose_gain(view, comparison)
    needs = view["to_settle"]
    if not needs:
        return found
    if is_in_per_cent(comparison["main_metric"]):
        findable = f"{100 * needs['findable']:.1f} points"
        gain = f"{100 * needs['gain']:.1f}"
    else:
        findable = f"{needs['findable']:.2g}"
        gain = f"{needs['gain']:.2g}"
    subject = "The test rows" if len(comparison["seeds"]) == 1 else "This comparison"
    effort = _effort_to_settle(needs, comparison)
    return f"{found}. {subject} could have shown a gain of {findable}; to settle one of {gain} {effort}."


def _whose_gain(view: dict[str, Any], comparison: dict[str, Any]) -> str:
    """For a view of pairs that has votes or marks of their overlap: how much of its difference is the graph's."""
    if not view["overlap"]:
        return ""
    metric = comparison["main_metric"]
    in_all = _number(view["difference"], metric, "+")
    of_overlap = _number(comparison["views"][OVERLAP]["difference"], metric, "+")
    of_graph = difference(view["overlap"], metric)
    return (
        f". Of its {in_all} over none, overlap gives {of_overlap} with no graph, which leaves {of_graph} to the graph"
    )


def _effort_to_settle(needs: dict[str, Any], comparison: dict[str, Any]) -> str:
    if needs["seeds"] is None:
        return "is out of reach"
    steps = []
    if not comparison["quick"]:
        steps.append(f"--seeds {needs['seeds']}")
    if needs["test_rows"] > comparison["rows"]["test"]:
        steps.append(f"{needs['test_rows']:,} test rows")
    listed = " and ".join(steps) or "the full comparison"
    if len(comparison["seeds"]) == 1:
        return f"takes at least {listed}"
    return f"takes about {listed}"


def run_to_use(comparison: dict[str, Any]) -> str | None:
    run = comparison["run_to_use"]
    if not run:
        return None
    if comparison["best_on_dev"]:
        return f"Use {run} (the best on dev)."
    return f"Use {run} (the first run of a view that helps, or else of none)."


def advice(comparison: dict[str, Any]) -> str | None:
    """What to do if the verdicts, which go by test, and the choice on dev don't agree."""
    views = comparison["views"]
    best = comparison["best_on_dev"]
    helping = [name for name, view in views.items() if view["verdict"] == "helps"]
    if not helping or best is None or best in helping:
        return None
    favoured = helping[0]
    if comparison["quick"]:
        step = f"To settle it, compare again without --quick, with --views {','.join(helping)}."
    else:
        step = f"If dev is the smaller split, trust the verdict and use {views[favoured]['runs'][0]}. Else add --seeds."
    metric = comparison["main_metric"]
    favoured_score = _number(_mean(views[favoured], "dev", metric), metric)
    best_score = _number(_mean(views[best], "dev", metric), metric)
    return f"Test favours {favoured}, but on dev it has {favoured_score}, and {best} has {best_score}. {step}"


def worse_than_graph(comparison: dict[str, Any]) -> str | None:
    """A warning, if the graph alone beats any view that has an encoder."""
    if comparison["quick"] or not comparison["graph_only"]:
        return None
    metric = comparison["main_metric"]
    graph_alone = _mean(comparison["graph_only"], "test", metric)
    sign = -1 if metric == "rmse" else 1
    worse = [
        name for name, view in comparison["views"].items() if sign * (_mean(view, "test", metric) - graph_alone) < 0
    ]
    if not worse:
        return None
    return f"The graph alone does better on test than {', '.join(worse)}. It needs no encoder: --graph-only."


def _mean(view: dict[str, Any], split: str, metric: str) -> float:
    return view["scores"][split][metric]["mean"]


def scores(comparison: dict[str, Any]) -> Table:
    """The main table: each view's scores, differences and verdict."""
    metric = comparison["main_metric"]
    splits = list(comparison["views"][NO_GRAPH]["scores"])

    def split_scores(view: dict[str, Any]) -> list[str]:
        return [score(view["scores"][split][metric], metric) for split in splits]

    split_titles = [f"{split} {metric}" for split in splits]
    table = [["view", *split_titles, "minus none", "minus its control", "verdict"]]
    for name, view in comparison["views"].items():
        minus_none = "" if name == NO_GRAPH else difference(view, metric)
        minus_control = difference(view["control"], metric) if view["control"] else ""
        table.append([name, *split_scores(view), minus_none, minus_control, verdict(view, name, comparison["quick"])])
    if comparison["graph_only"]:
        table.append(["graph_only", *split_scores(comparison["graph_only"]), "", "", ""])
    return table


def between(comparison: dict[str, Any]) -> Table:
    """The difference between each two views that aren't controls."""
    metric = comparison["main_metric"]
    rows = [[f"{entry['view']} minus {entry['other']}", difference(entry, metric)] for entry in comparison["between"]]
    return [["views", f"test {metric}"], *rows]


def curve(comparison: dict[str, Any]) -> Table:
    """Each view's test score, by the number of labelled rows."""
    points = comparison["curve"]
    table = [["labelled rows", *points[0]["views"]]]
    for point in points:
        cells = [score(view, comparison["main_metric"]) for view in point["views"].values()]
        table.append([f"{point['rows']:,}", *cells])
    return table


def subsets(comparison: dict[str, Any]) -> Table:
    """Each view's score on each subset of the test rows that has anything to score."""
    views = comparison["views"]
    titles = {}
    for subset, title in _SUBSETS.items():
        entries = [view["subsets"][subset] for view in views.values()]
        rows = [entry["rows"] for entry in entries if entry]
        if rows:
            titles[subset] = f"{title} ({max(rows):,})"
    table = [["test rows", *titles.values()]]
    for name, view in views.items():
        cells = [_subset_cell(name, view["subsets"][subset], comparison["main_metric"]) for subset in titles]
        table.append([name, *cells])
    return table


def _subset_cell(name: str, entry: dict[str, Any] | None, metric: str) -> str:
    if not entry:
        return ""
    mean = _number(entry["mean"], metric)
    if name == NO_GRAPH:
        return mean
    return f"{mean} ({_number(entry['difference'], metric, '+')})"


def times(comparison: dict[str, Any]) -> Table:
    """Each view's training time, and the work that it did."""
    views = comparison["views"]
    counts = [count for count in ("steps", "tokens") if count in views[NO_GRAPH]["train"]]
    header = ["view", "training seconds", *counts]
    if "kbert" in views:
        header.append("speed-up over kbert")
    table = [header]
    for name, view in views.items():
        row = [name, f"{view['seconds']['training']:.3f}"]
        row += [f"{view['train'][count]:,.0f}" for count in counts]
        if "kbert" in views:
            row.append(f"{view['speedup_over_kbert']:.2f}×")
        table.append(row)
    return table


def method(comparison: dict[str, Any]) -> str:
    """How the scores were measured, and what their intervals cover."""
    seeds = len(comparison["seeds"])
    rows = comparison["rows"]
    sizes = f"{rows['train']:,} train rows and {rows['test']:,} test rows"
    if comparison["positive_label"] is not None:
        sizes += f", with {comparison['positive_label']} as the positive label"
    interval = f"Brackets hold a {comparison['confidence']:.0%} interval that covers"
    if seeds == 1:
        return f"One seed, {sizes}. {interval} only the test rows."
    return f"Mean ± standard deviation of {seeds} seeds, {sizes}. {interval} seeds and test rows."


def selection(comparison: dict[str, Any]) -> str:
    """What was chosen on dev."""
    if comparison["best_on_dev"]:
        return f"Best on dev: {comparison['best_on_dev']}. Test was used to choose nothing."
    if comparison["quick"]:
        return "There is no dev split, so no view is best on it."
    return "There is no dev split, so no view is best on it, and last epochs are kept."


def costs(comparison: dict[str, Any]) -> str:
    seconds = comparison["seconds"]
    return (
        f"Injection took {seconds['injection']:.3f} s for all rows, once for every view. "
        f"Loading the graph took {seconds['graph']:.3f} s."
    )


def for_terminal(comparison: dict[str, Any], page: str) -> str:
    """The command's summary. `page` is the path of comparison.html."""
    findings = [f"{name}: {reason(view, comparison)}" for name, view in comparison["views"].items() if name != NO_GRAPH]
    findings.append(selection(comparison))
    next_step = advice(comparison)
    if next_step:
        findings.append(next_step)

    paragraphs = [method(comparison), console.table(scores(comparison)), "\n".join(findings)]
    if comparison["between"]:
        paragraphs.append(console.table(between(comparison)))
    if comparison["curve"]:
        paragraphs.append(console.table(curve(comparison)))
    paragraphs.append(console.table(subsets(comparison)))
    paragraphs.append(console.table(times(comparison)))
    paragraphs.append(costs(comparison))
    if comparison["quick"]:
        paragraphs.append(comparison["hint"])
    paragraphs.append(f"Page: {page}")
    recommendation = run_to_use(comparison)
    if recommendation:
        paragraphs.append(recommendation)
    return "\n\n".join(paragraphs)
