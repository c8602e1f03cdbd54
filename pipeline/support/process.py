"""Settings for a process that is one of our commands or workers. A program that imports cagbert keeps its own."""

import atexit
import contextlib
import ctypes
import functools
import gc
import math
import os
import platform
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_OPTIONAL = ("pandas", "scipy", "boto3", "bson", "pymongo", "IPython")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's quota, which affinity doesn't show."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas()])


def _quotas() -> Iterator[int]:
    """In cores, rounded up, of this process's control group and of those that hold it."""
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # Versions 1 and 2.
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
                    files = (_GROUPS / controllers / folder.relative_to("/") / name for name in names)
                    quota, period = map(int, " ".join(file.read_text() for file in files).split())
                    yield from [math.ceil(quota / period)] * (quota > 0)


def use_utf8() -> None:
    """Start again in UTF-8 mode if the locale is ASCII, under which Chinese arguments and file names can't be read."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


class _WithoutOptional(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, *rest: Any, **more: Any) -> Any:
        return None if fullname in _OPTIONAL else super().find_spec(fullname, *rest, **more)


def skip_optional_imports() -> None:
    """For the pipeline's own processes. Arrow, numba and Beam would import these, for 0.1 to 0.4 s each."""
    sys.meta_path[:] = [_WithoutOptional if finder is PathFinder else finder for finder in sys.meta_path]


def allow_optional_imports() -> None:
    """For a process that goes on to run a model, whose libraries need some of them."""
    sys.meta_path[:] = [PathFinder if finder is _WithoutOptional else finder for finder in sys.meta_path]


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
