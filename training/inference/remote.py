"""Copying a run from remote storage to this machine."""

from pathlib import Path

import filelock

from kg.errors import InputError
from pipeline.storage import folders, fs
from training import runs

_LATEST_EXPORT = f"{runs.EXPORTS}/latest.json"


def local_folder(run: str, backend: str) -> Path:
    """The run's own folder; or a copy, in the cache, of what this `backend` reads. Each machine makes that once."""
    if not fs.is_remote(run):
        return Path(run)
    if not fs.is_file(fs.join(run, runs.RUN)):
        raise InputError(f"{run} holds no finished run ({runs.RUN} is missing).\nCheck --run.")
    # These two files hold the hashes of all the others, so they name the copy.
    names = [name for name in (runs.RUN, _LATEST_EXPORT) if fs.is_file(fs.join(run, name))]
    contents = {name: fs.read(fs.join(run, name)) for name in names}
    fingerprint = fs.fingerprint([data.hex() for data in contents.values()])
    folder = folders.cache_folder() / "runs" / fingerprint[:16]
    with folders.in_use(folder), filelock.FileLock(f"{folder}.copying"):
        for name, data in contents.items():
            fs.write(str(folder / name), data)
        info = runs.read_run(folder)
        digests = {name: digest for name, digest in info.files.items() if name in runs.read_by(backend)}
        if backend == "onnx" and _LATEST_EXPORT in contents:
            from training.inference import onnx_runtime

            export = onnx_runtime.read_latest(folder, info)
            digests[f"{runs.EXPORTS}/{export.file}"] = export.sha256
        for name, digest in digests.items():
            source = fs.join(run, name)
            copy = folder / name
            is_whole = copy.is_file() and fs.sha256(str(copy)) == digest
            if not is_whole and fs.is_file(source):
                fs.copy(source, str(copy))
    return folder
