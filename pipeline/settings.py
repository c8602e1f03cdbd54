"""What a user can set for a job, in groups. `steps` puts them together.

The kinds of setting that name a job's inputs.

What settles a file that is ambiguous.

How a graph is read into a store.

The tasks, and how facts are chosen for a row.

A dataset's files, and where its shards go.

Where a job's units run.

The settings of each step of the pipeline. A docstring here is the command's description.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

from kg.errors import InputError
from pipeline.storage import fs
from pipeline.support.process import usable_cores
from pipeline.support.settings import CommaList, Kind, Location, Locations, PathLike, Pretrained, Settings, setting

QUOTINGS = ("csv", "none")
ABOUT_QUOTING = "csv: quotes enclose cells; none: they are text"
SPAN_OFFSETS = ("characters", "characters-inclusive", "tokens", "tokens-inclusive", "utf-16")
_GROUP = "reading (each is detected from the files unless it is given)"


class EncodingSettings(Settings, group=_GROUP):
    """Graphs and datasets share it."""

    encoding: str | None = setting("of the files that aren't Unicode, such as cp1252", default=None, metavar="NAME")


class ReadSettings(EncodingSettings, group=_GROUP):
    layout: str | None = setting("of a dataset, such as table, lines or conll", default=None, metavar="NAME")
    columns: str | None = setting(
        "by position, as id,skip,text,label; or by name, as id=pmid,text=abstract", default=None, metavar="ROLES"
    )
    separator: str | None = setting("between a dataset's cells, such as tab", default=None, metavar="TEXT")
    quoting: str | None = setting(ABOUT_QUOTING, default=None, choices=QUOTINGS)
    sheet: str | None = setting("of a dataset's workbook", default=None, metavar="NAME")
    label_separator: str | None = setting("between a row's several labels", default=None, metavar="TEXT")
    label_names: CommaList = setting("of the labels or tags that are written as 0, 1, …", default=())
    span_offsets: str | None = setting("what the starts and ends of spans count", default=None, choices=SPAN_OFFSETS)
    empty_lists: str | None = setting(
        "keep: a label of [] says that the row has none; unlabelled: that nobody has labelled it",
        default=None,
        choices=("keep", "unlabelled"),
    )

    def __post_init__(self) -> None:
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {self.encoding} is not an encoding.\nTry big5, gb18030 or cp1252.") from error
        object.__setattr__(self, "separator", {"tab": "\t", "\\t": "\t"}.get(self.separator or "", self.separator))
        if self.separator and not set(self.separator).isdisjoint('"\r\n'):
            raise InputError("A separator can't hold a quote or a line end.")


class Frame(Protocol):
    """A pandas or polars frame, an Arrow table, or a `datasets.Dataset`."""

    @property
    def shape(self) -> Any: ...


Table = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Sources(Kind[tuple[str, ...], PathLike | Table | Sequence[PathLike | Table]]):
    """Files or globs. From Python, a table serves for a file."""

    parsing = {**Locations.parsing, "metavar": "FILE"}  # noqa: RUF012
    wanted, is_path = "a path or a table", True
    hold = staticmethod(Locations.hold)


class Splits(Kind[str | None, PathLike | Mapping[str, Table]]):
    """A folder with a file for each split. From Python, a table for each split serves for it."""

    wanted, is_path = "a folder, or a dict with a table for each split", True
    hold = staticmethod(Location.hold)


class FileOfLines(str):
    """Among `Lines`, the path of a file that is yet to be replaced by its lines."""


class FileLines(Kind[tuple[str, ...], PathLike | Iterable[str]]):
    """A file's lines, or a list of them. The lines are what is stored, so that a run can predict without the file."""

    parsing = {"metavar": "FILE"}  # noqa: RUF012
    is_path = True

    @staticmethod
    def read(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 1 and os.path.isfile(str(value[0])):
            [value] = value
        return FileOfLines(value) if isinstance(value, str) else value

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, FileOfLines | os.PathLike):
            return (FileOfLines(os.fspath(value)),)
        return (
            value
            if isinstance(value, tuple) and all(isinstance(line, str) for line in value)
            else CommaList.hold(value)
        )


class GraphSettings(EncodingSettings, group="graph"):
    kg: Sources = setting("files or globs: lists of names, tables, triples or ontologies", default=())
    store: Location[str | None] = setting(
        "built if missing or stale (default: in your cache folder)", default=None, metavar="DIR"
    )
    kg_filter: str = setting("which triples to drop", default="basic", choices=("basic", "paper"))
    kg_layout: str | None = setting(
        "such as names, terms, jieba, wide or triples (default: detected)", default=None, metavar="NAME"
    )
    kg_columns: str | None = setting(
        "by position, such as subject,object,predicate or id,name,type,alias", default=None, metavar="ROLES"
    )
    kg_value_separator: str | None = setting(
        "between the values in a wide table's cell; or none (default: detected)", default=None, metavar="TEXT"
    )
    kg_names: Sources = setting("rows of id, name, aliases…", default=())
    kg_separator: str | None = setting("between a graph's cells (default: detected)", default=None, metavar="TEXT")
    kg_quoting: str | None = setting(ABOUT_QUOTING, default=None, choices=QUOTINGS)
    kg_language: str | None = setting("for ConceptNet and RDF, such as zh or zh,en", default=None, metavar="CODES")
    kg_sheet: str | None = setting("of a workbook (default: the first with a table)", default=None, metavar="NAME")
    kg_aliases: Sources = setting("rows of mention, entity", default=())
    alias_predicates: CommaList = setting(
        "those whose object is another name (default: 别名, 简称, alias, …); or none", default=()
    )

    def __post_init__(self) -> None:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        if not self.kg and (idle := [name for name in changed if name not in ("store", "encoding")]):
            raise InputError(
                f"--{idle[0].replace('_', '-')} is for building a store.\nGive the graph's files with --kg."
            )

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(
            encoding=self.encoding, separator=self.kg_separator, quoting=self.kg_quoting, sheet=self.kg_sheet
        )


DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"


class LabelSpec(NamedTuple):
    """A task's rows: the texts in each, if that is fixed, and `one` label, `several`, `spans` or a `score`."""

    texts: int | None
    labels: str = "one"

    @property
    def is_ner(self) -> bool:
        return self.labels == "spans"


TASKS = {
    "single": LabelSpec(1),
    "pair": LabelSpec(2),
    "multilabel": LabelSpec(None, "several"),
    "ranking": LabelSpec(2),
    "ner": LabelSpec(1, "spans"),
    "regression": LabelSpec(None, "score"),
}


class InjectionSettings(Settings, group="facts"):
    task: str | None = setting(
        "what the labels are; only ner chooses other facts (default: from the data)", default=None, choices=TASKS
    )
    max_length: int = setting("tokens in a row, text and facts", default=256, least=5, most=32_767)
    facts_per_entity: int = setting("the most that one name gets", default=2, least=1)
    max_facts: int | None = setting("in a row (default: 4; no cap with --select first)", default=None, least=0)
    select: str = setting("by relevance, or first in the file", default="relevant", choices=("relevant", "first"))
    predicates: CommaList = setting("use only these", default=())
    exclude_predicates: CommaList = setting("use all but these", default=())
    prefer_predicates: CommaList = setting("choose these before any other", default=())
    marks: bool | None = setting(
        "mark every name with its kinds, for --knowledge marks (default: for NER)", default=None, negatable=True
    )
    words: FileLines = setting("more words, as lines in jieba's dictionary format", default=())
    block_names: FileLines = setting("names never to link, one a line", default=())

    @property
    def is_ner(self) -> bool:
        return self.task is not None and TASKS[self.task].is_ner

    @property
    def facts_per_row(self) -> int:
        """No cap, by default, for `first` and for NER: a row can't hold more facts than tokens."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        return self.max_length if self.select == "first" or self.is_ner else 4

    def for_task(self, task: str) -> "InjectionSettings":
        settings = replace(self, task=task)
        return replace(settings, marks=settings.is_ner) if self.marks is None else settings

    def choice_of_facts(self) -> "InjectionSettings":
        """Equal for settings that give a text the same facts."""
        return replace(self, task="ner" if self.is_ner else None, max_facts=self.facts_per_row, marks=None)


UNLABELLED = "unlabelled"
SCORED = ("dev", "test")
SPLITS = ("train", "dev", "test", UNLABELLED)


class SplitRatio(Kind[str | None, str | Sequence[float]]):
    wanted = "the shares of train, dev and test: --split 8:1:1"

    @staticmethod
    def hold(value: Any) -> str:
        text = ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if not re.fullmatch(r"(?=[0.]*[1-9])(\d*\.?\d+:){2}\d*\.?\d+", text):
            raise ValueError
        return text


class DatasetSettings(Settings, group="dataset"):
    input: Splits = setting("a folder with train, dev and test files; any may be absent", default=None, metavar="DIR")
    train: Sources = setting("the train files or globs", default=())
    dev: Sources = setting("the dev files or globs", default=())
    test: Sources = setting("the test files or globs", default=())
    unlabelled: Sources = setting("files or globs of texts to learn from with the graph alone", default=())
    split: SplitRatio = setting(
        "divide the train files into train, dev and test, by text", default=None, metavar="8:1:1"
    )
    output: Location[str] = setting("where the shards go", default="", metavar="DIR")
    tokenizer: Pretrained[str | None] = setting(
        f"a hub name or a folder (default: one for the texts' language, such as {DEFAULT_TOKENIZER})",
        default=None,
        metavar="NAME",
    )
    max_rejected: float = setting("of the rows that may be unreadable", default=0.01, least=0, most=1)

    def shares(self) -> dict[str, tuple[float, float]]:
        """What each split takes of the train files, from 0 to 1. Empty without --split."""
        bounds = list(accumulate(map(Fraction, self.split.split(":")), initial=Fraction(0))) if self.split else []
        ranges = zip(SPLITS, pairwise(float(bound / bounds[-1]) for bound in bounds), strict=False)
        return {split: (low, high) for split, (low, high) in ranges if low < high}


class BeamOptions(Kind[tuple[str, ...], Mapping[str, Any] | Sequence[str]]):
    """Kept as the words of a command line, which is how Beam takes them."""

    parsing = None
    wanted = "a table of Beam's options"

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if not isinstance(value, Mapping):
            return (value,) if isinstance(value, str) else tuple(value)
        given = {name: item for name, item in value.items() if item is not None and item is not False}
        return tuple(f"--{name}" if item is True else f"--{name}={Kind.hold(item)}" for name, item in given.items())


class Runner(Settings, group="Beam (its other options pass through)"):
    runner: str = setting("DaskRunner, or another of Beam's", default="DirectRunner", metavar="NAME")
    direct_num_workers: int | None = setting(
        "local processes, or 0 for every core (default: by the input's size)", default=None, least=0
    )
    dask_client_address: str | None = setting("the scheduler, for DaskRunner", default=None, metavar="URL")
    beam: BeamOptions = setting("Beam's other options, by name", default=())

    def __post_init__(self) -> None:
        if not self.is_dask and (for_dask := [word for word in self.options if word.startswith("--dask")]):
            raise InputError(f"{for_dask[0].split('=')[0]} needs --runner DaskRunner.")

    @property
    def options(self) -> tuple[str, ...]:
        """All that Beam is given."""
        return (*self.beam, *BeamOptions.hold({"dask_client_address": self.dask_client_address}))

    @property
    def is_local(self) -> bool:
        return self.runner.lower().removesuffix("runner") in ("direct", "fnapi")

    @property
    def is_dask(self) -> bool:
        return self.runner.lower().removesuffix("runner") == "dask"

    def needs_copy(self, source: str, work: str) -> bool:
        """Whether the workers may be unable to read `source`, though they can read `work`."""
        return not self.is_local and fs.is_remote(work) and not fs.is_remote(source)

    def workers_for(self, size: int, bytes_per_worker: int) -> int:
        """The local workers for `size` bytes of input."""
        cores = usable_cores()
        if self.direct_num_workers is not None:
            return self.direct_num_workers or cores
        return max(1, min(cores, size // bytes_per_worker))


__all__ = [
    "DEFAULT_TOKENIZER",
    "SCORED",
    "SPAN_OFFSETS",
    "SPLITS",
    "TASKS",
    "UNLABELLED",
    "DatasetSettings",
    "GraphSettings",
    "InjectionSettings",
    "LabelSpec",
    "ReadSettings",
    "Runner",
]


class InjectSettings(GraphSettings, DatasetSettings, ReadSettings, InjectionSettings, Runner):
    """Add facts from a knowledge graph to a dataset, and write Parquet shards for the trainer.

    With no graph, the shards are for a plain baseline. With no dataset either, runs the bundled example into
    out/example.
    """

    config: Location[str | None] = setting(
        "a jobs.toml: one graph, many datasets; flags override it", default=None, metavar="FILE"
    )

    def __post_init__(self) -> None:
        """Each group is checked once jobs.toml has had its say."""


class InjectCommandSettings(InjectSettings):
    __doc__ = InjectSettings.__doc__

    dry_run: bool = setting("say what is stale and why, and write nothing", default=False)
    json: bool = setting("print the summary as JSON", default=False)


class LoadGraphSettings(GraphSettings, Runner):
    """Load a knowledge graph into a store, which any number of injection jobs can then share."""

    def __post_init__(self) -> None:
        """Each group is checked when the step takes it."""


class ExplainSettings(InjectionSettings):
    """Show a text's mentions, why each fact was kept or dropped, the names that didn't link, and the marks.

    Scores are in units of a predicate that the row contains in full.
    """

    text: str = setting("the text to explain", positional=True, kw_only=False)
    second: str | None = setting("the second text of a pair", default=None, positional=True, kw_only=False)
    run: Location[str | None] = setting(
        "use this run's store, tokenizer and settings; flags override them", default=None, metavar="RUN"
    )
    store: Location[str | None] = setting("the graph's store", default=None, metavar="DIR")
    tokenizer: Pretrained[str | None] = setting(
        f"default: the run's, or {DEFAULT_TOKENIZER}", default=None, metavar="NAME"
    )
    show: int = setting("lines in each list", default=12)

    def __post_init__(self) -> None:
        if not (self.store or self.run):
            raise InputError("No graph was given.\nGive --store, or --run for a run's store.")


class InjectorSettings(InjectionSettings):
    store: Location[str] = setting("a store that is built", kw_only=False)
    tokenizer: Pretrained[str] = setting("a hub name or a folder", default=DEFAULT_TOKENIZER, kw_only=False)
