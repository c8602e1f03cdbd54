"""The decorator for compiled kernels, and a clock that leaves their compiling out."""

import contextlib
import functools
import importlib
import os
import shutil
import stat
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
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


def prefetch(values: Any, index: int) -> None:
    """In a kernel, start loading `values[index]` into the processor's cache. Any index is safe."""


@contextlib.contextmanager
def importing_meanwhile() -> Iterator[None]:
    """Import numba on another core, while this thread waits for something that isn't Python, such as hashing."""
    with ThreadPoolExecutor(1) as executor:
        executor.submit(importlib.import_module, "numba")
        yield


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
            lazy = {name: value for name, value in module.items() if isinstance(value, _LazyKernel)}
            module.update(
                {
                    name: _compiled(value.function)
                    for name, value in lazy.items()
                    if value.function.__globals__ is module
                }
            )
        return module[self.function.__name__](*arguments)


def _compiled(function: Callable[..., Any]) -> Any:
    import numba

    _time_the_compiler()
    _define_prefetch()
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        if not (folder := _own_temporary_folder()) or folder == numba.config.CACHE_DIR:
            return numba.njit(function, **options)
        numba.config.CACHE_DIR = folder
        return _compiled(function)
    if not os.access(shipped := Path(function.__code__.co_filename).with_name("__pycache__"), os.W_OK):
        _copy_compiled(shipped, Path(compiled.stats.cache_path))
    return compiled


def _own_temporary_folder() -> str | None:
    """numba's cache holds pickles, so no other user may be able to write there."""
    with contextlib.suppress(OSError):
        (folder := Path(tempfile.gettempdir(), f"cagbert-kernels-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        return str(folder) if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700 else None
    return None


@functools.cache
def _copy_compiled(shipped: Path, used: Path) -> None:
    """numba reads a cache only where it can write, so it would pass over one in a read-only install."""
    with contextlib.suppress(OSError):
        for source in sorted(shipped.glob("*.nb[ci]"), key=lambda path: path.suffix):  # An index after its code.
            if not (target := used / source.name).exists() or target.stat().st_mtime < source.stat().st_mtime:
                shutil.copyfile(source, draft := used / f"{source.name}.{uuid.uuid4().hex}")
                draft.replace(target)


@functools.cache
def _define_prefetch() -> None:
    from llvmlite import ir
    from numba import extending, types
    from numba.core import cgutils

    @extending.intrinsic
    def instruction(_: Any, values: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            address = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))])

        return types.void(values, types.int64), generate

    extending.overload(prefetch, inline="always")(
        lambda values, index: lambda values, index: instruction(values, index)
    )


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
