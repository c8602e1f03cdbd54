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

_TOP = 10
_NAMES_AT_ONCE = 100_000
_ID_PREFIX = "^.*[:/#]"  # As in MESH:D003920, or in an address.


@cli.command
def main(argv: list[str]) -> None:
    parser = _parser()
    # The name is no argument of the parser's, since argparse can't take an optional one that follows a flag.
    arguments, rest = parser.parse_own(argv)
    name = None
    if arguments.action == "lookup":
        name = next((word for word in rest if not word.startswith("--")), None)
    parser.refuse([word for word in rest if word != name])
    if arguments.action == "lookup" and name is None:
        parser.error("lookup needs a name or an id.")
    store = _open_store(arguments.store)
    most = max(arguments.show, 1)
    if name is None:
        lines = _stats(store)
    elif arguments.object:
        lines = _facts_with_object(store, name, most)
    else:
        lines = _lookup(store, name, most)
    print(console.printable("\n".join(lines)))


def _parser() -> cli.Parser:
    parser = cli.Parser("kg", __doc__, "lookup --store stores/general 李白")
    parser.usage = "%(prog)s stats --store DIR\n       %(prog)s lookup --store DIR [--object] NAME|ID [--show N]"
    about_action = "With stats, show what the store holds. With lookup and a name or an id, show its ids and facts."
    parser.add_argument("action", choices=("stats", "lookup"), help=about_action)
    parser.add_argument("--store", required=True, type=Path, metavar="DIR", help="Look inside this store.")
    about_show = "With lookup, list at most this many facts. (default: 50)"
    parser.add_argument("--show", type=int, default=50, metavar="N", help=about_show)
    about_object = "With lookup, list the facts whose object is the name, from all the graph."
    parser.add_argument("--object", action="store_true", help=about_object)
    return parser


def _open_store(folder: Path) -> Store:
    if not (folder / INFO_FILE).is_file():
        advice = f"Build one with {console.command('load-kg')}."
        raise InputError(f"{folder} holds no store ({INFO_FILE} is missing).\n{advice}")
    info = parse_info(str(folder), (folder / INFO_FILE).read_bytes())
    return Store(folder / info.data_folder, info).verified()


def _stats(store: Store) -> Iterator[str]:
    """Lines with the store's sizes, its commonest predicates and its largest entities."""
    info = store.info
    sources = console.listed([source["name"] for source in info.sources])
    yield f"Built from {sources} with --kg-filter {info.filter}\n"
    sizes = {"triples": info.triples, "entities": info.entities, "aliases": info.aliases, "names": info.names}
    if info.ids:
        sizes["ids"] = info.ids
    for reason, count in info.dropped.items():
        sizes[f"dropped: {reason.replace('_', ' ')}"] = count
    sizes["bytes on disk"] = sum(file["bytes"] for file in info.files.values())
    yield console.table([name, f"{count:,}"] for name, count in sizes.items())

    by_predicate = Counter[str]()
    by_entity = Counter[str]()
    for subjects, predicates, _ in _scan(store, Facts.is_fact):
        by_predicate.update(_as_dict(pc.value_counts(predicates)))
        # An entity's facts are all in one record, so only each batch's largest entities can be the store's.
        counted = pc.value_counts(subjects)
        largest_first = np.argsort(-counted.field("counts").to_numpy(), kind="stable")
        by_entity.update(_as_dict(counted.take(largest_first[:_TOP])))
    yield from _ranking(f"Commonest of {len(by_predicate):,} predicates", by_predicate)
    yield from _ranking("Largest entities", by_entity)


def _as_dict(value_counts: pa.StructArray) -> dict[str, int]:
    return {item["values"]: item["counts"] for item in value_counts.to_pylist()}


def _ranking(title: str, counts: Counter[str]) -> Iterator[str]:
    yield f"\n{title}"
    for name, count in counts.most_common(_TOP):
        yield f"{count:>11,}  {console.shorten(name)}"


def _lookup(store: Store, name: str, most: int) -> Iterator[str]:
    """Lines with the ids and facts of each entity that has this name, in any sense, or else this id."""
    facts = _facts_of(store, name)
    is_id = facts.is_id()
    shown = np.append(np.flatnonzero(is_id)[:most], np.flatnonzero(~is_id)[:most])
    subjects, predicates, objects = (part.to_pylist() for part in facts.triples(shown))
    lines_by_subject: dict[str, list[str]] = {}
    for subject, predicate, object_ in zip(subjects, predicates, objects, strict=True):
        lines = lines_by_subject.setdefault(subject, [])
        if predicate == ID:
            lines.append(f"  id {object_}")
        else:
            lines.append(f"  {predicate}: {console.shorten(object_, 200)}")
    for subject, lines in lines_by_subject.items():
        yield subject
        yield from lines
    yield _total(np.count_nonzero(~is_id), is_cut=len(shown) < len(is_id))


def _facts_of(store: Store, wanted: str) -> Facts:
    """The ids and facts of the entities that have the name `wanted`, or else of those that have it as an id."""
    numbers = store.numbers(names_of(_as_array(wanted)))
    if numbers[0] >= 0:
        return Fetcher(store, follow=True, with_ids=True).fetch(numbers)
    if not store.info.ids:
        raise CagbertError(f"{wanted} is not a name in {store.folder}.")
    entities = _entities_with_id(store, wanted)
    if not entities:
        raise CagbertError(f"{wanted} is not a name or an id in {store.folder}.")
    numbers = np.unique(store.numbers(names_of(pa.array(entities))))
    facts = Fetcher(store, follow=False, with_ids=True).fetch(numbers)
    # Their namesakes are fetched with them, but have other ids.
    subjects = facts.cells.take(facts.subject_cell)
    has_the_id = pc.is_in(subjects, pa.array(entities))
    return facts.only(has_the_id.to_numpy(zero_copy_only=False))


def _entities_with_id(store: Store, wanted: str) -> list[str]:
    """The entities whose id is spelt just so. If there are none, case and a prefix on only one side are ignored."""
    wanted = _as_array(wanted)[0].as_py()
    lowered = wanted.lower()
    with_and_without_prefix = pa.array([lowered, re.sub(_ID_PREFIX, "", lowered)])
    exact: list[str] = []
    similar: list[str] = []
    for entities, _, ids in _scan(store, Facts.is_id):
        exact += entities.filter(pc.equal(ids, wanted)).to_pylist()
        lowered_ids = pc.utf8_lower(ids)
        has_extra_prefix = pc.equal(pc.replace_substring_regex(lowered_ids, _ID_PREFIX, ""), lowered)
        may_lack_prefix = pc.is_in(lowered_ids, with_and_without_prefix)
        similar += entities.filter(pc.or_(has_extra_prefix, may_lack_prefix)).to_pylist()
    return exact or similar


def _facts_with_object(store: Store, name: str, most: int) -> Iterator[str]:
    """Lines with the facts whose object is `name`, whatever its spelling or sense."""
    wanted = normal_forms(names_of(_as_array(name)))[0]
    count = 0
    for subjects, predicates, objects in _scan(store, Facts.is_fact):
        has_the_object = pc.equal(normal_forms(names_of(objects)), wanted)
        found = pa.table({"subject": subjects, "predicate": predicates, "object": objects}).filter(has_the_object)
        room = max(most - count, 0)
        for fact in found[:room].to_pylist():
            yield f"{fact['subject']}  {fact['predicate']}: {fact['object']}"
        count += len(found)
    if not count:
        raise CagbertError(f"{name} is the object of no fact in {store.folder}.")
    yield _total(count, is_cut=count > most)


def _total(facts: int | np.integer, is_cut: bool) -> str:
    if is_cut:
        return f"{facts:,} facts; --show lists more"
    return f"{facts:,} facts"


def _scan(store: Store, is_wanted: Callable[[Facts], Array]) -> Iterator[tuple[pa.Array, pa.Array, pa.Array]]:
    """The subjects, predicates and objects of all the store's wanted triples, batch by batch."""
    for first in range(0, store.info.names, _NAMES_AT_ONCE):
        end = min(first + _NAMES_AT_ONCE, store.info.names)
        facts = store.facts(np.arange(first, end))
        yield facts.triples(np.flatnonzero(is_wanted(facts)))


def _as_array(argument: str) -> pa.Array:
    """A command's argument as an array of one string. Bytes that weren't UTF-8 become question marks."""
    return pa.array([argument.strip().encode(errors="replace")], pa.string())
