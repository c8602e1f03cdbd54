"""Running out of memory, on any device, as a message that says what to change."""

import contextlib
import re
from collections.abc import Iterator

from kg.errors import CagbertError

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
