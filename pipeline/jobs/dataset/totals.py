"""Adding up the units' receipts, and refusing a dataset that can't be right."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.jobs.dataset import output_folder
from pipeline.jobs.dataset.units import EXAMPLES
from pipeline.readers.datasets.labels import LabelRules, are_multilabel
from pipeline.readers.formats import limits
from pipeline.settings import SPLITS, TASKS
from pipeline.shards.manifest import ShardFile, Source, Split
from pipeline.storage import fs

_ALWAYS_ALLOWED = 3


def without_empty_shares(sources: list[Source]) -> list[Source]:
    """--split may find no row for a small share of few texts."""
    filled = {source.split for source in sources for unit in source.units if unit["rows"] or unit["rejected"]}
    if filled and (empty := [split for split in SPLITS if split in {source.split for source in sources} - filled]):
        console.warn(f"--split leaves {' and '.join(empty)} without a row: there are too few distinct first texts.")
    return [source for source in sources if source.split in filled] or sources


def splits_of(sources: list[Source], max_rejected: float) -> dict[str, Split]:
    names = dict.fromkeys(source.split for source in sources)
    return {name: _split([source for source in sources if source.split == name], max_rejected) for name in names}


def labels_of(sources: list[Source], task: str, guessed: bool) -> list[str]:
    labels: set[str] = set()
    for source in sources:
        labels.update(label for unit in source.units for label in unit["labels"])
        if len(labels) > limits.LABELS:
            raise limits.too_many_labels(source.path)
    if guessed and TASKS[task].labels == "one" and are_multilabel(labels, LabelRules()):
        raise InputError(
            f"The first rows of {sources[0].path} have one label each, but later rows seem to have several.\n"
            f"Say which is meant: --task multilabel or --task {task}"
        )
    return sorted(labels)


def overlap(folder: str, splits: dict[str, Split]) -> int:
    """The test rows whose text, or pair of texts, also occurs in train. Only the test split's hashes are held."""
    if "train" not in splits or "test" not in splits:
        return 0
    test, rows = np.unique(np.concatenate([_hashes(folder, file) for file in splits["test"].files]), return_counts=True)
    seen = np.zeros(len(test), np.bool_)
    for file in splits["train"].files:
        train = _hashes(folder, file)
        places = np.searchsorted(test, train) % len(test)
        seen[places[test[places] == train]] = True
    return int(rows[seen].sum())


def _hashes(folder: str, file: ShardFile) -> Array:
    with fs.open_file(fs.join(folder, file.path)) as source:
        return pq.ParquetFile(source).read(["text_hash"])["text_hash"].to_numpy()


def _split(sources: list[Source], max_rejected: float) -> Split:
    units, paths = (
        [unit for source in sources for unit in source.units],
        console.listed_paths([source.path for source in sources]),
    )
    rows, rejected = (sum(unit[key] for unit in units) for key in ("rows", "rejected"))
    if not rows and any(unit["counts"].get("rows_held_out") for unit in units):
        raise InputError(
            f"Every text of {paths} is also in dev or test, which a model must not learn from.\n"
            "Give --unlabelled other texts."
        )
    if not rows and not rejected:
        raise InputError(f"{paths} has a header but no rows.\nAdd rows, or leave the file out.")
    if not rows or (rejected > _ALWAYS_ALLOWED and rejected > max_rejected * (rows + rejected)):
        examples = [
            f"{source.path}, {text}" for source in sources for unit in source.units for text in unit["examples"]
        ]
        raise InputError(
            f"{rejected:,} of the {rows + rejected:,} {sources[0].split} rows can't be read. The first are:\n  "
            + "\n  ".join(examples[:EXAMPLES])
            + f"\nThe file was read as: {sources[0].detected}\n"
            + "Mend it, correct that with --columns, --separator or --encoding"
            + (", or raise --max-rejected to skip such rows." if rows else ".")
        )
    counts = Counter[str]()
    for unit in units:
        counts.update(unit["counts"])
    files = [
        ShardFile(output_folder.shard_path(sources[0].split, unit["name"]), unit["rows"], unit["sha256"])
        for unit in units
    ]
    return Split(rows, rejected, dict(counts), files)
