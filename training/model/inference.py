"""Running a torch model over examples."""

from itertools import chain

import numpy as np
import torch

from kg.support import console
from kg.support.ragged import Array
from training.data.examples import Examples
from training.data.packing import group_by_length, pack, ungroup
from training.model.classifier import Classifier
from training.model.devices import Machine, Tensors, prefetch, within_cpu_quota

_TOKENS_ON_CPU, _TOKENS_ON_GPU = 2_048, 16_384


@within_cpu_quota()
def infer(model: Classifier, examples: Examples, machine: Machine, label: str | None = None) -> list[Array]:
    """Each row's logits, or a regression's score, in order. Processes share the work, and all get the whole result."""
    groups = group_by_length(examples, _TOKENS_ON_GPU if machine.is_cuda else _TOKENS_ON_CPU)
    groups = groups[machine.rank :: machine.processes]

    def prepare(indices: Array) -> Tensors:
        return machine.stage(pack(examples.take(indices)[0], machine.width_multiple, model.family.packs))

    # One block for all results. Small ones, kept among each batch's large tensors, would fragment the heap.
    places = examples.text_lengths if model.task.per_token else np.ones(len(examples), np.int64)
    padded = sum(len(group) * int(places[group].max(initial=0)) for group in groups)
    room = machine.stage({"logits": np.empty(padded * len(model.task.output_names), np.float32)})["logits"]
    model.eval()
    results = []
    shown = bool(label) and machine.is_main
    with torch.no_grad(), machine.autocast(), console.progress(label or "", len(groups), "batch", shown=shown) as bar:
        for inputs in prefetch(prepare, groups):
            logits = model(machine.send(inputs), as_logits=True)
            kept, room = room[: logits.numel()].view(logits.shape), room[logits.numel() :]
            results.append(kept.copy_(logits, non_blocking=machine.is_cuda))
            bar.update()
    machine.clock()  # Waits for the copies.
    outputs = [logits.numpy() for logits in results]
    if scale := model.task.scale:  # On the host, since not every GPU has 64-bit floats.
        outputs = [scale[0] + scale[1] * logits.astype(np.float64) for logits in outputs]
    done = machine.gather(list(zip(groups, outputs, strict=True)))
    return ungroup(examples, chain.from_iterable(done))
