import random

import numpy as np
import pyarrow as pa

from pipeline.readers.datasets.ner_tags import read_tagged
from pipeline.readers.datasets.tagged_characters import read_tagged_characters

TAGS = ["O"] * 6 + [f"{place}-{kind}" for place in "BIIMESLU" for kind in ("A", "B")] + ["B", "A_E", "B-O"]


def test_a_column_reads_as_its_rows_do():
    chooser, texts, labels, ordinary = random.Random(0), [], [], []
    for _ in range(4000):
        count, between = chooser.randint(1, 8), chooser.choice([" ", "\x02", ""])
        tokens, tags = chooser.choices("北京a1😀\u3000\n", k=count), chooser.choices(TAGS, k=count)
        ordinary.append(chooser.random() < 0.6)
        if not ordinary[-1]:
            chooser.choice([tokens, tags])[chooser.randrange(count)] = chooser.choice(
                ["", " ", "[", "LOC", "O O", "\tO"]
            )
        texts.append(between.join(tokens))
        labels.append((between or " ").join(tags))
    done, read, spans = read_tagged_characters(pa.array(texts), pa.array(labels))
    assert (done[ordinary].all(), done.all()) == (True, False)
    for row in np.flatnonzero(done):
        assert (read[row].as_py(), spans[row].as_py()) == read_tagged(
            texts[row], labels[row].replace("\x02", " ").split()
        )


def test_no_rows_and_no_entities():
    assert len(read_tagged_characters(*[pa.array([], pa.string())] * 2)[2]) == 0
    assert read_tagged_characters(pa.array(["北 京"]), pa.array(["O O"]))[2].to_pylist() == [[]]


def test_characters_in_brackets_are_no_list():
    assert read_tagged("[ 1 9 ]", ["O", "B-X", "I-X", "O"]) == ("[19]", [{"start": 1, "end": 3, "type": "X"}])
    assert read_tagged("[ 1 9 ]", []) == ("[19]", None)
