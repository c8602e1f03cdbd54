"""The CAGBERT paper's tables of time: injection and training on each dataset, by K-BERT's own code and by ours.

FOLDER is as for benchmarks.paper, and its graph must be a plain .spo file. K-BERT injects a fifth of the rows. The
trainers take turns of a few seconds. Those times are scaled up to all the rows, and to one epoch.
"""

import argparse
import contextlib
import functools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import harness, kbert
from benchmarks.paper import datasets
from benchmarks.training import BATCH, OurTrainer, paper_stage
from pipeline.shards import read_manifest
from pipeline.support import cli, console, process
from training.data import splits
from training.model.devices import Machine, choose_device
from training.trainer.loop import Step

_ITS_LENGTH = 256
_TURNS = 3
_OUR_VIEWS = ("append", "cag")
_TRAINING_HEADER = ["an epoch, s", "K-BERT", "at its best", *_OUR_VIEWS, "its best over append", "over cag"]


def in_its_layout(shards: Path, split: str) -> tuple[str, list[str]]:
    """The header and the lines of a K-BERT file with the split's texts. The labels take turns."""
    manifest = read_manifest(str(shards))
    names = ["text_a", "text_b"][: manifest.texts]
    lines: list[str] = []
    for table in splits.read_tables(str(shards), manifest, split, names, unlabelled=True):
        for row in table.to_pylist():
            cells = [" ".join(row[name].split()) for name in names]
            lines.append("\t".join([str(len(lines) % 2), *cells]))
    return "\t".join(["label", *names]), lines


def injection_row(shards: Path, injector: kbert.Ask, work: Path) -> list[str]:
    """Loading the graph is left out on both sides."""
    manifest = read_manifest(str(shards))
    files = [work / f"{split}.tsv" for split in manifest.splits]
    for split, file in zip(manifest.splits, files, strict=True):
        header, lines = in_its_layout(shards, split)
        file.write_text("\n".join([header, *lines]), "utf-8")
    rows = sum(split.rows for split in manifest.splits.values())
    share = injector(0, harness.TURNS, *files)
    theirs = share["cpu_seconds"] * rows / share["rows"]
    ours = manifest.seconds["injection"]
    return [shards.name, f"{rows:,}", f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.0f}×"]


def shipped_seconds_a_step(shards: Path, arguments: argparse.Namespace, machine: Machine, work: Path) -> float:
    """K-BERT pads every row to one length, so as it ships, a step costs the same on every dataset."""
    with _its_trainer(arguments, shards, work, "float32", _ITS_LENGTH) as trainer:
        [turns] = _in_turns([functools.partial(_its_epoch, trainer, 1)], arguments.seconds, machine)
    return statistics.median(turns)


def training_row(
    shards: Path, shipped_step: float, arguments: argparse.Namespace, machine: Machine, work: Path
) -> list[str]:
    """At its best, K-BERT has our precision, and pads only to the dataset's longest row."""
    ours = [OurTrainer(paper_stage(shards, view, work, machine), machine) for view in _OUR_VIEWS]
    append = ours[0].stepper
    longest = min(int(append.examples.lengths().max()), _ITS_LENGTH)
    precision = str(append.machine.precision).removeprefix("torch.")
    with _its_trainer(arguments, shards, work, precision, longest) as at_its_best:
        sides = [functools.partial(_its_epoch, at_its_best, append.steps_per_epoch)]
        sides += [functools.partial(_our_epoch, trainer) for trainer in ours]
        best, *by_view = _in_turns(sides, arguments.seconds, machine)
    epochs = [shipped_step * append.steps_per_epoch, *map(statistics.median, (best, *by_view))]
    ratios = [harness.with_range(harness.ratios(best, own), ".1f") for own in by_view]
    return [shards.name, *(f"{seconds:,.1f}" for seconds in epochs), *ratios]


def _in_turns(sides: Sequence[Callable[[float], float]], seconds: float, machine: Machine) -> list[tuple[float, ...]]:
    """What each side gives in each turn."""
    if machine.is_cuda:  # A card's first steps take far longer than the later ones.
        for side in sides:
            side(seconds)
    by_turn = [[side(seconds) for side in sides] for _ in range(_TURNS)]
    return list(zip(*by_turn, strict=True))


def _its_trainer(
    arguments: argparse.Namespace, shards: Path, work: Path, precision: str, length: int
) -> contextlib.AbstractContextManager[kbert.Ask]:
    header, lines = in_its_layout(shards, "train")
    rows = work / "sample.tsv"
    rows.write_text("\n".join([header, *random.Random(0).choices(lines, k=4 * BATCH)]), "utf-8")
    flags = {
        **dict.fromkeys(("train_path", "dev_path", "test_path"), rows),
        "config_path": arguments.kbert / "models/google_config.json",
        "vocab_path": arguments.kbert / "models/google_vocab.txt",
        "kg_name": "none",  # Facts only take the place of padding, so a step costs the same with any graph.
        "batch_size": BATCH,
        "seq_length": length,
    }
    words = [f"--{name}={value}" for name, value in flags.items()]
    return kbert.started(arguments, "kbert_trainer.py", precision, *words)


def _its_epoch(trainer: kbert.Ask, steps: int, seconds: float) -> float:
    turn = trainer(seconds)
    return steps * turn["seconds"] / turn["steps"]


def _our_epoch(trainer: OurTrainer, seconds: float) -> float:
    return trainer.stepper.steps_per_epoch * trainer.seconds_a_step(_for_at_least(seconds, trainer.steps))


def _for_at_least(seconds: float, steps: Iterator[Step]) -> Iterator[Step]:
    end = time.perf_counter() + seconds
    yield next(steps)
    while time.perf_counter() < end:
        yield next(steps)


@cli.command
def main(argv: list[str]) -> int:
    parser = cli.Parser("benchmarks.paper.times", __doc__, "--folder paper --kbert K-BERT")
    datasets.with_folder(parser)
    kbert.with_flags(parser, required=True)
    parser.add_argument("--seconds", type=float, default=5, help="the least that a trainer's turn lasts")
    arguments = parser.parse_all(argv)
    job = datasets.inject_present(arguments.folder)
    all_shards = [Path(dataset.output) for dataset in job.datasets]
    machine = Machine(choose_device("auto"))
    with (
        tempfile.TemporaryDirectory() as work,
        kbert.started(arguments, "kbert_injector.py", *job.graph.kg) as injector,
    ):
        injector()
        injection = [injection_row(shards, injector, Path(work)) for shards in all_shards]
    print(console.table([["injection, s", "rows", "K-BERT", "cagbert", "ratio"], *injection]), flush=True)
    with tempfile.TemporaryDirectory() as work:
        shipped_step = shipped_seconds_a_step(all_shards[0], arguments, machine, Path(work))
    training = []
    for shards in all_shards:
        with tempfile.TemporaryDirectory() as work:
            training.append(training_row(shards, shipped_step, arguments, machine, Path(work)))
        console.note("  ".join(training[-1]))
        process.release_memory()  # On a CPU, K-BERT's trainer needs up to 16 GB beside ours.
    print(f"\n{machine.describe()}; {harness.machine()}\n{console.table([_TRAINING_HEADER, *training])}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
