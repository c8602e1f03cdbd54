"""A tagger so small that the code around it takes most of the time, and long texts for it, joined from youku's rows."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import measure, module

SMALL_ENCODER = """import sys, transformers as t
config = t.BertConfig(vocab_size=21128, hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
t.BertModel(config).save_pretrained(sys.argv[1])
t.AutoTokenizer.from_pretrained("google-bert/bert-base-chinese").save_pretrained(sys.argv[1])"""


def train(work: Path, data: Path, prefix: list[object], view: str) -> Path:
    """Leaves `work`/store, and returns the run. Each command starts with `prefix`."""
    encoder, shards, run = work / "encoder", work / "shards", work / f"run-{view}"
    if not shards.exists():
        measure([sys.executable, "-c", SMALL_ENCODER, encoder])
        flags = ["--kg", data / "graphs/zh_media.spo.gz", "--store", work / "store", "--input", data / "datasets/youku"]
        measure([*prefix, *module("pipeline.inject", *flags, "--tokenizer", encoder, "--output", shards)])
    if not (run / "run.json").exists():
        brief = ["--recipe", "paper", "--learning-rate", 5e-3, "--epochs", 2, "--max-train-rows", 2000]
        measure([*prefix, *module("training.train", "--shards", shards, "--output", run, "--knowledge", view, *brief)])
    return run


def document(data: Path, characters: int) -> tuple[str, list[dict[str, Any]]]:
    """A text of about so many characters, and its spans."""
    texts, spans, length = [], [], 0
    for row in map(json.loads, itertools.cycle((data / "datasets/youku/train.jsonl").read_bytes().splitlines())):
        if length + len(row["text"]) > characters:
            break
        spans += [span | {"start": span["start"] + length, "end": span["end"] + length} for span in row["label"]]
        texts.append(row["text"] + "。")
        length += len(texts[-1])
    return "".join(texts), spans
