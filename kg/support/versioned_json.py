"""Reading the JSON file that describes a store, shards or a run, and carries its format version."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from kg.errors import InputError

Description = TypeVar("Description")


class NewerFormatError(InputError):
    """A later release wrote the folder. It is not damaged, so it must not be written over."""


def read_versioned(
    path: str, data: bytes, newest: int, build: Callable[[dict[str, Any]], Description], advice: str
) -> Description:
    """`build` from the fields in `data`. `advice` says what to do about a damaged file."""
    try:
        fields = json.loads(data)
        version = fields.pop("format_version")
        if version > newest:
            raise NewerFormatError(
                f"{path} has format {version}, and this release reads up to {newest}.\nUpgrade cagbert."
            )
        return build(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).\n{advice}") from error
