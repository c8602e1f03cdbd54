"""What a user can set for the pipeline: the groups of settings, and then each step's settings, made of those groups.

The docstring of a step's settings is its command's description.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, Protocol

from kg.errors import InputError
from pipeline.storage import fs
from pipeline.support.process import usable_cores
from pipeline.support.settings import CommaList, Kind, Location, Locations, PathLike, Pretrained, Settings, setting

DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"
UNLABELLED = "unlabelled"
SCORED = ("dev", "test")
SPLITS = ("train", "dev", "test", UNLABELLED)
SPAN_OFFSETS = ("characters", "characters-inclusive", "tokens", "tokens-inclusive", "utf-16")
_QUOTINGS = ("csv", "none")
_FACTS_PER_ROW = 4
USUAL_NEGATIVES = 4
# The labels of answers, where a file says which are right without labelling them.
RIGHT = "1"
WRONG = "0"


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


class Frame(Protocol):
    """A pandas or polars frame, an Arrow table, or a `datasets.Dataset`."""

    @property
    def shape(self) -> Any: ...


Table = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Sources(Kind[tuple[str, ...], PathLike | Table | Sequence[PathLike | Table]]):
    """Files or globs. From Python, a table serves for a file."""

    parsing: ClassVar = {**Locations.parsing, "metavar": "FILE"}
    wanted = "a path or a table"
    is_path = True
    hold = staticmethod(Locations.hold)


class Splits(Kind[str | None, PathLike | Mapping[str, Table]]):
    """A folder with a file for each split. From Python, a table for each split serves for it."""

    wanted = "a folder, or a dict with a table for each split"
    is_path = True
    hold = staticmethod(Location.hold)


class _SplitRatio(Kind[str | None, str | Sequence[float]]):
    wanted = "the shares of train, dev and test: --split 8:1:1"

    @staticmethod
    def hold(value: Any) -> str:
        if isinstance(value, list | tuple):
            value = ":".join(map(str, value))
        # There are three numbers, and the first is above zero.
        if not re.fullmatch(r"(?=[0.]*[1-9])(\d*\.?\d+:){2}\d*\.?\d+", str(value)):
            raise ValueError
        return str(value)


class FileOfLines(str):
    """In a setting of the kind `FileLines`, the path of a file that is yet to be replaced by its lines."""


class FileLines(Kind[tuple[str, ...], PathLike | Iterable[str]]):
    """A file's lines, or a list of them. The lines are what is stored, so that a run can predict without the file."""

    parsing: ClassVar = {"metavar": "FILE"}
    is_path = True

    @staticmethod
    def read(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 1 and os.path.isfile(str(value[0])):
            [value] = value
        if isinstance(value, str):
            return FileOfLines(value)
        return value

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, FileOfLines | os.PathLike):
            return (FileOfLines(os.fspath(value)),)
        if isinstance(value, tuple) and all(isinstance(line, str) for line in value):
            return value  # It has been held before, and `str` would make a `FileOfLines` an ordinary line.
        return CommaList.hold(value)


class BeamOptions(Kind[tuple[str, ...], Mapping[str, Any] | Sequence[str]]):
    """Beam's options. They are kept as the words of a command line, which is how Beam takes them."""

    parsing = None
    wanted = "a table of Beam's options"

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, str):
            return (value,)
        if not isinstance(value, Mapping):
            return tuple(value)
        words = []
        for name, option in value.items():
            if option is True:
                words.append(f"--{name}")
            elif option is not None and option is not False:
                words.append(f"--{name}={Kind.hold(option)}")
        return tuple(words)


class _EncodingSettings(Settings, group="reading files"):
    """The one setting that graphs and datasets share."""

    encoding: str | None = setting(
        "Read the files that aren't Unicode in this encoding, such as cp1252.",
        default=None,
        by_default="detected",
        metavar="NAME",
    )


class ReadSettings(_EncodingSettings, group="reading files"):
    """What settles how a dataset's file is read, where the file itself leaves that open."""

    layout: str | None = setting(
        "Read the dataset in this layout, such as table, lines, documents or conll.",
        default=None,
        by_default="detected",
        metavar="NAME",
    )
    columns: str | None = setting(
        "Give the dataset's columns their roles: by position, as id,skip,text,label, or by name, as "
        "id=pmid,text=abstract.",
        default=None,
        by_default="detected",
        metavar="ROLES",
    )
    separator: str | None = setting(
        "Split the dataset's rows into cells at this text, such as tab.",
        default=None,
        by_default="detected",
        metavar="TEXT",
    )
    quoting: str | None = setting(
        "Say whether the dataset's quotes enclose cells (csv) or are text (none).",
        default=None,
        by_default="detected",
        choices=_QUOTINGS,
    )
    sheet: str | None = setting(
        "Read this sheet of the dataset's workbook.", default=None, by_default="the first with a table", metavar="NAME"
    )
    label_separator: str | None = setting(
        "Split a row's several labels at this text.", default=None, by_default="detected", metavar="TEXT"
    )
    label_names: CommaList = setting("Name the labels or tags that are written as numbers, from 0 on.", default=())
    span_offsets: str | None = setting(
        "Say what the starts and ends of spans count.", default=None, by_default="detected", choices=SPAN_OFFSETS
    )
    empty_lists: str | None = setting(
        "Say whether [] means that a row has no label or entity (keep), or that nobody has labelled it (unlabelled).",
        default=None,
        by_default="detected",
        choices=("keep", "unlabelled"),
    )

    def __post_init__(self) -> None:
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {self.encoding} is not an encoding.\nTry big5, gb18030 or cp1252.") from error
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator and not set(self.separator).isdisjoint('"\r\n'):
            raise InputError("A separator can't hold a quote or a line end.")


class GraphSettings(_EncodingSettings, group="the graph"):
    """A graph's files, and how they are read into a store."""

    kg: Sources = setting(
        "Read the graph from these files or globs: lists of names, tables, triples or ontologies.", default=()
    )
    store: Location[str | None] = setting(
        "Keep the loaded graph in this folder, which is built from --kg if it is missing or stale.",
        default=None,
        by_default="in the cache",
        metavar="DIR",
    )
    kg_filter: str = setting(
        "Drop only unusable triples (basic), or also those with special characters or a one-character object (paper).",
        default="basic",
        choices=("basic", "paper"),
    )
    kg_layout: str | None = setting(
        "Read the graph in this layout, such as names, terms, jieba, wide or triples.",
        default=None,
        by_default="detected",
        metavar="NAME",
    )
    kg_columns: str | None = setting(
        "Give the graph's columns their roles by position, as subject,object,predicate or id,name,type,alias.",
        default=None,
        by_default="detected",
        metavar="ROLES",
    )
    kg_value_separator: str | None = setting(
        "Split a wide table's cell into values at this text. With none, cells stay whole.",
        default=None,
        by_default="detected",
        metavar="TEXT",
    )
    kg_names: Sources = setting(
        "Name the graph's ids from these files, whose rows are an id, a name and any aliases.", default=()
    )
    kg_separator: str | None = setting(
        "Split the graph's rows into cells at this text.", default=None, by_default="detected", metavar="TEXT"
    )
    kg_quoting: str | None = setting(
        "Say whether the graph's quotes enclose cells (csv) or are text (none).",
        default=None,
        by_default="detected",
        choices=_QUOTINGS,
    )
    kg_language: str | None = setting(
        "Keep only these languages of ConceptNet or RDF, such as zh or zh,en.",
        default=None,
        by_default="all",
        metavar="CODES",
    )
    kg_sheet: str | None = setting(
        "Read this sheet of the graph's workbook.", default=None, by_default="the first with a table", metavar="NAME"
    )
    kg_aliases: Sources = setting("Add aliases from these files, whose rows are a mention and its entity.", default=())
    alias_predicates: CommaList = setting(
        "Take the objects of these predicates as aliases of their subjects. With none, no predicate gives aliases.",
        default=(),
        by_default="别名, 简称, alias and the like",
    )

    def __post_init__(self) -> None:
        if self.kg:
            return
        for field in fields(self):
            if field.name not in ("store", "encoding") and getattr(self, field.name) != field.default:
                flag = "--" + field.name.replace("_", "-")
                raise InputError(f"{flag} is for building a store.\nGive the graph's files with --kg.")

    @property
    def reading(self) -> ReadSettings:
        return ReadSettings(
            encoding=self.encoding, separator=self.kg_separator, quoting=self.kg_quoting, sheet=self.kg_sheet
        )


class InjectionSettings(Settings, group="choosing facts"):
    """How a row gets its facts and marks."""

    task: str | None = setting("Say which task the labels are for.", default=None, by_default="detected", choices=TASKS)
    max_length: int = setting(
        "Limit a row's text and facts to this many tokens. For NER it is the size of a window.",
        default=256,
        least=5,
        most=32_767,
    )
    facts_per_entity: int = setting("Give a mention at most this many facts.", default=2, least=1)
    max_facts: int | None = setting(
        "Give a row at most this many facts.",
        default=None,
        by_default=f"{_FACTS_PER_ROW}; no limit for NER or --select first",
        least=0,
    )
    select: str = setting(
        "Choose the facts that bear most on the row (relevant), or an entity's first ones in the graph (first).",
        default="relevant",
        choices=("relevant", "first"),
    )
    predicates: CommaList = setting("Use only the facts with these predicates.", default=(), by_default="all")
    exclude_predicates: CommaList = setting("Use no fact with these predicates.", default=())
    prefer_predicates: CommaList = setting("Choose the facts with these predicates before any other.", default=())
    marks: bool | None = setting(
        "Mark every name in the text with its kinds, which the marks view needs. --no-marks also drops a pair's links.",
        default=None,
        by_default="on for NER; pairs get only their links",
        negatable=True,
    )
    words: FileLines = setting(
        "Add these words to the Chinese segmenter, one a line, in jieba's dictionary format.", default=()
    )
    block_names: FileLines = setting("Never link these names, one a line.", default=())
    links: bool = False  # It has no flag: a job gives links to all pairs, unless it is told --no-marks.

    @property
    def is_ner(self) -> bool:
        return self.task is not None and TASKS[self.task].is_ner

    @property
    def facts_per_row(self) -> int:
        """The most facts that a row gets. `max_length` stands for no limit, since a fact has a token or more."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        if self.select == "first" or self.is_ner:
            return self.max_length
        return _FACTS_PER_ROW

    def for_task(self, task: str) -> "InjectionSettings":
        """These settings with their `task`, and with the default of `marks` that follows from it."""
        settings = replace(self, task=task)
        if self.marks is None:
            return replace(settings, marks=settings.is_ner)
        return settings

    def choice_of_facts(self) -> "InjectionSettings":
        """A form that is equal for all settings that give a text the same facts."""
        task = "ner" if self.is_ner else None
        return replace(self, task=task, max_facts=self.facts_per_row, marks=None, links=False)


class DatasetSettings(Settings, group="reading files"):
    """A dataset's files, and where its shards go."""

    input: Splits = setting(
        "Read the dataset from this folder's train, dev and test files. Any may be absent.", default=None, metavar="DIR"
    )
    train: Sources = setting("Read the train split from these files or globs.", default=())
    dev: Sources = setting("Read the dev split from these files or globs.", default=())
    test: Sources = setting("Read the test split from these files or globs.", default=())
    unlabelled: Sources = setting("Read the unlabelled split, of raw texts, from these files or folders.", default=())
    split: _SplitRatio = setting(
        "Divide the train files into train, dev and test in this ratio. Equal texts stay together.",
        default=None,
        metavar="8:1:1",
    )
    output: Location[str] = setting("Write the shards to this folder.", default="", metavar="DIR")
    tokenizer: Pretrained[str | None] = setting(
        "Use the tokenizer of the encoder that you will train, by its hub name or folder.",
        default=None,
        by_default=f"one for the texts' language, such as {DEFAULT_TOKENIZER}",
        metavar="NAME",
    )
    negatives: int | None = setting(
        "Take every pair for a right one, and add this many wrong answers after each, from its own split.",
        default=None,
        by_default=f"{USUAL_NEGATIVES} if the file shows that it has only right answers; else 0",
        least=0,
    )
    max_rejected: float = setting(
        "Fail if more than this share of a split's rows can't be read. Three rows are allowed anyway.",
        default=0.01,
        least=0,
        most=1,
    )

    def shares(self) -> dict[str, tuple[float, float]]:
        """The range that each split takes of the train files, within 0 to 1. It is empty without --split."""
        if not self.split:
            return {}
        weights = [Fraction(weight) for weight in self.split.split(":")]
        ranges = {}
        for index, split in enumerate(SPLITS[: len(weights)]):
            low = float(sum(weights[:index]) / sum(weights))
            high = float(sum(weights[: index + 1]) / sum(weights))
            if low < high:
                ranges[split] = (low, high)
        return ranges


class RunnerSettings(Settings, group="Beam"):
    """Where a job's units run."""

    runner: str = setting(
        "Run the job on this Beam runner, such as DaskRunner. Beam's other options may be given too.",
        default="DirectRunner",
        metavar="NAME",
    )
    direct_num_workers: int | None = setting(
        "Run DirectRunner with this many processes, or with 0 on every core.",
        default=None,
        by_default="by the input's size",
        least=0,
    )
    dask_client_address: str | None = setting(
        "Send DaskRunner's work to the scheduler at this address.", default=None, metavar="URL"
    )
    beam: BeamOptions = setting("Give Beam these other options, by name.", default=())

    def __post_init__(self) -> None:
        for_dask = [word.split("=")[0] for word in self.options if word.startswith("--dask")]
        if for_dask and not self.is_dask:
            raise InputError(f"{for_dask[0]} needs --runner DaskRunner.")

    @property
    def options(self) -> tuple[str, ...]:
        """All the options that Beam is given."""
        return self.beam + BeamOptions.hold({"dask_client_address": self.dask_client_address})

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
        """The number of local workers for `size` bytes of input."""
        cores = usable_cores()
        if self.direct_num_workers is not None:
            return self.direct_num_workers or cores
        return max(1, min(cores, size // bytes_per_worker))


class InjectSettings(
    GraphSettings,
    DatasetSettings,
    ReadSettings,
    InjectionSettings,
    RunnerSettings,
    basic=("kg", "store", "input", "train", "dev", "test", "unlabelled", "split", "output", "tokenizer", "columns"),
):
    """Add facts from a knowledge graph to a dataset, and write Parquet shards for the trainer.

    With no graph, the shards are for a plain encoder. With no dataset either, it runs the bundled example into
    out/example.
    """

    config: Location[str | None] = setting(
        "Run the datasets of this jobs.toml, which share one graph. Flags override the file.",
        default=None,
        metavar="FILE",
        group="scheduled jobs",
    )

    def __post_init__(self) -> None:
        """Check nothing yet. Each group is checked once the values of jobs.toml have been added."""


class InjectCommandSettings(InjectSettings, group="scheduled jobs"):
    __doc__ = InjectSettings.__doc__

    dry_run: bool = setting("Say what is stale and why, and write nothing.", default=False)
    json: bool = setting("Print the summary as JSON.", default=False)


class LoadGraphSettings(GraphSettings, RunnerSettings, basic=("kg", "store")):
    """Load a knowledge graph into a store, which any number of injection jobs can then share."""

    def __post_init__(self) -> None:
        """Check nothing yet. Each group is checked when the step takes it."""


_ABOUT_TASK_WITHOUT_LABELS = "Choose facts as for this task. Only ner differs from the others."


class ExplainSettings(
    InjectionSettings,
    basic=("text", "second", "run", "store", "tokenizer", "show"),
    about={"task": _ABOUT_TASK_WITHOUT_LABELS, "marks": "List every name in the text with its kinds."},
    by_default={"task": "the run's, or else single", "marks": "on"},
):
    """Show a text's mentions, why each fact was kept or dropped, the names that didn't link, and the marks.

    Scores are in units of a predicate that the row contains in full.
    """

    text: str = setting("Explain this text.", positional=True, kw_only=False)
    second: str | None = setting("Explain a pair with this second text.", default=None, positional=True, kw_only=False)
    run: Location[str | None] = setting(
        "Use this run's store, tokenizer and settings in place of the defaults. Flags override them.",
        default=None,
        metavar="RUN",
    )
    store: Location[str | None] = setting(
        "Use the graph in this store.", default=None, by_default="the run's", metavar="DIR"
    )
    tokenizer: Pretrained[str | None] = setting(
        "Count tokens with this tokenizer, by its hub name or folder.",
        default=None,
        by_default=f"the run's, or else {DEFAULT_TOKENIZER}",
        metavar="NAME",
    )
    show: int = setting("Show at most this many lines of each list.", default=12)

    def __post_init__(self) -> None:
        if not (self.store or self.run):
            raise InputError("No graph was given.\nGive --store, or --run for a run's store.")


class InjectorSettings(
    InjectionSettings,
    basic=("store", "tokenizer", "max_length", "max_facts"),
    about={"task": _ABOUT_TASK_WITHOUT_LABELS},
    by_default={"task": "single", "marks": "off"},
):
    """The arguments of `Injector` and `InjectKnowledge`."""

    store: Location[str] = setting("Take facts from this store, which must be built already.", kw_only=False)
    tokenizer: Pretrained[str] = setting(
        "Use this tokenizer, by its hub name or folder.", default=DEFAULT_TOKENIZER, kw_only=False
    )
