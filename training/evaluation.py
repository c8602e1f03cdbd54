"""Running a model over examples, and scoring it."""

import numpy as np
import torch

from kg import console
from kg.arrays import Array, offsets_of
from training.batches import pack
from training.devices import Machine, prefetch
from training.metrics import Metrics
from training.model import Classifier
from training.views import Examples

_TOKENS_ON_CPU, _TOKENS_ON_GPU = 2_048, 16_384


def infer(model: Classifier, examples: Examples, machine: Machine, label: str | None = None) -> list[Array]:
    """Each example's logits, in order. Processes share the work, and all get the whole result."""
    # Examples of like length go together, so that short ones don't pay for the attention of wide lanes.
    lengths = examples.lengths()
    order = np.argsort(lengths, kind="stable")
    group = offsets_of(lengths[order])[:-1] // (_TOKENS_ON_GPU if machine.is_cuda else _TOKENS_ON_CPU)
    groups = np.split(order, np.flatnonzero(np.diff(group)) + 1)[machine.rank :: machine.processes]

    def prepare(indices: Array) -> list[torch.Tensor]:
        return machine.stage(pack(examples.take(indices)[0], machine.width_multiple))

    model.eval()
    results = []
    shown = bool(label) and machine.is_main
    with torch.no_grad(), machine.autocast(), console.progress(label or "", len(groups), "batch", shown=shown) as bar:
        for inputs in prefetch(prepare, groups):
            results.append(model(*machine.send(inputs)).float().to("cpu", non_blocking=machine.is_cuda))
            bar.update()
    machine.clock()  # Waits for the copies.
    outputs = [np.empty(0)] * len(examples)
    for done in machine.gather([(indices, logits.numpy()) for indices, logits in zip(groups, results, strict=True)]):
        for indices, logits in done:
            for index, row in zip(indices, logits, strict=True):
                outputs[index] = row
    return outputs


def evaluate(model: Classifier, examples: Examples, machine: Machine, split: str) -> Metrics:
    """On dev, this first tunes the task's thresholds."""
    outputs, rows = infer(model, examples, machine, f"Scoring {split}"), examples.rows.take(examples.row)
    if split == "dev":
        model.task.tune(outputs, rows)
    return {**model.task.score(outputs, rows), "rows": len(examples)}
