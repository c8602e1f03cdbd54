"""Label Studio's exports, laid out as its source writes them. All content is made up."""

import json

import pytest

from kg.errors import InputError
from tests.pipeline.readers.saving import delimited

TEXT = "She has fen\nfever today."
SPAN = {"start": 8, "end": 17, "text": "fen\\nfever", "labels": ["D"]}
FOUND = [{"start": 8, "end": 17, "type": "D"}]


def part(control, kind, value):
    return {
        "from_name": control,
        "to_name": "text",
        "type": kind,
        "value": value if kind == "labels" else {kind: value},
    }


def export(*tasks, **data):
    """Each task is a list of its annotators' results."""
    return json.dumps(
        [
            {"id": id_, "annotations": [{"result": result} for result in results], "data": {"text": TEXT, **data}}
            for id_, results in enumerate(tasks, 1)
        ]
    )


def labels(found):
    assert not found[2]
    return [row["label"] for row in found[1]]


def test_the_annotators_label_counts_and_not_the_imported_one(read):
    content = export([[part("mood", "choices", ["pos"])]], [[part("mood", "choices", ["neg"])]], [], label="old")
    assert labels(read(content)) == ["pos", "neg", None]
    assert labels(read(content, columns="label=label")) == ["old"] * 3


def test_a_rating_or_a_note_beside_the_label_is_no_label(read):
    others = [part("sure", "rating", 4), part("note", "text", ["Hard."])]
    content = export(*([[*others, part("mood", "choices", [mood])]] for mood in ("pos", "neg")))
    assert labels(read(content)) == ["pos", "neg"]
    assert labels(read(content, columns="label=sure")) == ["4", "4"]


def test_spans_are_read_beside_notes_and_choices_and_across_a_line_end(read, capsys):
    of_region = {"from_name": "sure", "type": "choices", "value": {"start": 8, "end": 17, "choices": ["yes"]}}
    result = [part("label", "labels", SPAN), of_region, part("note", "text", ["Hard."]), part("ok", "choices", ["y"])]
    assert labels(read(export([result], [result[2:]]))) == [FOUND, []]
    assert "--columns label=ok" in capsys.readouterr().err


def test_of_two_controls_with_choices_one_must_be_named(read):
    content = export([[part("mood", "choices", ["pos"]), part("topic", "choices", ["food"])]])
    with pytest.raises(InputError, match=r"mood, topic.\n.*--columns label=mood"):
        read(content)
    assert labels(read(content, columns="label=topic")) == ["food"]


def test_a_taxonomys_path_is_one_label(read):
    paths = [["A", "B"], ["A", "C"]]
    assert labels(read(export(*([[part("t", "taxonomy", [path])]] for path in paths)))) == ["A > B", "A > C"]
    short = [{"text": TEXT, "label": [{"taxonomy": [path]}], "annotation_id": 1} for path in paths]
    assert labels(read(json.dumps(short))) == ["A > B", "A > C"]


@pytest.mark.parametrize("form", ["full", "JSON-MIN", "CSV"])
def test_a_task_of_two_annotators_is_one_row(read, capsys, form):
    given = [("pos", "neg"), ("neg", "neg"), ("neg", "pos")]
    rows = [
        {"text": TEXT, "id": task, "label": moods[who], "annotator": who, "annotation_id": 2 * task + who + 9}
        for task, moods in enumerate(given)
        for who in (1, 0)
    ]
    content = {
        "full": export(*([[part("label", "choices", [mood])] for mood in moods] for moods in given)),
        "JSON-MIN": json.dumps(rows),
        "CSV": delimited([list(rows[0]), *(list(row.values()) for row in rows)]),
    }[form]
    assert labels(read(content)) == ["pos", "neg", "neg"]
    assert "disagree on 2 of 3 tasks" in capsys.readouterr().err


def test_a_short_export_with_an_imported_label_gives_the_annotators_or_asks(read):
    rows = [
        {"text": TEXT, "label": "old", "id": task, "sentiment": mood, "annotator": 1, "annotation_id": task}
        for task, mood in enumerate(["pos", "neg"])
    ]
    assert labels(read(json.dumps(rows))) == ["pos", "neg"]
    with pytest.raises(InputError, match="--columns label=sentiment"):
        read(delimited([list(rows[0]), *(list(row.values()) for row in rows)]))
