"""Look inside a store on a local disk."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import CagbertError, InputError
from kg.fetching import Fetcher
from kg.filters import names_of
from kg.ragged import Array
from kg.records import ID, Facts
from kg.spelling import normal_forms
from kg.store import INFO_FILE, Store, parse_info
from pipeline.support import cli, console

_TOP, _NAMES_AT_ONCE = 10, 100_000
_ID_PREFIX = "^.*[:/#]"  # As in MESH:D003920, or in an address.


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("kg", __doc__, "lookup --store stores/general 李白")
    parser.add_argument(
        "action", choices=("stats", "lookup"), help="what the store holds, or one entry's ids and facts"
    )
    parser.add_argument("--store", required=True, type=Path, metavar="DIR")
    parser.add_argument("--show", type=int, default=50, metavar="N", help="facts to list (default: 50)")
    parser.add_argument(
        "--object", action="store_true", help="list the facts that point at the name, from all the graph"
    )
    parser.usage = "%(prog)s stats --store DIR\n       %(prog)s lookup --store DIR [--object] NAME|ID [--show N]"
    arguments, rest = parser.parse_own(argv)
    names = [word for word in rest if not word.startswith("--")][: arguments.action == "lookup"]
    parser.refuse([word for word in rest if word not in names])
    if arguments.action == "lookup" and not names:
        parser.error("lookup needs a name or an id.")
    store = _open(arguments.store)
    find = pointing_at if arguments.object else lookup
    print(console.printable("\n".join(find(store, names[0], max(arguments.show, 1)) if names else stats(store))))


def stats(store: Store) -> Iterator[str]:
    info = store.info
    sizes = {"triples": info.triples, "entities": info.entities, "aliases": info.aliases, "names": info.names}
    sizes |= {"ids": info.ids} if info.ids else {}
    sizes |= {f"dropped: {reason.replace('_', ' ')}": count for reason, count in info.dropped.items()}
    sizes["bytes on disk"] = sum(file["bytes"] for file in info.files.values())
    yield f"Built from {console.listed([source['name'] for source in info.sources])} with --kg-filter {info.filter}\n"
    yield console.table([name, f"{count:,}"] for name, count in sizes.items())
    predicates, entities = Counter[str](), Counter[str]()
    for subjects, used, _ in _all_rows(store, Facts.is_fact):
        predicates.update({item["values"]: item["counts"] for item in pc.value_counts(used).to_pylist()})
        counted = pc.value_counts(subjects)  # An entity's facts are all in one record.
        largest = counted.take(np.argsort(-counted.field("counts").to_numpy(), kind="stable")[:_TOP])
        entities.update({item["values"]: item["counts"] for item in largest.to_pylist()})
    for title, counts in ((f"Commonest of {len(predicates):,} predicates", predicates), ("Largest entities", entities)):
        yield f"\n{title}"
        yield from (f"{count:>11,}  {console.shorten(name)}" for name, count in counts.most_common(_TOP))


def lookup(store: Store, name: str, most: int) -> Iterator[str]:
    """The ids and facts of every entity that answers to `name`, whatever its sense; else of those with that id."""
    numbers, entities = store.numbers(names_of(_as_array(name))), None
    if numbers[0] < 0:
        if not (entities := _entities_with_id(store, name)):
            raise CagbertError(f"{name} is not a name{' or an id' * bool(store.info.ids)} in {store.folder}.")
        numbers = np.unique(store.numbers(names_of(pa.array(entities))))
    facts = Fetcher(store, follow=not entities, with_ids=True).fetch(numbers)
    if entities:  # Their namesakes have other ids.
        subjects = facts.cells.take(facts.subject_cell)
        facts = facts.only(pc.is_in(subjects, pa.array(entities)).to_numpy(zero_copy_only=False))
    is_id = facts.is_id()
    lines: dict[str, list[str]] = {}
    shown = np.append(np.flatnonzero(is_id)[:most], np.flatnonzero(~is_id)[:most])
    for subject, predicate, object_ in zip(*(part.to_pylist() for part in facts.triples(shown)), strict=True):
        line = f"  id {object_}" if predicate == ID else f"  {predicate}: {console.shorten(object_, 200)}"
        lines.setdefault(subject, []).append(line)
    for subject, described in lines.items():
        yield from (subject, *described)
    yield f"{np.count_nonzero(~is_id):,} facts" + ("; --show lists more" if len(shown) < len(is_id) else "")


def pointing_at(store: Store, name: str, most: int) -> Iterator[str]:
    """The facts whose object is `name`, whatever its spelling or sense."""

    wanted, count = normal_forms(names_of(_as_array(name)))[0], 0
    for triples in _all_rows(store, Facts.is_fact):
        points_at_it = pc.equal(normal_forms(names_of(triples[2])), wanted)
        found = pa.table(triples, names=["subject", "predicate", "object"]).filter(points_at_it)
        yield from (
            "{subject}  {predicate}: {object}".format(**row) for row in found[: max(most - count, 0)].to_pylist()
        )
        count += len(found)
    if not count:
        raise CagbertError(f"{name} is the object of no fact in {store.folder}.")
    yield f"{count:,} facts" + ("; --show lists more" if count > most else "")


def _entities_with_id(store: Store, wanted: str) -> list[str]:
    """Those whose id is spelt just so. If there are none, case and a prefix that only one side has are ignored."""
    exact, similar = list[str](), list[str]()
    wanted = _as_array(wanted)[0].as_py()
    for entities, _, ids in _all_rows(store, Facts.is_id) if store.info.ids else ():
        exact += entities.filter(pc.equal(ids, wanted)).to_pylist()
        ids = pc.utf8_lower(ids)
        has_prefix = pc.equal(pc.replace_substring_regex(ids, _ID_PREFIX, ""), wanted.lower())
        lacks_prefix = pc.is_in(ids, pa.array([wanted.lower(), re.sub(_ID_PREFIX, "", wanted.lower())]))
        similar += entities.filter(pc.or_(has_prefix, lacks_prefix)).to_pylist()
    return exact or similar


def _all_rows(store: Store, wanted: Callable[[Facts], Array]) -> Iterator[tuple[pa.Array, pa.Array, pa.Array]]:
    for first in range(0, store.info.names, _NAMES_AT_ONCE):
        facts = store.facts(np.arange(first, min(first + _NAMES_AT_ONCE, store.info.names)))
        yield facts.triples(np.flatnonzero(wanted(facts)))


def _as_array(argument: str) -> pa.Array:
    return pa.array([argument.strip().encode(errors="replace")], pa.string())


def _open(folder: Path) -> Store:
    if not (folder / INFO_FILE).is_file():
        advice = f"Build one with {console.command('load-kg')}."
        raise InputError(f"{folder} holds no store ({INFO_FILE} is missing).\n{advice}")
    info = parse_info(str(folder), (folder / INFO_FILE).read_bytes())
    return Store(folder / info.data_folder, info).verified()
