"""Where training runs: the CPU, one GPU, or one of the processes that torchrun started.

Choosing the device that --device names, and noticing a card that torch can't use.

Running out of memory, on any device, as a message that says what to change.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import torch.distributed as distributed

from kg.errors import CagbertError, InputError
from kg.ragged import Array
from pipeline.support import console, process
from training.model.dropout import QuickDropout

_ANOTHER_BUILD = "Install a build of torch that suits it; docs/training.md, under GPUs, says how."


def choose_device(name: str) -> torch.device:
    """Under torchrun, `cuda:N` is the first process's card, and the others take those after it."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _has_kernels(_local_rank()) else "cpu"
        if name == "cpu" and (card := _idle_card()):
            console.warn(f"{card}, so this runs on the CPU.\n{_ANOTHER_BUILD}")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"There is no mps: torch {torch.__version__} sees no Apple GPU.\nUse --device cpu.")
    if name in ("cpu", "mps"):
        return torch.device(name)
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"--device is {name!r}, but must be cpu, cuda, cuda:N or mps.")
    number, count = int(index or 0) + _local_rank(), torch.cuda.device_count() * torch.cuda.is_available()
    if number >= count or not _has_kernels(number):
        if (number < count or not count) and (card := _idle_card()):
            raise InputError(f"{card}.\n{_ANOTHER_BUILD}")
        advice = "Start one process for each card." if _local_rank() else "Use --device cpu, or a card that is there."
        raise InputError(f"There is no cuda:{number} to use: torch {torch.__version__} sees {count} GPUs.\n{advice}")
    # cuDNN's attention makes a plan for each new shape, and packing gives hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", number)


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def _has_kernels(number: int) -> bool:
    """False for a card older than any that this build was compiled for, which torch still calls available."""
    built = [int(found) for found in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built or number >= torch.cuda.device_count():
        return True
    major, minor = torch.cuda.get_device_capability(number)
    return 10 * major + minor >= min(built)


def _idle_card() -> str | None:
    """What to say of a card that the driver lists, unless the user has hidden the cards."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    card, _, driver = listed.partition("\n")[0].rpartition(", ")
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return f"torch {torch.__version__}, {build}, can't use this machine's {card} with driver {driver}" if card else None


IN_TRAINING = (
    "Halve --batch-size and double --gradient-accumulation, which keeps each step's rows; add --overwrite if the run "
    "has a checkpoint. Or lower --layers, add --freeze-embeddings, or inject again with a lower --max-length."
)
IN_PREDICTION = "Free the device's memory, or use --device cpu or --backend onnx."


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's own allocator has a class for it. The CPU's, Apple's, cuBLAS and cuDNN raise RuntimeErrors."""
    signs = "out of memory|can't allocate memory|not enough memory|ALLOC_FAILED|ALLOCATION_FAILED|bad_alloc"
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(re.search(signs, str(error))))


@contextlib.contextmanager
def reporting(device: object, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise CagbertError(f"Out of memory on {device}.\n{advice}") from error
        raise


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
        reporting(device, IN_TRAINING),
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
