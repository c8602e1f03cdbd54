"""Reading a pool of questions and answers, and queries that are labelled with their entries."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.formats.syntax import to_columns
from pipeline.readers.headers import IDS, IGNORED, find_header, parse_roles, plain_name
from pipeline.readers.tables import open_table
from pipeline.settings import ReadSettings
from pipeline.support import console
from training.inference.loaded import CONFIDENCE

MOST_ROWS = 2_000_000
MOST_BYTES = 256 << 20

# The known names of each role, the best first.
_NAMES = {
    "id": (*IDS, "faqid", "entryid", "answerid", "docid", "intent", "label"),
    "query": ("query", "utterance", "用户问", "相似问"),
    "question": ("question", "questions", "q", "问题", "标准问", "标准问题", "问", "title", "标题"),
    "answer": ("answer", "answers", "a", "reply", "response", "答案", "回答", "回复", "答", "text", "content", "内容"),
}
_KEYS_OF_A_HIT = ("id", "score", CONFIDENCE, "query", "rank")
_PIECE_BYTES = 4 << 20


class Wordings(NamedTuple):
    """The pool's questions, or its answers, and the number of each one's entry."""

    texts: list[str]
    entries: list[int]


class Pool(NamedTuple):
    """`table` has a row for each entry: its `id`, and the first value that its rows have in each other column."""

    table: pa.Table
    questions: Wordings
    answers: Wordings


class Query(NamedTuple):
    text: str
    right: tuple[int, ...]  # The numbers of its entries.


class _Row(NamedTuple):
    place: str
    by_role: dict[str, str]
    by_name: dict[str, str]  # All its cells but the id.


def read_pool(paths: Sequence[str], settings: ReadSettings) -> Pool:
    """Rows with one id are one entry. In a file with no ids, so are rows with one answer, and entries count from 1."""
    numbers: dict[tuple[str, str], int] = {}
    ids: list[str] = []
    columns: dict[str, dict[int, str]] = {}
    wordings = {"question": Wordings([], []), "answer": Wordings([], [])}
    size = 0
    blank = []
    for count, row in enumerate(_rows(paths, settings, is_pool=True), 1):
        texts = {role: row.by_role[role] for role in wordings if row.by_role.get(role)}
        if not texts:
            blank.append(row.place)
            continue
        if row.by_role.get("id") == "":
            raise InputError(f"{row.place}: the id is blank.\nGive every row an id, or leave the column out.")
        size += sum(len(text.encode()) for text in texts.values())
        if count > MOST_ROWS or size > MOST_BYTES:
            raise InputError(
                f"{row.place}: the pool is over the limit of {MOST_ROWS:,} rows and {MOST_BYTES >> 20} MB of text.\n"
                "Divide it among several indexes."
            )
        key = next((role, row.by_role[role]) for role in ("id", "answer", "question") if row.by_role.get(role))
        entry = numbers.setdefault(key, len(numbers))
        if entry == len(ids):
            ids.append(row.by_role.get("id", str(entry + 1)))
        for role, text in texts.items():
            wordings[role].texts.append(text)
            wordings[role].entries.append(entry)
        for name, cell in row.by_name.items():
            values = columns.setdefault(name, {})
            if cell:
                values.setdefault(entry, cell)

    if not ids:
        raise InputError(f"{console.listed_paths(paths)} has no question and no answer.\nAdd rows to the pool.")
    if len(set(ids)) < len(ids):
        raise InputError(f"Only some of {console.listed_paths(paths)} have ids.\nGive all of them an id column.")
    if blank:
        console.warn(f"{len(blank):,} rows have no question and no answer, and are left out. The first is {blank[0]}.")
    table = {"id": ids}
    for name, values in columns.items():
        while name in table or name in _KEYS_OF_A_HIT:
            name = f"pool_{name}"
        table[name] = [values.get(entry, "") for entry in range(len(ids))]
    return Pool(pa.table(table), wordings["question"], wordings["answer"])


def read_queries(paths: Sequence[str], settings: ReadSettings, pool: Pool) -> list[Query]:
    """Each distinct query. Its entry is named by an id, or else by its answer or its question, as the pool has it."""
    ids = pool.table["id"].to_pylist()
    known = {"id": Wordings(ids, list(range(len(ids)))), "answer": pool.answers, "question": pool.questions}
    entries_by_role: dict[str, dict[str, list[int]]] = {}
    right: dict[str, dict[int, None]] = {}
    for row in _rows(paths, settings, is_pool=False):
        cells = dict(row.by_role)
        text = cells.pop("query" if "query" in cells else "question")
        role = next(role for role in known if role in cells)
        if role not in entries_by_role:
            entries_by_role[role] = _entries_by_text(known[role])
        entries = entries_by_role[role].get(" ".join(cells[role].split()))
        if not text:
            raise InputError(f"{row.place}: the query is blank.\nFill it in, or delete the row.")
        if not entries:
            raise InputError(
                f"{row.place}: the pool has no entry with the {role} {console.shorten(cells[role])!r}.\n"
                "Correct it, add that entry to the pool, or delete the row."
            )
        right.setdefault(text, {}).update(dict.fromkeys(entries))
    if paths and not right:
        raise InputError(f"{console.listed_paths(paths)} has a header but no rows.\nAdd rows, or leave the file out.")
    return [Query(text, tuple(entries)) for text, entries in right.items()]


def _entries_by_text(wordings: Wordings) -> dict[str, list[int]]:
    by_text: dict[str, list[int]] = {}
    for text, entry in zip(*wordings, strict=True):
        by_text.setdefault(" ".join(text.split()), []).append(entry)
    return by_text


def _rows(paths: Sequence[str], settings: ReadSettings, is_pool: bool) -> Iterator[_Row]:
    """The rows below each file's header. One that can't be read is refused."""
    given = _given_names(settings.columns)

    def is_name(cell: str) -> bool:
        return plain_name(cell) in given.values() or any(plain_name(cell) in names for names in _NAMES.values())

    for path in paths:
        table = open_table(path, settings, is_name, 2)
        header = find_header(table, lambda cells: any(map(is_name, cells)))
        header_line = header.line if header else 0
        names = header.cells if header else []
        if settings.columns and not given:
            roles = parse_roles("--columns", settings.columns, {role: role for role in _NAMES})
            names = names or [role.replace(IGNORED, f"column {at + 1}") for at, role in enumerate(roles)]
            places = {role: at for at, role in enumerate(roles[: len(names)]) if role != IGNORED}
        else:
            places = _places_by_name(path, names, given)
        if is_pool and "question" not in places and "query" in places:
            places["question"] = places.pop("query")
        _check_roles(path, names, set(places), is_pool)

        for piece in table.pieces(_PIECE_BYTES):
            records = piece.syntax.parse(piece.data, path, piece.first_line)
            rows = to_columns(records.only(records.lines > header_line), len(names), range(len(names)))
            rejected = [row for row in rows.rejected if row.line > header_line]
            if rejected:
                raise InputError(f"{path}, {rejected[0].describe()}\nMend the row, or see --separator and --quoting.")
            for line, *cells in zip(rows.lines.tolist(), *(column.to_pylist() for column in rows.columns), strict=True):
                by_role = {role: cells[at].strip() for role, at in places.items()}
                others = [(names[at], cell) for at, cell in enumerate(cells) if at != places.get("id") and names[at]]
                yield _Row(f"{path}, line {line}", by_role, dict(others))


def _given_names(columns: str | None) -> dict[str, str]:
    """The plain name for each role in `--columns id=code,answer=body`. It is empty if the flag goes by position."""
    if "=" not in (columns or ""):
        return {}
    parts = [part.partition("=") for part in (columns or "").split(",")]
    roles = parse_roles("--columns", ",".join(role for role, _, _ in parts), {role: role for role in _NAMES})
    return {role: plain_name(name) for role, (_, _, name) in zip(roles, parts, strict=True)}


def _places_by_name(path: str, names: list[str], given: dict[str, str]) -> dict[str, int]:
    plain_names = list(map(plain_name, names))
    for name in given.values():
        if name not in plain_names:
            raise InputError(f"{path} has no column {name} (found: {console.listed(names)}).\nCheck --columns.")
    places = {role: plain_names.index(name) for role, name in given.items() if role != IGNORED}
    for role, known in _NAMES.items():
        found = [name for name in known if name in plain_names and name not in given.values()]
        if found and role not in places:
            places[role] = plain_names.index(found[0])
    return places


def _check_roles(path: str, names: list[str], roles: set[str], is_pool: bool) -> None:
    found = f"found: {console.listed(names)}" if names else "it has no header"
    if is_pool and not roles & {"question", "answer"}:
        raise InputError(
            f"{path} has no column question or answer ({found}).\n"
            "Name its columns so, or give each its role, for example: --columns id,question,answer"
        )
    if not is_pool and (len(roles) < 2 or not roles & {"query", "question"}):
        raise InputError(
            f"{path} needs the columns query and id, or question and answer ({found}).\nGive it a header with those."
        )
