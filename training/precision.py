"""What `--precision auto` means on a CPU, and what int8 would gain. A job's driver asks without importing torch."""

import functools
from pathlib import Path

# In a narrower model, the products are too small a part of the work for faster ones to pay for converting the numbers.
LEAST_WIDTH = 256
_FOR_BFLOAT16 = {"avx512_bf16", "amx_bf16"}  # Without one, torch's bfloat16 is several times slower than float32.
_FOR_INT8 = {"avx512_vnni", "avx_vnni", "amx_int8"}
# How many times as fast as torch an int8 export's encoder is, from `benchmarks.tagging`.
_INT8_GAIN_OVER = {"bfloat16": 1.6, "float32": 2.3}
_INT8_GAIN_WITHOUT_INSTRUCTIONS = 1.3


def precision_on_cpu(width: int) -> str:
    return "bfloat16" if width >= LEAST_WIDTH and _instructions() & _FOR_BFLOAT16 else "float32"


def int8_gain_over(precision: str) -> float:
    if _instructions() & _FOR_INT8:
        return _INT8_GAIN_OVER.get(precision, _INT8_GAIN_OVER["float32"])
    return _INT8_GAIN_WITHOUT_INSTRUCTIONS


@functools.cache
def _instructions() -> set[str]:
    """This processor's, among other words. Only Linux lists them here."""
    listing = Path("/proc/cpuinfo")
    return set(listing.read_text().split()) if listing.is_file() else set()
