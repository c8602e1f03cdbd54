"""Dataset files: which belong to each split, what their columns mean, and their rows."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from pipeline import console, storage
from pipeline.readers import chunks
from pipeline.readers.tables import Rejected, is_blank, read_lines, split_cells
from pipeline.settings import SPLITS, DatasetSettings

IGNORED = "-"
_ROLES = {"id": "id", "qid": "qid", "text": "text_a", "text_a": "text_a", "text_b": "text_b", "label": "label"}
_SPLIT_FILE = re.compile(r"(train|dev|valid|validation|test)\.(tsv|txt)(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """The role of each column, and the line of the header (0 for none)."""

    roles: tuple[str, ...]
    header_line: int


@dataclass(frozen=True)
class Dataset:
    task: str
    files: dict[str, str]
    layouts: dict[str, Layout]


def inspect(settings: DatasetSettings) -> Dataset:
    """Find the dataset's files and read their headers."""
    files = _find_files(settings)
    layouts = {split: _read_layout(path, settings.columns) for split, path in files.items()}
    tasks = {split: "pair" if "text_b" in layout.roles else "single" for split, layout in layouts.items()}
    task = next(iter(tasks.values()))
    for split, found in tasks.items():
        if found != task:
            raise InputError(
                f"{files[split]} has {'two text columns' if found == 'pair' else 'one text column'}, "
                f"but the task is {task}.\nGive every split the same text columns, and check --task and --columns."
            )
    return Dataset(task, files, layouts)


def read_rows(chunk: chunks.Chunk, layout: Layout) -> tuple[pa.Table, list[Rejected]]:
    """The chunk's rows, with a column for each role. A missing or empty label is null."""
    lines = read_lines(chunk.read(), chunk.source, chunk.first_line)
    rows = split_cells(lines.only(lines.lines > layout.header_line), len(layout.roles))
    for index, role in enumerate(layout.roles):
        if role.startswith("text"):
            rows = rows.reject(is_blank(rows.columns[index]), f"empty {role}")
    columns = {role: column for role, column in zip(layout.roles, rows.columns, strict=True) if role != IGNORED}
    labels = pc.utf8_trim_whitespace(columns.get("label", pa.nulls(len(rows), pa.string())))
    columns["label"] = pc.if_else(pc.equal(labels, ""), None, labels)
    return pa.table(columns), rows.rejected


def _find_files(settings: DatasetSettings) -> dict[str, str]:
    given = {split: path for split in SPLITS if (path := getattr(settings, split))}
    for split, path in given.items():
        chunks.require_file(path, f"--{split}")
    files = {**(_files_in(settings.input, given) if settings.input else {}), **given}
    if not files:
        raise InputError("No dataset was given.\nGive a folder with --input, or files with --train, --dev and --test.")
    return {split: files[split] for split in SPLITS if split in files}


def _files_in(folder: str, given: dict[str, str]) -> dict[str, str]:
    if not storage.is_folder(folder):
        problem = "is a file" if storage.is_file(folder) else "does not exist"
        raise InputError(f"{folder} {problem}.\nGive --input a folder, or name files with --train, --dev and --test.")
    files: dict[str, str] = {}
    names = storage.names_in(folder)
    for name in names:
        if match := _SPLIT_FILE.fullmatch(name):
            split = match[1].lower() if match[1].lower() in SPLITS else "dev"
            if split in files and split not in given:
                raise InputError(f"{folder} has more than one {split} file.\nChoose one with --{split}.")
            files[split] = storage.join(folder, name)
    if not files:
        raise InputError(
            f"{folder} has no train.tsv, dev.tsv or test.tsv (found: {console.some(names) or 'nothing'}).\n"
            "Name the files with --train, --dev and --test."
        )
    return files


def _read_layout(path: str, columns: str | None) -> Layout:
    lines = read_lines(chunks.head(path), path, 1)
    if lines.rejected and (not len(lines) or lines.rejected[0].line < lines.lines[0]):
        raise InputError(f"{path}, line {lines.rejected[0].line} is not UTF-8.\nSave the file as UTF-8.")
    if not len(lines):
        raise InputError(f"{path} is empty.\nIt needs a header, such as label<TAB>text_a, and rows.")
    names = [name.strip() for name in lines.columns[0][0].as_py().rstrip().split("\t")]
    roles = [_ROLES.get(name.lower(), IGNORED) for name in names]
    has_header = "text_a" in roles
    if columns:
        roles = _parse_columns(columns)
    repeated = [role for role in roles if role != IGNORED and roles.count(role) > 1]
    if "text_a" not in roles or repeated:
        problem = f"more than one {repeated[0]} column" if repeated else "no text column"
        raise InputError(
            f"{path} has {problem} (found: {console.some(names)}).\n"
            "Name the columns, for example: --columns id,text,label"
        )
    return Layout(tuple(roles), int(lines.lines[0]) if has_header else 0)


def _parse_columns(columns: str) -> list[str]:
    names = [name.strip().lower() or IGNORED for name in columns.split(",")]
    for name in names:
        if name not in _ROLES and name != IGNORED:
            raise InputError(f"--columns has the unknown role {name!r}.\nUse {', '.join(_ROLES)}, or - to skip one.")
    return [_ROLES.get(name, IGNORED) for name in names]
