"""The training loop: one for the CPU, one GPU and torchrun.

Optimiser steps: which examples each takes, and taking one. Nothing here waits for the GPU.
"""

import contextlib
import inspect
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from kg.errors import CagbertError
from pipeline.storage import fs
from pipeline.support import console
from training.data.examples import Examples
from training.data.packing import cuts_by_length, pack
from training.model.classifier import infer
from training.model.devices import Machine, Tensors, prefetch
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.recipe import Stage


class Step(NamedTuple):
    """This process's part of each batch of a step. `divisor` counts the rows, or tagged tokens, of the whole step."""

    number: int
    parts: list[tuple[Tensors, Tensors, float]]  # The inputs, the targets, and the part's weight.
    divisor: int
    tokens: int


class Stepper:
    def __init__(self, stage: Stage, machine: Machine) -> None:
        model, examples, settings = stage.model.to(machine.device), stage.rows, stage.schedule
        self.model, self.examples, self.settings = model, examples, settings
        self.objective, self.machine = stage.objective, machine
        self._step_size = settings.batch_size * settings.gradient_accumulation
        self._steps_per_pass = math.ceil(len(examples) / self._step_size)
        self.steps_per_epoch = settings.steps_per_epoch or self._steps_per_pass
        self.total_steps = self.steps_per_epoch * settings.epochs
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        rates = dict.fromkeys(model.tables.values(), settings.view_learning_rate)
        if settings.head_learning_rate is not None:
            rates |= dict.fromkeys(model.head.parameters(), settings.head_learning_rate)
        alike: dict[tuple[float, bool], list[torch.Tensor]] = {}
        for parameter in self._parameters:
            alike.setdefault((rates.get(parameter, settings.learning_rate), parameter.ndim > 1), []).append(parameter)
        groups = [
            {"params": parameters, "highest_lr": rate, "weight_decay": settings.weight_decay * is_matrix}
            for (rate, is_matrix), parameters in alike.items()
        ]
        self.optimizer = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler("cuda", enabled=machine.precision == torch.float16)
        self._shared = None
        if machine.processes > 1:
            # Buffers never change, and processes may run different numbers of passes. torch 2.13 renamed the keyword.
            known = inspect.signature(DistributedDataParallel).parameters
            keyword = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
            self._shared = DistributedDataParallel(model, **{keyword: False})  # type: ignore[arg-type]
        self._pass, self._order = -1, np.empty(0, np.int64)

    def prepare(self, number: int) -> Step:
        """Step `number`, from 0. Its rows are drawn at random before they are packed, so that changes no gradient."""
        passes, within = divmod(number, self._steps_per_pass)
        if passes != self._pass:
            self._pass = passes
            self._order = np.random.default_rng([self.settings.seed, passes]).permutation(len(self.examples))
        chosen = self._order[within * self._step_size : (within + 1) * self._step_size]
        parts, count, tokens, machine, packs = [], 0, 0, self.machine, self.model.family.packs
        for start in range(0, len(chosen), self.settings.batch_size):
            sequences, rows = self.examples.take(chosen[start : start + self.settings.batch_size])
            count += sum(sequence.text_length - 2 for sequence in sequences) if self.model.task.is_ner else len(rows)
            lengths = np.array([len(sequence.ids) for sequence in sequences])
            tokens += int(lengths.sum())
            by_length = np.argsort(lengths, kind="stable")
            share = by_length[machine.rank :: machine.processes]
            # A process that is left without a row must still take part in the gradients' sum.
            share, weight = (share, 1.0) if len(share) else (by_length[:1], 0.0)
            for part in [share] if packs else np.split(share, cuts_by_length(lengths[share], machine.pass_cost)):
                packed = pack([sequences[index] for index in part], machine.width_multiple, packs)
                parts.append((machine.stage(packed), machine.stage(self.objective.targets(rows.take(part))), weight))
        return Step(number, parts, max(count, 1), tokens)

    def take(self, step: Step) -> torch.Tensor:
        """Update the weights, and return this process's share of the step's mean loss."""
        seeds = np.random.SeedSequence([self.settings.seed, step.number, self.machine.rank])
        self.machine.seed(int(seeds.generate_state(1)[0]))
        total = torch.zeros((), device=self.machine.device)
        for index, (inputs, targets, weight) in enumerate(step.parts, 1):
            with self._shared.no_sync() if self._shared and index < len(step.parts) else contextlib.nullcontext():
                with self.machine.autocast(), self.machine.dropout(self.model.encoder.config.hidden_size):
                    logits = (self._shared or self.model)(self.machine.send(inputs), as_logits=True)
                loss = self.objective.loss_sum(logits.float(), **self.machine.send(targets)) * (weight / step.divisor)
                # DDP averages the processes' gradients, and these are shares that must add up.
                self.scaler.scale(loss * self.machine.processes).backward()
            total += loss.detach()
        if self.settings.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self._parameters, self.settings.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["highest_lr"] * self.schedule(step.number)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total

    def schedule(self, number: int) -> float:
        """The share of each learning rate. It rises in a line through the warm-up, then falls in a line toward zero."""
        warmup = round(self.settings.warmup * self.total_steps)
        return (number + 1) / warmup if number < warmup else (self.total_steps - number) / (self.total_steps - warmup)


# Reading the loss waits for the GPU, so it is summed there and read only this often.
_LOG_STEPS_ON_GPU, _LOG_STEPS_ON_CPU = 50, 10


class Loop:
    def __init__(
        self, stepper: Stepper, dev: Examples | None, checkpoints: Checkpoints, checkpoint_steps: int, log: Path
    ) -> None:
        self.stepper, self.dev, self.checkpoints, self.log = stepper, dev, checkpoints, log
        self.checkpoint_steps, self.model, self.machine = checkpoint_steps, stepper.model, stepper.machine
        self.progress = Progress()

    def run(self) -> Progress:
        """Train from the last checkpoint to the end, and leave the model with the weights that did best on dev."""
        progress = self.progress = self.checkpoints.resume(self.model, self.stepper.optimizer)
        if progress.scaler:
            self.stepper.scaler.load_state_dict(progress.scaler)
        if self.machine.is_main:
            fs.write(str(self.log), b"".join(map(fs.json_line, progress.log)))
            if progress.step:
                console.note(f"Resuming at step {progress.step:,} of {self.stepper.total_steps:,}.")
        total, epoch = self.stepper.total_steps, self.stepper.steps_per_epoch
        with console.progress("Training", total, "step", progress.step, shown=self.machine.is_main) as bar:
            while progress.step < total:
                self._train_to(
                    min((progress.step // every + 1) * every for every in (epoch, self.checkpoint_steps)), bar
                )
                if progress.step % epoch == 0:
                    self._end_epoch()
                progress.scaler = self.stepper.scaler.state_dict()
                if self.machine.is_main:
                    self.checkpoints.save(self.model, self.stepper.optimizer, progress)
                self.machine.gather(None)
        if progress.best_step is not None:
            self.checkpoints.load_weights(self.model, progress.best_step)
            self.model.task.thresholds = progress.thresholds
        return progress

    def _train_to(self, last: int, bar: tqdm) -> None:
        self.model.train()
        every = _LOG_STEPS_ON_GPU if self.machine.is_cuda else _LOG_STEPS_ON_CPU
        started, losses = self.machine.clock(), []
        for step in prefetch(self.stepper.prepare, range(self.progress.step, last)):
            losses.append(self.stepper.take(step))
            self.progress.step += 1
            self.progress.tokens += step.tokens
            bar.update()
            if self.progress.step % every == 0 or self.progress.step == last:
                loss = self.machine.total(torch.stack(losses).mean()).item()
                if not math.isfinite(loss):
                    raise CagbertError(f"The loss is {loss} at step {self.progress.step:,}.\nLower --learning-rate.")
                rate = self.stepper.settings.learning_rate * self.stepper.schedule(step.number)
                self._record({"loss": loss, "learning_rate": rate})
                bar.set_postfix_str(f"loss {loss:.3f}")
                losses.clear()
        self.progress.training_seconds += self.machine.clock() - started

    def _end_epoch(self) -> None:
        progress, task = self.progress, self.model.task
        line = f"Epoch {progress.step // self.stepper.steps_per_epoch}: loss {progress.log[-1]['loss']:.4f}"
        if self.dev is not None:
            started = self.machine.clock()
            outputs, rows = infer(self.model, self.dev, self.machine, "Scoring dev"), self.dev.whole_rows()
            task.tune(outputs, rows)
            metrics = task.report(outputs, rows)
            progress.evaluation_seconds += self.machine.clock() - started
            self._record({"dev": metrics})
            main = task.main_metric
            if progress.best_dev is None or task.sign * (metrics[main] - progress.best_dev[main]) >= 0:
                progress.best_step, progress.best_dev, progress.thresholds = progress.step, metrics, task.thresholds
            line += f", dev {main} {console.score(metrics[main])}"
        if self.machine.is_main:
            console.note(line)

    def _record(self, values: dict[str, Any]) -> None:
        step = self.progress.step
        self.progress.log.append({"step": step, "epoch": round(step / self.stepper.steps_per_epoch, 4), **values})
        if self.machine.is_main:
            with self.log.open("ab") as file:
                file.write(fs.json_line(self.progress.log[-1]))
