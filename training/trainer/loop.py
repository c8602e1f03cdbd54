"""The training loop: one for the CPU, one GPU and torchrun.

A `Stepper` chooses each step's examples and takes the step, without ever waiting for the GPU. A `Loop` drives it, logs
the loss, scores dev after each epoch, and saves checkpoints.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from kg.errors import CagbertError
from kg.ragged import Array
from pipeline.storage import fs
from pipeline.support import console
from training.data.examples import Examples
from training.data.packing import cuts_by_length, pack
from training.model.classifier import Classifier, infer
from training.model.devices import Machine, Tensors, prefetch
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.recipe import Schedule, Stage
from training.trainer.replaying import WIDTH_MULTIPLE, Replayer

# Reading the loss waits for the GPU, so it is summed there and read only this often.
_LOG_STEPS_ON_GPU = 50
_LOG_STEPS_ON_CPU = 10


class Part(NamedTuple):
    """What the model reads in one forward pass."""

    inputs: Tensors
    targets: Tensors
    weight: float  # It is 0 for a process that has no row of its own in a batch.


class Step(NamedTuple):
    """This process's parts of a step's batches. `divisor` counts the rows, or tagged tokens, of the whole step."""

    number: int
    parts: list[Part]
    divisor: int
    tokens: int


class Stepper:
    def __init__(self, stage: Stage, machine: Machine) -> None:
        self.model = stage.model.to(machine.device)
        self.examples = stage.examples
        self.schedule = stage.schedule
        self.objective = stage.objective
        width = self.model.encoder.config.hidden_size
        self.machine = machine.for_width(width)

        self._step_size = self.schedule.batch_size * self.schedule.gradient_accumulation
        self._steps_per_pass = math.ceil(len(self.examples) / self._step_size)
        self.steps_per_epoch = self.schedule.steps_per_epoch or self._steps_per_pass
        self.total_steps = self.steps_per_epoch * self.schedule.epochs
        self._pass = -1
        self._order = np.empty(0, np.int64)  # Of the examples, in that pass.

        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups = _parameter_groups(self.model, self._parameters, self.schedule)
        self.optimizer = torch.optim.AdamW(groups, self.schedule.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler("cuda", enabled=machine.precision == torch.float16)
        self._distributed = _distributed(self.model) if machine.processes > 1 else None
        model = self._distributed or self.model
        self._logits: Callable[[Tensors], torch.Tensor] = functools.partial(_logits, model, self.machine, width)
        # Of other families, and of DDP, no test has shown that a pass never waits for the card.
        self._replays = machine.is_cuda and self.model.family.packs and not self._distributed
        if self._replays:
            self._logits = Replayer(self._logits)
        self._width_multiple = WIDTH_MULTIPLE if self._replays else machine.width_multiple

    def prepare(self, number: int) -> Step:
        """Step `number`, from 0. Its rows are drawn at random before they are packed, so that changes no gradient."""
        machine = self.machine
        packs = self.model.family.packs
        chosen = self._examples_of_step(number)
        parts = []
        divisor = 0
        tokens = 0
        for start in range(0, len(chosen), self.schedule.batch_size):
            sequences, rows = self.examples.take(chosen[start : start + self.schedule.batch_size])
            lengths = np.array([len(sequence.ids) for sequence in sequences])
            tokens += int(lengths.sum())
            if self.model.task.is_ner:
                divisor += sum(sequence.text_length - 2 for sequence in sequences)
            else:
                divisor += len(rows)

            by_length = np.argsort(lengths, kind="stable")
            share = by_length[machine.rank :: machine.processes]
            weight = 1.0
            if not len(share):  # A process that is left without a row must still take part in the gradients' sum.
                share = by_length[:1]
                weight = 0.0
            cuts = [] if packs else cuts_by_length(lengths[share], machine.pass_cost)
            for indices in np.split(share, cuts):
                inputs = pack([sequences[index] for index in indices], self._width_multiple, packs)
                targets = self.objective.targets(rows.take(indices))
                parts.append(Part(machine.stage(inputs), machine.stage(targets), weight))
        return Step(number, parts, max(divisor, 1), tokens)

    def take(self, step: Step) -> torch.Tensor:
        """Update the weights, and return this process's share of the step's mean loss."""
        seeds = np.random.SeedSequence([self.schedule.seed, step.number, self.machine.rank])
        self.machine.seed(int(seeds.generate_state(1)[0]))
        total = torch.zeros((), device=self.machine.device)
        for number, part in enumerate(step.parts, 1):
            with self._gradients_kept_apart(is_last_part=number == len(step.parts)):
                total += self._add_gradients(part, step.divisor)

        if self.schedule.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self._parameters, self.schedule.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["highest_lr"] * self.share_of_rate(step.number)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self._replays)
        return total

    def share_of_rate(self, number: int) -> float:
        """The share of each learning rate. It rises in a line through the warm-up, then falls in a line toward zero."""
        warmup = round(self.schedule.warmup * self.total_steps)
        if number < warmup:
            return (number + 1) / warmup
        return (self.total_steps - number) / (self.total_steps - warmup)

    def _examples_of_step(self, number: int) -> Array:
        passes, within = divmod(number, self._steps_per_pass)
        if passes != self._pass:
            self._pass = passes
            self._order = np.random.default_rng([self.schedule.seed, passes]).permutation(len(self.examples))
        return self._order[within * self._step_size : (within + 1) * self._step_size]

    def _gradients_kept_apart(self, is_last_part: bool) -> contextlib.AbstractContextManager[Any]:
        """The processes add up their gradients only in a step's last part."""
        if self._distributed and not is_last_part:
            return self._distributed.no_sync()
        return contextlib.nullcontext()

    def _add_gradients(self, part: Part, divisor: int) -> torch.Tensor:
        """Returns the part's share of the loss, detached: nothing of one pass may live on while another is recorded."""
        logits = self._logits(self.machine.send(part.inputs))
        loss_sum = self.objective.loss_sum(logits.float(), **self.machine.send(part.targets))
        loss = loss_sum * (part.weight / divisor)
        # DDP averages the processes' gradients, and these are shares that must add up.
        self.scaler.scale(loss * self.machine.processes).backward()
        return loss.detach()


def _logits(model: torch.nn.Module, machine: Machine, width: int, inputs: Tensors) -> torch.Tensor:
    with machine.autocast(), machine.dropout(width):
        return model(inputs, as_logits=True)


def _parameter_groups(model: Classifier, parameters: list[Any], schedule: Schedule) -> list[dict[str, Any]]:
    """The optimiser's groups. The view's tables and the head have rates of their own, and only matrices decay."""
    own_rates = dict.fromkeys(model.tables.values(), schedule.view_learning_rate)
    if schedule.head_learning_rate is not None:
        own_rates |= dict.fromkeys(model.head.parameters(), schedule.head_learning_rate)
    alike: dict[tuple[float, bool], list[torch.Tensor]] = {}
    for parameter in parameters:
        rate = own_rates.get(parameter, schedule.learning_rate)
        alike.setdefault((rate, parameter.ndim > 1), []).append(parameter)
    return [
        {"params": group, "highest_lr": rate, "weight_decay": schedule.weight_decay if is_matrix else 0.0}
        for (rate, is_matrix), group in alike.items()
    ]


def _distributed(model: Classifier) -> DistributedDataParallel:
    # Buffers never change, and processes may run different numbers of passes. torch 2.13 renamed the keyword.
    keywords = inspect.signature(DistributedDataParallel).parameters
    keyword = "forward_sync_buffers" if "forward_sync_buffers" in keywords else "broadcast_buffers"
    return DistributedDataParallel(model, **{keyword: False})  # type: ignore[arg-type]


class Loop:
    def __init__(
        self, stepper: Stepper, dev: Examples | None, checkpoints: Checkpoints, checkpoint_steps: int, log: Path
    ) -> None:
        self.stepper = stepper
        self.model = stepper.model
        self.machine = stepper.machine
        self.dev = dev
        self.checkpoints = checkpoints
        self.checkpoint_steps = checkpoint_steps
        self.log = log
        self.progress = Progress()

    def run(self) -> Progress:
        """Train from the last checkpoint to the end, and leave the model with the weights that did best on dev."""
        self._resume()
        stepper = self.stepper
        progress = self.progress
        bar = console.progress("Training", stepper.total_steps, "step", progress.step, shown=self.machine.is_main)
        with bar:
            while progress.step < stepper.total_steps:
                self._train_to(self._next_checkpoint(), bar)
                if progress.step % stepper.steps_per_epoch == 0:
                    self._end_epoch()
                progress.scaler = stepper.scaler.state_dict()
                if self.machine.is_main:
                    self.checkpoints.save(self.model, stepper.optimizer, progress)
                self.machine.gather(None)
        if progress.best_step is not None:
            self.checkpoints.load_weights(self.model, progress.best_step)
            self.model.task.thresholds = progress.thresholds
        return progress

    def _resume(self) -> None:
        self.progress = self.checkpoints.resume(self.model, self.stepper.optimizer)
        if self.progress.scaler:
            self.stepper.scaler.load_state_dict(self.progress.scaler)
        if self.machine.is_main:
            fs.write(str(self.log), b"".join(map(fs.json_line, self.progress.log)))
            if self.progress.step:
                console.note(f"Resuming at step {self.progress.step:,} of {self.stepper.total_steps:,}.")

    def _next_checkpoint(self) -> int:
        """The next step that ends an epoch or is a multiple of --checkpoint-steps."""
        periods = (self.stepper.steps_per_epoch, self.checkpoint_steps)
        return min((self.progress.step // period + 1) * period for period in periods)

    def _train_to(self, last: int, bar: tqdm) -> None:
        self.model.train()
        progress = self.progress
        log_steps = _LOG_STEPS_ON_GPU if self.machine.is_cuda else _LOG_STEPS_ON_CPU
        started = self.machine.clock()
        losses = []
        for step in prefetch(self.stepper.prepare, range(progress.step, last)):
            losses.append(self.stepper.take(step))
            progress.step += 1
            progress.tokens += step.tokens
            bar.update()
            if progress.step % log_steps == 0 or progress.step == last:
                loss = self.machine.total(torch.stack(losses).mean()).item()
                if not math.isfinite(loss):
                    raise CagbertError(f"The loss is {loss} at step {progress.step:,}.\nLower --learning-rate.")
                rate = self.stepper.schedule.learning_rate * self.stepper.share_of_rate(step.number)
                self._record({"loss": loss, "learning_rate": rate})
                bar.set_postfix_str(f"loss {loss:.3f}")
                losses.clear()
        progress.training_seconds += self.machine.clock() - started

    def _end_epoch(self) -> None:
        epoch = self.progress.step // self.stepper.steps_per_epoch
        line = f"Epoch {epoch}: loss {self.progress.log[-1]['loss']:.4f}"
        if self.dev is not None:
            score = self._score_dev(self.dev)
            line += f", dev {self.model.task.main_metric} {console.score(score)}"
        if self.machine.is_main:
            console.note(line)

    def _score_dev(self, dev: Examples) -> float:
        """The main metric on dev. If it is no worse than the best so far, this step becomes the best."""
        progress = self.progress
        task = self.model.task
        started = self.machine.clock()
        outputs = infer(self.model, dev, self.machine, "Scoring dev")
        rows = dev.whole_rows()
        task.tune(outputs, rows)
        metrics = task.report(outputs, rows)
        progress.evaluation_seconds += self.machine.clock() - started
        self._record({"dev": metrics})
        score = metrics[task.main_metric]
        if progress.best_dev is None or task.sign * (score - progress.best_dev[task.main_metric]) >= 0:
            progress.best_step = progress.step
            progress.best_dev = metrics
            progress.thresholds = task.thresholds
        return score

    def _record(self, values: dict[str, Any]) -> None:
        step = self.progress.step
        entry = {"step": step, "epoch": round(step / self.stepper.steps_per_epoch, 4), **values}
        self.progress.log.append(entry)
        if self.machine.is_main:
            with self.log.open("ab") as file:
                file.write(fs.json_line(entry))
