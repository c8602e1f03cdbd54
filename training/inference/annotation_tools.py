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

_Json = dict[str, Any]
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # The characters that are two units long in UTF-16.
# Label Studio's tag for each kind of label.
_TAGS = {"spans": "Labels", "one": "Choices", "several": "Choices", "score": "Number"}


def check_tool_suits_run(tool: str, info: runs.RunInfo) -> None:
    """Refuse a run whose task the tool can't annotate."""
    if tool == "doccano" and (info.texts > 1 or TASKS[info.task].labels == "score"):
        raise InputError(f"doccano has no kind of project for the task {info.task}.\nUse --for label-studio.")


def write(tool: str, file: IO[bytes], rows: Iterable[_Json], texts: list[str], info: runs.RunInfo) -> None:
    """Write predictions that hold their `texts`. A row that couldn't be read has none to annotate, and is left out."""
    readable = (row for row in rows if "error" not in row)
    if tool == "doccano":
        file.writelines(fs.json_line(_for_doccano(row, info.is_ner)) for row in readable)
        return
    label_kind = TASKS[info.task].labels
    file.write(b"[\n")
    separator = b""
    for row in readable:
        task = _for_label_studio(row, texts, label_kind)
        file.write(separator + fs.json_line(task))
        separator = b","
    file.write(b"]\n")


def how_to_import(tool: str, texts: list[str], info: runs.RunInfo) -> str:
    if tool == "doccano":
        project = "Sequence Labeling" if info.is_ner else "Text Classification"
        return f"Import it as JSONL into a {project} project."
    label_kind = TASKS[info.task].labels
    tag = _TAGS[label_kind]
    attributes = f'name="label" toName="{texts[0]}"'
    if label_kind == "several":
        attributes += ' choice="multiple"'
    lines = ["Import it into a project with this labeling interface:", "<View>", f"  <{tag} {attributes}>"]
    if label_kind != "score":
        option_tag = tag.removesuffix("s")
        lines += [f"    <{option_tag} value={quoteattr(label)}/>" for label in info.labels]
    lines.append(f"  </{tag}>")
    lines += [f'  <Text name="{name}" value="${name}"/>' for name in texts]
    lines.append("</View>")
    return "\n".join(lines)


def _for_doccano(row: _Json, is_ner: bool) -> _Json:
    """A row as a line of doccano's JSONL.

    doccano keeps a line's further keys, and exports them. From those, inject knows that the offsets count an emoji as
    two, and whether anyone has added what was withheld.
    """
    line = _only(row, ["id", "text", WITHHELD, "file", "line"])
    label = row["label"]
    if is_ner:
        line["label"] = _spans_in_utf16(row["text"], label)
        line["span_offsets"] = "utf-16"
    elif isinstance(label, str):
        line["label"] = [label]
    else:
        line["label"] = label or []
    line[AS_PREDICTED] = stamp_for_doccano(line["label"])
    return line


def _spans_in_utf16(text: str, entities: list[_Json]) -> list[list[Any]]:
    astral = [match.start() for match in _ASTRAL.finditer(text)]

    def in_utf16(offset: int) -> int:
        return offset + bisect_left(astral, offset)

    return [[in_utf16(entity["start"]), in_utf16(entity["end"]), entity["type"]] for entity in entities]


def _for_label_studio(row: _Json, texts: list[str], label_kind: str) -> _Json:
    """A row as a task of Label Studio's, whose offsets count code points, as ours do."""
    data = _only(row, ["id", "qid", *texts, WITHHELD, "file", "line"])
    label = row["label"]
    if label is None:
        return {"data": data, "predictions": []}
    control = {"from_name": "label", "to_name": texts[0], "type": _TAGS[label_kind].lower()}
    if label_kind == "spans":
        results = [control | _region(entity, score) for entity, score in zip(label, row["scores"], strict=True)]
        score = min((result["score"] for result in results), default=None)
    else:
        results = [control | {"value": _value(label, label_kind)}]
        score = row.get(CONFIDENCE) or max(row["scores"].values(), default=None)
    prediction: _Json = {"model_version": "cagbert", "result": results}
    if score is not None:
        prediction["score"] = score
    return {"data": data, "predictions": [prediction]}


def _value(label: Any, label_kind: str) -> _Json:
    if label_kind == "score":
        return {"number": label}
    if label_kind == "one":
        return {"choices": [label]}
    return {"choices": label}


def _region(entity: _Json, score: float) -> _Json:
    value = _only(entity, ["start", "end", "text"]) | {"labels": [entity["type"]]}
    region = {"id": f"{entity['start']}-{entity['end']}", "value": value, "score": entity[CONFIDENCE] or score}
    entry = entity["entry"]
    if entry:
        note = " ".join([entry["name"], *entry["ids"], f"({entry['score']:.2f})"])
        region["meta"] = {"text": [note]}
    return region


def _only(values: _Json, keys: list[str]) -> _Json:
    return {key: values[key] for key in keys if key in values}
