"""Rules from kinds to entity types, against plain references."""

import random

import pyarrow as pa
import pytest

from kg.errors import InputError
from pipeline.shards import FACT, MARK
from training.graph_model.matches import matches_in
from training.graph_model.rules import Rule, Rules
from training.tasks import kind_labels
from training.tasks.registry import task_for


def rows_of(marked, labels=None):
    """Rows of 12 one-character tokens. `marked` has each row's starts, ends and kinds."""
    marks = [
        [dict(zip(MARK.names, (0, start, end, start + 1, end + 1, kinds), strict=True)) for start, end, kinds in row]
        for row in marked
    ]
    offsets = [{"start": at, "end": at + size} for at, size in [(0, 0), *((at, 1) for at in range(12)), (0, 0)]]
    columns = {"text_a": ["山" * 12], "text_length": [14], "offsets": [offsets]}
    columns = {name: values * len(marked) for name, values in columns.items()}
    return pa.record_batch(columns | {"marks": pa.array(marks, pa.list_(MARK))} | ({"label": labels} if labels else {}))


@pytest.mark.parametrize("seed", range(5))
def test_the_leftmost_longest_names_that_a_rule_fits_are_tagged(seed):
    chooser, rules = (
        random.Random(seed),
        [Rule("t: a", 3, "A", 0.4), Rule("t: b", 0, "B", 0.9), Rule("t: c", 0, "A", 1)],
    )
    marked = []
    for _ in range(60):
        places = {(start, min(start + chooser.randint(1, 5), 12)) for start in chooser.choices(range(12), k=5)}
        ordered = sorted(places, key=lambda place: (place[0], -place[1]))[: chooser.randrange(6)]
        marked.append([(*place, chooser.sample(["t: a", "t: b", "t: c", "t: d"], 2)) for place in ordered])

    def expected(row):
        reached = 0
        for start, end, kinds in row:
            fitting = [rule for rule in rules if rule.kind in kinds and end - start >= rule.least_length]
            if fitting and start >= reached:
                reached = end
                yield start, end, fitting[0].label, pytest.approx(fitting[0].precision, abs=1e-5)

    rows = rows_of(marked)
    decisions = task_for("ner", ["A", "B"]).decide(Rules(["A", "B"], "marks", rules).outputs(rows), rows)
    for row, (entities, scores, _) in zip(marked, decisions, strict=True):
        found = [
            (each["start"], each["end"], each["type"], score) for each, score in zip(entities, scores, strict=True)
        ]
        assert found == list(expected(row))


def test_labels_choose_the_kinds_and_lengths_that_are_mostly_right():
    row = [(0, 4, ["t", "t: film"]), (4, 6, ["t", "t: film"]), (6, 8, ["t", "t: person"]), (8, 12, ["t", "t: word"])]
    truth = [{"start": 0, "end": 4, "type": "FILM"}, {"start": 6, "end": 8, "type": "PER"}]
    fitted = Rules.fit(["FILM", "PER"], "marks", rows_of([row] * 9, [truth] * 9))
    assert sorted(fitted.rules) == [("t: film", 3, "FILM", 0.9), ("t: person", 0, "PER", 0.9)]
    assert Rules.fit(["FILM", "PER"], "marks", rows_of([row], [truth])).rules == []  # One row proves nothing.
    assert Rules.fit(["FILM"], "marks", rows_of([[]], [truth[:1]])).rules == []


def test_a_rule_is_no_wider_than_its_evidence():
    rows = rows_of([[(0, 4, ["t", "t: film"])]] * 9, [[{"start": 0, "end": 4, "type": "FILM"}]] * 9)
    assert Rules.fit(["FILM"], "marks", rows).kinds == ["t: film"]


def test_the_facts_of_one_mention_make_one_match():
    def fact(start, end, object_):
        return dict.fromkeys(FACT.names, 0) | {
            "start": start,
            "end": end,
            "subject": "",
            "predicate": "t",
            "object": object_,
        }

    facts = pa.array([[fact(4, 6, "a"), fact(0, 2, "b"), fact(4, 6, "c")], [], [fact(4, 6, "d")]], pa.list_(FACT))
    matches = matches_in(pa.record_batch({"facts": facts}), "facts")
    assert (matches.row.tolist(), matches.start.tolist()) == ([0, 0, 2], [0, 4, 4])
    assert matches.kinds.to_pylist() == [["t: b"], ["t: a", "t: c"], ["t: d"]]


def test_a_kind_is_written_in_full_or_by_its_object():
    commonest = [("type: drug", 9), ("class: Drug", 3), ("type: Fever, Fen", 2)]
    seen = {"type", *dict(commonest)}
    found = kind_labels.resolve("drug=A， Fever, Fen = B c,type=C", commonest, seen)
    assert found == {"type: drug": "A", "class: Drug": "A", "type: Fever, Fen": "B c", "type": "C"}
    assert kind_labels.resolve("class: Drug=A", commonest, seen) == {"class: Drug": "A"}
    with pytest.raises(InputError, match="no name in these rows is of that kind"):
        kind_labels.resolve("drugs=A", commonest, seen)
    for text in ("drug", "drug=", "drug=A,fever"):
        with pytest.raises(InputError, match="must be pairs"):
            kind_labels.parse(text)
