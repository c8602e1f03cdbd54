"""Train, dev and test files from a CSV of `title,question,reply,is_best` that was published whole."""

import csv
import io
import zlib
from pathlib import Path

from kg.errors import InputError
from pipeline.settings import SPLITS
from pipeline.storage import fs

_HEADER = ["title", "question", "reply", "is_best"]
_TENTHS = ["train"] * 8 + ["dev", "test"]


def split_by_title(source: Path, folder: Path) -> None:
    """By the title's checksum, so that no question is in two splits. Odd rows are left for the job to report."""
    texts = {split: io.StringIO() for split in SPLITS}
    writers = {split: csv.writer(text) for split, text in texts.items()}
    with source.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, strict=True)
        try:
            if next(rows, None) != _HEADER:
                raise InputError(f"{source} doesn't start with {','.join(_HEADER)}.\nGive the file as published.")
            for writer in writers.values():
                writer.writerow(_HEADER)
            for row in filter(None, rows):
                writers[_TENTHS[zlib.crc32(row[0].strip().encode()) % 10]].writerow(row)
        except (UnicodeError, csv.Error) as error:
            raise InputError(
                f"{source} is no CSV in UTF-8 after line {rows.line_num}: {error}.\n"
                "Mend it, or split it yourself and name that folder in jobs.toml."
            ) from error
    for split, text in texts.items():
        fs.write(str(folder / f"{split}.csv"), text.getvalue().encode())
