"""Evaluating a run: its outputs on labelled rows, what it got wrong, and how well it ties spans to entries."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.entries.linker import Link, has_id
from kg.errors import InputError
from kg.ragged import Array
from pipeline.readers.datasets.files import DatasetFile
from pipeline.readers.datasets.labels import LabelRules, find_label_rules, label_counts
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

_Pieces = Iterator[tuple[str, DatasetRows]]  # Some rows at a time, each time with the name of their file or split.

_UNKNOWN_LABEL_LOGIT = -1e4
_USUAL_THRESHOLD = 0.5
_MOST_WRONG_LINKS = 20


class Scored(NamedTuple):
    """Labelled rows, each with its `file` and `line`, and what the run made of them.

    `task` has all their labels, and so also the `unknown` ones, which the run was not trained on.
    """

    task: Task
    rows: pa.RecordBatch
    outputs: list[Array]
    decisions: list[Decision]
    unknown: list[str]
    counts: Counter[str]
    rejected: list[Rejected]


class Item(NamedTuple):
    """One of a row's labels, or one of its entities."""

    label: str
    start: int = 0
    end: int = 0

    @staticmethod
    def of_entity(entity: dict[str, Any]) -> "Item":
        return Item(entity["type"], entity["start"], entity["end"])


class Mistake(NamedTuple):
    """A row that the run got wrong.

    `confidence` is the model's in the wrong answer, and is also the `badness`. A regression has no confidence, and its
    badness is the distance from the gold score.
    """

    row: int
    gold: Any
    prediction: Any
    confidence: float | None
    badness: float


class Findings(NamedTuple):
    labels: dict[str, dict[str, float]]
    confusions: list[dict[str, Any]]
    mistakes: list[Mistake]  # The worst first.


def own_shards(info: runs.RunInfo, folder: str | None, split: str) -> Shards:
    """Open the run's shards. Those of other rows are refused, since the run may have been trained on their `split`."""
    if not folder:
        folder = info.shards_folder
        if not folder or not fs.is_folder(folder):
            where = f"no longer in {folder}" if folder else "not recorded in it"
            raise InputError(f"The run's shards are {where}.\nSay where they are with --shards.")
    shards = Shards(folder)
    if not _was_trained_on(info, shards):
        raise InputError(
            f"{shards.folder} holds other shards than the run was trained on.\n"
            "Give those with --shards, or labelled rows with --input."
        )
    if not splits.labelled_rows(shards.manifest, split):
        raise InputError(f"{shards.folder} has no labelled {split} rows.\nName another --split, or give --input.")
    return shards


def _was_trained_on(info: runs.RunInfo, shards: Shards) -> bool:
    """Whether these are the run's very shards, or were made again from the same files and flags."""
    if shards.manifest.fingerprint == info.shards:
        return True
    shards_request = request.of_shards(shards.manifest)
    return request.same_shards(info.request["shards"][0], shards_request)


def score_files(run: LoadedRun, inputs: files.Inputs) -> Scored:
    return _score(run, _pieces_of_files(inputs, run.info), console.listed_paths(inputs.paths))


def score_split(run: LoadedRun, shards: Shards, split: str) -> Scored:
    return _score(run, _pieces_of_split(shards, split, run.info), shards.folder)


def _pieces_of_files(inputs: files.Inputs, info: runs.RunInfo) -> _Pieces:
    suffix = find_label_rules(info.labels, LabelRules(), info.task).suffix  # So that a file's 1.0 is the run's label 1.
    has_labels = False
    rejected = []
    for table, layout in inputs.files:
        label_rules = replace(layout.labels, suffix=suffix)
        file = DatasetFile(table, replace(layout, labels=label_rules))
        for rows in inputs.pieces(file, to_predict=False):
            has_labels |= rows.columns["label"].null_count < len(rows.lines)
            rejected += rows.rejected[:1]
            yield table.path, rows
    if not has_labels:
        cause = f"see {rejected[0].describe()}" if rejected else inputs.files[0].describe()
        raise InputError(
            f"{console.listed_paths(inputs.paths)} has no labelled row ({cause}).\n"
            f"Name its label with --columns, or use {console.command('predict')}."
        )


def _pieces_of_split(shards: Shards, split: str, info: runs.RunInfo) -> _Pieces:
    """The rows of a split. Each one's line is its number there, from 1."""
    names = ["id", "qid", "label", "text_a"]
    if info.texts == 2:
        names.append("text_b")
    first_line = 1
    with console.progress("Predicting", shards.manifest.splits[split].rows, "row") as bar:
        for table in splits.read_tables(shards.folder, shards.manifest, split, names, unlabelled=True):
            columns = {name: table[name].combine_chunks() for name in names}
            lines = first_line + np.arange(len(table))
            yield split, DatasetRows(columns, lines, [])
            first_line += len(table)
            bar.update(len(table))


def _score(run: LoadedRun, pieces: _Pieces, source: str) -> Scored:
    """Run the model on the rows that have a label. `source` names them in an error."""
    batches = []
    outputs: list[Array] = []
    counts = Counter[str]()
    rejected = []
    for path, piece in pieces:
        rejected += piece.rejected
        counts["unlabelled"] += piece.columns["label"].null_count
        labelled = _labelled_columns(path, piece)
        start = 0
        for inferred in files.infer(run, labelled):
            rows = inferred.rows.drop_columns(["input_ids", "token_type_ids"])
            for name in ("file", "line", "id", "qid", "label"):
                rows = rows.append_column(name, labelled[name].slice(start, len(rows)))
            start += len(rows)
            batches.append(rows)
            outputs += inferred.outputs
            counts["truncated"] += int(inferred.truncated.sum())
    rows = pa.concat_batches(batches)

    task = run.info.to_task()
    unknown = _unknown_labels(rows, task, source)
    task.labels = [*task.labels, *unknown]
    if task.thresholds:
        task.thresholds = task.thresholds + [_USUAL_THRESHOLD] * len(unknown)
    if unknown and not task.is_ner:
        unknown_logits = np.full(len(unknown), _UNKNOWN_LABEL_LOGIT, np.float32)
        outputs = [np.append(logits, unknown_logits) for logits in outputs]
    decisions = list(task.decide(outputs, rows, 1))
    return Scored(task, rows, outputs, decisions, unknown, counts, rejected)


def _labelled_columns(path: str, piece: DatasetRows) -> dict[str, pa.Array]:
    """The rows that have a label, with their `file` and `line`, and with null ids where they have none."""
    count = len(piece.lines)
    no_ids = pa.nulls(count, pa.string())
    columns = {"line": piece.lines, "file": pa.repeat(path, count), "id": no_ids, "qid": no_ids, **piece.columns}
    rows = pa.record_batch(columns)
    rows = rows.filter(rows["label"].is_valid())
    return dict(zip(rows.schema.names, rows.columns, strict=True))


def _unknown_labels(rows: pa.RecordBatch, task: Task, source: str) -> list[str]:
    """The gold labels that the run lacks. If it lacks them all, the file is likely misread, and is refused."""
    gold_labels = set(label_counts(rows["label"]))
    unknown = sorted(gold_labels - set(task.labels))
    if unknown and len(unknown) == len(gold_labels):
        raise InputError(
            f"The labels of {source} ({console.listed(unknown)}) are not the run's ({console.listed(task.labels)}).\n"
            "Check --columns. If they are numbered, name them with --label-names."
        )
    return unknown


def find_mistakes(scored: Scored) -> Findings:
    """What the run got wrong: by label, by pair of labels, and by row."""
    task = scored.task
    correct = Counter[str]()
    predicted = Counter[str]()
    actual = Counter[str]()
    confused = Counter[tuple[str | None, str | None]]()
    mistakes = []
    golds = scored.rows["label"].to_pylist()
    for row, (gold, decision) in enumerate(zip(golds, scored.decisions, strict=True)):
        if task.scale:
            if gold != decision.label:
                mistakes.append(Mistake(row, gold, decision.label, None, abs(gold - decision.label)))
            continue
        gold_items = items_of(gold)
        predicted_items = items_of(decision.label)
        correct.update(item.label for item in gold_items & predicted_items)
        predicted.update(item.label for item in predicted_items)
        actual.update(item.label for item in gold_items)
        if gold_items == predicted_items:
            continue
        missed = sorted(gold_items - predicted_items)
        spurious = sorted(predicted_items - gold_items)
        confused.update(_confusions(missed, spurious, task.is_ner))
        wrong_labels = {item.label for item in missed + spurious}
        confidence = round(_confidence_in_mistake(scored, row, wrong_labels), 6)
        mistakes.append(Mistake(row, gold, decision.label, confidence, badness=confidence))

    labels = {}
    for label in sorted(task.labels, key=lambda label: -actual[label]):
        scores = precision_recall_f1(correct[label], predicted[label], actual[label])
        labels[label] = {**scores, "support": actual[label]}
    confusions = [
        {"gold": gold_label, "predicted": predicted_label, "count": count}
        for (gold_label, predicted_label), count in confused.most_common()
    ]
    mistakes.sort(key=lambda mistake: -mistake.badness)
    return Findings(labels, confusions, mistakes)


def items_of(label: str | list[Any]) -> set[Item]:
    """The items of a row's `label`, which is one label, a list of them, or a list of entities."""
    if isinstance(label, str):
        return {Item(label)}
    return {Item(item) if isinstance(item, str) else Item.of_entity(item) for item in label}


def _confusions(missed: list[Item], spurious: list[Item], is_ner: bool) -> Iterator[tuple[str | None, str | None]]:
    """Pair each missed label with the one given in its place, and those that are left over with None.

    An entity is paired with one that overlaps it, so the same type twice means that the bounds were wrong.
    """
    if not is_ner:
        yield from zip_longest([item.label for item in missed], [item.label for item in spurious])
        return
    starts = np.array([item.start for item in spurious], int)
    ends = np.array([item.end for item in spurious], int)
    spans = SpanIndex(starts, ends)
    unpaired = dict(enumerate(spurious))
    for item in missed:
        overlapping = spans.overlapping(item.start, item.end).tolist()
        partner = next((index for index in overlapping if index in unpaired), None)
        if partner is None:
            yield item.label, None
        else:
            yield item.label, unpaired.pop(partner).label
    for item in unpaired.values():
        yield None, item.label


def _confidence_in_mistake(scored: Scored, row: int, wrong_labels: set[str]) -> float:
    """How sure the model was of what it got wrong in a row. Of several wrong labels or tags, the surest counts."""
    task = scored.task
    probabilities = task.probabilities(scored.outputs[row])
    if task.several_labels:
        confidences = []
        for number in map(task.labels.index, wrong_labels):
            threshold = task.thresholds[number] if task.thresholds else _USUAL_THRESHOLD
            probability = probabilities[number]
            confidences.append(probability if probability > threshold else 1 - probability)
        return max(confidences)
    if not task.is_ner:
        return float(probabilities.max())
    gold_tags = task.targets(scored.rows[row : row + 1])[0]
    is_wrong = (gold_tags >= 0) & (gold_tags != probabilities.argmax(axis=1))
    return float(np.max(probabilities.max(axis=1), where=is_wrong, initial=0))


def score_links(run: LoadedRun, scored: Scored) -> dict[str, Any] | None:
    """How well the run ties spans to entries, or None if it has no linker or no gold span has an id.

    A gold span with no id, or with several, counts for neither side.
    """
    if not scored.task.is_ner or not run.linker:
        return None
    golds = scored.rows["label"].to_pylist()
    if not any(span.get("ids") for gold in golds for span in gold):
        return None
    texts = scored.rows["text_a"]
    predictions = [decision.label for decision in scored.decisions]
    tally = _LinkTally({name.words.lower() for name in run.linker.hints.names})
    rows = zip(
        texts.to_pylist(), golds, run.entries(texts, golds), predictions, run.entries(texts, predictions), strict=True
    )
    for text, gold, gold_links, entities, links in rows:
        gold_ids = {Item.of_entity(span): span["ids"] or [] for span in gold}
        for span, link in zip(gold, gold_links, strict=True):
            item = Item.of_entity(span)
            tally.add_gold_span(item.label, text[item.start : item.end], gold_ids[item], link)
        for entity, link in zip(entities, links, strict=True):
            item = Item.of_entity(entity)
            tally.add_predicted_span(item.label, gold_ids.get(item), link)

    by_type = tally.counts_by_type
    return {
        **_link_scores(sum(by_type.values(), Counter[str]())),
        "left_out": tally.left_out,
        "min_link_score": run.linker.least_score,
        "types": {type_: _link_scores(by_type[type_]) for type_ in sorted(by_type) if by_type[type_]["spans"]},
        "mistakes": tally.commonest_mistakes(),
    }


class _LinkTally:
    """Counts right and wrong links for each type of span. `names_in_train` are in small letters."""

    def __init__(self, names_in_train: set[str]) -> None:
        self._names_in_train = names_in_train
        self._mistakes = Counter[tuple[str, str, str, str | None]]()  # By type, words, gold id and entry's name.
        self.counts_by_type = defaultdict[str, Counter[str]](Counter)
        self.left_out = 0

    def add_gold_span(self, type_: str, words: str, gold_ids: list[str], link: Link | None) -> None:
        if len(gold_ids) != 1:
            self.left_out += 1
            return
        words = words.lower()
        is_right = has_id(link, gold_ids[0])
        counts = self.counts_by_type[type_]
        counts["spans"] += 1
        counts["given"] += bool(link)
        counts["right"] += is_right
        if words not in self._names_in_train:
            counts["unseen"] += 1
            counts["unseen_right"] += is_right
        entry_name = link["name"] if link else None
        self._mistakes[type_, words, gold_ids[0], entry_name] += not is_right

    def add_predicted_span(self, type_: str, gold_ids: list[str] | None, link: Link | None) -> None:
        """Count one of the run's own entities. `gold_ids` is None if no gold span has its bounds and type."""
        if not link or (gold_ids is not None and len(gold_ids) != 1):
            return
        counts = self.counts_by_type[type_]
        counts["linked"] += 1
        if gold_ids and gold_ids[0] and has_id(link, gold_ids[0]):
            counts["span_and_id_right"] += 1

    def commonest_mistakes(self) -> list[dict[str, Any]]:
        mistakes = []
        for (type_, words, gold_id, entry_name), count in self._mistakes.most_common():
            # A type that the graph lacks altogether would fill the list.
            if count and self.counts_by_type[type_]["right"]:
                mistakes.append({"text": words, "id": gold_id, "entry": entry_name, "count": count})
        return mistakes[:_MOST_WRONG_LINKS]


def _link_scores(counts: Counter[str]) -> dict[str, Any]:
    def share(part: str, whole: str) -> float | None:
        return counts[part] / counts[whole] if counts[whole] else None

    return {
        "spans": counts["spans"],
        "accuracy": share("right", "spans"),
        "right_of_given": share("right", "given"),
        "unseen_spans": counts["unseen"],
        "unseen_accuracy": share("unseen_right", "unseen"),
        **precision_recall_f1(counts["span_and_id_right"], counts["linked"], counts["spans"]),
    }
