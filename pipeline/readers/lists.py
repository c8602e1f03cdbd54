"""Small files with an entry on each line."""

from kg.errors import InputError
from pipeline.readers import archives, files
from pipeline.readers.encodings import open_text
from pipeline.readers.records import split_lines


def read_lines(pattern: str) -> tuple[str, ...]:
    """The lines that aren't blank, stripped."""
    entries = []
    for path in files.expand((pattern,), "--words or --block-names"):
        text, _ = open_text(path, archives.kind_of(path), None)
        lines = split_lines(b"".join(text.blocks(1 << 20)), path, 1)
        if lines.rejected:
            raise InputError(f"{path}, {lines.rejected[0].describe()}\nSave the file as UTF-8.")
        entries += [line.decode().lstrip("\ufeff").strip() for line in lines.raw.to_pylist()]
    return tuple(filter(None, entries))
