"""A store's folder, local or remote: checking it, opening it from any machine, and publishing a new store in it."""

import contextlib
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

import filelock

from kg.entries.index import VERSION, Index
from kg.errors import CagbertError, InputError
from kg.store import DATA_FOLDER, FORMAT_VERSION, INFO_FILE, DataFile, Store, StoreInfo, parse_info, rebuild_advice
from pipeline.storage import folders, fs
from pipeline.support import console


def read_info(folder: str) -> StoreInfo:
    """A store's description. Its data is not checked."""
    path = fs.join(folder, INFO_FILE)
    if not fs.is_file(path):
        raise InputError(f"{folder} holds no store ({INFO_FILE} is missing).\nGive the graph with --kg to build one.")
    return parse_info(folder, fs.read(path))


def read_checked(folder: str) -> StoreInfo:
    """A store's description, once its files are seen to be whole. On S3 that is by size; `open_store` hashes them."""
    info = read_info(folder)
    damaged = _damaged_file(fs.join(folder, info.data_folder), info)
    if damaged:
        raise InputError(f"{damaged} is missing, cut short or damaged.\n{rebuild_advice(folder)}")
    return info


def _damaged_file(data: str, info: StoreInfo) -> str | None:
    """The first file in the folder `data` that has the wrong size; or, in a local folder, the wrong hash."""
    files = {fs.join(data, name): file for name, file in info.files.items()}
    wrong = [path for path, file in files.items() if fs.size(path) != file["bytes"]]
    if not wrong and not fs.is_remote(data):
        digests = dict(zip(files, fs.sha256_of_each(files), strict=True))
        wrong = [path for path, file in files.items() if digests[path] != file["sha256"]]
    return wrong[0] if wrong else None


def open_store(folder: str, info: StoreInfo) -> Store:
    """Open a store. LMDB needs a local file, so each machine copies a store on S3 into its cache folder, once."""
    data = fs.join(folder, info.data_folder)
    if not fs.is_remote(folder):
        return Store(Path(data), info)
    copies = folders.cache_folder() / "copies" / fs.fingerprint(fs.absolute(folder))[:16]
    local = copies / info.data_folder
    with folders.in_use(copies), filelock.FileLock(f"{copies}.copying"):
        if _damaged_file(str(local), info):
            fs.remove(str(copies))  # The copies of earlier graphs from this folder go too.
            for name in info.files:
                with contextlib.suppress(FileNotFoundError):
                    fs.copy(fs.join(data, name), str(local / name))
            damaged = _damaged_file(str(local), info)
            if damaged:
                name = fs.join(data, Path(damaged).name)
                raise InputError(f"{name} is missing or damaged.\nDelete it. {rebuild_advice(folder)}")
        return Store(local, info)


def open_private_copy(folder: str, info: StoreInfo) -> Store:
    """Open a copy of a store, for a process that runs for days.

    If a file is written over while it is mapped, its reader dies of SIGBUS. The copy is deleted as soon as it is open,
    so nothing can reach it, and its space is free again once it is closed.
    """
    if fs.is_remote(folder):  # Its copy in the cache is never written over either.
        return open_store(folder, info)
    source = fs.join(folder, info.data_folder)
    with tempfile.TemporaryDirectory(prefix="cagbert-store-") as copy:
        try:
            for name in info.files:
                fs.copy(fs.join(source, name), fs.join(copy, name))
        except OSError as error:
            raise CagbertError(
                f"Can't copy the store {folder} to {tempfile.gettempdir()}: {error}\n"
                "If it is short of room, set TMPDIR to another folder."
            ) from error
        if _damaged_file(copy, info):
            raise InputError(f"{folder} changed while it was being opened.\nTry again.")
        return Store(Path(copy), info)


def open_index(store: Store) -> Index:
    """A store's index of names, which is built when it is first needed, and kept in the cache.

    Of several processes, one builds it and the others wait.
    """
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


def stamps(folder: str) -> set[tuple[str, int, int]]:
    """The name, size and time of each data file. They change when the data is written, and cost nothing to read."""
    data = fs.join(folder, read_info(folder).data_folder)
    return {(file.base_name, file.size, file.mtime_ns) for file in fs.entries(data)}


def check_folder(folder: str) -> None:
    """Refuse to build a store in a folder that holds anything else."""
    folders.check_owned(folder, "--store", lambda name: name == INFO_FILE or bool(DATA_FOLDER.fullmatch(name)))


def describe_files(data: Path) -> dict[str, DataFile]:
    """The size and hash of each file in `data`, as store.json lists them."""
    paths = sorted(data.iterdir())
    digests = fs.sha256_of_each(map(str, paths))
    return {
        path.name: DataFile(bytes=path.stat().st_size, sha256=digest or "")
        for path, digest in zip(paths, digests, strict=True)
    }


def publish(folder: str, data: Path, info: StoreInfo) -> None:
    """Make the files in `data` the store's. Until store.json is replaced, readers see the earlier store."""
    total_bytes = sum(file["bytes"] for file in info.files.values())
    with console.progress("Saving the store", total_bytes, "B") as bar:
        for name, file in info.files.items():
            fs.move(str(data / name), fs.join(folder, info.data_folder, name))
            bar.update(file["bytes"])
    fs.write_json(fs.join(folder, INFO_FILE), {"format_version": FORMAT_VERSION, **asdict(info)})


def leftovers(folder: str) -> list[str]:
    """What earlier graphs and killed jobs left in a store. Data stays unless a readable store.json names other data."""
    names = fs.names_in(folder)
    found = [name for name in names if fs.DRAFT.fullmatch(name) or name == fs.WORK]
    with contextlib.suppress(InputError):
        current = read_info(folder).data_folder
        found += [name for name in names if DATA_FOLDER.fullmatch(name) and name != current]
    return [fs.join(folder, name) for name in found]
