"""Injecting a dataset: planning its units, and what each unit does on a worker."""

import functools
import time
from collections import Counter
from dataclasses import asdict, dataclass
from typing import NamedTuple

import pyarrow.compute as pc

from kg.errors import CagbertError, InputError
from kg.store import Store
from pipeline import folders, output, shards, storage
from pipeline.injector import Injector
from pipeline.loading import Graph
from pipeline.manifest import TOKENIZER, Manifest, ShardFile, Split
from pipeline.readers import chunks, datasets
from pipeline.readers.tables import Rejected
from pipeline.settings import DatasetSettings, InjectionSettings
from pipeline.stages import Receipt, Runner, run_stage
from pipeline.tokens import BatchTokenizer
from pipeline.vocabulary import canonical_name, load_tokenizer

# Raise this when the same rows, graph and settings would give other shards, so that earlier ones count as stale.
RULES_VERSION = 1
_ALWAYS_ALLOWED = 3
_EXAMPLES = 3


class Plan(NamedTuple):
    """A dataset's job, checked as far as it can be without the graph."""

    settings: DatasetSettings
    injection: InjectionSettings
    dataset: datasets.Dataset
    tokenizer: str  # The content of its tokenizer.json.


@dataclass(frozen=True)
class Recipe:
    """What a worker needs to make the injector."""

    store: str
    store_fingerprint: str
    work: str
    tokenizer_hash: str
    settings: InjectionSettings


@dataclass(frozen=True)
class InjectUnit:
    """Writes one chunk's shard and its rejected rows into the scratch folder."""

    name: str
    split: str
    chunk: chunks.Chunk
    layout: datasets.Layout
    recipe: Recipe

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def shard(self) -> str:
        return f"{self.split}/{self.name}.parquet"

    def run(self) -> Receipt:
        rows, rejected = datasets.read_rows(self.chunk, self.layout)
        columns = {name: rows[name].combine_chunks() for name in rows.column_names}
        injected = _injector(self.recipe).inject(columns["text_a"], columns.get("text_b"))
        table = shards.to_table({**columns, **injected.columns})
        if rejected:
            output.write_rejected(self.recipe.work, self.name, rejected)
        return {
            "rows": len(table),
            "sha256": shards.write_shard(storage.join(self.recipe.work, self.shard), table),
            "labels": pc.unique(table["label"]).drop_null().to_pylist(),
            "counts": {**injected.counts, "rows_unlabelled": table["label"].null_count},
            "rejected": len(rejected),
            "examples": rejected[:_EXAMPLES],
        }


@functools.lru_cache(maxsize=1)
def _injector(recipe: Recipe) -> Injector:
    store = Store(recipe.store)
    if store.info.fingerprint != recipe.store_fingerprint:
        raise CagbertError(f"The store {recipe.store} was rebuilt while this job ran.\nRun the job again.")
    tokenizer = BatchTokenizer(storage.read(storage.join(recipe.work, TOKENIZER)).decode())
    return Injector(store, tokenizer, recipe.settings)


def plan_dataset(settings: DatasetSettings, injection: InjectionSettings) -> Plan:
    dataset = datasets.inspect(settings)
    output.check_folder(settings.output)
    tokenizer = load_tokenizer(settings.tokenizer).to_str()
    BatchTokenizer(tokenizer)  # Refuses a tokenizer whose rows aren't laid out as BERT's.
    return Plan(settings, injection, dataset, tokenizer)


def inject_dataset(plan: Plan, graph: Graph, runner: Runner) -> Manifest:
    """Write the dataset's shards and manifest. If this fails, an earlier output is left as it was."""
    with folders.claim(plan.settings.output) as work:
        started = time.perf_counter()
        storage.write(storage.join(work, TOKENIZER), plan.tokenizer.encode())
        units = _plan_units(plan, graph, work)
        receipts = run_stage("Injecting", units, work, runner)
        done = list(zip(units, receipts, strict=True))
        splits = {
            split: _account(path, [pair for pair in done if pair[0].split == split], plan.settings.max_rejected)
            for split, path in plan.dataset.files.items()
        }
        files = output.gather(work, [unit.name for unit, receipt in done if receipt["rejected"]])
        manifest = Manifest(
            fingerprint=storage.fingerprint([unit.shard for unit in units]),
            task=plan.dataset.task,
            labels=sorted({label for receipt in receipts for label in receipt["labels"]}),
            tokenizer=canonical_name(plan.settings.tokenizer),
            settings=asdict(plan.injection),
            graph=_describe(graph),
            seconds={"graph": graph.info.seconds, "injection": round(time.perf_counter() - started, 3)},
            splits=splits,
            files=files,
        )
        output.publish(plan.settings.output, work, manifest)
    return manifest


def _plan_units(plan: Plan, graph: Graph, work: str) -> list[InjectUnit]:
    tokenizer_hash = storage.fingerprint(plan.tokenizer)
    recipe = Recipe(storage.absolute(graph.folder), graph.info.fingerprint, work, tokenizer_hash, plan.injection)
    common = [RULES_VERSION, graph.info.fingerprint, tokenizer_hash, asdict(plan.injection)]
    units = []
    for split, path in plan.dataset.files.items():
        layout = plan.dataset.layouts[split]
        for index, chunk in enumerate(chunks.cut(path, work, chunks.CHUNK_BYTES)):
            fingerprint = storage.fingerprint(common, split, asdict(layout), chunk.sha256, chunk.first_line)
            units.append(InjectUnit(f"{index:05d}-{fingerprint[:16]}", split, chunk, layout, recipe))
    return units


def _account(path: str, done: list[tuple[InjectUnit, Receipt]], max_rejected: float) -> Split:
    rows, rejected = (sum(receipt[key] for _, receipt in done) for key in ("rows", "rejected"))
    if not rows and not rejected:
        raise InputError(f"{path} has a header but no rows.\nAdd rows, or leave the file out.")
    if not rows or (rejected > _ALWAYS_ALLOWED and rejected > max_rejected * (rows + rejected)):
        examples = [Rejected(*row).describe() for _, receipt in done for row in receipt["examples"]][:_EXAMPLES]
        raise InputError(
            f"{rejected:,} of {rows + rejected:,} rows of {path} can't be read. The first are:\n  "
            + "\n  ".join(examples)
            + "\nMend the file or --columns"
            + (", or raise --max-rejected to skip such rows." if rows else ".")
        )
    counts = Counter[str]()
    for _, receipt in done:
        counts.update(receipt["counts"])
    files = [ShardFile(unit.shard, receipt["rows"], receipt["sha256"]) for unit, receipt in done if receipt["rows"]]
    return Split(rows, rejected, dict(counts), files)


def _describe(graph: Graph) -> dict[str, object]:
    described = {name: value for name, value in asdict(graph.info).items() if name not in ("seconds", "file_sizes")}
    return {"store": storage.absolute(graph.folder), **described}
