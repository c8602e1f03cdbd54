"""How often the answering fact is chosen, and how exact the mentions are."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import harness
from benchmarks.harness import measure, module
from kg.linking import MentionFinder
from kg.text import decode
from pipeline.api import Injector
from pipeline.readers.datasets.ner_tags import read_tagged
from pipeline.storage import store_folder
from pipeline.support import console

Span = tuple[int, int, int]  # Row, start and end.


def answering_facts(data: Path, work: Path) -> None:
    graphs = [data / "graphs" / name for name in ("answer_check.spo.gz", "hownet.spo")]
    measure(module("pipeline.load_kg", "--kg", *graphs, "--store", work / "gold"))
    gold = [line.split("\t") for line in (data / "gold_facts.tsv").read_text("utf-8").splitlines()[1:]]
    table = [[f"{len(gold):,} questions", "all", "even lines", "odd lines"]]
    for name, injector in {
        "default: four facts": Injector(work / "gold"),
        "one fact": Injector(work / "gold", max_facts=1),
        "--select first": Injector(work / "gold", select="first"),
    }.items():
        rows = injector.inject([question for question, *_ in gold])
        chosen = [
            [[fact[part] for part in ("subject", "predicate", "object")] for fact in row["facts"]] for row in rows
        ]
        found = np.array([answer in facts for (_, *answer), facts in zip(gold, chosen, strict=True)])
        table.append([name, *(f"{lines.mean():.1%}" for lines in (found, found[::2], found[1::2]))])
    print(console.table(table))


def mentions(data: Path, work: Path) -> None:
    """The graph is the split's own gold names of two or more characters, and only those count as gold."""
    lines = (data / "datasets/msra_ner/test.tsv").read_text("utf-8").splitlines()[1:]
    rows = [read_tagged(text, tags.split()) for text, tags in (line.split("\t") for line in lines)]
    texts = [text for text, _ in rows]
    spans = {(row, span["start"], span["end"]) for row, (_, found) in enumerate(rows) for span in found or []}
    gold = {span for span in spans if span[2] - span[1] > 1}
    names = {texts[row][start:end] for row, start, end in gold}
    (work / "names.spo").write_text("".join(f"{name}\t类别\t实体\n" for name in sorted(names)), encoding="utf-8")
    store = str(work / "names")
    measure(module("pipeline.load_kg", "--kg", work / "names.spo", "--store", store))
    batch = decode(pa.array(texts))
    linked = MentionFinder(store_folder.open_store(store, store_folder.read_info(store))).link(batch)
    owner = np.searchsorted(batch.offsets, linked.start, side="right") - 1
    ours = set(zip(owner, linked.start - batch.offsets[owner], linked.end - batch.offsets[owner], strict=True))
    table = [[f"{len(gold):,} gold mentions", "precision", "recall", "false"]]
    for name, found in {"cagbert": ours, "longest matching": longest_matches(texts, names)}.items():
        right = len(found & gold)
        table.append([name, f"{right / len(found):.3f}", f"{right / len(gold):.3f}", str(len(found) - right)])
    print(console.table(table))


def longest_matches(texts: list[str], names: set[str]) -> set[Span]:
    """K-BERT's rule: the leftmost longest name, wherever it starts."""
    found, longest = set(), max(map(len, names))
    for row, text in enumerate(texts):
        start = 0
        while start < len(text):
            end = next(
                (end for end in range(min(start + longest, len(text)), start, -1) if text[start:end] in names), 0
            )
            if end:
                found.add((row, start, end))
            start = end or start + 1
    return found


def main() -> None:
    data = harness.parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as work:
        answering_facts(data, Path(work))
        mentions(data, Path(work))


if __name__ == "__main__":
    main()
