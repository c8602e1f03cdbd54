"""The decorator for compiled kernels, and a clock that leaves their compiling out."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_compile_lock = threading.Lock()
_spent: list[float] = []


def kernel(function: Function) -> Function:
    """Compile `function` with numba on first use, and keep the machine code on disk.

    numba renews its cache only when the kernel's own file changes. So a kernel calls no kernel of another file, and
    takes another file's tables as arguments.
    """
    return cast(Function, _LazyKernel(function))


def seconds_compiling() -> float:
    """So far, in this process or waiting for workers that did. Loading machine code from disk doesn't count."""
    return sum(_spent)


def count_as_compiling(seconds: float) -> None:
    _spent.append(seconds)


def clock() -> float:
    return time.perf_counter() - seconds_compiling()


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

    _time_the_compiler()
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(function, nogil=True, error_model="numpy")


@functools.cache
def _time_the_compiler() -> None:
    from numba.core import event

    started: list[float] = []  # A kernel's compiling includes that of those it calls.

    class Timer(event.Listener):
        def on_start(self, _: Any) -> None:
            started.append(time.perf_counter())

        def on_end(self, _: Any) -> None:
            seconds = time.perf_counter() - started.pop()
            count_as_compiling(0 if started else seconds)

    event.register("numba:compile", Timer())
