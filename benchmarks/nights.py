"""Three simulated nights on triage under a server with clients, and then kills at random moments."""

import json
import random
import subprocess
import threading
import time
import urllib.request
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import harness
from training import runs
from training.inference import onnx_runtime

_JOBS = """
kg = {graphs}
store = "store"
output = "shards"
datasets.triage = {{train = "train.tsv", dev = "dev.tsv"}}
runs.triage = {{shards = "shards/triage", output = "run", export = "int8", {keys}}}
predictions.triage = {{run = "run", input = "dev.tsv", output_dir = "predicted", backend = "onnx"}}
"""


class Team:
    """A folder with a jobs.toml, whose rows and graph can be changed."""

    def __init__(self, data: Path, folder: Path, keys: str) -> None:
        self.folder = folder
        self._data = data
        self._keys = keys
        folder.mkdir(parents=True)
        self._header, *self._rows = (data / "datasets/triage/train.tsv").read_text("utf-8").splitlines()
        dev = (data / "datasets/triage/dev.tsv").read_text("utf-8").splitlines()
        (folder / "dev.tsv").write_text("\n".join(dev[:301]), "utf-8")
        self.command = list(map(str, harness.module("training.run", "--config", folder / "jobs.toml", "--json")))

    def write(self, rows: int, graphs: tuple[str, ...] = ("zh_departments",), spoilt: bool = False) -> None:
        """Spoilt rows have each other's labels."""
        cells = [row.split("\t") for row in self._rows[:rows]]
        at = self._header.split("\t").index("label")
        if spoilt:
            for row, label in zip(cells, random.Random(0).sample([row[at] for row in cells], rows), strict=True):
                row[at] = label
        (self.folder / "train.tsv").write_text("\n".join([self._header, *map("\t".join, cells)]), "utf-8")
        paths = json.dumps([str(self._data / f"graphs/{name}.spo.gz") for name in graphs])
        (self.folder / "jobs.toml").write_text(_JOBS.format(graphs=paths, keys=self._keys))

    def night(self) -> str:
        report = harness.measure(self.command).last_json()
        tables = {"graph": report["graph"]} | {group: report[group][0] for group in ("datasets", "runs", "predictions")}
        statuses = ", ".join(f"{group} {table['status']}" for group, table in tables.items())
        return f"{statuses}; dev {tables['runs']['scores']}"

    def whole_run(self) -> str:
        """The fingerprint of the run in use. Raises unless it and its export are whole."""
        run = self.folder / "run"
        info = runs.read_run(run)
        runs.verify(run, info)
        onnx_runtime.latest_file(run, info)
        return info.fingerprint()


def ask(port: int, path: str, body: object = None) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode() if body else None))


def three_nights(team: Team) -> None:
    team.write(20)
    print(f"At first: {team.night()}", flush=True)
    requests = Counter[str]()
    is_done = threading.Event()

    def client(port: int) -> None:
        while not is_done.wait(0.1):
            try:
                ask(port, "/predict", {"texts": ["孩子发烧咳嗽怎么办"]})
                requests["answered"] += 1
            except OSError:
                requests["failed"] += 1

    changes: dict[str, dict[str, Any]] = {
        "New rows": {},
        "Spoilt labels": {"spoilt": True},
        "A new graph": {"graphs": ("zh_departments", "zh_disease_aliases")},
    }
    with harness.server("--run", team.folder / "run", "--backend", "onnx") as (_, port):
        print(f"  serving {ask(port, '/health')['model']}")
        clients = [threading.Thread(target=client, args=(port,), daemon=True) for _ in range(2)]
        for thread in clients:
            thread.start()
        for name, change in changes.items():
            team.write(400, **change)
            print(f"{name}: {team.night()}")
            time.sleep(10)
            health = ask(port, "/health")
            print(
                f"  serving {health['model']} with the graph {health['graph'][:8]}: {health['store_warning']}",
                flush=True,
            )
        is_done.set()
        for thread in clients:
            thread.join()
    print(f"{requests['answered']:,} requests were answered, and {requests['failed']:,} failed")


def kills(team: Team, count: int) -> None:
    """Each job has other rows than the run in use, and no dev split to stop it, so that it replaces that run."""
    (team.folder / "dev.tsv").write_text("label\ttext\n\t孩子发烧\n", "utf-8")
    rows = 20
    team.write(rows)
    seconds = harness.measure(team.command).seconds
    chooser = random.Random(0)
    outcomes = Counter[str]()
    earlier = None
    while outcomes["killed"] < count:
        current = team.whole_run()
        if current != earlier:
            rows += 1
            team.write(rows)
        earlier = current
        job = subprocess.Popen(team.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            if job.wait(chooser.uniform(0.1, 1) * seconds):
                raise SystemExit(f"A job exited with {job.returncode}")
            outcomes["finished first"] += 1
        except subprocess.TimeoutExpired:
            job.kill()
            job.wait()
            outcomes["killed"] += 1
            outcomes["killed after replacing"] += team.whole_run() != earlier
    print(f"{dict(outcomes)}; each left a whole run with its export; then: {team.night()}")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--kills", type=int, default=0, help="kill so many jobs, in place of the three nights")
    given = parser.parse_args()
    folder = harness.fresh(given.work / ("night-kills" if given.kills else "nights"))
    if given.kills:
        kills(Team(given.data, folder, "layers = 1, epochs = 2, overwrite = true"), given.kills)
    else:
        three_nights(Team(given.data, folder, "layers = 2"))


if __name__ == "__main__":
    main()
