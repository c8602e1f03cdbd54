"""Seeded synthetic inputs for the benchmarks: a graph of CN-DBpedia's size, and any number of distinct rows.

python -m benchmarks.synthetic --output graph.spo [--triples 5170000] [--seed 0]
"""

import argparse
import random
import re
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from kg.segmenting import read_dictionary
from kg.text import value_buffers

TRIPLES = 5_170_000
_SUBJECTS_PER_TRIPLE = 1.9 / 5.17
_PREDICATES = 3_000
_BATCH = 1_000_000


def write_graph(path: Path, triples: int = TRIPLES, seed: int = 0) -> int:
    """Write distinct triples, grouped by subject as dumps are, and return the number of subjects.

    The subjects are every noun of two or more characters in jieba's dictionary, and compounds of its words, some with
    a sense. Nouns have twice the facts of compounds, as well-known entities have more. Predicates follow Zipf's law,
    and objects are words, phrases, dates, numbers and Latin words.
    """
    random_state = np.random.default_rng(seed)
    dictionary = read_dictionary()
    dictionary = dictionary.filter(pc.greater_equal(pc.utf8_length(dictionary["word"]), 2))
    words = dictionary["word"].combine_chunks()
    nouns = dictionary.filter(pc.starts_with(dictionary["tag"], "n")).sort_by([("count", "descending")])
    noun_words = pc.unique(nouns["word"])
    subjects = _subjects(noun_words, words, round(triples * _SUBJECTS_PER_TRIPLE), random_state)
    weights = random_state.exponential(size=len(subjects))
    weights[: len(noun_words)] *= 3.5
    sizes = 1 + random_state.multinomial(triples - len(subjects), weights / weights.sum())
    order = random_state.permutation(len(subjects))
    zipf = 1 / np.arange(1, _PREDICATES + 1)
    with path.open("wb") as file:
        for some in np.array_split(order, 1 + triples // _BATCH):
            owners = subjects.take(np.repeat(some, sizes[some]))
            lines = pa.array([], pa.string())
            while missing := len(owners) - len(lines):  # Draw again for the few that came out twice.
                predicates = noun_words.take(random_state.choice(_PREDICATES, missing, p=zipf / zipf.sum()))
                objects = _join("", _objects(words, missing, random_state), "\n")
                lines = pc.unique(pa.concat_arrays([lines, _join("\t", owners[:missing], predicates, objects)]))
            data, offsets = value_buffers(lines)
            file.write(data[: offsets[-1]].tobytes())
    return len(subjects)


def write_rows(path: Path, sources: list[Path], rows: int, seed: int = 0) -> None:
    """Write distinct rows made of the clauses of real ones (`label<TAB>text_a`), with as many clauses as those have."""
    chooser = random.Random(seed)
    real = [line.split("\t") for source in sources for line in source.read_text("utf-8").split("\n")[1:] if line]
    shapes = [(label, re.findall(r"[^，。！？；]+[，。！？；]*", text)) for label, text in real]
    clauses = [clause for _, parts in shapes for clause in parts]
    seen: set[int] = set()
    with path.open("w", encoding="utf-8") as file:
        file.write("label\ttext_a\n")
        while len(seen) < rows:
            label, parts = chooser.choice(shapes)
            text = "".join(chooser.choices(clauses, k=len(parts)))
            while hash(text) in seen or not text.strip():
                text += chooser.choice(clauses)
            seen.add(hash(text))
            file.write(f"{label}\t{text}\n")


def write_tagged(path: Path, source: Path, rows: int) -> None:
    """The first of `write_rows`' rows in K-BERT's NER layout. Two characters in every twenty are an entity."""
    tags = ["B-X", "I-X", *["O"] * 18]
    with source.open(encoding="utf-8", newline="\n") as lines, path.open("w", encoding="utf-8") as file:
        file.write("text_a\tlabel\n")
        for line in islice(lines, 1, rows + 1):
            text = "".join(line.split()[1:])
            file.write(f"{' '.join(text)}\t{' '.join(islice(cycle(tags), len(text)))}\n")


def write_pairs(path: Path, source: Path) -> None:
    """`write_rows`' rows, two to a pair."""
    with source.open(encoding="utf-8", newline="\n") as lines, path.open("w", encoding="utf-8") as file:
        next(lines)
        file.write("label\ttext_a\ttext_b\n")
        for first, second in zip(lines, lines, strict=False):
            _, second_text = second.split("\t")
            file.write(f"{first.rstrip()}\t{second_text}")


def _join(separator: str, *parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def _draw(words: pa.Array, count: int, random_state: np.random.Generator, share: float = 1.0) -> pa.Array:
    """Random words, of which all but `share` are empty."""
    drawn = words.take(random_state.integers(len(words), size=count))
    return pc.if_else(random_state.random(count) < share, drawn, "")


def _subjects(nouns: pa.Array, words: pa.Array, count: int, random_state: np.random.Generator) -> pa.Array:
    subjects = nouns[:count]
    senses = _join("", "（", nouns[:_PREDICATES], "）")
    while missing := count - len(subjects):
        parts = [_draw(words, missing, random_state, share) for share in (1, 1, 0.2)]
        compounds = _join("", *parts, _draw(senses, missing, random_state, 0.05))
        subjects = pc.unique(pa.concat_arrays([subjects, compounds]))
    return subjects


def _objects(words: pa.Array, count: int, random_state: np.random.Generator) -> pa.Array:
    def numbers(low: int, high: int) -> pa.Array:
        return pa.array(random_state.integers(low, high, count)).cast(pa.string())

    letters: Array = random_state.integers(ord("a"), ord("z") + 1, (50_000, 7), np.uint8)
    latin = pa.array(letters.view("S7").ravel()).cast(pa.string())
    kinds = [
        _draw(words, count, random_state),
        _join("", *(_draw(words, count, random_state, share) for share in (1, 1, 0.4, 0.2))),
        _join("", numbers(1900, 2020), "年", numbers(1, 13), "月"),
        numbers(10, 100_000),
        _draw(latin, count, random_state),
    ]
    return pc.choose(random_state.choice(len(kinds), count, p=[0.5, 0.32, 0.08, 0.05, 0.05]), *kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a synthetic knowledge graph.")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--triples", type=int, default=TRIPLES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    subjects = write_graph(arguments.output, arguments.triples, arguments.seed)
    print(f"{arguments.triples:,} synthetic triples about {subjects:,} subjects in {arguments.output}")


if __name__ == "__main__":
    main()
