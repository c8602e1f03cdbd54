"""Opening a dataset's files, and finding their layout, their columns and their task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.advice import Flags, UnclearError
from pipeline.readers.datasets import columns, guessing, labels, misreadings, ner_tags, nested, spans, standoff, values
from pipeline.readers.datasets.labels import LabelRules
from pipeline.readers.datasets.layouts import LAYOUTS, UNREAD, NamedLayout
from pipeline.readers.datasets.rows import DatasetRows, Layout, read_rows
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.unread import refuse_formats
from pipeline.readers.headers import IGNORED, plain_name
from pipeline.readers.paths import is_brat
from pipeline.readers.tables import Table, choose_layout, open_table
from pipeline.settings import SPAN_OFFSETS, TASKS, ReadSettings
from pipeline.storage import fs
from pipeline.support import console

_PIECE_BYTES = 1 << 20
_ROWS_TRIED = 200  # By the tests that have to parse a cell.


class DatasetFile(NamedTuple):
    """An open file of a dataset, and how its rows are read."""

    table: Table
    layout: Layout

    def describe(self, kept: Sequence[str] = ()) -> str:
        """What was detected, for a summary. `kept` are the columns that have no role, but are copied."""
        found = self.layout.columns
        names = [*found.names, *[""] * len(found.roles)]
        roles = [_describe_column(name, role, kept) for name, role in zip(names, found.roles, strict=False)]
        if found.ragged:
            roles.append("more labels")
        description = f"{self.layout.name} layout, {self.table.describe()}; "
        if not found.names:
            description += "no header, "
        if found.guessed:
            description += "from the values: "
        description += console.listed(roles, 10)
        if found.header_line > 1:
            description += f"; header on line {found.header_line}"
        return description

    def key(self, rules: object, digest: str | None) -> str:
        """A hash of all that decides what a job makes of the file: the job's `rules`, its content, and its syntax."""
        return fs.fingerprint(rules, digest, repr(self.table.syntax), self.table.describe())[:16]

    def rows(self, to_predict: bool = False, piece_bytes: int = _PIECE_BYTES) -> Iterator[DatasetRows]:
        """All the file's rows, a piece at a time."""
        for piece in self.table.pieces(piece_bytes):
            records = piece.syntax.parse(piece.data, self.table.path, piece.first_line)
            yield read_rows(records, self.layout, to_predict)

    def sampled(self, *roles: str) -> list[tuple[str, ...]]:
        """The first rows' cells of some roles; none if the file lacks one."""
        found = self.layout.columns
        if not set(roles) <= set(found.roles):
            return []
        last_place = {role: at for at, role in enumerate(found.roles)}
        places = [last_place[role] for role in roles]
        width = len(found.roles)
        rows = [record.cells for record in self.table.sample if record.line > found.header_line]
        if found.has_label_columns:
            rows = list(map(found.fold_labels, rows))
        whole_rows = [row for row in rows if len(row) >= width and not any(row[width:])]
        return [tuple(row[at] for at in places) for row in whole_rows]


def _describe_column(name: str, role: str, kept: Sequence[str]) -> str:
    short_name = console.shorten(name, 20)
    if role == IGNORED:
        use = "kept" if name in kept else "skipped"
        return f"{short_name or 'a column'} ({use})"
    if name in ("", role):
        return role
    return f"{short_name}={role}"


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
    try:
        return _inspect(paths, settings, task, texts, labelled, kept)
    except UnclearError as error:
        raise error.with_advice(partial(_first_row, error.path, settings, task, texts, labelled)) from None


def _first_row(
    path: str, settings: ReadSettings, task: str | None, texts: int | None, labelled: bool, flags: Flags
) -> str | None:
    """What these flags make of the file's start, if that passes its check."""
    [file] = _inspect([path], replace(settings, **flags), task, texts, labelled, ())
    rows = read_rows(file.table.first_records, file.layout, to_predict=not labelled)
    first_rows = pa.table(rows.columns)[:_ROWS_TRIED].to_pylist()
    classes = list(labels.label_counts(rows.columns["label"])) if labelled else []
    if len(rows.rejected) >= len(rows.lines) or misreadings.are_misread(first_rows, classes):
        return None
    return misreadings.describe_row(first_rows[0])


def _inspect(
    paths: list[str], settings: ReadSettings, task: str | None, texts: int | None, labelled: bool, kept: Sequence[str]
) -> list[DatasetFile]:
    if task and not texts:
        texts = TASKS[task].texts
    files: list[DatasetFile] = []
    for path in paths:
        first = files[0] if files else None
        chosen, sample = _open(path, settings, texts, kept, labelled)
        task = task or chosen.task
        try:
            file = _with_columns(chosen, sample, first, task, labelled)
            if not settings.columns:
                _check_guessed_texts(sample, file)
        except UnclearError as error:
            error.ways[:0] = [("To read its nested keys", {"columns": given}) for given in nested.likely_paths(sample)]
            raise
        if texts and file.layout.columns.texts != texts:
            raise _wrong_number_of_texts(file, first, task, texts)
        if not settings.columns:
            guessing.check_skipped_text(sample, file.layout.columns.roles, warns=first is None)
        texts = file.layout.columns.texts
        files.append(file)
    if not labelled:
        return files
    files = _with_task(files, settings, task, texts)
    return [_with_empty_lists_settled(file) for file in files]


def _check_guessed_texts(sample: Sample, file: DatasetFile) -> None:
    """Refuse a column that was taken for a text, though its name doesn't say so, if it holds none."""
    found = file.layout.columns
    for at, role in enumerate(found.roles):
        is_named = bool(found.names) and columns.is_known_name(found.names[at])
        if role not in guessing.TEXTS or role in file.layout.listed or is_named:
            continue
        sign = misreadings.why_no_texts(sample.values[at][:_ROWS_TRIED])
        if sign:
            problem = f"has no column of texts: the likeliest holds {sign.finding}"
            raise columns.unclear(sample, [IGNORED] * sample.width, problem, f"{sign.advice}.")


def inspect_unlabelled(path: str, settings: ReadSettings, task: str | None, like: Layout | None) -> DatasetFile:
    """Open a file of texts that go with a dataset of the layout `like`, if there is one. Else they are to be tagged.

    Flags such as --columns may be meant for the labelled files alone, so a file that they don't fit is read without.
    """
    if like is None:
        [(table, layout)] = inspect_dataset([path], settings, task or "ner", labelled=False)
    else:
        inspect = partial(inspect_dataset, [path], task=like.task, texts=like.columns.texts, labelled=False)
        try:
            [(table, layout)] = inspect(settings)
        except InputError:
            [(table, layout)] = inspect(ReadSettings(encoding=settings.encoding))
    has_ids = like is not None and like.span_rules.has_ids
    span_rules = layout.span_rules._replace(has_ids=has_ids)
    return DatasetFile(table, replace(layout, span_rules=span_rules, empty_lists="keep", drops_labels=True))


def _open(
    path: str, settings: ReadSettings, texts: int | None, kept: Sequence[str], labelled: bool
) -> tuple[NamedLayout, Sample]:
    """A file's layout, and a sample of the table that this layout makes of it."""
    given_names = [name for _, name in columns.assignments(settings.columns)]
    asked = {plain_name(part) for name in given_names for part in (name, name.partition(".")[0])}
    asked.update(map(plain_name, kept))

    def is_name(cell: str) -> bool:
        return columns.is_known_name(cell) or plain_name(cell) in asked

    if is_brat(path):
        table = standoff.open_brat_collection(path, settings.encoding)
    else:
        unread = () if settings.layout else UNREAD
        table = open_table(path, settings, is_name, 2, partial(refuse_formats, path, formats=unread))
    sample = columns.with_header(Sample(table, settings, texts, labelled))
    chosen = choose_layout(LAYOUTS, sample, settings.layout, "--layout")
    if chosen.stated_task:
        chosen = chosen._replace(task=chosen.stated_task(sample))
    if chosen.read:
        table = chosen.read(sample)
        if chosen.picks_columns:
            settings = replace(settings, columns=None)
        sample = columns.with_header(Sample(table, settings, texts, labelled))
    if chosen.bookkeeping:
        sample = replace(sample, bookkeeping=tuple(chosen.bookkeeping.split()))
    return chosen, sample


def _with_columns(
    chosen: NamedLayout, sample: Sample, first: DatasetFile | None, task: str | None, labelled: bool
) -> DatasetFile:
    """The file with all that can be told from it alone. `first` is the dataset's first file, if this is a later one."""
    settings = sample.settings
    earlier = first.layout.columns if first else None
    found = columns.find_columns(sample, earlier, labelled)
    if chosen.verdict:
        found = _with_verdict(found, chosen.verdict)
    if not task:
        task = "pair" if found.texts == 2 else "single"
    empty_lists = settings.empty_lists or chosen.empty_lists
    blank = "[]" if empty_lists == "unlabelled" else chosen.blank
    rules = LabelRules(separator=settings.label_separator, names=settings.label_names, blank=blank)
    layout = Layout(found, task, rules, empty_lists=empty_lists, name=chosen.name)
    stated_offsets = sample.first_value("spanoffsets")  # `predict` writes this column for doccano.
    if stated_offsets in SPAN_OFFSETS:
        layout = replace(layout, span_rules=spans.SpanRules(stated_offsets))
    file = DatasetFile(sample.table, layout)
    listed = tuple(role for role in guessing.TEXTS if _holds_word_lists(file, role))
    return DatasetFile(sample.table, replace(layout, listed=listed))


def _with_verdict(found: columns.Columns, verdict_name: str) -> columns.Columns:
    roles = list(found.roles)
    for at, (name, role) in enumerate(zip(found.names, found.roles, strict=False)):
        if role == IGNORED and plain_name(name) == verdict_name:
            roles[at] = "verdict"
    return replace(found, roles=tuple(roles))


def _holds_word_lists(file: DatasetFile, role: str) -> bool:
    cells = [cell for (cell,) in file.sampled(role)[:_ROWS_TRIED] if cell]
    lists = sum(values.strings_in(cell) is not None for cell in cells)
    return lists > 0.8 * len(cells)


def _wrong_number_of_texts(file: DatasetFile, first: DatasetFile | None, task: str | None, texts: int) -> InputError:
    problem = f"{file.table.path} has 1 text column"
    if file.layout.columns.texts == 2:
        problem = f"{file.table.path} has 2 text columns"
    cause = f"the task {task} needs {texts}"
    if first:
        cause = f"{first.table.path} has {texts}"
    advice = "Check --task, and that the files have the same columns."
    roles = _roles_for_one_text(file, first, texts)
    if roles:
        advice = f"Check --task, or name the columns, for example: --columns {','.join(roles)}"
    return InputError(f"{problem}, but {cause}.\n{advice}")


def _roles_for_one_text(file: DatasetFile, first: DatasetFile | None, texts: int) -> list[str] | None:
    """A value of --columns by which the file that has a pair would have one text, if it would suit both files."""
    paired = first if first and texts == 2 else file
    pair_columns = paired.layout.columns
    if pair_columns.texts != 2:
        return None
    # A labelled file's second text may be its label, which an unlabelled file beside it lacks.
    second_texts = [cell for (cell,) in paired.sampled("text_b")]
    is_label = "label" not in pair_columns.roles and not guessing.is_prose(second_texts)
    if first:
        difference = abs(len(first.layout.columns.roles) - len(file.layout.columns.roles))
        if difference > 1 or (difference == 1 and not is_label):
            return None
    spelling = {"text_a": "text", "text_b": "skip", IGNORED: "skip"}
    if is_label:
        spelling["text_b"] = "label"
    return [spelling.get(role, role) for role in pair_columns.roles]


def _with_task(
    files: list[DatasetFile], settings: ReadSettings, task: str | None, texts: int | None
) -> list[DatasetFile]:
    """The files with their common task, and the rules by which its labels are read."""
    rows = _labelled_rows(files)
    if not task and texts == 1 and _are_entities(rows[:_ROWS_TRIED]):
        task = "ner"
    if task and TASKS[task].is_ner:
        _require_tag_names(files[0].table.path, rows, settings)
        return _with_span_rules(files, settings, task)
    return _with_label_rules(files, [label for _, label in rows], task)


def _labelled_rows(files: list[DatasetFile]) -> list[tuple[str, str]]:
    """The first text and the label of those of each file's first rows that have a label."""
    rows = []
    for file in files:
        for text, cell in file.sampled("text_a", "label"):
            label = cell.strip()
            if label not in ("", file.layout.labels.blank):
                rows.append((text, label))
    return rows


def _are_entities(rows: list[tuple[str, str]]) -> bool:
    rows = [(text, label) for text, label in rows if values.unwrap(values.parse(label)) not in ([], {})]
    with_entities = sum(guessing.holds_entities(label) for _, label in rows)
    if 2 * with_entities > len(rows):
        return True
    numbered = sum(ner_tags.has_numbered_tags(text, label) for text, label in rows)
    return numbered > max(0.8 * len(rows), 1)


def _require_tag_names(path: str, rows: list[tuple[str, str]], settings: ReadSettings) -> None:
    """Refuse tags that are numbers, unless --label-names names them."""
    numbered = [label for text, label in rows if "O" not in label and ner_tags.has_numbered_tags(text, label)]
    if 2 * len(numbered) <= len(rows) or settings.label_names:
        return
    highest = max(int(tag[:9]) for label in numbered for tag in ner_tags.items_of(label))
    highest = min(highest, 1000)
    names = ["O"]
    for number in range(1, highest + 1):
        names += [f"B-TYPE{number}", f"I-TYPE{number}"]
    raise InputError(
        f"The tags of {path} are numbers, as in {console.shorten(numbered[0])}, and the file doesn't name them.\n"
        f"Name them in order from 0, for example: --label-names {','.join(names[: highest + 1])}"
    )


def _with_span_rules(files: list[DatasetFile], settings: ReadSettings, task: str) -> list[DatasetFile]:
    """A file that says what its offsets count keeps that. The other rules are found from the files that don't say."""
    unstated = [file for file in files if not file.layout.span_rules.offsets]
    common = spans.find_span_rules(files[0].table.path, _labelled_rows(unstated), settings.span_offsets)
    settled = []
    for table, layout in files:
        rules = common._replace(offsets=layout.span_rules.offsets or common.offsets)
        settled.append(DatasetFile(table, replace(layout, task=task, span_rules=rules)))
    return settled


def _with_label_rules(files: list[DatasetFile], cells: list[str], task: str | None) -> list[DatasetFile]:
    """The files of a task other than NER. `cells` are a sample of their labels."""
    first = files[0]
    given = replace(first.layout.labels, blank="")
    if first.layout.name.startswith("doccano") and not task:
        # doccano writes one label as a list too. Where no row has several, an empty list is a row without its label.
        filled = [cell for cell in cells if cell != "[]"]
        if not labels.are_multilabel(filled, given):
            cells = filled
    common = labels.find_label_rules(cells, given, task)
    if common.hot:
        count = len(values.parse(cells[0]))
        if len(common.names) != count:
            raise InputError(f"--label-names has {len(common.names)} names, but {first.table.path} has {count} labels.")
    if not task:
        first_texts = [text.strip() for (text,) in first.sampled("text_a")]
        is_pair = first.layout.columns.texts == 2
        has_qid = all("qid" in file.layout.columns.roles for file in files)
        task = labels.detect_task(cells, common, first_texts, is_pair, has_qid)

    first_labels = _distinct_labels(first)
    settled = []
    for file in files:
        table, layout = file
        rules = _rules_of_file(file, common, first_labels)
        if TASKS[task].labels == "score" and isinstance(table.syntax, Sheet):
            table = replace(table, syntax=replace(table.syntax, exact=True))
        settled.append(DatasetFile(table, replace(layout, task=task, labels=rules)))
    return settled


def _rules_of_file(file: DatasetFile, common: LabelRules, first_labels: set[str]) -> LabelRules:
    """The `common` rules, with this file's names for its label columns, and what stands for no label in it."""
    given = file.layout.labels
    found = file.layout.columns
    rules = replace(common, blank=given.blank or common.blank)
    names = tuple(name for name, role in zip(found.names, found.roles, strict=False) if role == "label")
    if common.hot and len(names) > 1 and not given.names:
        rules = replace(rules, names=names)
    distinct = _distinct_labels(file)
    if len(distinct) == 1:
        [label] = distinct
        if label in ("-1", "-1.0") and label not in first_labels:  # This is a test split whose labels are withheld.
            rules = replace(rules, blank=label)
    return rules


def _distinct_labels(file: DatasetFile) -> set[str]:
    return {label.strip() for (label,) in file.sampled("label")}


def _with_empty_lists_settled(file: DatasetFile) -> DatasetFile:
    """Settle what a label of `[]` means in doccano and brat, which write it for no entity and for a text not yet read.

    Where only the last rows are empty, the annotator has not got so far.
    """
    table, layout = file
    if layout.empty_lists != "unclear":
        return file
    are_empty = list(_labels_are_empty(file))
    if not any(are_empty):
        return DatasetFile(table, replace(layout, empty_lists="keep"))
    first_empty = are_empty.index(True)
    if first_empty > 0 and all(are_empty[first_empty:]):
        return DatasetFile(table, replace(layout, empty_lists="unlabelled"))
    raise InputError(
        f"{sum(are_empty):,} of the {len(are_empty):,} rows of {table.path} have no annotation, and the file doesn't "
        "say whether anyone has read them.\nIf they were read and have nothing to mark, add --empty-lists keep. "
        "If some were not, add --empty-lists unlabelled."
    )


def _labels_are_empty(file: DatasetFile) -> Iterator[bool]:
    """For each row of the whole file that has a label, whether that is an empty list."""
    for rows in file.rows():
        yield from (label == [] for label in rows.columns["label"].drop_null().to_pylist())
