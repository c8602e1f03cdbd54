"""A run's outputs on the labelled rows of some files, or of one of its own splits.

What a run got wrong: by label, by pair of labels, and by row.

How well a run ties spans to entries, where the gold spans have ids.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.entries.linker import has_id
from kg.errors import InputError
from kg.ragged import Array
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.labels import LabelRules, find_rules, label_counts
from pipeline.readers.datasets.rows import DatasetRows
from pipeline.readers.formats.syntax import Rejected
from pipeline.storage import fs
from pipeline.support import console
from training import request, runs
from training.data import splits
from training.data.splits import Shards
from training.data.windows import SpanIndex
from training.inference import files
from training.inference.loaded import LoadedRun
from training.tasks.classification import Decision, Task
from training.tasks.metrics import precision_recall_f1

_NEVER = -1e4  # The logit of a label that the run doesn't know.


class Scored(NamedTuple):
    """`rows` also have their `file` and `line`. `task` knows their labels, the `unknown` ones too."""

    task: Task
    rows: pa.RecordBatch
    outputs: list[Array]
    decisions: list[Decision]
    unknown: list[str]
    counts: Counter[str]
    rejected: list[Rejected]


def of_files(run: LoadedRun, inputs: files.Inputs) -> Scored:
    suffix = find_rules(run.info.labels, LabelRules(), run.info.task).suffix  # The file's 1.0 is the run's 1.
    paths = console.listed_paths(inputs.paths)

    def pieces() -> Iterator[tuple[str, DatasetRows]]:
        has_labels, rejected = False, []
        for table, layout in inputs.files:
            file = DatasetFile(table, replace(layout, labels=replace(layout.labels, suffix=suffix)))
            for rows in inputs.pieces(file, to_predict=False):
                has_labels |= rows.columns["label"].null_count < len(rows.lines)
                rejected += rows.rejected[:1]
                yield table.path, rows
        if not has_labels:
            cause = f"see {rejected[0].describe()}" if rejected else inputs.files[0].describe()
            raise InputError(
                f"{paths} has no labelled row ({cause}).\n"
                f"Name its label with --columns, or use {console.command('predict')}."
            )

    return _score(run, pieces(), paths)


def of_split(run: LoadedRun, shards: Shards, split: str) -> Scored:
    """A row's `line` is its number in the split, from 1."""

    def pieces() -> Iterator[tuple[str, DatasetRows]]:
        done, names = 0, ["id", "qid", "label", *("text_a", "text_b")[: run.info.texts]]
        with console.progress("Predicting", shards.manifest.splits[split].rows, "row") as bar:
            for table in splits.tables(shards.folder, shards.manifest, split, names, unlabelled=True):
                columns = {name: table[name].combine_chunks() for name in names}
                yield split, DatasetRows(columns, done + 1 + np.arange(len(table)), [])
                done += len(table)
                bar.update(len(table))

    return _score(run, pieces(), shards.folder)


def own_shards(info: runs.RunInfo, folder: str | None, split: str) -> Shards:
    """Shards of other rows are refused, since the run may have been trained on those."""
    if not folder and not (info.shards_folder and fs.is_folder(info.shards_folder)):
        where = f"no longer in {info.shards_folder}" if info.shards_folder else "not recorded in it"
        raise InputError(f"The run's shards are {where}.\nSay where they are with --shards.")
    shards = Shards(folder or info.shards_folder or "")
    asked = info.request["shards"][0] if info.request else info.shards
    if shards.manifest.fingerprint != info.shards and not request.same_shards(
        asked, request.of_shards(shards.manifest)
    ):
        raise InputError(
            f"{shards.folder} holds other shards than the run was trained on.\n"
            "Give those with --shards, or labelled rows with --input."
        )
    if not splits.labelled_rows(shards.manifest, split):
        raise InputError(f"{shards.folder} has no labelled {split} rows.\nName another --split, or give --input.")
    return shards


def _score(run: LoadedRun, pieces: Iterator[tuple[str, DatasetRows]], paths: str) -> Scored:
    parts, outputs, counts, rejected = [], list[Array](), Counter[str](), []
    for path, (columns, lines, unreadable) in pieces:
        rejected += unreadable
        counts["unlabelled"] += columns["label"].null_count
        absent = dict.fromkeys(("id", "qid"), pa.nulls(len(lines), pa.string()))
        pending = pa.record_batch({"line": lines, "file": pa.repeat(path, len(lines)), **absent, **columns})
        pending = pending.filter(pending["label"].is_valid())
        for rows, logits, truncated in files.infer(run, dict(zip(pending.schema.names, pending.columns, strict=True))):
            rows = rows.drop_columns(["input_ids", "token_type_ids"])
            for name in ("file", "line", "id", "qid", "label"):
                rows = rows.append_column(name, pending[name][: len(rows)])
            pending, outputs = pending[len(rows) :], outputs + logits
            parts.append(rows)
            counts["truncated"] += int(truncated.sum())
    rows, task = pa.concat_batches(parts), run.info.to_task()
    found = list(label_counts(rows["label"]))
    unknown = sorted(set(found) - set(task.labels))
    if unknown and len(unknown) == len(found):
        raise InputError(
            f"The labels of {paths} ({console.listed(unknown)}) are not the run's ({console.listed(task.labels)}).\n"
            "Check --columns. If they are numbered, name them with --label-names."
        )
    task.labels = [*task.labels, *unknown]
    task.thresholds = task.thresholds and [*task.thresholds, *[0.5] * len(unknown)]
    if unknown and not task.is_ner:
        outputs = [np.append(row, np.full(len(unknown), _NEVER, np.float32)) for row in outputs]
    return Scored(task, rows, outputs, list(task.decide(outputs, rows, 1)), unknown, counts, rejected)


Item = tuple[str, int, int]  # A label; for an entity, with its start and end.


class Mistake(NamedTuple):
    """`confidence` is the model's in what it got wrong. A score has none, and `badness` is then its distance."""

    row: int
    gold: Any
    prediction: Any
    confidence: float | None
    badness: float


class Findings(NamedTuple):
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: list[Mistake]  # The worst first.


def find(scored: Scored) -> Findings:
    task, rows = scored[:2]
    correct, predicted, actual, confused = Counter[str](), Counter[str](), Counter[str](), Counter[tuple[Any, Any]]()
    mistakes = []
    for row, (gold, decision) in enumerate(zip(rows["label"].to_pylist(), scored.decisions, strict=True)):
        if task.scale:
            mistakes += [Mistake(row, gold, decision.label, None, abs(gold - decision.label))] * (
                gold != decision.label
            )
            continue
        ours, theirs = items_of(decision.label), items_of(gold)
        for counts, items in ((correct, ours & theirs), (predicted, ours), (actual, theirs)):
            counts.update(label for label, _, _ in items)
        if ours != theirs:
            confused.update(_pairs(sorted(theirs - ours), sorted(ours - theirs), task.is_ner))
            confidence = round(_confidence(scored, row, {label for label, _, _ in ours ^ theirs}), 6)
            mistakes.append(Mistake(row, gold, decision.label, confidence, confidence))
    labels = {
        label: {**precision_recall_f1(correct[label], predicted[label], actual[label]), "support": actual[label]}
        for label in sorted(task.labels, key=lambda label: -actual[label])
    }
    confusions = [{"gold": gold, "predicted": ours, "count": count} for (gold, ours), count in confused.most_common()]
    return Findings(labels, confusions, sorted(mistakes, key=lambda mistake: -mistake.badness))


def items_of(label: str | list[Any]) -> set[Item]:
    items = [label] if isinstance(label, str) else label
    return {(item, 0, 0) if isinstance(item, str) else (item["type"], item["start"], item["end"]) for item in items}


def _pairs(missed: list[Item], spurious: list[Item], by_place: bool) -> Iterator[tuple[str | None, str | None]]:
    """Each missed label with the one given in its place, if any. An entity's type twice means other bounds."""
    if not by_place:
        yield from zip_longest(*((label for label, _, _ in items) for items in (missed, spurious)))
        return
    places = SpanIndex(*np.array([item[1:] for item in spurious], int).reshape(-1, 2).T)
    unpaired = dict(enumerate(spurious))
    for label, start, end in missed:
        other = next((index for index in places.overlapping(start, end).tolist() if index in unpaired), None)
        yield label, None if other is None else unpaired.pop(other)[0]
    yield from ((None, label) for label, _, _ in unpaired.values())


def _confidence(scored: Scored, row: int, wrong: set[str]) -> float:
    """Of several wrong labels or tags, the highest."""
    task = scored.task
    scores = task.probabilities(scored.outputs[row])
    if task.several_labels:
        numbers = (task.labels.index(label) for label in wrong)
        return max(
            scores[at] if scores[at] > (task.thresholds[at] if task.thresholds else 0.5) else 1 - scores[at]
            for at in numbers
        )
    if not task.is_ner:
        return float(scores.max())
    targets = task.targets(scored.rows[row : row + 1])[0]
    return float(np.max(scores.max(axis=1), where=(targets >= 0) & (targets != scores.argmax(axis=1)), initial=0))


_SHOWN_MISTAKES = 20


def score_links(run: LoadedRun, scored: Scored) -> dict[str, Any] | None:
    """None if there is nothing to score. A gold span with no id, or with several, counts for neither side."""
    golds = scored.rows["label"].to_pylist() if scored.task.is_ner else []
    if not run.linker or not any(span.get("ids") for gold in golds for span in gold):
        return None
    texts, found = scored.rows["text_a"], [decision.label for decision in scored.decisions]
    seen, counts = {name.words.lower() for name in run.linker.lessons.names}, defaultdict[str, Counter[str]](Counter)
    wrong, left_out = Counter[tuple[str, str, str, str | None]](), 0
    rows = zip(texts.to_pylist(), golds, run.entries(texts, golds), found, run.entries(texts, found), strict=True)
    for text, gold, gold_links, entities, links in rows:
        ids: dict[tuple[int, int, str], list[str]] = {_place(span): span["ids"] or [] for span in gold}
        for span, link in zip(gold, gold_links, strict=True):
            if len(own := ids[_place(span)]) != 1:
                left_out += 1
                continue
            words, right = text[span["start"] : span["end"]].lower(), has_id(link, own[0])
            is_new = words not in seen
            counts[span["type"]].update(
                spans=1, given=bool(link), right=right, unseen=int(is_new), unseen_right=right and is_new
            )
            wrong[span["type"], words, own[0], link["name"] if link else None] += not right
        for entity, link in zip(entities, links, strict=True):
            if link and len(own := ids.get(_place(entity), [""])) == 1:
                counts[entity["type"]].update(linked=1, both_right=bool(own[0]) and has_id(link, own[0]))
    # A type that the graph lacks altogether would fill the list.
    mistakes = [(key[1:], n) for key, n in (+wrong).most_common() if counts[key[0]]["right"]][:_SHOWN_MISTAKES]
    return _scores(sum(counts.values(), Counter[str]())) | {
        "left_out": left_out,
        "min_link_score": run.linker.least_score,
        "types": {type_: _scores(counts[type_]) for type_ in sorted(counts) if counts[type_]["spans"]},
        "mistakes": [{"text": text, "id": id_, "entry": name, "count": n} for (text, id_, name), n in mistakes],
    }


def _scores(counts: Counter[str]) -> dict[str, Any]:
    return {
        "spans": counts["spans"],
        "accuracy": counts["right"] / counts["spans"] if counts["spans"] else None,
        "right_of_given": counts["right"] / counts["given"] if counts["given"] else None,
        "unseen_spans": counts["unseen"],
        "unseen_accuracy": counts["unseen_right"] / counts["unseen"] if counts["unseen"] else None,
        **precision_recall_f1(counts["both_right"], counts["linked"], counts["spans"]),
    }


def _place(span: dict[str, Any]) -> tuple[int, int, str]:
    return span["start"], span["end"], span["type"]
