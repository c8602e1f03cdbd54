"""What the benchmarks share: their inputs, and measuring a command."""

import argparse
import contextlib
import json
import os
import platform
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import synthetic

ROOT = Path(__file__).parents[1]
TURNS = 5  # The sides of a ratio are timed in turns, so that the machine's drift falls on both.
_INSTRUCTIONS = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")


class Measured(NamedTuple):
    """The peaks are those of the largest process: with its mapped files, and without."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    private_bytes: int
    output: str

    def last_json(self) -> Any:
        return json.loads(self.output.strip().splitlines()[-1])


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="has datasets/ and graphs/")
    flags.add_argument("--work", type=Path, default=ROOT / "out/benchmarks", help="synthetic inputs are kept here")
    return flags


def measure(command: Sequence[object], one_core: bool = False) -> Measured:
    core = {min(os.sched_getaffinity(0))}
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
        )
        peaks, done = [0, 0], threading.Event()
        watcher = threading.Thread(target=_watch_memory, args=(child.pid, peaks, done))
        watcher.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        done.set()
        watcher.join()
        if child.returncode:
            raise SystemExit(f"{command} exited with {child.returncode}")
        output.seek(0)
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peaks[0], peaks[1], output.read())


def _watch_memory(pid: int, peaks: list[int], done: threading.Event) -> None:
    """Seldom, since with every core busy the time comes out of the command's."""
    while not done.wait(0.25):
        family = [str(pid)]
        for member in family:
            with contextlib.suppress(OSError, KeyError):
                status = dict(line.split(":", 1) for line in Path(f"/proc/{member}/status").read_text().splitlines())
                peaks[:] = map(max, peaks, (int(status[name].split()[0]) * 1024 for name in ("VmHWM", "RssAnon")))
                family += [
                    child
                    for path in Path(f"/proc/{member}/task").glob("*/children")
                    for child in path.read_text().split()
                ]


def module(name: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", name, *arguments]


def fresh(path: Path) -> Path:
    """Remove `path`, and wait for the disk, so that earlier writes aren't charged to the next measurement."""
    shutil.rmtree(path, ignore_errors=True)
    os.sync()
    return path


def graph_file(work: Path, triples: int = synthetic.TRIPLES) -> Path:
    path = work / f"graph-{triples}.spo"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        synthetic.write_graph(path.with_suffix(".part"), triples)
        path.with_suffix(".part").rename(path)
    return path


def rows_file(work: Path, data: Path, rows: int) -> Path:
    path = work / f"rows-{rows}.tsv"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        synthetic.write_rows(path.with_suffix(".part"), book_review(data), rows)
        path.with_suffix(".part").rename(path)
    return path


def book_review(data: Path) -> list[Path]:
    return [data / "datasets/book_review" / f"{split}.tsv" for split in ("train", "dev", "test")]


def warm_up(work: Path) -> Measured:
    """Compile the kernels and download the tokenizer, which happens once on a machine."""
    example = ROOT / "pipeline/example"
    flags = ["--store", fresh(work / "warm-store"), "--input", example, "--output", fresh(work / "warm-shards")]
    return measure(module("pipeline.inject", "--kg", example / "graph.spo", *flags))


def machine() -> str:
    listing = Path("/proc/cpuinfo").read_text()
    models = [line.split(":")[1].strip() for line in listing.splitlines() if "model name" in line]
    model = models[0] if models else platform.machine()
    instructions = [name for name in _INSTRUCTIONS if name in listing.split()]
    return f"{len(os.sched_getaffinity(0))} cores of {model} ({', '.join(instructions)})"


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Turn by turn."""
    return [this / that for this, that in zip(these, those, strict=True)]


def with_range(values: Sequence[float], style: str) -> str:
    """Their median, and the least and the greatest."""
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def gigabytes(count: int) -> str:
    return f"{count / 1e9:.2f} GB"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextlib.contextmanager
def dask_cluster(
    workers: int = 2, environment: dict[str, str] | None = None
) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """A scheduler and worker processes on loopback. Yields the address and the workers."""
    import distributed

    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [["scheduler", "--port", str(port)], *[["worker", address, "--nthreads", "1", "--no-nanny"]] * workers]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *local],
            stderr=subprocess.DEVNULL,
            env=os.environ | (environment or {}),
        )
        for command in commands
    ]
    try:
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def server(*flags: object) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """`training.serve` on loopback. Yields the process and its port, once it listens."""
    command = list(map(str, module("training.serve", *flags, "--port", 0)))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process, int(process.stdout.readline().partition("http://127.0.0.1:")[2])
        finally:
            process.terminate()
