"""The training loop: one for the CPU, one GPU and torchrun."""

import math
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from kg.errors import CagbertError
from kg.support import console
from pipeline.storage import fs
from training.data.examples import Examples
from training.model.devices import prefetch
from training.model.inference import infer
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.steps import Stepper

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
