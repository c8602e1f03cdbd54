"""Settings for a process that is one of our commands or workers. A program that imports cagbert keeps its own."""

import atexit
import ctypes
import functools
import gc
import os
import platform
import sys
from importlib.machinery import PathFinder
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_OPTIONAL = ("pandas", "scipy", "boto3", "bson", "pymongo", "IPython")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_utf8() -> None:
    """Start again in UTF-8 mode if the locale is ASCII, under which Chinese arguments and file names can't be read."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


class _WithoutOptional(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, *rest: Any, **more: Any) -> Any:
        return None if fullname in _OPTIONAL else super().find_spec(fullname, *rest, **more)


def skip_optional_imports() -> None:
    """For the pipeline's own processes. Arrow, numba and Beam would import these, for 0.1 to 0.3 s each."""
    sys.meta_path[:] = [_WithoutOptional if finder is PathFinder else finder for finder in sys.meta_path]


@functools.cache
def tune() -> None:
    # Imports make millions of objects and no garbage, and searching them costs a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] != "glibc":
        return
    # Each unit allocates what the last one freed. Returning that to the system, to fault it in again, costs a tenth.
    libc = ctypes.CDLL(None)
    for option, value in ((_M_TRIM_THRESHOLD, 512 << 20), (_M_MMAP_THRESHOLD, 32 << 20), (_M_ARENA_MAX, 2)):
        libc.mallopt(option, value)


def is_tuned() -> bool:
    return bool(tune.cache_info().currsize)


def release_memory() -> None:
    """Free what only refers to itself, and return the holes to the system, since large arrays won't reuse them."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
