"""What `--precision auto` means on a CPU. A job's driver settles that without importing torch."""

import functools
from pathlib import Path

# In a narrower model, the products are too small a part of the work for faster ones to pay for converting the numbers.
LEAST_WIDTH = 256
_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}


def precision_on_cpu(width: int) -> str:
    return "bfloat16" if width >= LEAST_WIDTH and _has_bfloat16_instructions() else "float32"


@functools.cache
def _has_bfloat16_instructions() -> bool:
    """Without them, torch's bfloat16 is several times slower than float32. Only Linux lists them here."""
    listing = Path("/proc/cpuinfo")
    return listing.is_file() and not _INSTRUCTIONS.isdisjoint(listing.read_text().split())
