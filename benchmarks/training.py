"""An epoch of book_review with hownet.spo: our trainer, the transformers Trainer and K-BERT's, on the same rows."""

import argparse
import contextlib
import json
import math
import random
import time
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow.parquet as pq
import torch
import transformers

from benchmarks import harness, kbert
from benchmarks.harness import fresh, measure, module
from pipeline.settings import DEFAULT_TOKENIZER
from pipeline.shards import read_manifest
from pipeline.support import console
from training.model.devices import Machine, choose_device
from training.trainer import fine_tuning
from training.trainer.loop import Stepper

BATCH = 32
WIDTH = 768


def ours(shards: Path, view: str, layers: int, precision: str) -> tuple[float, int]:
    """Seconds, and tokens."""
    run = fresh(shards.with_name("run"))
    flags = ["--recipe", "paper", "--knowledge", view, "--layers", layers, "--epochs", 1, "--precision", precision]
    measure(module("training.train", "--shards", shards, "--output", run, *flags))
    metrics = json.loads((run / "metrics.json").read_bytes())
    return metrics["seconds"]["training"], metrics["train"]["tokens"]


def transformers_trainer(shards: Path, layers: int, grouped: bool, machine: Machine) -> float:
    """On the `append` view's tokens, padded to each batch's longest row."""
    files = [shards / file.path for file in read_manifest(str(shards)).splits["train"].files]
    rows = pq.read_table(files, columns=["input_ids", "token_type_ids", "label"]).to_pylist()
    settings = transformers.TrainingArguments(
        str(shards.with_name("run")),
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        train_sampling_strategy="group_by_length" if grouped else "random",
        bf16=machine.precision == torch.bfloat16,
        use_cpu=machine.device.type == "cpu",
        fp16=machine.precision == torch.float16,
        dataloader_pin_memory=machine.is_cuda,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DEFAULT_TOKENIZER, num_hidden_layers=layers)
    collator = transformers.DataCollatorWithPadding(transformers.AutoTokenizer.from_pretrained(DEFAULT_TOKENIZER))
    dataset: Any = [{**row, "label": int(row["label"])} for row in rows]
    return transformers.Trainer(model, settings, collator, dataset).train().metrics["train_runtime"]


def its_trainer(arguments: argparse.Namespace, rows: Path) -> float:
    config = json.loads((arguments.kbert / "models/google_config.json").read_bytes())
    config_path = arguments.work / "kbert-config.json"
    config_path.write_text(json.dumps({**config, "layers_num": arguments.layers}))
    flags = {
        **dict.fromkeys(("train_path", "dev_path", "test_path"), rows),
        "config_path": config_path,
        "vocab_path": arguments.kbert / "models/google_vocab.txt",
        "kg_name": arguments.data / "graphs/hownet.spo",
        "batch_size": BATCH,
        "epochs_num": 1,
    }
    script, steps = Path(__file__).with_name("kbert_trainer.py"), math.ceil(arguments.rows / BATCH)
    words = [f"--{name}={value}" for name, value in flags.items()]
    return measure([arguments.kbert_python, script, arguments.kbert, steps, *words]).last_json()["seconds"]


def matrix_limit(machine: Machine) -> float:
    """Operations a second in the best of some products of the feed-forward layer's shape."""
    tokens = 32_768 if machine.is_cuda else 2_048
    a, b = (
        torch.randn(shape, device=machine.device, dtype=machine.precision)
        for shape in ((tokens, WIDTH), (WIDTH, 4 * WIDTH))
    )
    times = []
    for _ in range(20):
        started = machine.clock()
        torch.mm(a, b)
        times.append(machine.clock() - started)
    return 2 * tokens * WIDTH * 4 * WIDTH / min(times)


def dropout_gain(shards: Path, recipe: str, layers: int, precision: str, steps: int = 6) -> list[str]:
    """CPU seconds of the same steps with our dropout and with torch's, in alternating turns."""
    machine = Machine(torch.device("cpu"), chosen_precision=precision)
    stages = fine_tuning.recipe(str(shards), {"recipe": recipe, "layers": layers}).stages
    stepper = Stepper(next(stages(fresh(shards.with_name("cache")), machine)), machine)
    stepper.model.train()
    stepper.take(stepper.prepare(0))  # The first also allocates the optimiser's state.
    seconds = {"ours": 0.0, "torch": 0.0}
    for step in map(stepper.prepare, range(1, 1 + steps)):
        for name in sorted(seconds, reverse=bool(step.number % 2)):
            as_torch = mock.patch("training.model.devices.QuickDropout", contextlib.nullcontext)
            with as_torch if name == "torch" else contextlib.nullcontext():
                started = time.process_time()
                stepper.take(step)
                seconds[name] += time.process_time() - started
    return [recipe, *(f"{value:.2f}" for value in seconds.values()), f"{1 - seconds['ours'] / seconds['torch']:.1%}"]


def main() -> None:
    parser = kbert.with_flags(harness.parser(__doc__))
    parser.add_argument("--rows", type=int, default=19_997, help="a seeded sample of the train split (default: all)")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--precision", default="auto", help="of ours and the Trainer; K-BERT has only float32")
    parser.add_argument("--brief", action="store_true", help="only append, and the Trainer grouped by length")
    parser.add_argument("--dropout", action="store_true", help="only what our dropout saves on a CPU, over torch's")
    arguments = parser.parse_args()
    work, layers = arguments.work, arguments.layers
    machine = Machine(choose_device("auto"), chosen_precision=arguments.precision)
    work.mkdir(parents=True, exist_ok=True)
    header, *lines = harness.book_review(arguments.data)[0].read_text("utf-8").rstrip("\n").split("\n")
    rows, shards = work / "training.tsv", work / "training-shards"
    rows.write_text("\n".join([header, *random.Random(0).sample(lines, arguments.rows), ""]), encoding="utf-8")
    measure(
        module(
            "pipeline.inject",
            "--kg",
            arguments.data / "graphs/hownet.spo",
            "--store",
            work / "hownet",
            "--train",
            rows,
            "--output",
            shards,
        )
    )

    if arguments.dropout:
        gains = [dropout_gain(shards, recipe, layers, arguments.precision) for recipe in ("paper", "auto")]
        print(console.table([["recipe", "ours, CPU s", "torch's", "saved"], *gains]))
        return

    limit = matrix_limit(machine)
    append, tokens = ours(shards, "append", layers, arguments.precision)
    seconds = {"cagbert, append": append}
    seconds["Trainer, grouped by length"] = transformers_trainer(shards, layers, True, machine)
    if not arguments.brief:
        seconds["cagbert, kbert"] = ours(shards, "kbert", layers, arguments.precision)[0]
        seconds["Trainer, dynamic padding"] = transformers_trainer(shards, layers, False, machine)
    if arguments.kbert:
        seconds["K-BERT, length 256"] = its_trainer(arguments, rows)
    print(f"{arguments.rows:,} rows, {layers} layers, batch {BATCH}, on {machine.describe()} ({harness.machine()})")
    table = [[name, f"{value:.1f}", f"{value / append:.2f}×"] for name, value in seconds.items()]
    print(console.table([["", "seconds", "over append"], *table]))
    # A weight costs 6 operations a token, forward and back. A layer has 12 W²; the last runs 3 W² on every token.
    useful = 6 * WIDTH**2 * (tokens * (12 * layers - 9) + arguments.rows * 9) / append
    print(
        f"append does {useful / 1e9:.0f} GFLOP/s in linear layers: {useful / limit:.0%} of the limit, {limit / 1e9:.0f}"
    )


if __name__ == "__main__":
    main()
