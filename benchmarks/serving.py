"""The server with an int8 student, beside `Predictor` called directly, and with its store swapped under load.

The student is the default one, briefly trained on news_titles: only its speed is measured.
"""

import asyncio
import gzip
import itertools
import json
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.harness import measure, module
from pipeline.support import console
from training.predictor import Predictor

_SECONDS, _TEXTS, _TURNS = 6, 2000, 3


class Load(NamedTuple):
    latencies: list[float]
    errors: int
    seconds: float

    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def prepare(data: Path, work: Path) -> list[str]:
    """Leaves a student, its store, and two graphs that differ by one triple. Returns texts."""
    work.mkdir(parents=True, exist_ok=True)
    graph = gzip.decompress((data / "graphs/zh_domains.spo.gz").read_bytes())
    (work / "a.spo").write_bytes(graph)
    (work / "b.spo").write_bytes(graph + "新词\t领域\t其他\n".encode())
    flags = ["--kg", work / "a.spo", "--store", work / "store", "--input", data / "datasets/news_titles"]
    measure(module("pipeline.inject", *flags, "--output", work / "shards"))
    brief = ["--shards", work / "shards", "--epochs", 1, "--max-train-rows", 300, "--max-eval-rows", 100]
    measure(module("training.train", *brief, "--layers", 1, "--output", work / "teacher"))
    measure(module("training.distill", *brief, "--teacher", work / "teacher", "--output", work / "student"))
    if not (work / "student/exports").exists():
        measure(module("training.export", "--run", work / "student", "--int8"))
    lines = next((data / "datasets/news_titles").glob("test*")).read_text("utf-8").splitlines()
    return [line.split("\t")[0] for line in lines[:: len(lines) // _TEXTS]]


async def load(port: int, texts: list[str], clients: int, swaps: list[list[object]]) -> Load:
    """Each client sends one text at a time, for some seconds or until the `swaps` have run and had time to show."""
    bodies = [json.dumps({"texts": [text]}).encode() for text in texts]
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    requests, latencies, failed = (
        itertools.cycle([head % len(body) + body for body in bodies]),
        list[float](),
        list[bool](),
    )

    async def pass_time() -> None:
        for command in swaps:
            await asyncio.to_thread(measure, command)
            await asyncio.sleep(_SECONDS / 2)
        await asyncio.sleep(_SECONDS * (not swaps))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while not clock.done():
            sent = time.perf_counter()
            writer.write(next(requests))
            answer = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
            latencies.append(time.perf_counter() - sent)
            failed.append(not answer.startswith(b"HTTP/1.1 200"))
        writer.close()

    started, clock = time.perf_counter(), asyncio.create_task(pass_time())
    await asyncio.gather(clock, *(client() for _ in range(clients)))
    return Load(latencies, sum(failed), time.perf_counter() - started)


def directly(predictor: Predictor, calls: list[list[str]]) -> tuple[float, Load]:
    latencies = []
    for texts in calls:
        started = time.perf_counter()
        predictor.predict(texts)
        latencies.append(time.perf_counter() - started)
    return sum(map(len, calls)) / sum(latencies), Load(latencies, 0, sum(latencies))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--threads", default="1", help="of the model, in the server and directly (default: 1)")
    arguments = parser.parse_args()
    work = arguments.work / "serving"
    texts = prepare(arguments.data, work)
    os.environ["OMP_NUM_THREADS"] = arguments.threads
    predictor, turns = Predictor(work / "student", backend="onnx"), []
    predictor.predict(texts[:100])
    with harness.server("--run", work / "student", "--backend", "onnx", "--store-seconds", 0.5) as (_, port):
        for _turn in range(_TURNS):
            served = (asyncio.run(load(port, texts, clients, [])) for clients in (1, 32))
            direct = [directly(predictor, [texts]), directly(predictor, [[text] for text in texts[:300]])]
            turns.append([*direct, *((found.rate(), found) for found in served)])
        swaps = [
            module("pipeline.load_kg", "--kg", work / name, "--store", work / "store") for name in ("b.spo", "a.spo")
        ]
        swapped = asyncio.run(load(port, texts, 32, swaps))
    medians = [sorted(some, key=lambda found: found[0])[_TURNS // 2] for some in zip(*turns, strict=True)]
    names = ["Predictor, all in one call", "Predictor, one by one", "1 client", "32 clients", "32, store rebuilt twice"]
    table = [["", "a second", "of the first", "p50", "p99", "errors"]]
    for name, (rate, found) in zip(names, [*medians, (swapped.rate(), swapped)], strict=True):
        cuts = statistics.quantiles(found.latencies, n=100)[49::49] if len(found.latencies) > 1 else []
        times = [f"{1000 * cut:.1f} ms" for cut in cuts] or ["", ""]
        table.append(
            [name, f"{rate:,.0f}", f"{rate / medians[0][0]:.0%}", *times, f"{found.errors} of {len(found.latencies):,}"]
        )
    print(f"{harness.machine()}\n{console.table(table)}")


if __name__ == "__main__":
    main()
