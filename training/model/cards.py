"""Choosing the device that --device names, and noticing a card that torch can't use."""

import os
import re
import subprocess

import torch

from kg.errors import InputError
from kg.support import console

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
