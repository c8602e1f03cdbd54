"""Tuning a process that is one of our commands or workers. A program that imports cagbert keeps its own settings."""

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

# Where Linux lists this process's control groups, and where it keeps their files.
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")

# The numbers of glibc's options for `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

# Arrow, numba and Beam import these wherever they are installed, though the pipeline has no use for them.
_OPTIONAL = ("pandas", "scipy", "boto3", "bson", "pymongo", "IPython")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's quota, which affinity doesn't show."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min([cores, *_cpu_quotas()])


def _cpu_quotas() -> Iterator[int]:
    """The quotas of this process's control groups and of the groups that hold them, in cores, rounded up."""
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Only version 1 of control groups names its controllers.
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for enclosing in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # A group with no limit has the quota "max", or -1.
                    folder = _GROUPS / controllers / enclosing.relative_to("/")
                    written = " ".join((folder / name).read_text() for name in file_names)
                    quota, period = map(int, written.split())
                    if quota > 0:
                        yield math.ceil(quota / period)


def use_utf8() -> None:
    """Start again in UTF-8 mode if the locale is ASCII, under which Chinese arguments and file names can't be read."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})


@functools.cache
def tune() -> None:
    """Set the garbage collector and the allocator for a short job on large arrays."""
    # Imports make millions of objects and no garbage, and searching them costs a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if not _has_glibc():
        return
    # Each unit allocates what the last one freed. Returning that to the system, to fault it in again, costs a tenth.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_ARENA_MAX, 2)


def is_tuned() -> bool:
    return bool(tune.cache_info().currsize)


def release_memory() -> None:
    """Free what only refers to itself, and return the holes to the system, since large arrays won't reuse them."""
    gc.collect()
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


class _FinderWithoutOptional(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, *arguments: Any, **keywords: Any) -> Any:
        if fullname in _OPTIONAL:
            return None
        return super().find_spec(fullname, *arguments, **keywords)


def skip_optional_imports() -> None:
    """Make the `_OPTIONAL` packages look as if they weren't installed, which saves a job about half a second.

    `sys.modules[name] = None` would not do. Arrow's compiled `import pandas` then gets that None and fails on it, and
    Dask takes a name in `sys.modules` for a package that is loaded.
    """
    _replace_finder(PathFinder, _FinderWithoutOptional)


def allow_optional_imports() -> None:
    """Undo `skip_optional_imports`, in a process that goes on to run a model, whose libraries need some of them."""
    _replace_finder(_FinderWithoutOptional, PathFinder)


def _replace_finder(old: type[PathFinder], new: type[PathFinder]) -> None:
    sys.meta_path[:] = [new if finder is old else finder for finder in sys.meta_path]
