"""Adding up entities. Memory grows with the entries and the new names; the documents' counts are kept on disk."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kg.text import folded
from pipeline.readers.graphs.new_names import BETWEEN_SPELLINGS
from pipeline.results import Rows
from training.counting.reading import Tagged
from training.inference.loaded import CONFIDENCE

ENTRY_COLUMNS = ("name", "ids", "type", "mentions", "documents")
DOCUMENT_COLUMNS = ("document", "name", "ids", "type", "mentions", "file", "line")
NEW_NAME_COLUMNS = (
    *("name", "type", "same_as", "nearest", "nearest_score", "mentions", "documents", "confidence"),
    *("other_spellings", "example", "file", "line"),
)
_CONTEXT = 60  # Characters on each side of an example's entity.
_MOST_SPELLINGS = 20
_SENSE = re.compile(r"\s*[(（\[][^()（）]*[)）\]]$")


class Example(NamedTuple):
    before: str
    words: str
    after: str
    file: str
    line: int


@dataclass
class _Counted:
    """An entry or a new name, with the mention that the tagger was surest of."""

    number: int
    types: Counter[str] = field(default_factory=Counter)
    spellings: Counter[str] = field(default_factory=Counter)
    confidence_sum: float = 0
    best_confidence: float = -1
    example: Example | None = None
    nearest: dict[str, Any] | None = None

    @property
    def mentions(self) -> int:
        return self.types.total()

    @property
    def type(self) -> str:
        return self.types.most_common(1)[0][0]

    def add(self, row: Tagged, entity: dict[str, Any], confidence: float) -> None:
        self.types[entity["type"]] += 1
        self.confidence_sum += confidence
        if entity["text"] in self.spellings or len(self.spellings) < _MOST_SPELLINGS:
            self.spellings[entity["text"]] += 1
        if confidence > self.best_confidence:
            self.best_confidence = confidence
            self.nearest = entity.get("entry") or entity.get("nearest")
            before = row.text[max(entity["start"] - _CONTEXT, 0) : entity["start"]]
            if entity["start"] > _CONTEXT:
                before = f"…{before}"
            after = row.text[entity["end"] : entity["end"] + _CONTEXT]
            if entity["end"] + _CONTEXT < len(row.text):
                after += "…"
            before, after = (re.sub(r"\s+", " ", part) for part in (before, after))
            self.example = Example(before, entity["text"], after, row.file, row.line)


class Tally:
    """The counts of some rows. `database` is an empty one, on disk."""

    def __init__(self, database: sqlite3.Connection, rows: Iterable[Tagged], min_confidence: float) -> None:
        self._database = database
        self._entries: dict[tuple[str, str], _Counted] = {}  # By name and ids.
        self._new: dict[str, _Counted] = {}  # By what their spellings share.
        self.rows = 0
        self.mentions = 0
        self.left_out = 0
        database.execute("CREATE TABLE found (document TEXT, file TEXT, line INTEGER, counted INTEGER)")
        database.executemany("INSERT INTO found VALUES (?, ?, ?, ?)", self._found_in(rows, min_confidence))
        pairs = "SELECT DISTINCT counted, file, document FROM found"
        self._documents = dict(database.execute(f"SELECT counted, COUNT(*) FROM ({pairs}) GROUP BY counted"))
        self.documents: int = self._documents.get(-1, 0)

    def entries(self) -> Rows:
        """The commonest first."""
        rows = []
        for (name, ids), counted in sorted(self._entries.items(), key=lambda item: (-item[1].mentions, item[0])):
            cells = (name, ids, counted.type, counted.mentions, self._documents[counted.number])
            rows.append(dict(zip(ENTRY_COLUMNS, cells, strict=True)))
        return rows

    def example_of(self, entry: dict[str, Any]) -> Example | None:
        return self._entries[entry["name"], entry["ids"]].example

    def by_document(self) -> Iterator[tuple[Any, ...]]:
        """The cells of `DOCUMENT_COLUMNS`, in the order in which the entries first occur."""
        entries = {counted.number: (*key, counted.type) for key, counted in self._entries.items()}
        query = "SELECT document, counted, COUNT(*), file, MIN(line) FROM found GROUP BY file, document, counted"
        for document, number, *others in self._database.execute(f"{query} ORDER BY MIN(rowid)"):
            if number in entries:
                yield document, *entries[number], *others

    def new_names(self) -> Rows:
        """The likeliest and commonest first: by how many of their mentions are expected to be right."""
        rows = []
        for counted in sorted(self._new.values(), key=lambda counted: -counted.confidence_sum):
            name, *others = (spelling for spelling, _ in counted.spellings.most_common())
            nearest = counted.nearest or {"name": "", "score": None}
            assert counted.example
            before, words, after, file, line = counted.example
            cells = (
                *(name, counted.type, "", nearest["name"], nearest["score"] and float(nearest["score"])),
                *(counted.mentions, self._documents[counted.number]),
                round(counted.confidence_sum / counted.mentions, 3),
                *(BETWEEN_SPELLINGS.join(others), before + words + after, file, line),
            )
            rows.append(dict(zip(NEW_NAME_COLUMNS, cells, strict=True)))
        return rows

    def _found_in(self, rows: Iterable[Tagged], min_confidence: float) -> Iterator[tuple[str, str, int, int]]:
        """A row of the database for each mention, and one with the number -1 for each row, so that all are counted."""
        for row in rows:
            self.rows += 1
            yield row.document, row.file, row.line, -1
            for entity in row.entities:
                confidence = float(entity.get(CONFIDENCE) or entity["score"])
                if confidence < min_confidence:
                    self.left_out += 1
                    continue
                self.mentions += 1
                for counted in self._counted_as(entity):
                    counted.add(row, entity, confidence)
                    yield row.document, row.file, row.line, counted.number

    def _counted_as(self, entity: dict[str, Any]) -> Iterator[_Counted]:
        """An entity that only nearly spells its entry's name counts for that entry, and is a new name too."""
        entry = entity.get("entry")
        if entry:
            yield self._of(self._entries, (entry["name"], "|".join(entry["ids"])))
        if entry and float(entry["score"]) == 1:
            return
        key = _key_of(entity["text"])
        nearest = entry or entity.get("nearest")
        is_namesake = nearest and _SENSE.sub("", nearest["name"]) == entity["text"]
        if len(key) > 1 and not key.isdecimal() and not is_namesake:  # No graph takes a shorter name, or a number.
            yield self._of(self._new, key)

    def _of(self, table: dict[Any, _Counted], key: object) -> _Counted:
        if key not in table:
            table[key] = _Counted(len(self._entries) + len(self._new))
        return table[key]


def _key_of(spelling: str) -> str:
    """What spellings share that differ only in case, script, punctuation or a plural's s."""
    singular = re.sub(r"(?<=[^\Wsiu]{2})s$", "", spelling)
    return "".join(filter(str.isalnum, folded(singular)))
