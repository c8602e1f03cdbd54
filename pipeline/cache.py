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
    about_action = "With list, show the entries. With clear, remove them. (default: list)"
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list", help=about_action)
    about_names = f"Take only these entries, or all of these kinds: {', '.join(_KINDS)}. (default: everything)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=about_names)
    arguments = parser.parse_all(argv)
    root = folders.cache_folder()
    is_clearing = arguments.action == "clear"
    total = 0
    for name, path in _chosen_entries(root, arguments.names).items():
        try:
            size = _size_of(path)
            description = _describe(path)
        except FileNotFoundError:  # A job that was building it has finished.
            continue
        if is_clearing and not folders.remove_unless_in_use(path):
            console.warn(f"{name} is being written or read by a running command, and is kept.")
            continue
        total += size
        _print_size(size, f"{name}  {description}")
    _print_size(total, f"cleared from {root}" if is_clearing else f"in {root}")


def _chosen_entries(root: Path, names: list[str]) -> dict[str, Path]:
    """The folders of the entries that are named, or whose kind is. With no `names`, those of all entries."""
    entries = {}
    for kind in _KINDS:
        for path in sorted(root.glob(f"{kind}/*/")):
            entries[f"{kind}/{path.name}"] = path
    for name in names:
        if name not in entries and name not in _KINDS:
            raise InputError(f"{name} is not in {root}.\nSee what is: {console.command('cache', 'list')}")
    if not names:
        return entries
    return {name: path for name, path in entries.items() if name in names or path.parent.name in names}


def _size_of(entry: Path) -> int:
    """The bytes of an entry's files. A running command may rename or remove some while they are counted."""
    total = 0
    for folder, _, names in os.walk(entry):
        total += sum(fs.size(os.path.join(folder, name)) or 0 for name in names)
    return total


def _describe(entry: Path) -> str:
    """An entry's date and kind, and for a store the files that it was built from."""
    date = time.strftime("%Y-%m-%d", time.localtime(entry.stat().st_mtime))
    description = f"{date}, {_KINDS[entry.parent.name]}"
    with contextlib.suppress(InputError):
        sources = store_folder.read_info(str(entry)).sources
        description += ", from " + console.listed([source["name"] for source in sources])
    return description


def _print_size(size: int, subject: str) -> None:
    print(console.printable(f"{size / 1e6:>10,.1f} MB  {subject}"))


if __name__ == "__main__":
    sys.exit(main())
