"""What a user can set for a job. Each field has a flag of the same name."""

import re
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from kg.errors import InputError, require_at_least, require_one_of, require_share
from kg.support.process import usable_cores
from pipeline.storage import fs

DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"
KG_FILTERS = ("basic", "paper")
QUOTINGS = ("csv", "none")
KG_LAYOUTS = ("triples", "wide")
SPAN_OFFSETS = ("characters", "characters-inclusive", "tokens", "tokens-inclusive")
SELECTIONS = ("relevant", "first")
SPLITS = ("train", "dev", "test")


class LabelSpec(NamedTuple):
    """A task's rows: the texts in each, if that is fixed, and `one` label, `several`, `spans` or a `score`."""

    texts: int | None
    labels: str = "one"


TASKS = {
    "single": LabelSpec(1),
    "pair": LabelSpec(2),
    "multilabel": LabelSpec(None, "several"),
    "ranking": LabelSpec(2),
    "ner": LabelSpec(1, "spans"),
    "regression": LabelSpec(None, "score"),
}


@dataclass(frozen=True)
class ReadSettings:
    """What settles a file that is ambiguous."""

    encoding: str | None = None
    separator: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    columns: str | None = None
    label_separator: str | None = None
    label_names: tuple[str, ...] = ()
    span_offsets: str | None = None

    def __post_init__(self) -> None:
        require_one_of(self, "quoting", QUOTINGS)
        require_one_of(self, "span_offsets", SPAN_OFFSETS)
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {self.encoding} is not an encoding.\nTry big5, gb18030 or cp1252.") from error
        object.__setattr__(self, "separator", {"tab": "\t", "\\t": "\t"}.get(self.separator or "", self.separator))
        if self.separator and not set(self.separator).isdisjoint('"\r\n'):
            raise InputError("A separator can't hold a quote or a line end.")


@dataclass(frozen=True)
class GraphSettings:
    kg: tuple[str, ...] = ()
    store: str | None = None
    kg_filter: str = "basic"
    kg_columns: str | None = None
    kg_separator: str | None = None
    kg_language: str | None = None
    kg_sheet: str | None = None
    kg_aliases: tuple[str, ...] = ()
    alias_predicates: tuple[str, ...] = ()
    kg_quoting: str | None = None
    encoding: str | None = None
    kg_names: tuple[str, ...] = ()
    kg_layout: str | None = None
    kg_value_separator: str | None = None

    def __post_init__(self) -> None:
        require_one_of(self, "kg_filter", KG_FILTERS)
        require_one_of(self, "kg_layout", KG_LAYOUTS)
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        if not self.kg and (idle := [name for name in changed if name not in ("store", "encoding")]):
            raise InputError(
                f"--{idle[0].replace('_', '-')} is for building a store.\nGive the graph's files with --kg."
            )

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(self.encoding, self.kg_separator, self.kg_quoting, self.kg_sheet)


@dataclass(frozen=True)
class InjectionSettings:
    max_length: int = 256
    facts_per_entity: int = 2
    max_facts: int | None = None
    select: str = "relevant"
    task: str | None = None
    predicates: tuple[str, ...] = ()
    exclude_predicates: tuple[str, ...] = ()
    # The lines of the files that --words and --block-names name, so that a run can predict without those files.
    words: tuple[str, ...] = ()
    blocked_names: tuple[str, ...] = ()
    prefer_predicates: tuple[str, ...] = ()
    marks: bool | None = None  # A job's default is to write them for NER.

    def __post_init__(self) -> None:
        for name in ("predicates", "exclude_predicates", "prefer_predicates", "words", "blocked_names"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        require_at_least(self, max_length=5, facts_per_entity=1, max_facts=0)
        require_one_of(self, "select", SELECTIONS)
        require_one_of(self, "task", tuple(TASKS))
        if self.max_length > 32_767:
            raise InputError(f"--max-length is {self.max_length}, but must be at most 32767.")

    @property
    def tags_tokens(self) -> bool:
        return self.task is not None and TASKS[self.task].labels == "spans"

    @property
    def facts_per_row(self) -> int:
        """No cap, by default, for `first` and for NER: a row can't hold more facts than tokens."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        return self.max_length if self.select == "first" or self.tags_tokens else 4

    def for_task(self, task: str) -> "InjectionSettings":
        settings = replace(self, task=task)
        return replace(settings, marks=settings.tags_tokens) if self.marks is None else settings

    def choice_of_facts(self) -> "InjectionSettings":
        """Equal for settings that give a text the same facts."""
        return replace(self, task="ner" if self.tags_tokens else None, max_facts=self.facts_per_row, marks=None)


@dataclass(frozen=True)
class DatasetSettings:
    output: str
    input: str | None = None
    train: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    tokenizer: str = DEFAULT_TOKENIZER
    max_rejected: float = 0.01
    split: str | None = None

    def __post_init__(self) -> None:
        require_share(self, "max_rejected")
        if self.split is not None and not re.fullmatch(r"(?=[0.]*[1-9])(\d*\.?\d+:){2}\d*\.?\d+", self.split):
            raise InputError(f"--split is {self.split}, but must be the shares of train, dev and test: --split 8:1:1")

    def shares(self) -> dict[str, tuple[float, float]]:
        """What each split takes of the train files, from 0 to 1. Empty without --split."""
        bounds = list(accumulate(map(Fraction, self.split.split(":")), initial=Fraction(0))) if self.split else []
        ranges = zip(SPLITS, pairwise(float(bound / bounds[-1]) for bound in bounds), strict=False)
        return {split: (low, high) for split, (low, high) in ranges if low < high}


@dataclass(frozen=True)
class Runner:
    """Beam's `--runner`, `--direct_num_workers` and remaining options."""

    name: str = "DirectRunner"
    workers: int | None = None
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise InputError(f"--direct_num_workers is {self.workers}, but must be at least 1, or 0 for every core.")

    @property
    def is_local(self) -> bool:
        return self.name.lower().removesuffix("runner") in ("direct", "fnapi")

    @property
    def is_dask(self) -> bool:
        return self.name.lower().removesuffix("runner") == "dask"

    def needs_copy(self, source: str, work: str) -> bool:
        """Whether the workers may be unable to read `source`, though they can read `work`."""
        return not self.is_local and fs.is_remote(work) and not fs.is_remote(source)

    def workers_for(self, size: int, bytes_per_worker: int) -> int:
        """The local workers for `size` bytes of input."""
        cores = usable_cores()
        if self.workers is not None:
            return self.workers or cores
        return max(1, min(cores, size // bytes_per_worker))
