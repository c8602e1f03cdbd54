"""Look inside a store on a local disk."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import CagbertError, InputError
from kg.fetching import Fetcher
from kg.filters import names_of
from kg.store import INFO_FILE, Store, parse_info
from kg.support import cli, console
from kg.text import decode

_TOP, _NAMES_AT_ONCE = 10, 100_000


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("kg", __doc__, "lookup --store stores/general 李白")
    parser.add_argument("action", choices=("stats", "lookup"), help="what the store holds, or one name's facts")
    parser.add_argument("--store", required=True, type=Path, metavar="DIR")
    parser.add_argument("--show", type=int, default=50, metavar="N", help="facts to list (default: 50)")
    parser.add_argument(
        "--object", action="store_true", help="list the facts that point at the name, from all the graph"
    )
    parser.usage = "%(prog)s stats --store DIR\n       %(prog)s lookup --store DIR [--object] NAME [--show N]"
    arguments, rest = parser.parse_own(argv)
    names = [word for word in rest if not word.startswith("--")][: arguments.action == "lookup"]
    parser.refuse([word for word in rest if word not in names])
    if arguments.action == "lookup" and not names:
        parser.error("lookup needs a name.")
    store = _open(arguments.store)
    find = pointing_at if arguments.object else lookup
    print(console.printable("\n".join(find(store, names[0], max(arguments.show, 1)) if names else stats(store))))


def stats(store: Store) -> Iterator[str]:
    info = store.info
    sizes = {"triples": info.triples, "entities": info.entities, "aliases": info.aliases, "names": info.names}
    sizes |= {f"dropped: {reason.replace('_', ' ')}": count for reason, count in info.dropped.items()}
    sizes["bytes on disk"] = sum(file["bytes"] for file in info.files.values())
    yield f"Built from {console.listed([source['name'] for source in info.sources])} with --kg-filter {info.filter}\n"
    yield console.table([name, f"{count:,}"] for name, count in sizes.items())
    predicates, entities = Counter[str](), Counter[str]()
    for subjects, used, _ in _all_triples(store):
        predicates.update({item["values"]: item["counts"] for item in pc.value_counts(used).to_pylist()})
        counted = pc.value_counts(subjects)  # An entity's facts are all in one record.
        largest = counted.take(np.argsort(-counted.field("counts").to_numpy(), kind="stable")[:_TOP])
        entities.update({item["values"]: item["counts"] for item in largest.to_pylist()})
    for title, counts in ((f"Commonest of {len(predicates):,} predicates", predicates), ("Largest entities", entities)):
        yield f"\n{title}"
        yield from (f"{count:>11,}  {console.shorten(name)}" for name, count in counts.most_common(_TOP))


def lookup(store: Store, name: str, most: int) -> Iterator[str]:
    """The facts of every entity that answers to `name`, whatever its sense."""
    numbers = store.numbers(names_of(pa.array([name.strip().encode(errors="replace")], pa.string())))
    if numbers[0] < 0:
        raise CagbertError(f"{name} is not a name in {store.folder}.")
    facts = Fetcher(store).fetch(numbers)
    count, previous = int(facts.offsets[-1]), None
    for subject, predicate, object_ in zip(
        *(part.to_pylist() for part in facts.triples(np.arange(min(count, most)))), strict=True
    ):
        if subject != previous:
            yield (previous := subject)
        yield f"  {predicate}: {console.shorten(object_, 200)}"
    yield f"{count:,} facts" + ("; --show lists more" if count > most else "")


def pointing_at(store: Store, name: str, most: int) -> Iterator[str]:
    """The facts whose object is `name`, whatever its case, script or sense."""

    def folded(cells: pa.Array) -> pa.Array:
        return decode(names_of(cells)).folded().to_binary()

    wanted, count = folded(pa.array([name.strip().encode(errors="replace")], pa.string()))[0], 0
    for triples in _all_triples(store):
        found = pa.table(triples, names=["subject", "predicate", "object"]).filter(pc.equal(folded(triples[2]), wanted))
        yield from (
            "{subject}  {predicate}: {object}".format(**row) for row in found[: max(most - count, 0)].to_pylist()
        )
        count += len(found)
    if not count:
        raise CagbertError(f"{name} is the object of no fact in {store.folder}.")
    yield f"{count:,} facts" + ("; --show lists more" if count > most else "")


def _all_triples(store: Store) -> Iterator[tuple[pa.Array, pa.Array, pa.Array]]:
    for first in range(0, store.info.names, _NAMES_AT_ONCE):
        facts = store.facts(np.arange(first, min(first + _NAMES_AT_ONCE, store.info.names)))
        yield facts.triples(np.flatnonzero(~facts.is_pointer()))


def _open(folder: Path) -> Store:
    if not (folder / INFO_FILE).is_file():
        advice = f"Build one with {console.command('load-kg')}."
        raise InputError(f"{folder} holds no store ({INFO_FILE} is missing).\n{advice}")
    info = parse_info(str(folder), (folder / INFO_FILE).read_bytes())
    return Store(folder / info.data_folder, info).verified()


if __name__ == "__main__":
    sys.exit(main())
