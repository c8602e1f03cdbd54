"""Loading a synthetic graph of the order of raw CN-DBpedia, beside the 5.17M-triple one, on one core."""

from benchmarks import harness, synthetic
from benchmarks.harness import fresh, gigabytes, measure, module
from pipeline.support import console


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--triples", type=int, default=52_000_000)
    arguments = parser.parse_args()
    harness.warm_up(arguments.work)
    graphs = {size: harness.graph_file(arguments.work, size) for size in (synthetic.TRIPLES, arguments.triples)}
    store, table, times = (
        arguments.work / "large-store",
        [["triples", "seconds", "ratio", "memory", "with mapped files"]],
        [],
    )
    for size, graph in graphs.items():
        load = measure(module("pipeline.load_kg", "--kg", graph, "--store", fresh(store)), one_core=True)
        times.append(load.seconds)
        memory = map(gigabytes, (load.private_bytes, load.peak_bytes))
        table.append([f"{size:,}", f"{load.seconds:.1f}", f"{load.seconds / times[0]:.1f}×", *memory])
    fresh(store)
    print(f"One of {harness.machine()}\n{console.table(table)}")


if __name__ == "__main__":
    main()
