"""List or clear what commands keep in the cache folder. All of it can be made again.

A run that was trained from a cached store needs it to predict; the same inject command rebuilds it.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from kg.errors import InputError
from pipeline.storage import folders, fs, store_folder
from pipeline.support import cli, console

_KINDS = {
    "stores": "a store built without --store",
    "copies": "a copy of a remote store",
    "runs": "a copy of a remote run",
    "building": "an unfinished remote store",
    "indexes": "an index of a store's names, for linking",
    "teachers": "a teacher's outputs",
    "first-stages": "an encoder that has learnt from unlabelled text",
}


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("cache", __doc__, "clear teachers")
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list", help="default: list")
    about = f"entries as they are listed, or all of a kind: {', '.join(_KINDS)} (default: everything)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=about)
    arguments, root = parser.parse_all(argv), folders.cache_folder()
    entries = {f"{kind}/{path.name}": path for kind in _KINDS for path in sorted(root.glob(f"{kind}/*/"))}
    if unknown := [name for name in arguments.names if name not in entries and name not in _KINDS]:
        raise InputError(f"{unknown[0]} is not in {root}.\nSee what is: {console.command('cache', 'list')}")
    wanted = set(arguments.names or _KINDS)
    chosen = {name: path for name, path in entries.items() if {name, path.parent.name} & wanted}
    total, clears = 0, arguments.action == "clear"
    for name, path in chosen.items():
        try:
            size, about = _size_of(path), _describe(path)
        except FileNotFoundError:  # A job that was building it has finished.
            continue
        if clears and not folders.remove_unless_in_use(path):
            console.warn(f"{name} is being written or read by a running command, and is kept.")
            continue
        total += size
        print(console.printable(f"{size / 1e6:>10,.1f} MB  {name}  {about}"))
    print(console.printable(f"{total / 1e6:>10,.1f} MB  {'cleared from' if clears else 'in'} {root}"))


def _size_of(entry: Path) -> int:
    """A running command may rename or remove files while they are counted."""
    return sum(fs.size(os.path.join(folder, name)) or 0 for folder, _, names in os.walk(entry) for name in names)


def _describe(path: Path) -> str:
    about = f"{time.strftime('%Y-%m-%d', time.localtime(path.stat().st_mtime))}, {_KINDS[path.parent.name]}"
    with contextlib.suppress(InputError):
        about += ", from " + console.listed([source["name"] for source in store_folder.read_info(str(path)).sources])
    return about


if __name__ == "__main__":
    sys.exit(main())
