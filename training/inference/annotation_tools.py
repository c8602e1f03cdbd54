"""Predictions as the pre-annotations that doccano and Label Studio import."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import IO, Any
from xml.sax.saxutils import quoteattr

from kg.errors import InputError
from pipeline.readers.datasets.predictions import AS_PREDICTED, WITHHELD, stamp_for_doccano
from pipeline.settings import TASKS
from pipeline.storage import fs
from training import runs
from training.inference.loaded import CONFIDENCE

Row = dict[str, Any]  # A prediction, with its texts.
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
# Label Studio's tag for each kind of label.
_TAGS = {"spans": "Labels", "one": "Choices", "several": "Choices", "score": "Number"}


def check(tool: str, info: runs.RunInfo) -> None:
    if tool == "doccano" and (info.texts > 1 or TASKS[info.task].labels == "score"):
        raise InputError(f"doccano has no kind of project for the task {info.task}.\nUse --for label-studio.")


def write(tool: str, file: IO[bytes], rows: Iterable[Row], texts: list[str], info: runs.RunInfo) -> None:
    """A row that couldn't be read has no text to annotate, and is left out."""
    readable, kind = (row for row in rows if "error" not in row), TASKS[info.task].labels
    if tool == "doccano":
        file.writelines(fs.json_line(_for_doccano(row, kind)) for row in readable)
        return
    file.write(b"[\n")
    for number, row in enumerate(readable):
        file.write(b"," * bool(number) + fs.json_line(_for_label_studio(row, texts, kind)))
    file.write(b"]\n")


def how_to_import(tool: str, texts: list[str], info: runs.RunInfo) -> str:
    kind = TASKS[info.task].labels
    if tool == "doccano":
        return f"Import it as JSONL into a {'Sequence Labeling' if kind == 'spans' else 'Text Classification'} project."
    tag, choice = _TAGS[kind], ' choice="multiple"' * (kind == "several")
    options = [f"    <{tag.removesuffix('s')} value={quoteattr(label)}/>" for label in info.labels if kind != "score"]
    control = [f'  <{tag} name="label" toName="{texts[0]}"{choice}>', *options, f"  </{tag}>"]
    shown = [f'  <Text name="{name}" value="${name}"/>' for name in texts]
    return "\n".join(["Import it into a project with this labeling interface:", "<View>", *control, *shown, "</View>"])


def _for_doccano(row: Row, kind: str) -> Row:
    """doccano keeps a row's further keys, and exports them.

    From those, inject knows that it counts an emoji as two, and whether anyone has added what was withheld.
    """
    line, label = _named(row, ["id", "text", WITHHELD]), row["label"]
    if kind == "spans":
        astral = [match.start() for match in _ASTRAL.finditer(row["text"])]
        ends = ([at + bisect_left(astral, at) for at in (entity["start"], entity["end"])] for entity in label)
        line["label"] = [[*both, entity["type"]] for both, entity in zip(ends, label, strict=True)]
        line["span_offsets"] = "utf-16"
    else:
        line["label"] = [label] if isinstance(label, str) else label or []
    return line | {AS_PREDICTED: stamp_for_doccano(line["label"])}


def _for_label_studio(row: Row, texts: list[str], kind: str) -> Row:
    """Its offsets count code points, as ours do."""
    task, label = {"data": _named(row, ["id", "qid", *texts, WITHHELD])}, row["label"]
    if label is None:
        return task | {"predictions": []}
    about = {"from_name": "label", "to_name": texts[0], "type": _TAGS[kind].lower()}
    if kind == "spans":
        results = [about | _region(*pair) for pair in zip(label, row["scores"], strict=True)]
        score = min((result["score"] for result in results), default=None)
    else:
        value = {"number": label} if kind == "score" else {"choices": [label] if kind == "one" else label}
        results, score = [about | {"value": value}], row.get(CONFIDENCE) or max(row["scores"].values(), default=None)
    prediction = {"model_version": "cagbert", "result": results} | ({} if score is None else {"score": score})
    return task | {"predictions": [prediction]}


def _region(entity: Row, score: float) -> Row:
    value = _named(entity, ["start", "end", "text"]) | {"labels": [entity["type"]]}
    region = {"id": f"{entity['start']}-{entity['end']}", "value": value, "score": entity[CONFIDENCE] or score}
    if entry := entity["entry"]:
        region["meta"] = {"text": [" ".join([entry["name"], *entry["ids"], f"({entry['score']:.2f})"])]}
    return region


def _named(row: Row, names: list[str]) -> Row:
    return {name: row[name] for name in names if name in row}
