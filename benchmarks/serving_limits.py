"""The server under constructed overload and misuse, on loopback, with a cap on its memory and on each wait.

The model is a tagger of one layer and width 32, briefly trained on youku, so times are mostly the server's own.
"""

import contextlib
import gzip
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import harness, tiny_tagger
from benchmarks.harness import fresh, gigabytes, measure, module

_HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
_SMALL = "变形金刚4：绝迹重生"


class Served:
    def __init__(self, process: subprocess.Popen[str], store: Path, most_seconds: float) -> None:
        assert process.stdout
        self.process, self.store, self._most_seconds = process, store, most_seconds
        self.port = int(process.stdout.readline().partition("http://127.0.0.1:")[2])
        self.clients = contextlib.ExitStack()

    def connect(self, sent: bytes) -> socket.socket:
        client = self.clients.enter_context(socket.create_connection(("127.0.0.1", self.port), self._most_seconds))
        client.sendall(sent)
        return client

    def send(self, text: str) -> socket.socket:
        body = json.dumps({"texts": [text]}, ensure_ascii=False).encode()
        return self.connect(_HEAD % len(body) + body)

    def ask(self, text: str | None) -> tuple[str, float, bytes]:
        """The status, seconds and body of a prediction, or with no text of /health."""
        began = time.perf_counter()
        try:
            asking = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
            with self.send(text) if text else self.connect(asking) as client:
                (response := http.client.HTTPResponse(client)).begin()
                status, body = str(response.status), response.read()
        except OSError as error:
            status, body = type(error).__name__, b""
        return status, time.perf_counter() - began, body

    def peak_memory(self) -> str:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return gigabytes(1024 * int(status.partition("VmHWM:")[2].split()[0]))


class Cases:
    def __init__(self, work: Path, data: Path, limits: list[object], most_seconds: float) -> None:
        self.work, self.limits, self.most_seconds = work, limits, most_seconds
        self.run = tiny_tagger.train(work, data, limits, "marks")
        self.graph = data / "graphs/zh_media.spo.gz"
        self.megabyte = tiny_tagger.document(data, 500_000)[0].encode()[:1_000_000].decode(errors="ignore")

    @contextlib.contextmanager
    def serving(self, case: str) -> Iterator[Served]:
        store = shutil.copytree(self.work / "store", fresh(self.work / "served-store"))
        flags = ["--run", self.run, "--store", store, "--store-seconds", 0.1, "--device", "cpu", "--port", 0]
        command = list(map(str, ["prlimit", "--nofile=1024", *self.limits, *module("training.serve", *flags)]))
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
                try:
                    with (served := Served(process, store, self.most_seconds)).clients:
                        yield served
                finally:
                    process.kill()
            log.seek(0)
            print(f"  {case}: {log.read().count(b'Traceback'):,} tracebacks were logged", flush=True)

    def rebuilds(self, served: Served) -> str:
        others = [self.work / f"store-{number}" for number in range(2)]
        # Each is the run's graph and one more triple, since the server refuses a graph without the run's kinds.
        triples = gzip.decompress(self.graph.read_bytes())
        for number, store in enumerate(others):
            graph = store.with_suffix(".spo")
            graph.write_bytes(triples + f"变形金刚\t类别\t影视{number}\n".encode())
            measure([*self.limits, *module("pipeline.load_kg", "--kg", graph, "--store", store)])
        process = psutil.Process(served.process.pid)
        before = process.num_fds()
        for turn in range(20):
            shutil.rmtree(served.store)
            described = json.loads((shutil.copytree(others[turn % 2], served.store) / "store.json").read_bytes())
            deadline = time.monotonic() + self.most_seconds
            while json.loads(served.ask(None)[2])["graph"] != described["fingerprint"]:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Rebuild {turn + 1} is not served: {served.ask(None)[2].decode()}")
                time.sleep(0.05)
            served.ask(_SMALL)
        time.sleep(0.5)
        mapped = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        deleted = {line.split()[4] for line in mapped if line.endswith((".mdb (deleted)", ".npy (deleted)"))}
        return f"After 20 rebuilds: {process.num_fds() - before} more descriptors, {len(deleted)} deleted files held"

    def megabyte_text(self, served: Served) -> str:
        began, large, waits = time.perf_counter(), served.send(self.megabyte), list[float]()
        large.setblocking(False)
        while time.perf_counter() - began < self.most_seconds:
            time.sleep(0.1)
            waits.append(served.ask(_SMALL)[1])
            with contextlib.suppress(BlockingIOError):
                large.recv(1)
                break
        return (
            f"A 1 MB text took {time.perf_counter() - began:.1f} s. The {len(waits)} small requests beside it waited "
            f"{sorted(waits)[len(waits) // 2]:.2f} s in the median, and at most {max(waits):.2f} s"
        )

    def flood(self, served: Served) -> str:
        idle = served.peak_memory()
        for _ in range(64):
            served.send(self.megabyte)
        time.sleep(20)
        began, peak = time.perf_counter(), idle
        served.process.terminate()
        while served.process.poll() is None and time.perf_counter() - began < self.most_seconds:
            with contextlib.suppress(OSError, IndexError):
                peak = served.peak_memory()
            time.sleep(0.1)
        ending = "was still running" if (status := served.process.poll()) is None else f"exited with {status}"
        seconds = time.perf_counter() - began
        return f"64 texts of 1 MB: {peak} at the peak ({idle} idle). It {ending} {seconds:.1f} s after SIGTERM"

    def departures(self, served: Served) -> str:
        first = served.send(self.megabyte)
        time.sleep(0.5)
        for _ in range(1100):
            served.send(self.megabyte[:2000]).close()
        first.close()
        time.sleep(1)
        waiting, (status, seconds, _body) = json.loads(served.ask(None)[2])["waiting"], served.ask(_SMALL)
        return f"After 1,101 clients left: {waiting:,} wait, and a live one gets {status} in {seconds:.2f} s"

    def half_sent(self, served: Served) -> str:
        for _ in range(1030):
            served.connect(_HEAD % 100 + b'{"texts": ')
        time.sleep(1)
        status, seconds, _body = served.ask(_SMALL)
        return f"With 1,030 half-sent bodies, under ulimit -n 1024: a request gets {status} in {seconds:.2f} s"

    def zeroed(self, served: Served) -> str:
        return f"With its store zeroed in place: {self._written_over(served, 1)}"

    def truncated(self, served: Served) -> str:
        return f"With its store cut to nothing, as cp first does: {self._written_over(served, 0)}"

    def _written_over(self, served: Served, share: int) -> str:
        before = served.ask(_SMALL)[2]
        for path in served.store.glob("data-*/*"):
            path.write_bytes(bytes(share * path.stat().st_size))
        time.sleep(1)
        (status, _, after), health = served.ask(_SMALL), served.ask(None)
        time.sleep(1)
        if served.process.poll() is not None:
            return f"it exited with {served.process.returncode}"
        answer = f"{status}, {'the same' if after == before else 'another'} answer"
        return f"{answer}; /health {health[0]}, {'with a' if b'damaged' in health[2] else 'no'} warning"


def main() -> None:
    parser = harness.parser(__doc__)
    names = ["rebuilds", "megabyte_text", "flood", "departures", "half_sent", "zeroed", "truncated"]
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--cap", type=int, default=6, metavar="GB")
    parser.add_argument("--seconds", type=float, default=60, help="the cap on each wait")
    parser.add_argument("--code", type=Path, default=harness.ROOT, help="another checkout to measure")
    given = parser.parse_args()
    limits: list[object] = ["prlimit", f"--data={given.cap << 30}", "env", "-C", given.code]
    cases = Cases(given.work.absolute() / "serving-limits", given.data.absolute(), limits, given.seconds)
    print(harness.machine())
    for name in given.cases:
        with cases.serving(name) as served:
            print(getattr(cases, name)(served), flush=True)


if __name__ == "__main__":
    main()
