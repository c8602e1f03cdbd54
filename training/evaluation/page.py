"""evaluation.html."""

import posixpath
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from kg.support import console
from pipeline.reporting import pages
from training.evaluation import tables
from training.evaluation.mistakes import Item, Mistake, items_of
from training.evaluation.scoring import Scored
from training.tasks.metrics import COUNTS

_SHOWN_MISTAKES, _SHOWN_LABELS, _SHOWN_CONFUSIONS, _SHOWN_FACTS = 50, 100, 20, 8
_percent = "{:.1%}".format


class _Part(NamedTuple):
    """Of a text. A span has a `note`, and `agreed` says whether the other side has it too."""

    text: str
    note: str | None = None
    agreed: bool = True


def render(evaluation: dict[str, Any], warnings: list[str], scored: Scored, mistakes: list[Mistake]) -> str:
    """Files go by their names alone, since a table from Python lies in a temporary folder."""
    share, links, found = (
        console.score if scored.task.scale else _percent,
        evaluation["links"],
        evaluation["calibration"],
    )
    names = ", ".join(posixpath.basename(path.rstrip("/")) for path in evaluation["input"])
    return pages.render(
        "training.evaluation",
        "evaluation.html",
        evaluation=evaluation,
        run=Path(evaluation["run"]).resolve().name,
        source=f"the {evaluation['split']} split of {names}" if evaluation["split"] else names,
        warnings=warnings,
        scores=[(name, f"{n:,}" if name in COUNTS else share(n)) for name, n in evaluation["scores"].items()],
        labels=list(evaluation["labels"].items())[:_SHOWN_LABELS],
        confusions=evaluation["confusions"][:_SHOWN_CONFUSIONS],
        links=links and tables.links(links, share),
        coverage=found and tables.coverage(found, share),
        calibration=found and tables.error(found, share),
        tags_tokens=scored.task.per_token,
        mistakes=[_shown(scored, mistake) for mistake in mistakes[:_SHOWN_MISTAKES]],
    )


def marks_as_facts(rows: pa.RecordBatch, index: int) -> list[dict[str, Any]]:
    """A row's marks are what that view is shown. A predicate alone stands only where no kind has it with an object."""
    if "marks" not in rows.schema.names:
        return []
    texts, facts = [rows[name][index].as_py() for name in ("text_a", "text_b")], {}
    for mark in rows["marks"][index].as_py():
        name, kinds = (
            texts[mark["field"]][mark["start"] : mark["end"]],
            [kind.partition(": ") for kind in mark["kinds"]],
        )
        whole = {predicate for predicate, _, object_ in kinds if object_}
        for predicate, _, object_ in kinds:
            if object_ or predicate not in whole:
                facts[name, predicate, object_] = {"subject": name, "predicate": predicate, "object": object_ or "…"}
    return list(facts.values())


def _shown(scored: Scored, mistake: Mistake) -> dict[str, Any]:
    """Only what the model gave has a confidence, so an entity that it missed has none."""
    [row] = (
        scored.rows[mistake.row : mistake.row + 1].select(["line", "text_a", "text_b", "label", "facts"]).to_pylist()
    )
    shown = pages.shown_row(row) | {"line": row["line"]}
    shown["facts"] = (row["facts"] + marks_as_facts(scored.rows, mistake.row))[:_SHOWN_FACTS]
    confidences = list(map(_percent, scored.task.confidences([scored.decisions[mistake.row]])))
    if not scored.task.per_token:
        return shown | {
            "prediction": pages.label_text(mistake.prediction, row["text_a"]),
            "confidence": "".join(confidences),
        }
    gold, ours = items_of(mistake.gold), items_of(mistake.prediction)
    pairs = zip(mistake.prediction, confidences, strict=True)
    notes = {(span["type"], span["start"], span["end"]): f"{span['type']} {sure}" for span, sure in pairs}
    start = max(min(start for _, start, _ in gold ^ ours) - pages.SHOWN_CHARACTERS // 3, 0)
    return shown | {
        "gold": _spanned(row["text_a"], start, {item: item[0] for item in gold}, ours),
        "ours": _spanned(row["text_a"], start, notes, gold),
    }


def _spanned(text: str, at: int, notes: dict[Item, str], other: set[Item]) -> list[_Part]:
    """Some of the text from `at`."""
    parts, last = [_Part("…")] * (at > 0), at + pages.SHOWN_CHARACTERS
    for item in sorted(notes, key=lambda item: (item[1], -item[2])):
        if at <= (start := item[1]) < last:
            parts += [_Part(text[at:start]), _Part(text[start : item[2]], notes[item], item in other)]
            at = item[2]
    return [*parts, _Part(text[at:last] + "…" * (max(at, last) < len(text)))]
