"""The decorator for compiled kernels, and a stopwatch that times their compiling apart from their work."""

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
_compile_timer: Any = None  # numba's own, once a kernel has been called.
_workers_compiling: list[float] = []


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
    """How long this process has compiled, or waited for workers that did. Loading machine code doesn't count."""
    seconds = sum(_workers_compiling, 0.0)
    if _compile_timer and _compile_timer.done:
        seconds += _compile_timer.duration
    return seconds


def count_as_compiling(seconds: float) -> None:
    """Record that this process has waited so long for its workers to compile."""
    _workers_compiling.append(seconds)


class Stopwatch:
    """Divides the time since it was made into compiling and working.

    A machine's first job compiles for half a minute. What a job cost is stored, and every run that is trained from
    it reports that cost, so it mustn't include the compiling.
    """

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.compiled_before = seconds_compiling()

    def compiling(self) -> float:
        return seconds_compiling() - self.compiled_before

    def working(self) -> float:
        return time.perf_counter() - self._started - self.compiling()


class _LazyKernel:
    """Stands in until a kernel of its module is called, so that a command with nothing to do never imports numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        module = self.function.__globals__
        with _compile_lock:
            compiled = {}
            for name, value in list(module.items()):
                if isinstance(value, _LazyKernel) and value.function.__globals__ is module:
                    compiled[name] = _compiled(value.function)
            module.update(compiled)  # All at once, since they call each other.
        return module[self.function.__name__](*arguments)


def _compiled(function: Callable[..., Any]) -> Any:
    import numba

    _time_the_compiler()
    _define_prefetch()
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        folder = _private_temporary_folder()
        if not folder or folder == numba.config.CACHE_DIR:
            return numba.njit(function, **options)
        numba.config.CACHE_DIR = folder
        return _compiled(function)
    shipped = Path(function.__code__.co_filename).with_name("__pycache__")
    if not os.access(shipped, os.W_OK):
        _copy_compiled(shipped, Path(compiled.stats.cache_path))
    return compiled


def _private_temporary_folder() -> str | None:
    """A folder for numba's cache that no other user can write to, since the cache holds pickles."""
    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"cagbert-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return str(folder)
    return None


@functools.cache
def _copy_compiled(shipped: Path, used: Path) -> None:
    """Copy the cache of a read-only install to the one in use, since numba reads a cache only where it can write."""
    with contextlib.suppress(OSError):
        for source in sorted(shipped.glob("*.nb[ci]"), key=lambda path: path.suffix):  # An index after its code.
            target = used / source.name
            if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
                draft = used / f"{source.name}.{uuid.uuid4().hex}"
                shutil.copyfile(source, draft)
                draft.replace(target)


@functools.cache
def _define_prefetch() -> None:
    """Have numba compile a call of `prefetch` to LLVM's instruction."""
    from llvmlite import ir
    from numba import extending, types
    from numba.core import cgutils

    @extending.intrinsic
    def instruction(_: Any, values: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            array = context.make_array(values)(context, builder, arguments[0])
            address = builder.gep(array.data, [arguments[1]])
            hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # For reading, into every cache, and as data.
            signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
            function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *hints])

        return types.void(values, types.int64), generate

    @extending.overload(prefetch, inline="always")
    def implementation(values, index):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature.
        return lambda values, index: instruction(values, index)


@functools.cache
def _time_the_compiler() -> None:
    from numba.core import event

    global _compile_timer
    _compile_timer = event.TimingListener()
    event.register("numba:compile", _compile_timer)
