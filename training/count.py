"""The step that counts a tagger's entries and lists its new names, and its command."""

import contextlib
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from kg.errors import InputError
from pipeline.reporting import pages
from pipeline.storage import folders, fs
from pipeline.support import cli, console
from training.counting import reading
from training.counting.tally import DOCUMENT_COLUMNS, ENTRY_COLUMNS, NEW_NAME_COLUMNS, Tally
from training.inference import writers
from training.results import Counts
from training.settings import CountSettings

_ENTRIES = "entries.csv"
_DOCUMENTS = "documents.csv"
_NEW_NAMES = "new_names.csv"
_PAGE = "counts.html"
_AS_WRITTEN = ".cagbert-new-names"  # It has the hash of new_names.csv, by which a user's edits can be told.
_SHOWN = 50
_PRINTED = 10


@cli.command
def main(argv: list[str]) -> None:
    settings = cli.SettingsParser("count", CountSettings, "--input out/tagged --output out/counts").settings(argv)
    print(run(settings).summary)


def run(settings: CountSettings) -> Counts:
    output = settings.output
    sources = reading.sources_of(settings.input)
    _check_output(output, sources, settings.overwrite)
    faults = Counter[str]()
    with (
        tempfile.TemporaryDirectory(prefix="cagbert-") as scratch,
        contextlib.closing(sqlite3.connect(Path(scratch, "counts"))) as database,
    ):
        tally = Tally(database, reading.tagged_rows(sources, faults), settings.min_confidence)
        if not tally.rows:
            raise InputError(f"{console.listed_paths(sources)} has no prediction.\nGive --input what predict wrote.")
        entries = tally.entries()
        new_names = tally.new_names()
        source = ", ".join(Path(path).name for path in sources)
        shown = {"tally": tally, "entries": entries, "new_names": new_names, "source": source, "shown": _SHOWN}
        page = pages.render("training.counting", "counts.html", **shown)
        with folders.lock(str(output)):
            folders.remove_drafts(str(output))
            _write_table(output / _ENTRIES, ENTRY_COLUMNS, (list(row.values()) for row in entries))
            _write_table(output / _DOCUMENTS, DOCUMENT_COLUMNS, tally.by_document())
            _write_table(output / _NEW_NAMES, NEW_NAME_COLUMNS, (list(row.values()) for row in new_names))
            fs.write(str(output / _AS_WRITTEN), fs.sha256(str(output / _NEW_NAMES)).encode())
            fs.write(str(output / _PAGE), page.encode(errors="backslashreplace"))

    for source, count in faults.items():
        console.warn(f"{count:,} rows of {source} have no prediction that can be read, and aren't counted.")
    if tally.left_out:
        console.note(f"{tally.left_out:,} entities are below --min-confidence, and aren't counted.")
    commonest = [f"{row['mentions']:>8,}  {row['documents']:>9,}  {row['name']}" for row in entries[:_PRINTED]]
    lines = [
        f"Read       {console.counted(tally.mentions, 'mention')} in {console.counted(tally.documents, 'document')}",
        *(["", "mentions  documents  entry", *commonest, ""] if entries else []),
        f"Entries    {len(entries):,} in {output / _ENTRIES}, and by document in {output / _DOCUMENTS}",
        f"New names  {len(new_names):,} in {output / _NEW_NAMES}",
        f"Page       {output / _PAGE}",
    ]
    if new_names:
        lines.append("Next       Delete the wrong new names, and give that file to --kg beside your lists.")
    return Counts(str(output), console.printable("\n".join(lines)), tally.documents, entries, new_names)


def _check_output(folder: Path, sources: list[str], overwrite: bool) -> None:
    """Refuse a folder that holds an input, anything but earlier counts, or new names that the user has gone through."""
    folders.check_unread(str(folder), "--output", sources)
    has_counts = (folder / folders.LOCK).is_file()
    names = (_ENTRIES, _DOCUMENTS, _NEW_NAMES, _PAGE)
    folders.check_owned(str(folder), "--output", lambda name: has_counts and name in names)
    new_names, as_written = (folder / name for name in (_NEW_NAMES, _AS_WRITTEN))
    if overwrite or not (new_names.is_file() and as_written.is_file()):
        return
    if fs.sha256(str(new_names)) != as_written.read_text():
        raise InputError(f"{new_names} has been edited.\nMove it, name another --output, or add --overwrite.")


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with fs.create(str(path)) as file:
        writers.write_delimited(file, chain([header], rows))


if __name__ == "__main__":
    sys.exit(main())
