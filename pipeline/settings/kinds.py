"""The kinds of setting that name a job's inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from kg.support.settings import Kind, Location, Locations, Names, PathLike


class Frame(Protocol):
    """A pandas or polars frame, an Arrow table, or a `datasets.Dataset`."""

    @property
    def shape(self) -> Any: ...


Table = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Sources(Kind[tuple[str, ...], PathLike | Table | Sequence[PathLike | Table]]):
    """Files or globs. From Python, a table serves for a file."""

    parsing = {**Locations.parsing, "metavar": "FILE"}  # noqa: RUF012
    wanted, is_path = "a path or a table", True
    hold = staticmethod(Locations.hold)


class Splits(Kind[str | None, PathLike | Mapping[str, Table]]):
    """A folder with a file for each split. From Python, a table for each split serves for it."""

    wanted, is_path = "a folder, or a dict with a table for each split", True
    hold = staticmethod(Location.hold)


class FileOfLines(str):
    """Among `Lines`, the path of a file that is yet to be replaced by its lines."""


class Lines(Kind[tuple[str, ...], PathLike | Iterable[str]]):
    """A file's lines, or a list of them. The lines are what is stored, so that a run can predict without the file."""

    parsing = {"metavar": "FILE"}  # noqa: RUF012
    is_path = True

    @staticmethod
    def read(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 1 and os.path.isfile(str(value[0])):
            [value] = value
        return FileOfLines(value) if isinstance(value, str) else value

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, FileOfLines | os.PathLike):
            return (FileOfLines(os.fspath(value)),)
        return value if isinstance(value, tuple) and all(isinstance(line, str) for line in value) else Names.hold(value)
