"""Choosing among named layouts, for graphs and datasets alike."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from kg.errors import InputError


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fits(self) -> Callable[[Any], object]:
        """A quick test of whether a file has this layout, from a sample of it."""


_Layout = TypeVar("_Layout", bound=_Named)


def choose(layouts: Sequence[_Layout], sample: object, given: str | None, flag: str) -> _Layout:
    """The layout that `flag` names; else the first that fits. The last must fit every file."""
    if not given:
        return next(layout for layout in layouts if layout.fits(sample))
    by_name = {layout.name: layout for layout in layouts}
    if given.lower() not in by_name:
        raise InputError(f"{flag} is {given!r}, but must be one of: {', '.join(sorted(by_name))}.")
    return by_name[given.lower()]
