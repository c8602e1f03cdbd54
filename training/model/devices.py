"""Where training runs: the CPU, one GPU, or one of the processes that torchrun started."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import torch.distributed as distributed

from kg.errors import InputError
from kg.support import console, process
from kg.support.ragged import Array
from training.model import memory
from training.model.cards import choose_device
from training.model.dropout import QuickDropout

Item = TypeVar("Item")
Result = TypeVar("Result")
Tensors = dict[str, torch.Tensor]
_PREFETCHED = 2


@dataclass(frozen=True)
class Machine:
    device: torch.device
    rank: int = 0
    processes: int = 1
    chosen_precision: str = "auto"

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> torch.dtype:
        if self.chosen_precision != "auto":
            return getattr(torch, self.chosen_precision)
        if not self.is_cuda:
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    @property
    def width_multiple(self) -> int:
        """Tensor cores, and the fused attention's mask, want lanes a multiple of 8 wide."""
        return 8 if self.is_cuda else 1

    @property
    def pass_cost(self) -> int:
        """About how many tokens take as long as starting one more pass through the model."""
        return 96 if self.device.type == "cpu" else 4096

    def describe(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else self.device.type
        if self.chosen_precision != "auto":
            name += f" in {self.chosen_precision}"
        return name if self.processes == 1 else f"{self.processes} × {name}"

    def introduction(self) -> str:
        if self.is_cuda:
            card = torch.cuda.get_device_properties(self.device)
            about = f" ({card.name}, {card.total_memory / 2**30:.0f} GiB)"
        else:
            about = f" ({torch.get_num_threads()} threads)" * (self.device.type == "cpu")
        others = f", the first of {self.processes} processes" * (self.processes > 1)
        return f"Device {self.device}{about}{others}, in {str(self.precision).removeprefix('torch.')}"

    def autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if mixed else None, enabled=mixed)

    def dropout(self, width: int) -> contextlib.AbstractContextManager[object]:
        """In a very narrow model, passing every operation through Python costs more than it saves."""
        return QuickDropout() if self.device.type == "cpu" and width >= 128 else contextlib.nullcontext()

    def seed(self, seed: int) -> None:
        """torch.manual_seed seeds every kind of device, which takes as long as a small model's forward pass."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            getattr(torch, self.device.type).manual_seed(seed)

    def clock(self) -> float:
        """The time once the GPU has done all that it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    def stage(self, arrays: dict[str, Array]) -> Tensors:
        """Tensors on the host, pinned if a GPU will copy them."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.is_cuda:
            return tensors
        with torch.cuda.device(self.device):  # A new thread starts on GPU 0, and would open a context there.
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def send(self, tensors: Tensors) -> Tensors:
        return {name: tensor.to(self.device, non_blocking=self.is_cuda) for name, tensor in tensors.items()}

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum over all processes."""
        if self.processes > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, value: Item) -> list[Item]:
        """Every process's `value`, by rank. Also a barrier."""
        values = [value] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(values, value)
        return values


@contextlib.contextmanager
def open_machine(device_name: str, precision: str) -> Iterator[Machine]:
    """For training. Says what it is, and makes a message of running out of its memory."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with (
        within_cpu_quota(),
        _joined(Machine(device, chosen_precision=precision)) as machine,
        memory.reporting(device, memory.IN_TRAINING),
    ):
        if machine.is_main:
            console.note(machine.introduction())
        yield machine


@contextlib.contextmanager
def within_cpu_quota() -> Iterator[None]:
    """torch starts a thread for each core of the host, also in a container that may use only a few.

    A number that the environment sets is kept, and a program that imports cagbert gets its own number back.
    """
    threads, cores = torch.get_num_threads(), process.usable_cores()
    if is_lowered := threads > cores and not any(map(os.environ.get, ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))):
        torch.set_num_threads(cores)
    try:
        yield
    finally:
        if is_lowered and not process.is_tuned():
            torch.set_num_threads(threads)


@contextlib.contextmanager
def _joined(machine: Machine) -> Iterator[Machine]:
    """With the other processes that torchrun started, if it did."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield machine
        return
    if machine.device.type == "mps":
        raise InputError("--device mps is one GPU, which processes can't share.\nStart the command without torchrun.")
    distributed.init_process_group("nccl" if machine.is_cuda else "gloo")
    try:
        yield replace(machine, rank=distributed.get_rank(), processes=distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def prefetch(prepare: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a thread that keeps a few results ahead."""
    with ThreadPoolExecutor(1) as executor:
        pending = []
        for item in items:
            pending.append(executor.submit(prepare, item))
            if len(pending) > _PREFETCHED:
                yield pending.pop(0).result()
        for future in pending:
            yield future.result()
