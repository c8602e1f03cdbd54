"""Runs on remote storage."""

from pathlib import Path

import filelock

from kg.errors import InputError
from pipeline.storage import folders, fs
from training import runs

_LATEST = f"{runs.EXPORTS}/latest.json"


def local_folder(run: str, backend: str) -> Path:
    """The run's own folder; or a copy, in the cache, of what this `backend` reads. Each machine makes that once."""
    if not fs.is_remote(run):
        return Path(run)
    if not fs.is_file(fs.join(run, runs.RUN)):
        raise InputError(f"{run} holds no finished run ({runs.RUN} is missing).\nCheck --run.")
    records = [name for name in (runs.RUN, _LATEST) if fs.is_file(fs.join(run, name))]
    contents = {name: fs.read(fs.join(run, name)) for name in records}
    folder = folders.cache_folder() / "runs" / fs.fingerprint([data.hex() for data in contents.values()])[:16]
    with folders.in_use(folder), filelock.FileLock(f"{folder}.copying"):
        for name, data in contents.items():
            fs.write(str(folder / name), data)
        info = runs.read_run(folder)
        wanted = {name: digest for name, digest in info.files.items() if name in runs.read_by(backend)}
        if backend == "onnx" and _LATEST in contents:
            from training.inference import onnx_runtime

            export = onnx_runtime.described(folder, info)
            wanted[f"{runs.EXPORTS}/{export.file}"] = export.sha256
        for name, digest in wanted.items():
            is_whole = (folder / name).is_file() and fs.sha256(str(folder / name)) == digest
            if not is_whole and fs.is_file(fs.join(run, name)):
                fs.copy(fs.join(run, name), str(folder / name))
    return folder
