import random

import numpy as np
import pyarrow as pa

from training.inference.files import Answered
from training.inference.one_file import pick
from training.tasks.registry import task_for


def test_the_most_doubtful_rows_are_picked_and_one_of_each_template():
    chooser = random.Random(0)
    words = ["".join(chooser.choices("abcdefghijklmnop", k=6)) for _ in range(500)]
    distinct = [Answered((" ".join(chooser.sample(words, 12)),), {}, chooser.random()) for _ in range(200)]
    template = "Patient {} was admitted on day {} with a severe rash after taking the tablets{}"
    copies = [Answered((template.format(n, 7 * n, " again" * (n % 2)),), {}, 2 + n) for n in range(100)]
    answers = [*distinct, *copies, Answered((" ",), {}, 999), Answered((), {"error": "unreadable"})]
    chooser.shuffle(answers)
    assert pick(answers, 10) == [copies[-1], *sorted(distinct, key=lambda answer: -answer.uncertainty)[:9]]
    assert len(pick(answers, 10**9)) == 201


def test_a_row_with_no_entity_can_be_the_more_doubtful():
    offsets = [{"start": start, "end": end} for start, end in ((0, 0), (0, 1), (0, 0))]
    rows = pa.RecordBatch.from_pylist([{"text_a": "a", "text_length": 3, "offsets": offsets}] * 2)
    outputs, task = [np.array([logits] * 3) for logits in ([0.0, 9, 0], [1.0, 0.9, 0])], task_for("ner", ["A"])
    assert [len(decision.label) for decision in task.decide(outputs, rows)] == [1, 0]
    assert task.uncertainties(outputs, rows).argmax() == 1
