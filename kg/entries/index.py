"""All that linking needs of a whole store, which takes a pass over its records to find."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from kg import marking
from kg.entries.nearest import NameVectors
from kg.entries.wording import each_with_digits
from kg.filters import names_of
from kg.ragged import Array
from kg.store import Store
from kg.text import hash_slices, value_buffers

VERSION = 2  # Raise it when the grams change, or what an index keeps.
_NAMES_AT_ONCE = 1 << 14
# After any URL's path, an id may have a prefix, as in MESH:D003920 or HP_0001250. The third group is the rest.
_ID = r"^(?:.*[/#])?(?:([A-Za-z][\w.]*):|([A-Za-z]+)_)?(.*)$"


class Index:
    """A store's names, searchable by their grams and by their entities' ids.

    `names` are in the store's order. `entity` has each name's own number, but for an alias that of its first entity.
    An id with the hash `id_hashes[i]` is in the record of the name `id_names[i]`. The hashes ascend.
    """

    def __init__(self, names: NameVectors, entity: Array, id_hashes: Array, id_names: Array) -> None:
        self.names = names
        self.entity = entity
        self.names_of_entity = np.bincount(entity)
        self._id_hashes = id_hashes
        self._id_names = id_names

    @staticmethod
    def build(store: Store) -> "Index":
        count = store.info.names
        entity = np.arange(count, dtype=np.int32)
        id_hashes = []
        id_names = []

        def read_spellings() -> Iterator[pa.Array]:
            """Give the names a batch at a time, and note their ids and entities on the way."""
            # With `disable=None`, the bar is shown only on a terminal.
            with tqdm(desc="Indexing the graph's names", total=count, unit="name", disable=None, leave=False) as bar:
                for start in range(0, count, _NAMES_AT_ONCE):
                    numbers = np.arange(start, min(start + _NAMES_AT_ONCE, count), dtype=np.int64)
                    facts = store.facts(numbers)
                    owners = facts.owners()

                    id_rows = np.flatnonzero(facts.is_id())
                    _, _, ids = facts.triples(id_rows)
                    id_hashes.append(_hash_ids(ids))
                    id_names.append(numbers[owners[id_rows]])

                    aliases = np.flatnonzero(np.bincount(owners, ~facts.is_pointer()) == 0)
                    first_entities = facts.subjects(facts.offsets[aliases])
                    targets = store.numbers(names_of(first_entities))
                    is_stored = targets >= 0
                    entity[numbers[aliases[is_stored]]] = targets[is_stored]

                    yield each_with_digits(marking.spellings(facts))
                    bar.update(len(numbers))

        names = NameVectors.from_batches(read_spellings())
        hashes = np.concatenate(id_hashes)
        order = np.argsort(hashes, kind="stable")
        return Index(names, entity, hashes[order], np.concatenate(id_names)[order])

    @staticmethod
    def load(path: Path) -> "Index":
        """Read what `save` wrote. The file is a zip archive, so this checks each array's checksum."""
        with np.load(path) as arrays:
            names = NameVectors(arrays["grams"], arrays["offsets"])
            return Index(names, arrays["entity"], arrays["id_hashes"], arrays["id_names"])

    def save(self, file: IO[bytes]) -> None:
        np.savez(
            file,
            grams=self.names.grams,
            offsets=self.names.offsets,
            entity=self.entity,
            id_hashes=self._id_hashes,
            id_names=self._id_names,
            allow_pickle=False,
        )

    def names_with(self, ids: list[str]) -> list[list[int]]:
        """For each id, the names whose entities may have it."""
        hashes = _hash_ids(pa.array(ids, pa.string()))
        starts = np.searchsorted(self._id_hashes, hashes, "left").tolist()
        ends = np.searchsorted(self._id_hashes, hashes, "right").tolist()
        return [self._id_names[start:end].tolist() for start, end in zip(starts, ends, strict=True)]


def same_id(one: str, other: str) -> bool:
    """`D003920`, `MESH:D003920` and a URL that ends in it are the same. `OMIM:100` and `DOID:100` are not."""
    prefix, rest = _split_id(one)
    other_prefix, other_rest = _split_id(other)
    return rest == other_rest and (prefix == other_prefix or not prefix or not other_prefix)


def vocabulary_of(id_: str) -> str:
    """`mesh` for MESH:D003920. It is empty for an id that has no prefix."""
    prefix, _ = _split_id(id_)
    return prefix


def _split_id(id_: str) -> tuple[str, str]:
    """The id's prefix, which may be empty, and the rest; both in small letters."""
    match = re.match(_ID, id_.lower(), re.DOTALL)
    assert match
    return match[1] or match[2] or "", match[3]


def _hash_ids(ids: pa.Array) -> Array:
    """Hash each id without its prefix, so that those which may be the same have one hash."""
    rests = pc.replace_substring_regex(pc.utf8_lower(ids), _ID, r"\3")
    return hash_slices(*value_buffers(rests))
