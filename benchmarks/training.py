"""Training on book_review with hownet.spo: our trainer beside transformers' Trainer, in turns, on the same rows."""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks import harness
from benchmarks.harness import measure, module, with_range
from kg.ragged import Array
from pipeline.support import console, process
from training.data.examples import Examples
from training.model.devices import Machine, choose_device, prefetch
from training.trainer import fine_tuning
from training.trainer.loop import Step, Stepper
from training.trainer.recipe import Stage

BATCH = 32
_EPOCHS = 1000  # More than any measurement takes.


def paper_stage(shards: Path, view: str, cache: Path, machine: Machine) -> Stage:
    """It does all the work that the peers do: it trains the embeddings, and has dropout in attention."""
    given = {"recipe": "paper", "knowledge": view, "batch_size": BATCH, "epochs": _EPOCHS}
    return next(fine_tuning.recipe(str(shards), given).stages(cache, machine))


class OurTrainer:
    """Takes a stage's steps as a run does, a few at a time."""

    def __init__(self, stage: Stage, machine: Machine) -> None:
        self.stepper = Stepper(stage, machine)
        self.stepper.model.train()
        self.steps = prefetch(self.stepper.prepare, range(self.stepper.total_steps))

    def seconds_a_step(self, steps: Iterable[Step]) -> float:
        clock = self.stepper.machine.clock
        started = clock()
        losses = [self.stepper.take(step) for step in steps]
        return (clock() - started) / len(losses)


def grouped_batches(lengths: Array, count: int) -> Array:
    """The rows of `count` of the batches that the Trainer makes of the whole split, evenly from short to long."""
    sampler = LengthGroupedSampler(BATCH, lengths=lengths.tolist(), generator=torch.Generator().manual_seed(0))
    order = np.array(list(sampler))
    batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
    by_length = batches[np.argsort(lengths[batches].sum(axis=1))]
    places = (np.arange(count) + 0.5) * len(batches) / count
    return by_length[places.astype(int)].ravel()


def their_trainer(stage: Stage, machine: Machine, folder: str, **settings: Any) -> Callable[[], float]:
    """A function that trains one pass over the stage's examples, and gives the seconds a step."""
    sequences, rows = stage.examples.take(np.arange(len(stage.examples)))
    dataset: Any = [
        {"input_ids": sequence.ids.tolist(), "token_type_ids": sequence.types.tolist(), "label": int(label)}
        for sequence, label in zip(sequences, rows["label"].to_pylist(), strict=True)
    ]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        use_cpu=not machine.is_cuda,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **settings,
    )
    name = stage.model.encoder.config.name_or_path
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    collator = transformers.DataCollatorWithPadding(transformers.AutoTokenizer.from_pretrained(name))
    trainer = transformers.Trainer(model, arguments, collator, dataset)
    trainer.remove_callback(transformers.PrinterCallback)
    return lambda: trainer.train().metrics["train_runtime"] * BATCH / len(dataset)


def compare(shards: Path, steps: int, machine: Machine, cache: str) -> str:
    stage = paper_stage(shards, "append", Path(cache), machine)
    whole = stage.examples
    chosen = grouped_batches(whole.lengths(), steps)
    stage = stage._replace(examples=Examples(whole.rows, whole.view, whole.max_length, chosen, training=True))
    ours = OurTrainer(stage, machine)
    machine = ours.stepper.machine
    at_its_best = {
        "train_sampling_strategy": "sequential",  # The rows are grouped already.
        "bf16": machine.precision == torch.bfloat16,
        "fp16": machine.precision == torch.float16,
        "logging_nan_inf_filter": False,  # It would wait for the card at every step.
    }
    sides = {
        "cagbert": lambda: ours.seconds_a_step(itertools.islice(ours.steps, steps)),
        "Trainer, at its best": their_trainer(stage, machine, cache, **at_its_best),
        "Trainer, by default": their_trainer(stage, machine, cache),
    }
    turns = [[side() for side in sides.values()] for _ in range(harness.TURNS)]
    seconds = list(zip(*turns, strict=True))
    table = [["", "ms a step", "over cagbert"]]
    for name, own in zip(sides, seconds, strict=True):
        milliseconds = [1000 * value for value in own]
        table.append([name, with_range(milliseconds, ",.1f"), with_range(harness.ratios(own, seconds[0]), ".2f")])
    return f"{steps} steps a turn. {machine.introduction()}; {harness.machine()}\n{console.table(table)}"


def main(argv: list[str]) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--steps", type=int, help="in each turn (default: 4 on a CPU, and 100 on a GPU)")
    arguments = parser.parse_args(argv)
    process.tune()  # As our commands do. The Trainer gains from it too.
    machine = Machine(choose_device("auto"))
    shards = arguments.work / "training-shards"
    graph = ["--kg", arguments.data / "graphs/hownet.spo", "--store", arguments.work / "hownet"]
    measure(module("pipeline.inject", *graph, "--train", harness.book_review(arguments.data)[0], "--output", shards))
    with tempfile.TemporaryDirectory() as cache:
        print(compare(shards, arguments.steps or (100 if machine.is_cuda else 4), machine, cache))


if __name__ == "__main__":
    main(sys.argv[1:])
