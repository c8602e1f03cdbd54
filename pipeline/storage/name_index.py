"""A store's index of names, which is built when it is first needed, and kept in the cache."""

import contextlib
import zipfile

import filelock

from kg.entries.index import VERSION, Index
from kg.store import Store
from kg.support import console
from pipeline.storage import folders, fs


def open_index(store: Store) -> Index:
    """Of several processes, one builds it and the others wait."""
    entry = folders.cache_folder() / "indexes" / fs.fingerprint(store.info.files, VERSION)[:16]
    with folders.in_use(entry), contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            held.enter_context(filelock.FileLock(f"{entry}.building"))
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return Index.load(entry / "index.npz")
        index = Index.build(store)
        try:
            with fs.create(str(entry / "index.npz")) as file:
                index.save(file)
        except OSError as error:
            console.warn(f"The index of the graph's names can't be kept in {entry}, so it will be built again: {error}")
        return index
