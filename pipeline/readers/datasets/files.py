"""Opening a dataset's files, and finding what they hold.

What a label of `[]` means in doccano and brat, which write it for no entity, and for a text not yet read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.datasets import columns, guessing, labels, ner_tags, spans, standoff, values
from pipeline.readers.datasets.labels import LabelRules
from pipeline.readers.datasets.layouts import LAYOUTS, UNREAD, NamedLayout
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.unread import refuse
from pipeline.readers.headers import IGNORED, plain_name
from pipeline.readers.layouts import choose
from pipeline.readers.paths import is_brat
from pipeline.readers.tables import Table, open_table
from pipeline.settings import SPAN_OFFSETS, TASKS, ReadSettings
from pipeline.storage import fs
from pipeline.support import console

_PIECE_BYTES = 1 << 20


def meaning_of_empty_lists(table: Table, layout: Layout) -> str:
    """As --empty-lists has it. Where only the last rows are empty, the annotator has not got so far."""
    are_empty = list(_are_empty(table, layout))
    annotated = len(are_empty) - next((at for at, is_empty in enumerate(are_empty[::-1]) if not is_empty), 0)
    if not any(are_empty):
        return "keep"
    if not any(are_empty[:annotated]):
        return "unlabelled"
    raise InputError(
        f"{sum(are_empty):,} of the {len(are_empty):,} rows of {table.path} have no annotation, and the file doesn't "
        "say whether anyone has read them.\nIf they were read and have nothing to mark, add --empty-lists keep. "
        "If some were not, add --empty-lists unlabelled."
    )


def _are_empty(table: Table, layout: Layout) -> Iterator[bool]:
    for piece in table.pieces(_PIECE_BYTES):
        rows = read_rows(piece.syntax.parse(piece.data, table.path, piece.first_line), layout)
        yield from (label == [] for label in rows.columns["label"].drop_null().to_pylist())


_ROWS_TRIED = 200  # For the signs that take parsing a cell.


class DatasetFile(NamedTuple):
    table: Table
    layout: Layout

    def describe(self, kept: Sequence[str] = ()) -> str:
        def column(name: str, role: str) -> str:
            short = console.shorten(name, 20)
            if role == IGNORED:
                return f"{short or 'a column'} ({'kept' if name in kept else 'skipped'})"
            return role if name in ("", role) else f"{short}={role}"

        found = self.layout.columns
        names = [*found.names, *[""] * len(found.roles)]
        roles = [column(name, role) for name, role in zip(names, found.roles, strict=False)]
        roles += ["more labels"] * found.ragged
        how = "" if found.names else "no header, "
        how += "from the values: " if found.guessed else ""
        title = f"; header on line {found.header_line}" if found.header_line > 1 else ""
        return f"{self.layout.name} layout, {self.table.describe()}; {how}{console.listed(roles, 10)}{title}"

    def key(self, rules: object, digest: str | None) -> str:
        """Of all that decides what a job makes of the file: the job's `rules`, its content's hash, and its syntax."""
        return fs.fingerprint(rules, digest, repr(self.table.syntax), self.table.describe())[:16]

    def sampled(self, *roles: str) -> list[tuple[str, ...]]:
        """The first rows' cells of some roles; none if the file lacks one."""
        found = self.layout.columns
        if not set(roles) <= set(found.roles):
            return []
        places, width = [{role: at for at, role in enumerate(found.roles)}[role] for role in roles], len(found.roles)
        rows = (record.cells for record in self.table.sample if record.line > found.header_line)
        rows = (found.fold(row) if found.folds else row for row in rows)
        return [tuple(row[at] for at in places) for row in rows if len(row) >= width and not any(row[width:])]


def inspect_dataset(
    paths: list[str],
    settings: ReadSettings,
    task: str | None,
    texts: int | None = None,
    labelled: bool = True,
    kept: Sequence[str] = (),
) -> list[DatasetFile]:
    """Open the files of one dataset, and find their columns and their common task. Each row has `texts` texts.

    `kept` are further columns that the caller will copy.
    """
    texts = texts or (TASKS[task].texts if task else None)
    files: list[DatasetFile] = []
    for path in paths:
        chosen, sample = _open(path, settings, texts, kept)
        task = task or chosen.task
        file = _with_columns(chosen, sample, files[0].layout.columns if files else None, task, labelled)
        if texts and file.layout.columns.texts != texts:
            raise _other_texts(file, files[:1], task, texts)
        if not settings.columns:
            guessing.check_skipped_text(sample, file.layout.columns.roles, warns=not files)
        texts = file.layout.columns.texts
        files.append(file)
    if not labelled:
        return files
    return [_with_empty_lists_settled(file) for file in _with_task(files, settings, task, texts)]


def _with_empty_lists_settled(file: DatasetFile) -> DatasetFile:
    table, layout = file
    if layout.empty_lists != "unclear":
        return file
    return DatasetFile(table, replace(layout, empty_lists=meaning_of_empty_lists(table, layout)))


def _with_task(
    files: list[DatasetFile], settings: ReadSettings, task: str | None, texts: int | None
) -> list[DatasetFile]:
    paths = [file.table.path for file in files]
    rows = _labelled_rows(files)
    if TASKS[task].is_ner if task else texts == 1 and _are_entities(rows[:_ROWS_TRIED]):
        _require_tag_names(paths[0], rows, settings)
        stated = [file.layout.span_rules.offsets for file in files]
        unstated = _labelled_rows([file for file, way in zip(files, stated, strict=True) if not way])
        found = spans.find_rules(paths[0], unstated, settings.span_offsets)
        rules = (found._replace(offsets=way or found.offsets) for way in stated)
        layouts = (replace(file.layout, task=task or "ner", span_rules=next(rules)) for file in files)
        return [DatasetFile(file.table, layout) for file, layout in zip(files, layouts, strict=True)]
    return _with_labels(files, [label for _, label in rows], task)


def inspect_unlabelled(path: str, settings: ReadSettings, task: str | None, like: Layout | None) -> DatasetFile:
    """Open a file of texts that go with a dataset of the layout `like`, if there is one. Else they are to be tagged.

    Flags such as --columns may be meant for the labelled files alone, so a file that they don't fit is read without.
    """
    task, texts = (like.task, like.columns.texts) if like else (task or "ner", None)
    try:
        [(table, layout)] = inspect_dataset([path], settings, task, texts, labelled=False)
    except InputError:
        if not like:
            raise
        [(table, layout)] = inspect_dataset([path], ReadSettings(encoding=settings.encoding), task, texts, False)
    span_rules = layout.span_rules._replace(has_ids=bool(like and like.span_rules.has_ids))
    return DatasetFile(table, replace(layout, span_rules=span_rules, empty_lists="keep", drops_labels=True))


def _labelled_rows(files: list[DatasetFile]) -> list[tuple[str, str]]:
    return [
        (text, label.strip())
        for file in files
        for text, label in file.sampled("text_a", "label")
        if label.strip() not in ("", file.layout.labels.blank)
    ]


def _with_columns(
    chosen: NamedLayout, sample: Sample, earlier: columns.Columns | None, task: str | None, labelled: bool
) -> DatasetFile:
    settings, found = sample.settings, columns.find_columns(sample, earlier, labelled)
    if chosen.verdict:
        verdicts = {at for at, name in enumerate(found.names) if plain_name(name) == chosen.verdict}
        roles = ("verdict" if at in verdicts and role == IGNORED else role for at, role in enumerate(found.roles))
        found = replace(found, roles=tuple(roles))
    of_empty_lists = settings.empty_lists or chosen.empty_lists
    blank = "[]" if of_empty_lists == "unlabelled" else chosen.blank
    rules = LabelRules(separator=settings.label_separator, names=settings.label_names, blank=blank)
    layout = Layout(
        found, task or ("single", "pair")[found.texts - 1], rules, empty_lists=of_empty_lists, name=chosen.name
    )
    if (way := "".join(sample.by_name.get("spanoffsets", [])[:1])) in SPAN_OFFSETS:  # As predict writes for doccano.
        layout = replace(layout, span_rules=spans.SpanRules(way))
    listed = tuple(role for role in guessing.TEXTS if _is_listed(DatasetFile(sample.table, layout), role))
    return DatasetFile(sample.table, replace(layout, listed=listed))


def _with_labels(files: list[DatasetFile], cells: list[str], task: str | None) -> list[DatasetFile]:
    given = replace(files[0].layout.labels, blank="")
    if files[0].layout.name.startswith("doccano") and not task:
        # It writes one label as a list too. Where no row has several, an empty list is a row without its label.
        filled = [cell for cell in cells if cell != "[]"]
        cells = cells if labels.are_multilabel(filled, given) else filled
    rules = labels.find_rules(cells, given, task)
    if rules.hot and len(rules.names) != len(values.parse(cells[0])):
        count = len(values.parse(cells[0]))
        raise InputError(f"--label-names has {len(rules.names)} names, but {files[0].table.path} has {count} labels.")
    first_texts = [text.strip() for (text,) in files[0].sampled("text_a")]
    is_pair, has_qid = files[0].layout.columns.texts == 2, all("qid" in file.layout.columns.roles for file in files)
    task = task or labels.detect_task(cells, rules, first_texts, is_pair, has_qid)
    found = [{label.strip() for (label,) in file.sampled("label")} for file in files]
    settled = []
    for (table, layout), distinct in zip(files, found, strict=True):
        names = tuple(
            name for name, role in zip(layout.columns.names, layout.columns.roles, strict=False) if role == "label"
        )
        file_rules = replace(rules, blank=layout.labels.blank or rules.blank)
        if rules.hot and len(names) > 1 and not given.names:
            file_rules = replace(file_rules, names=names)
        if len(distinct) == 1 and distinct <= {"-1", "-1.0"} - found[0]:  # A test split whose labels are withheld.
            file_rules = replace(file_rules, blank=min(distinct))
        if TASKS[task].labels == "score" and isinstance(table.syntax, Sheet):
            table = replace(table, syntax=replace(table.syntax, exact=True))
        settled.append(DatasetFile(table, replace(layout, task=task, labels=file_rules)))
    return settled


def _are_entities(rows: list[tuple[str, str]]) -> bool:
    rows = [(text, label) for text, label in rows if values.unwrap(values.parse(label)) not in ([], {})]
    tagged = sum(guessing.holds_entities(label) for _, label in rows)
    return 2 * tagged > len(rows) or sum(ner_tags.are_numbered(*row) for row in rows) > max(0.8 * len(rows), 1)


def _require_tag_names(path: str, rows: list[tuple[str, str]], settings: ReadSettings) -> None:
    numbered = [label for text, label in rows if "O" not in label and ner_tags.are_numbered(text, label)]
    if 2 * len(numbered) > len(rows) and not settings.label_names:
        highest = min(max(int(tag[:9]) for label in numbered for tag in ner_tags.items_of(label)), 1000)
        names = ["O", *(f"{'IB'[tag % 2]}-TYPE{(tag + 1) // 2}" for tag in range(1, highest + 1))]
        raise InputError(
            f"The tags of {path} are numbers, as in {console.shorten(numbered[0])}, and the file doesn't name them.\n"
            f"Name them in order from 0, for example: --label-names {','.join(names)}"
        )


def _is_listed(file: DatasetFile, role: str) -> bool:
    cells = [cell for (cell,) in file.sampled(role)[:_ROWS_TRIED] if cell]
    return sum(values.strings_in(cell) is not None for cell in cells) > 0.8 * len(cells)


def _other_texts(file: DatasetFile, first: list[DatasetFile], task: str | None, texts: int) -> InputError:
    found = file.layout.columns
    cause = f"{first[0].table.path} has {texts}" if first else f"the task {task} needs {texts}"
    message = f"{file.table.path} has {found.texts} text column{'s' * (found.texts > 1)}, but {cause}.\n"
    # A labelled file's second text may be its label, which an unlabelled file beside it lacks.
    paired = first[0] if first and texts == 2 else file
    pair = paired.layout.columns
    if pair.texts == 2:
        is_text = guessing.is_prose([cell for (cell,) in paired.sampled("text_b")])
        second = "skip" if "label" in pair.roles or is_text else "label"
        roles = [{"text_a": "text", "text_b": second, IGNORED: "skip"}.get(role, role) for role in pair.roles]
        if not first or abs(len(first[0].layout.columns.roles) - len(found.roles)) <= (second == "label"):
            return InputError(f"{message}Check --task, or name the columns, for example: --columns {','.join(roles)}")
    return InputError(f"{message}Check --task, and that the files have the same columns.")


def _open(path: str, settings: ReadSettings, texts: int | None, kept: Sequence[str]) -> tuple[NamedLayout, Sample]:
    asked = {plain_name(name) for _, name in columns.assignments(settings.columns)}.union(map(plain_name, kept))

    def is_name(cell: str) -> bool:
        return columns.is_name(cell) or plain_name(cell) in asked

    if is_brat(path):
        table = standoff.open_brat_collection(path, settings.encoding)
    else:
        table = open_table(path, settings, is_name, 2, partial(refuse, path, formats=() if settings.layout else UNREAD))
    sample = columns.with_header(Sample(table, settings, texts))
    chosen = choose(LAYOUTS, sample, settings.layout, "--layout")
    if chosen.task_in:
        chosen = chosen._replace(task=chosen.task_in(sample))
    if chosen.read:
        settings = replace(settings, columns=None) if chosen.picks_columns else settings
        sample = columns.with_header(Sample(chosen.read(sample), settings, texts))
    return chosen, replace(sample, bookkeeping=tuple(chosen.bookkeeping.split())) if chosen.bookkeeping else sample
