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

VERSION = 2  # Of the grams, and of what is kept here.
_NAMES_AT_ONCE = 1 << 14
_ID = r"^(?:.*[/#])?(?:([A-Za-z][\w.]*):|([A-Za-z]+)_)?(.*)$"


class Index:
    """`names` are in the store's order. An alias's `entity` is the number of its first entity's own name.

    An id with the hash `id_hashes[i]` is in the record of the name `id_names[i]`. The hashes ascend.
    """

    def __init__(self, names: NameVectors, entity: Array, id_hashes: Array, id_names: Array) -> None:
        self.names, self.entity, self._id_hashes, self._id_names = names, entity, id_hashes, id_names
        self.names_of_entity = np.bincount(entity)

    @staticmethod
    def build(store: Store) -> "Index":
        entity, id_hashes, id_names = np.arange(store.info.names, dtype=np.int32), [], []

        def spellings() -> Iterator[pa.Array]:
            # With `disable=None`, the bar is shown only on a terminal.
            with tqdm(
                desc="Indexing the graph's names", total=len(entity), unit="name", disable=None, leave=False
            ) as bar:
                for start in range(0, len(entity), _NAMES_AT_ONCE):
                    numbers = entity[start : start + _NAMES_AT_ONCE].astype(np.int64)
                    facts = store.facts(numbers)
                    owners, ids = facts.owners(), np.flatnonzero(facts.is_id())
                    id_hashes.append(_hashes(facts.triples(ids)[2]))
                    id_names.append(numbers[owners[ids]])
                    aliases = np.flatnonzero(np.bincount(owners, ~facts.is_pointer()) == 0)
                    targets = store.numbers(names_of(facts.triples(facts.offsets[aliases])[0]))
                    entity[numbers[aliases[targets >= 0]]] = targets[targets >= 0]
                    yield each_with_digits(marking.spellings(facts))
                    bar.update(len(numbers))

        names = NameVectors.of(spellings())
        order = np.argsort(hashes := np.concatenate(id_hashes), kind="stable")
        return Index(names, entity, hashes[order], np.concatenate(id_names)[order])

    @staticmethod
    def load(path: Path) -> "Index":
        """The file is a zip archive, so reading it checks each array's checksum."""
        with np.load(path) as kept:
            return Index(
                NameVectors(kept["grams"], kept["offsets"]), kept["entity"], kept["id_hashes"], kept["id_names"]
            )

    def save(self, file: IO[bytes]) -> None:
        arrays = {"entity": self.entity, "id_hashes": self._id_hashes, "id_names": self._id_names}
        np.savez(file, grams=self.names.grams, offsets=self.names.offsets, allow_pickle=False, **arrays)

    def names_with(self, ids: list[str]) -> list[list[int]]:
        """For each id, the names whose entities may have it."""
        hashes = _hashes(pa.array(ids, pa.string()))
        bounds = (np.searchsorted(self._id_hashes, hashes, side).tolist() for side in ("left", "right"))
        return [self._id_names[low:high].tolist() for low, high in zip(*bounds, strict=True)]


def same_id(one: str, other: str) -> bool:
    """`D003920`, `MESH:D003920` and a URL that ends in it are the same. `OMIM:100` and `DOID:100` are not."""
    (prefix, rest), (other_prefix, other_rest) = _parts(one), _parts(other)
    return rest == other_rest and (prefix == other_prefix or not (prefix and other_prefix))


def vocabulary_of(id_: str) -> str:
    """`mesh` for MESH:D003920. It is empty for an id that has no prefix."""
    return _parts(id_)[0]


def _parts(id_: str) -> tuple[str, str]:
    match = re.match(_ID, id_.lower(), re.DOTALL)
    assert match
    return match[1] or match[2] or "", match[3]


def _hashes(ids: pa.Array) -> Array:
    return hash_slices(*value_buffers(pc.replace_substring_regex(pc.utf8_lower(ids), _ID, r"\3")))
