"""Ranking data that isn't a row for each pair: a question with its right and wrong answers, or judgements by id."""

import re
from collections.abc import Iterator

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets import columns, values
from pipeline.readers.datasets.labels import YES_OR_NO
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.headers import NUMBER, plain_name
from pipeline.readers.tables import GatheredRecord, Table, open_table
from pipeline.settings import RIGHT, WRONG, ReadSettings

# The names that sentence-transformers, BGE, DPR and Tevatron use.
_NAMES_OF_ROLE = {
    "text_a": re.compile("anchor|query|question|sentence|text|问题"),
    "positive": re.compile(r"pos(itives?)?(ctxs|passages)?\d*|正例"),
    "negative": re.compile(r"(hard)?neg(atives?)?(ctxs|passages)?\d*|负例"),
}
_LABEL_OF_ROLE = {"positive": RIGHT, "negative": WRONG}
_JUDGEMENT_NAMES = ["queryid", "corpusid", "score"]


def _roles(sample: Sample) -> dict[int, str]:
    if sample.settings.columns:
        return columns.given_roles(sample)
    names = list(enumerate(map(plain_name, sample.names)))
    return {at: role for at, name in names for role, pattern in _NAMES_OF_ROLE.items() if pattern.fullmatch(name)}


def has_answers(sample: Sample) -> bool:
    """Whether it has a column of right answers. One called `positive` may also hold a yes or a no."""
    if sample.settings.columns:
        return bool(re.search(r"(^|,)\s*positive\b", sample.settings.columns))
    roles = _roles(sample)
    answers = [cell for at, role in roles.items() if role == "positive" for cell in sample.values[at]]
    are_values = all(NUMBER.fullmatch(cell) or cell.lower() in YES_OR_NO for cell in answers)
    return "text_a" in roles.values() and not are_values


def read_answers(sample: Sample) -> Table:
    roles = _roles(sample)
    question_at = next((at for at, role in roles.items() if role == "text_a"), None)
    if question_at is None or "positive" not in roles.values():
        raise InputError(
            f"{sample.table.path} needs a question and its right answer, among {sample.width} columns.\n"
            "Give each its role, as in --columns text,positive,negative"
        )
    labels = {at: _LABEL_OF_ROLE[role] for at, role in roles.items() if role in _LABEL_OF_ROLE}

    def rows() -> Iterator[GatheredRecord]:
        for line, cells, fault in sample.records():
            if fault or any(cells[sample.width :]):
                yield line, cells, fault or f"more than {sample.width} cells"
                continue
            pairs = [[cells[question_at], text, label] for at, label in labels.items() for text in _texts_in(cells[at])]
            if not pairs:
                yield line, cells, "no answer"
            yield from ((line, pair, "") for pair in pairs)

    return sample.table.gathered("a row for each answer", ("text_a", "text_b", "label"), rows)


def _texts_in(cell: str) -> list[str]:
    """A cell's one text, or those that it lists. A passage may be an object with a `title` and a `text`."""
    parsed = values.parse(cell)
    if parsed is None:
        return [cell] if cell.strip() else []
    texts = []
    for item in parsed if isinstance(parsed, list) else [parsed]:
        if isinstance(item, dict):
            item = _titled(item.get("title"), item.get("text"))
        texts.append(str(item).encode(errors="replace").decode())
    return texts


def _titled(title: object, text: object) -> str:
    return " ".join(str(part) for part in (title, text) if part)


def are_judgements(sample: Sample) -> bool:
    """Whether it is one of BEIR's qrels, in its folder."""
    return list(map(plain_name, sample.names)) == _JUDGEMENT_NAMES and len(paths.files_of(sample.table.path)) == 3


def read_judgements(sample: Sample) -> Table:
    """A row for each judgement, with its texts. Any score above 0 is right."""
    if not are_judgements(sample):
        raise InputError(f"{sample.table.path} is not in a folder qrels, beside queries.jsonl and corpus.jsonl.")
    _, *text_files = paths.files_of(sample.table.path)

    def rows() -> Iterator[GatheredRecord]:
        judged = list(sample.records())
        queries, corpus = (
            _texts_by_id(path, {cells[at] for _, cells, fault in judged if not fault}, sample.settings)
            for at, path in enumerate(text_files)
        )
        for line, cells, fault in judged:
            if fault or cells[0] not in queries or cells[1] not in corpus or not NUMBER.fullmatch(cells[2]):
                yield line, cells, fault or "an id that has no text, or a score that is no number"
            else:
                label = RIGHT if float(cells[2]) > 0 else WRONG
                yield line, [cells[0], queries[cells[0]], corpus[cells[1]], label], ""

    return sample.table.gathered("with the texts of its ids", ("qid", "text_a", "text_b", "label"), rows)


def _texts_by_id(path: str, wanted: set[str], settings: ReadSettings) -> dict[str, str]:
    table = open_table(path, ReadSettings(encoding=settings.encoding), columns.is_known_name, 2)
    rows = (dict(zip(map(plain_name, table.names), cells, strict=False)) for _, cells, _ in table.records())
    return {row["id"]: _titled(row.get("title"), row.get("text")) for row in rows if row.get("id") in wanted}
