"""How well a real English vocabulary matches: MEDIC's names in cdr_pubtator's abstracts, against the gold diseases."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks import harness
from benchmarks.harness import measure, module
from pipeline.support import console

Row = dict[str, Any]


def longest_marks(row: Row) -> Iterator[tuple[int, int]]:
    """Leftmost and longest. A row's marks are in text order, the longest first."""
    reached = 0
    for mark in row["marks"]:
        if mark["start"] >= reached:
            yield mark["start"], (reached := mark["end"])


def report(rows: list[Row]) -> None:
    """Function words are counted by scikit-learn's list, not the linker's own, and in capitals too."""
    found = {(number, *span) for number, row in enumerate(rows) for span in longest_marks(row)}
    gold = {
        (number, span["start"], span["end"])
        for number, row in enumerate(rows)
        for span in row["label"]
        if span["type"] == "Disease"
    }
    marked = [row["text_a"][mark["start"] : mark["end"]] for row in rows for mark in row["marks"]]
    on_function_words = sum(name.lower() in ENGLISH_STOP_WORDS for name in marked)
    right = len(found & gold)
    table = {
        "gold diseases": f"{len(gold):,}",
        "longest matches": f"{len(found):,}",
        "precision": f"{right / len(found):.1%}",
        "recall": f"{right / len(gold):.1%}",
        "marks": f"{len(marked):,}",
        "on function words": f"{on_function_words:,} ({on_function_words / len(marked):.2%})",
    }
    print(console.table(table.items()))
    for title, spans in (("false", found - gold), ("missed", gold - found)):
        counts = Counter(rows[number]["text_a"][start:end] for number, start, end in sorted(spans))
        print(f"Most often {title}:", ", ".join(f"{name} {count}" for name, count in counts.most_common(12)))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--split", choices=("train", "dev"), default="dev")
    given = parser.parse_args()
    graph, texts = given.data / "graphs/en_medic.spo.gz", given.data / f"datasets/cdr_pubtator/{given.split}.txt.gz"
    with tempfile.TemporaryDirectory() as work:
        store, shards = Path(work, "store"), Path(work, "shards")
        measure(module("pipeline.inject", "--kg", graph, "--store", store, "--train", texts, "--output", shards))
        report(pq.read_table(shards / "train").to_pylist())


if __name__ == "__main__":
    main()
