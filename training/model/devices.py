"""Where a model runs: the CPU, one GPU, or one of the processes that torchrun started."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from kg.errors import CagbertError, InputError
from kg.ragged import Array
from pipeline.support import console, process
from training.precision import precision_on_cpu

_LEVELS = 1 << 16  # Each value is kept or dropped by 16 random bits.


class QuickDropout(TorchFunctionMode):
    """Stands in for torch's dropout, and for its attention with dropout, in any encoder. torch's seed decides it.

    It draws the random numbers in bulk, which matters most where attention has dropout, as under the `paper` recipe.
    Its masks aren't torch's, so without it a seed would give other weights in every CPU run that uses it.
    """

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        stand_in = _STAND_INS.get(function, function)
        return stand_in(*arguments, **(keywords or {}))


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    dropped_levels = round(p * _LEVELS)
    if inplace or not training or not 0 < dropped_levels < _LEVELS:
        return functional.dropout(values, p, training, inplace)
    count = values.numel()
    seed = int(torch.randint(1 << 62, ()))
    draws = np.random.SFC64(seed).random_raw(-(-count // 4))  # A draw has 64 bits, and so serves four values.
    is_kept = draws.view(np.uint16)[:count] >= dropped_levels
    # numpy has no bfloat16, so it multiplies the factor's bits, as an integer of the same size.
    factor = torch.tensor([_LEVELS / (_LEVELS - dropped_levels)], dtype=values.dtype)
    factor_bytes = factor.view(torch.uint8).numpy()
    factors = is_kept * factor_bytes.view(f"i{len(factor_bytes)}")
    return values * torch.from_numpy(factors).view(values.dtype).view(values.shape)


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Attention as plain products, where those are quicker than torch's own.

    With dropout, torch has no fused kernel for the CPU, and its other one works in float32 whatever it is given.
    In bfloat16, the fused kernel's backward pass takes about four times as long as these products on an AMD CPU.
    """
    is_fused_quicker = not options.get("dropout_p") and query.dtype != torch.bfloat16
    if more or is_fused_quicker or options.get("is_causal") or options.get("enable_gqa"):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    scale = options.get("scale") or query.shape[-1] ** -0.5
    scores = (query * scale) @ key.mT
    mask = options.get("attn_mask")
    if mask is not None and mask.dtype == torch.bool:
        scores.masked_fill_(~mask, torch.finfo(scores.dtype).min)
    elif mask is not None:
        scores.add_(mask)
    return _dropout(scores.softmax(-1), options.get("dropout_p", 0.0)) @ value


_STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: _attention,
}


Item = TypeVar("Item")
Result = TypeVar("Result")
Tensors = dict[str, torch.Tensor]

_PREFETCHED = 2
# In a narrower model, passing every operation through Python costs more than `QuickDropout` saves.
_LEAST_WIDTH_FOR_QUICK_DROPOUT = 128
_ANOTHER_BUILD = "Install a build of torch that suits it; docs/how-to/train.md, under GPUs, says how."

# What to do about running out of memory.
_IN_TRAINING = (
    "Halve --batch-size and double --gradient-accumulation, which keeps each step's rows; add --overwrite if the run "
    "has a checkpoint. Or lower --layers, add --freeze-embeddings, or inject again with a lower --max-length."
)
PREDICTION_MEMORY_ADVICE = "Free the device's memory, or use --device cpu or --backend onnx."


@dataclass(frozen=True)
class Machine:
    """A device, its precision, and this process's place among those that share the work."""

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

    def for_width(self, width: int) -> "Machine":
        """This machine, with `auto` settled on a CPU for a model so wide."""
        if self.chosen_precision != "auto" or self.device.type != "cpu":
            return self
        return replace(self, chosen_precision=precision_on_cpu(width))

    @property
    def precision(self) -> torch.dtype:
        if self.chosen_precision != "auto":
            return getattr(torch, self.chosen_precision)
        if not self.is_cuda:
            return torch.float32
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16

    @property
    def width_multiple(self) -> int:
        """Tensor cores, and the fused attention's mask, want lanes a multiple of 8 wide."""
        return 8 if self.is_cuda else 1

    @property
    def pass_cost(self) -> int:
        """About how many tokens take as long as starting one more pass through the model."""
        return 96 if self.device.type == "cpu" else 4096

    def describe(self) -> str:
        """A short name for the hardware, as a run's metrics record it."""
        name = self.device.type
        if self.is_cuda:
            name = torch.cuda.get_device_name(self.device)
        if self.chosen_precision not in ("auto", "float32"):
            name += f" in {self.chosen_precision}"
        if self.processes > 1:
            name = f"{self.processes} × {name}"
        return name

    def introduction(self) -> str:
        """The line that is printed before training."""
        line = f"Device {self.device}"
        if self.is_cuda:
            card = torch.cuda.get_device_properties(self.device)
            line += f" ({card.name}, {card.total_memory / 2**30:.0f} GiB)"
        elif self.device.type == "cpu":
            line += f" ({torch.get_num_threads()} threads)"
        if self.processes > 1:
            line += f", the first of {self.processes} processes"
        precision = str(self.precision).removeprefix("torch.")
        return f"{line}, in {precision}"

    def autocast(self) -> torch.autocast:
        if self.precision == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.precision)

    def dropout(self, width: int) -> contextlib.AbstractContextManager[object]:
        """The context for a training pass of a model so wide, in which dropout is quicker where it can be."""
        if self.device.type == "cpu" and width >= _LEAST_WIDTH_FOR_QUICK_DROPOUT:
            return QuickDropout()
        return contextlib.nullcontext()

    def seed(self, seed: int) -> None:
        """Seed the CPU and this device. torch.manual_seed seeds every kind, as slowly as a small model's pass."""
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
        """Every process's `value`, by rank. It also waits until all of them are here."""
        values = [value] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(values, value)
        return values


@contextlib.contextmanager
def open_machine(device_name: str, precision: str) -> Iterator[Machine]:
    """The machine to train on. Running out of its memory becomes a message."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with (
        within_cpu_quota(),
        _joined(Machine(device, chosen_precision=precision)) as machine,
        reporting_out_of_memory(device, _IN_TRAINING),
    ):
        yield machine


@contextlib.contextmanager
def _joined(machine: Machine) -> Iterator[Machine]:
    """The machine, joined with the other processes that torchrun started, if it did."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield machine
        return
    if machine.device.type == "mps":
        raise InputError("--device mps is one GPU, which processes can't share.\nStart the command without torchrun.")
    backend = "nccl" if machine.is_cuda else "gloo"
    distributed.init_process_group(backend)
    try:
        yield replace(machine, rank=distributed.get_rank(), processes=distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def choose_device(name: str) -> torch.device:
    """The device that --device names. Under torchrun, `cuda:N` is the first process's card, and the others follow."""
    if name == "auto":
        name = _best_kind_of_device()
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"There is no mps: torch {torch.__version__} sees no Apple GPU.\nUse --device cpu.")
    if name in ("cpu", "mps"):
        return torch.device(name)
    kind, _, index = name.partition(":")
    index = index or "0"
    if kind != "cuda" or not index.isdecimal():
        raise InputError(f"--device is {name!r}, but must be cpu, cuda, cuda:N or mps.")
    number = int(index) + _local_rank()
    _check_card(number)
    # cuDNN's attention makes a plan for each new shape, and packing gives hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", number)


def _best_kind_of_device() -> str:
    if torch.cuda.is_available() and _has_kernels(_local_rank()):
        return "cuda"
    problem = _describe_unusable_card()
    if problem:
        console.warn(f"{problem}, so this runs on the CPU.\n{_ANOTHER_BUILD}")
    return "cpu"


def _check_card(number: int) -> None:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if number < count and _has_kernels(number):
        return
    # The build of torch may be at fault if it sees this card and has no kernels for it, or if it sees no card at all.
    if number < count or not count:
        problem = _describe_unusable_card()
        if problem:
            raise InputError(f"{problem}.\n{_ANOTHER_BUILD}")
    advice = "Start one process for each card." if _local_rank() else "Use --device cpu, or a card that is there."
    raise InputError(f"There is no cuda:{number} to use: torch {torch.__version__} sees {count} GPUs.\n{advice}")


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def _has_kernels(number: int) -> bool:
    """False for a card older than any that this build was compiled for, which torch still calls available."""
    architectures = " ".join(torch.cuda.get_arch_list())
    built = [int(capability) for capability in re.findall(r"sm_(\d+)", architectures)]
    if not built or number >= torch.cuda.device_count():
        return True
    major, minor = torch.cuda.get_device_capability(number)
    return 10 * major + minor >= min(built)


def _describe_unusable_card() -> str | None:
    """Says that torch can't use the card that the driver lists. None if it lists none, or the user has hidden them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    card, _, driver = listed.partition("\n")[0].rpartition(", ")
    if not card:
        return None
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return f"torch {torch.__version__}, {build}, can't use this machine's {card} with driver {driver}"


@contextlib.contextmanager
def within_cpu_quota() -> Iterator[None]:
    """Keep torch's threads within a container's quota. It would start one for each core of the host.

    A number that the environment sets is kept, and a program that imports cagbert gets its own number back.
    """
    threads = torch.get_num_threads()
    cores = process.usable_cores()
    is_set_by_user = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    is_lowered = threads > cores and not is_set_by_user
    if is_lowered:
        torch.set_num_threads(cores)
    try:
        yield
    finally:
        if is_lowered and not process.is_tuned():
            torch.set_num_threads(threads)


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error says that memory ran out, on any device.

    Only CUDA's own allocator has a class for it. The CPU's, Apple's, cuBLAS and cuDNN raise RuntimeErrors.
    """
    if isinstance(error, MemoryError):
        return True
    signs = "out of memory|can't allocate memory|not enough memory|ALLOC_FAILED|ALLOCATION_FAILED|bad_alloc"
    return isinstance(error, RuntimeError) and bool(re.search(signs, str(error)))


@contextlib.contextmanager
def reporting_out_of_memory(device: object, advice: str) -> Iterator[None]:
    """Turn running out of memory into a message that says what to change."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise CagbertError(f"Out of memory on {device}.\n{advice}") from error
        raise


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
