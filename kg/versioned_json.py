"""Reading the JSON file that describes a store, shards or a run, and carries its format version."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from kg.errors import InputError

Description = TypeVar("Description")
Fields = dict[str, Any]
# For each earlier format, the function that turns its fields into those of the next.
Migrations = Mapping[int, Callable[[Fields], Fields]]


class NewerFormatError(InputError):
    """A later release wrote the folder. It is not damaged, so it must not be written over."""


def migrate(fields: Fields, version: int, migrations: Migrations) -> Fields:
    """The `fields` of a file in format `version`, as today's format has them."""
    for earlier, to_next in sorted(migrations.items()):
        if earlier >= version:
            fields = to_next(fields)
    return fields


def read_versioned(
    path: str,
    data: bytes,
    newest: int,
    build: Callable[[Fields], Description],
    advice: str,
    migrations: Migrations | None = None,
) -> Description:
    """Migrate the fields in `data` to the `newest` format, and `build` a description from them.

    `advice` says what to do about a damaged file.
    """
    try:
        fields = json.loads(data)
        version = fields.pop("format_version")
        if version > newest:
            raise NewerFormatError(
                f"{path} has format {version}, and this release reads up to {newest}.\nUpgrade cagbert."
            )
        fields = migrate(fields, version, migrations or {})
        return build(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).\n{advice}") from error
