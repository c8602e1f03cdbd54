"""An index's folder. index.json is written last, and names the folder that holds the data.

INDEX/index.json
INDEX/data-…/entries.parquet
INDEX/data-…/questions/   texts.parquet, vectors.npy and the files of bm25s
INDEX/data-…/answers/     the same, if the pool has answers
"""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kg.errors import InputError
from kg.versioned_json import read_versioned
from pipeline.storage import folders, fs
from pipeline.support import console
from training.retrieval.fields import ANSWERS, QUESTIONS, Field
from training.retrieval.weights import Weights

FORMAT_VERSION = 1
INFO_FILE = "index.json"
_ENTRIES = "entries.parquet"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_DATA_FILE = re.compile(r"((questions|answers)/)?\w[\w.]*")
REDO = "Run its index command again."


@dataclass(frozen=True)
class Reranker:
    """A run that reads the query with each of the first hits' `field`. With no `weights`, it didn't help on dev."""

    run: str
    fingerprint: str
    field: str
    weights: Weights | None
    dev_mrr: list[float]  # Without it, and with it.


@dataclass(frozen=True)
class IndexInfo:
    """The content of index.json; docs/reference/formats.md describes each field."""

    request: dict[str, Any]
    entries: int
    model: str | None
    store: str | None
    graph: str | None
    weights: Weights
    weights_from: dict[str, int]
    reranker: Reranker | None
    files: dict[str, str]
    probe: list[float]

    @property
    def is_calibrated(self) -> bool:
        return bool(self.weights_from.keys() & {"train", "dev"})

    @property
    def fingerprint(self) -> str:
        return fs.fingerprint(asdict(self))

    @property
    def data_folder(self) -> str:
        return f"data-{fs.fingerprint(self.files)[:16]}"


def read_info(folder: str) -> IndexInfo:
    path = fs.join(folder, INFO_FILE)
    if not fs.is_file(path):
        raise InputError(
            f"{folder} holds no index ({INFO_FILE} is missing).\nMake one with {console.command('index')}."
        )

    def build(fields: dict[str, Any]) -> IndexInfo:
        if not all(map(_DATA_FILE.fullmatch, fields["files"])):
            raise ValueError("it lists a file that no job writes")
        reranker = fields["reranker"]
        if reranker:
            weights = reranker["weights"] and Weights(*reranker["weights"])
            fields["reranker"] = Reranker(**reranker | {"weights": weights})
        fields["weights"] = Weights(*fields["weights"])
        return IndexInfo(**fields)

    return read_versioned(path, fs.read(path), FORMAT_VERSION, build, REDO)


def damaged_file(folder: str, info: IndexInfo) -> str | None:
    paths = {fs.join(folder, info.data_folder, name): digest for name, digest in info.files.items()}
    digests = zip(paths, fs.sha256_of_each(paths), strict=True)
    return next((path for path, digest in digests if digest != paths[path]), None)


def read_data(folder: str, info: IndexInfo) -> tuple[pa.Table, dict[str, Field]]:
    """The entries and the fields, wholly in memory, so that no later change on disk can harm them."""
    with _on_this_machine(folder, info) as local:
        damaged = damaged_file(local, info)
        if damaged:
            name = damaged.replace(local, folder, 1)
            raise InputError(f"{name} is missing or damaged.\n{REDO}")
        data = Path(local, info.data_folder)
        fields = {name: Field.load(data / name) for name in (QUESTIONS, ANSWERS) if (data / name).is_dir()}
        return pq.read_table(data / _ENTRIES), fields


@contextlib.contextmanager
def _on_this_machine(folder: str, info: IndexInfo) -> Iterator[str]:
    if not fs.is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="cagbert-index-") as copy:
        for name in info.files:
            with contextlib.suppress(FileNotFoundError):
                fs.copy(fs.join(folder, info.data_folder, name), fs.join(copy, info.data_folder, name))
        yield copy


def write_draft(draft: Path, entries: pa.Table, fields: dict[str, Field]) -> dict[str, str]:
    """Write the data into a local folder, and return each file's hash."""
    pq.write_table(entries, draft / _ENTRIES)
    for name, field in fields.items():
        field.save(draft / name)
    paths = sorted(path for path in draft.rglob("*") if path.is_file())
    return {path.relative_to(draft).as_posix(): fs.sha256(str(path)) for path in paths}


def copy_draft(draft: Path, folder: str, info: IndexInfo) -> None:
    """Put the data in its place, where no reader sees it until `publish`."""
    for name in info.files:
        fs.copy(str(draft / name), fs.join(folder, info.data_folder, name))


def publish(folder: str, info: IndexInfo) -> None:
    fs.write_json(fs.join(folder, INFO_FILE), {"format_version": FORMAT_VERSION, **asdict(info)})


def check_owned(folder: str) -> None:
    has_data = any(map(_DATA_FOLDER.fullmatch, fs.names_in(folder)))
    is_store = fs.is_file(fs.join(folder, "store.json"))
    folders.check_owned(
        folder,
        "--output",
        lambda name: has_data and not is_store and (name == INFO_FILE or bool(_DATA_FOLDER.fullmatch(name))),
    )


def tidy(folder: str) -> None:
    """Remove scratch files, and the data of earlier indexes."""
    folders.remove_drafts(folder)
    fs.remove(folders.work_folder(folder))
    with contextlib.suppress(InputError):
        current = read_info(folder).data_folder
        for name in filter(_DATA_FOLDER.fullmatch, fs.names_in(folder)):
            if name != current:
                fs.remove(fs.join(folder, name))
