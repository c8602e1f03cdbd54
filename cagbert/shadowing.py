"""Noticing that a user's own module hides one of our packages, whose names are common ones."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("kg", "pipeline", "training")  # Each imports those before it.


def check(needed: str) -> None:
    """Raise an ImportError with advice if the package `needed`, or one that it imports, is not ours."""
    for package in _PACKAGES[: _PACKAGES.index(needed) + 1]:
        found = find_spec(package)
        if found and found.origin and Path(found.origin).resolve().parents[1] != Path(__file__).resolve().parents[1]:
            theirs = Path(found.origin).parent if found.submodule_search_locations else found.origin
            raise ImportError(
                f"{theirs} hides the package `{package}`, which is a part of cagbert.\n"
                f"Rename it, for example to my_{Path(theirs).name}.",
                name=package,
            )
