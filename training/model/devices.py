"""Where training runs: the CPU, one GPU, or one of the processes that torchrun started."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as distributed

from kg.errors import InputError
from kg.support.ragged import Array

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

    def describe(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else "cpu"
        if self.chosen_precision != "auto":
            name += f" in {self.chosen_precision}"
        return name if self.processes == 1 else f"{self.processes} × {name}"

    def autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if mixed else None, enabled=mixed)

    def clock(self) -> float:
        """The time once the GPU has done all that it was given."""
        if self.is_cuda:
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def stage(self, arrays: dict[str, Array]) -> Tensors:
        """Tensors on the host, pinned if a GPU will copy them."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.is_cuda:
            return tensors
        with torch.cuda.device(self.device):  # A new thread starts on GPU 0, and would open a context there.
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def send(self, tensors: Tensors) -> Tensors:
        return {name: tensor.to(self.device, non_blocking=True) for name, tensor in tensors.items()}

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


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"--device is {name!r}, but must be cpu, cuda or cuda:N.")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if number >= torch.cuda.device_count():
        raise InputError(
            f"There is no cuda:{number}: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs.\n"
            "Use --device cpu, or install a CUDA build of torch."
        )
    return torch.device("cuda", number)


@contextlib.contextmanager
def open_machine(device_name: str, precision: str) -> Iterator[Machine]:
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Machine(device, chosen_precision=precision)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Machine(device, distributed.get_rank(), distributed.get_world_size(), precision)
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
