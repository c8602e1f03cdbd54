"""From documents to counts: whether prose stays whole, what accepting new names gains, and how counting scales."""

import csv
import gzip
import json
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import cagbert
from benchmarks import harness
from training.settings import ENGLISH_SENTENCES

_KINDS = "disease=Disease,chemical=Chemical"
_ACCEPTED = (100, 300)


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def abstracts(data: Path) -> dict[str, str]:
    passages: dict[str, list[str]] = {}
    for path in sorted((data / "datasets/cdr_pubtator").iterdir()):
        for id_, text in re.findall(r"(?m)^(\d+)\|[ta]\|(.*)", gzip.decompress(path.read_bytes()).decode()):
            passages.setdefault(id_, []).append(text)
    return {id_: " ".join(texts) for id_, texts in passages.items()}


def prose(data: Path, work: Path) -> None:
    """Each abstract is a file: on one line, and wrapped at 72 columns. The tagger is MeSH alone."""
    texts = abstracts(data)
    shards = cagbert.inject(
        kg=data / "graphs/en_mesh.spo.gz", unlabelled=data / "datasets/bc5cdr/dev.jsonl", output=work / "listed"
    )
    run = cagbert.train(shards, output=work / "matcher", graph_only=True, kind_labels=_KINDS, overwrite=True)
    counts = []
    for name in ("plain", "wrapped"):
        folder = harness.fresh(work / name)
        folder.mkdir(parents=True)
        for id_, text in texts.items():
            if name == "wrapped":
                text = textwrap.fill(text, 72, break_long_words=False, break_on_hyphens=False)
            (folder / f"{id_}.txt").write_text(f"{text}\n", "utf-8")
        output = work / f"{name}.jsonl"
        seconds = harness.measure(
            harness.module("training.predict", "--run", run, "--input", folder, "--output", output)
        )
        rows = json_lines(output)
        unchanged = sum(row["text"].split() == texts[row["file"].removesuffix(".txt")].split() for row in rows)
        exact = sum(row["text"] == texts[row["file"].removesuffix(".txt")] for row in rows)
        print(
            f"{name}: {len(rows):,} rows in {seconds.cpu_seconds:.0f} s; {exact:,} same, {unchanged:,} but for spaces"
        )
        entries = cagbert.count(output, output=harness.fresh(work / "counts")).entries
        counts.append(Counter({entry["name"]: entry["mentions"] for entry in entries}))
    plain, wrapped = counts
    differences = (plain - wrapped) + (wrapped - plain)
    print(f"{plain.total():,} mentions; the entries' counts differ by {differences.total()}")


def scaling(work: Path) -> None:
    """The predictions of `prose`, repeated under other files' names."""
    rows = json_lines(work / "plain.jsonl")
    for copies in (10, 100):
        path = work / "repeated.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for copy in range(copies):
                file.writelines(json.dumps(row | {"file": f"{copy}-{row['file']}"}) + "\n" for row in rows)
        used = harness.measure(
            harness.module("training.count", "--input", path, "--output", harness.fresh(work / "counts"))
        )
        print(f"{copies * len(rows):,} documents: {used.cpu_seconds:.1f} s, {harness.gigabytes(used.peak_bytes)}")
        path.unlink()


def new_names(data: Path, work: Path) -> None:
    """A simulated user keeps a new name if at least half of its mentions in train are gold spans of its type."""
    dataset = data / "datasets/bc5cdr"
    graph = data / "graphs/en_mesh.spo.gz"

    def trained(name: str, graphs: list[Path], **options: Any) -> Any:
        files: dict[str, Any] = {"unlabelled": dataset / "train.jsonl", "test": dataset / "test.jsonl"}
        if "max_train_rows" in options:
            files["train"] = dataset / "train.jsonl"
        shards = cagbert.inject(kg=graphs, tokenizer=ENGLISH_SENTENCES, output=work / name, **files)
        run = cagbert.train(shards, output=work / f"{name}-run", **options)
        alone = run.metrics["graph_only"]["test"]["f1"]
        print(f"{name}: F1 {100 * run.metrics['test']['f1']:.1f}; the list alone {100 * alone:.1f}", flush=True)
        return run

    run = trained("before", [graph], kind_labels=_KINDS)
    cagbert.predict(run, dataset / "train.jsonl", output=work / "tagged.jsonl")
    names = cagbert.count(work / "tagged.jsonl", output=work / "new").new_names
    gold = cagbert.inject(train=dataset / "train.jsonl", tokenizer=ENGLISH_SENTENCES, output=work / "gold")
    votes = Counter[tuple[str, str]]()
    for row, tagged in zip(pq.read_table(gold / "train").to_pylist(), json_lines(work / "tagged.jsonl"), strict=True):
        spans = {(span["start"], span["end"], span["type"]) for span in row["label"]}
        for entity in tagged["label"]:
            is_right = (entity["start"], entity["end"], entity["type"]) in spans
            votes[" ".join(entity["text"].split()), entity["type"]] += 1 if is_right else -1
    for count in _ACCEPTED:
        kept = [row for row in names[:count] if votes[row["name"], row["type"]] >= 0]
        path = work / f"accepted-{count}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(names[0]))
            writer.writeheader()
            writer.writerows(kept)
        print(f"{len(kept)} of the first {count} of {len(names):,} new names are kept")
        trained(f"names-{count}", [graph, path], kind_labels=_KINDS)
        trained(f"rows-{count}", [graph], max_train_rows=count)


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("part", choices=("prose", "new-names"))
    given = flags.parse_args()
    work = given.work / "counting"
    if given.part == "prose":
        prose(given.data, work)
        scaling(work)
    else:
        new_names(given.data, work)


if __name__ == "__main__":
    main()
