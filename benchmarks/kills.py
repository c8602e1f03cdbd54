"""Kill jobs at random moments, and check that the output is always one finished job's, whole.

Each job changes the graph, a setting and the rejected rows, so it rewrites the store and every file of the output.
"""

import random
import subprocess
import time
from collections import Counter

from benchmarks import harness
from benchmarks.harness import fresh, measure, module
from pipeline.shards import read_manifest, read_verified
from pipeline.storage import store_folder


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    work, chooser = arguments.work, random.Random(0)
    harness.warm_up(work)
    rows, store, shards = (
        harness.rows_file(work, arguments.data, arguments.rows),
        fresh(work / "kill-store"),
        fresh(work / "kill-shards"),
    )
    commands, expected, seconds = [], [], []
    for version, graph in enumerate(("hownet.spo", "medical.spo")):
        test = work / f"kill-test-{version}.tsv"
        test.write_text(f"label\ttext_a\n1\t好书\nmalformed {version}\n", encoding="utf-8")
        inputs = [
            "--kg",
            arguments.data / "graphs" / graph,
            "--train",
            rows,
            "--test",
            test,
            "--max-facts",
            3 + version,
        ]
        commands.append(list(map(str, module("pipeline.inject", *inputs, "--store", store, "--output", shards))))
        seconds.append(measure(commands[-1]).seconds)
        expected.append(read_manifest(str(shards)).hashes())

    def version_in_place() -> int:
        """Raises unless the store and the output are whole, and the output is one of the two."""
        store_folder.read_checked(str(store))
        hashes = read_manifest(str(shards)).hashes()
        for relative, digest in hashes.items():
            read_verified(str(shards), relative, digest)
        return expected.index(hashes)

    outcomes, current = Counter[str](), 1
    while outcomes["killed"] < arguments.kills:
        job = subprocess.Popen(commands[1 - current], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(chooser.uniform(0.15, 1) * max(seconds))  # Before that, it is only importing.
        job.kill()
        status, before, current = job.wait(), current, version_in_place()
        if status > 0:
            raise SystemExit(f"A job exited with {status}")
        outcomes["killed" if status else "finished first"] += 1
        outcomes["killed after publishing"] += bool(status) and current != before
    measure(commands[1 - current])
    version_in_place()
    listed = {*expected[1 - current], "manifest.json", ".cagbert-lock"}
    left = [path for path in shards.rglob("*") if path.is_file() and str(path.relative_to(shards)) not in listed]
    print(f"{dict(outcomes)}; every output was whole; {len(left)} files were left over after the next run")


if __name__ == "__main__":
    main()
