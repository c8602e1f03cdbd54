"""The decorator for compiled kernels."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_compile_lock = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile `function` with numba on first use, and keep the machine code on disk.

    numba renews its cache only when the kernel's own file changes. So a kernel calls no kernel of another file, and
    takes another file's tables as arguments.
    """
    return cast(Function, _LazyKernel(function))


class _LazyKernel:
    """Stands in until a kernel of its module is called, so that a command with nothing to do never imports numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        module = self.function.__globals__
        with _compile_lock:
            own = {name: value for name, value in module.items() if isinstance(value, _LazyKernel)}
            module.update(
                {name: _compiled(value.function) for name, value in own.items() if value.function.__globals__ is module}
            )
        return module[self.function.__name__](*arguments)


def _compiled(function: Callable[..., Any]) -> Any:
    import numba

    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(function, nogil=True, error_model="numpy")
