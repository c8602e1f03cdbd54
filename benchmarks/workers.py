"""One local worker, two, and two Dask workers, on the synthetic graph. Whole commands are timed."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks import harness
from benchmarks.harness import fresh, gigabytes, measure, module
from kg.support import console
from pipeline.shards.manifest import read_manifest


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    work, shards = arguments.work, arguments.work / "shards"
    harness.warm_up(work)
    measure(module("pipeline.load_kg", "--kg", harness.graph_file(work), "--store", work / "store"))
    rows = harness.rows_file(work, arguments.data, arguments.rows)
    results, contents = {}, []

    def run(name: str, *flags: object, one_core: bool = False) -> None:
        command = module(
            "pipeline.inject", "--store", work / "store", "--train", rows, "--output", fresh(shards), *flags
        )
        results[name] = measure(command, one_core)
        contents.append(read_manifest(str(shards)).hashes())

    run("one worker", "--direct_num_workers", 1, one_core=True)
    run("two workers", "--direct_num_workers", 2)
    with harness.dask_cluster() as (address, _):
        run("two Dask workers", "--runner", "DaskRunner", "--dask_client_address", address)
    alone = module("pipeline.inject", "--store", work / "store", "--train", rows, "--direct_num_workers", 1, "--output")
    with ThreadPoolExecutor() as pool:
        apart = list(pool.map(measure, [[*alone, fresh(folder)] for folder in (shards, work / "other-shards")]))
    fresh(work / "other-shards")
    size = sum(path.stat().st_size for path in shards.glob("train/*"))
    print(f"{arguments.rows:,} rows on {harness.machine()}: {gigabytes(rows.stat().st_size)} in, {gigabytes(size)} out")
    one = results["one worker"].seconds
    print(
        console.table(
            [name, f"{result.seconds:.1f} s", f"{one / result.seconds:.2f}×"] for name, result in results.items()
        )
    )
    most = sum(one / job.seconds for job in apart)
    print(f"Two separate one-worker jobs at once do {most:.2f}× the work of one")
    print(f"Largest local worker: {gigabytes(results['two workers'].peak_bytes)}, mapped files included")
    print("The outputs are identical" if all(content == contents[0] for content in contents) else "THE OUTPUTS DIFFER")


if __name__ == "__main__":
    main()
