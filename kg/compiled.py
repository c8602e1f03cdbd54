"""The decorator for compiled kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk.

    numba renews its cache only when the kernel's own file changes. So a kernel calls no kernel of another file, and
    takes another file's tables as arguments.
    """
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(function, nogil=True, error_model="numpy")
