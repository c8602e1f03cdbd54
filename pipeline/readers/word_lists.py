"""The files of --words and --block-names."""

from dataclasses import replace

from kg.errors import InputError
from pipeline.readers.formats import archives
from pipeline.readers.formats.encodings import open_text
from pipeline.readers.formats.syntax import split_lines
from pipeline.readers.paths import expand
from pipeline.settings import FileLines, FileOfLines, InjectionSettings
from pipeline.support.settings import declared


def with_lines_read(settings: InjectionSettings) -> InjectionSettings:
    """The settings, with each file of lines replaced by those of its lines that aren't blank."""
    for name, field in declared(InjectionSettings).items():
        if field.kind is not FileLines:
            continue
        given = getattr(settings, name)
        if given and isinstance(given[0], FileOfLines):
            lines = _filled_lines(given[0], field.flag)
            settings = replace(settings, **{name: lines})  # type: ignore[arg-type]
    return settings


def _filled_lines(pattern: str, flag: str) -> tuple[str, ...]:
    entries = []
    for path in expand((pattern,), flag):
        text, _ = open_text(path, archives.kind_of(path), None)
        content = b"".join(text.blocks(1 << 20))
        lines = split_lines(content, path, 1)
        if lines.rejected:
            raise InputError(f"{path}, {lines.rejected[0].describe()}\nSave the file as UTF-8.")
        entries += [line.decode().lstrip("\ufeff").strip() for line in lines.raw.to_pylist()]
    return tuple(entry for entry in entries if entry)
