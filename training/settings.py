"""What a user can set for the steps that make or use a run: the groups of settings, and each step's settings.

The docstring of a step's settings is its command's description.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from kg.errors import InputError
from pipeline.settings import ReadSettings, RunnerSettings, Sources
from pipeline.support.settings import (
    CommaList,
    Kind,
    LocalFolder,
    Location,
    Locations,
    Pretrained,
    Settings,
    declared,
    setting,
)
from training.data.views import VIEWS, View, view_named

SMALL_STUDENT = "small-albert"
THIN_STUDENT = "thin"
TEACHER_STUDENT = "teacher"
STUDENTS = (SMALL_STUDENT, THIN_STUDENT, TEACHER_STUDENT)
STUDENTS_TOKENS = 2_000_000  # How much of the unlabelled split a student learns from by default.
NO_MODEL = "none"
ENGLISH_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_SENTENCES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
USUAL_HITS = 5

Given = dict[str, Any]  # The fields of `TrainingSettings` and `DistillationSettings` that the user gave.

_CONTROLS = [name for name, view in VIEWS.items() if view.as_control]
_ABOUT_RUN = "Use the run in this folder, which is the --output of train or distill."

# The headings of advanced flags.
_MODEL = "the model"
_GRAPH = "learning from the graph"
_OPTIMISING = "optimising"
_SCORING = "scoring"
_RUNNING = "running"


class _Counts(Kind[tuple[int, ...], str | Sequence[int]]):
    parsing: ClassVar = {"metavar": "20,50,100"}
    wanted = "numbers of rows between commas, such as 20,50,100"

    @staticmethod
    def hold(value: Any) -> tuple[int, ...]:
        if value == ():
            return ()
        counts = {int(count) for count in Kind.hold(value).split(",")}
        if min(counts) < 1:
            raise ValueError
        return tuple(sorted(counts))


class _Texts(Kind[tuple[tuple[str, ...], ...], Sequence[Sequence[str]]]):
    """Rows of one text or two. Each use of the flag gives a row."""

    parsing: ClassVar = {"action": "append", "nargs": "+"}

    @staticmethod
    def hold(value: Any) -> tuple[tuple[str, ...], ...]:
        return tuple(map(tuple, value))


class TrainingSettings(Settings, group=_OPTIMISING):
    """The settings that decide a run's weights. They are stored in the run.

    The declared defaults are the CAGBERT paper's. The trainer resolves what a flag that isn't given means under the
    recipe, and `by_default` says that in help. A new field needs a migration, which gives earlier runs the value that
    they trained with.
    """

    model: Pretrained[str | None] = setting(
        "Fine-tune this encoder, by its hub name or folder.",
        default=None,
        by_default="that of the shards' tokenizer",
        metavar="NAME",
        group=_MODEL,
    )
    layers: int | None = setting(
        "Keep only this many of the encoder's first layers.", default=None, by_default="all", least=1, group=_MODEL
    )
    head: str = setting(
        "Turn the encoder's states into labels with this head. NER can't use bigru.",
        default="linear",
        choices=("linear", "bigru"),
        group=_MODEL,
    )
    gru_size: int = setting("Give each direction of a bigru head this many units.", default=128, least=1, group=_MODEL)
    knowledge: str = setting(
        "Show the graph to the model in this view.",
        default="append",
        by_default="append; marks for NER and pairs; without a graph, none, or overlap for pairs",
        choices=VIEWS,
        unlisted=_CONTROLS,  # Only a comparison has a use for them, since such a run can't predict.
        group=_GRAPH,
    )
    epochs: int = setting(
        "Train for this many passes over the rows.",
        default=5,
        by_default="5, or 3 for few pairs with marks; lengthened for few rows",
        least=1,
    )
    batch_size: int = setting(
        "Read this many rows at once, over all processes.", default=32, by_default="the recipe's", least=1
    )
    gradient_accumulation: int = setting("Add up this many batches in each step.", default=1, least=1)
    learning_rate: float = setting(
        "Train the encoder at this peak rate.", default=5e-5, by_default="the recipe's", metavar="RATE", least=0
    )
    warmup: float = setting("Raise the learning rate over this share of the steps.", default=0.1, least=0, most=1)
    weight_decay: float = setting(
        "Decay the weight matrices, but not biases or norms, at this rate.", default=0.01, metavar="RATE", least=0
    )
    max_grad_norm: float = setting(
        "Clip the gradient to this norm. With 0 it isn't clipped.", default=1.0, metavar="NORM", least=0
    )
    dropout: float | None = setting(
        "Use this dropout in the encoder and the head.", default=None, by_default="the model's", least=0, most=1
    )
    seed: int = setting("Seed the row order, the new weights and dropout with this number.", default=0, least=0)
    max_train_rows: int | None = setting(
        "Train on a sample of this many rows.", default=None, by_default="all", least=1
    )
    max_eval_rows: int | None = setting(
        "Score this many rows of dev and of test, the same for every seed.",
        default=None,
        by_default="all",
        least=1,
        group=_SCORING,
    )
    max_dev_rows: int | None = setting(
        "Score this many rows of dev, which --seed draws.",
        default=None,
        by_default="as --max-eval-rows",
        least=1,
        group=_SCORING,
    )
    steps_per_epoch: int | None = setting(
        "Make an epoch this many steps long.", default=None, by_default="one pass, or more for few rows", least=1
    )
    recipe: str = setting(
        "Fill in the flags that aren't given: to suit the rows and the model (auto), or with batch 32 at 5e-5 (paper).",
        default="auto",
        choices=("auto", "paper"),
    )
    head_learning_rate: float | None = setting(
        "Train the head at this peak rate.", default=None, by_default="the recipe's", metavar="RATE", least=0
    )
    view_learning_rate: float = setting(
        "Train the marks' vectors at this peak rate.",
        default=2e-4,
        by_default="0.0002, or more for few pairs",
        metavar="RATE",
        least=0,
    )
    freeze_embeddings: bool = setting(
        "Leave the word embeddings untrained.", default=False, by_default="the recipe's", negatable=True
    )
    attention_dropout: float | None = setting(
        "Use this dropout in attention.", default=None, by_default="--dropout, or else the recipe's", least=0, most=1
    )
    metric: str | None = setting(
        "Choose the best epoch, and judge a comparison, by this score, such as macro_f1.",
        default=None,
        by_default="the task's main one",
        metavar="NAME",
        group=_SCORING,
    )
    positive_label: str | None = setting(
        "Of two labels, take this as the one that F1 is about, and in ranking as the right answer.",
        default=None,
        by_default="by the labels' names; in ranking, the rarer",
        metavar="LABEL",
        group=_SCORING,
    )
    class_weights: str = setting(
        "With balanced, make each label weigh as much in the loss.", default="none", choices=("none", "balanced")
    )
    # None means that the flag wasn't given, so that the recipe decides.
    votes: bool | None = setting(
        "Add what the names' kinds, or a pair's marks, say by themselves to the encoder's outputs.",
        default=None,
        by_default="the recipe's",
        negatable=True,
        group=_GRAPH,
    )
    graph_only: bool = setting(
        "Use no encoder, and answer from the kinds of a text's names, or from a pair's marks.",
        default=False,
        group=_GRAPH,
    )
    kind_labels: str | None = setting(
        "Say which kinds stand for which labels, as disease=Disease. Then no labelled row is needed.",
        default=None,
        metavar="KIND=LABEL,…",
        group=_GRAPH,
    )
    no_unlabelled: bool = setting("Don't learn from the shards' unlabelled split.", default=False, group=_GRAPH)
    unlabelled_tokens: int = setting(
        "Learn from about this many tokens of the unlabelled split.", default=100_000, least=1, group=_GRAPH
    )
    # The rest have no flag.
    whole_words: bool = False  # Whether NER tags whole words, and not each token. Every new NER run does.
    best_answer: bool = False  # Whether the run may answer as the graph alone, or a mix, where that is better.
    wrong_kinds: bool = False  # Whether it is a comparison's control, whose unlabelled rows get each other's labels.
    links: bool = False  # Whether its shards are pairs with links, which the marks view and the votes then read.
    pair_votes: bool = False  # Whether it has pairs whose votes count their marks, and not their names' kinds.

    @property
    def view(self) -> View:
        """The view that `knowledge` names, not yet fitted to any rows."""
        return view_named(self.knowledge, self.links)

    @property
    def as_control(self) -> str | None:
        """The wrong knowledge that the run is trained on, if it is a control."""
        if self.wrong_kinds:
            return "the kinds of other unlabelled rows"
        return self.view.as_control


class DistillationSettings(Settings, group="learning from the teacher"):
    """The settings that decide a student's weights, beside `TrainingSettings`."""

    unlabelled: Locations = setting(
        "Also learn the rows of these shards, from the teacher alone.", default=(), metavar="DIR"
    )
    temperature: float = setting("Soften both models' outputs by this factor.", default=2.0, metavar="T", least=0.1)
    teacher_weight: float = setting(
        "Give the teacher this share of a labelled row's loss, and the label the rest.", default=0.9, least=0, most=1
    )


def parts_of(values: dict[str, Any]) -> tuple[TrainingSettings, DistillationSettings]:
    """The two groups of settings whose fields are among the `values`. Any other key is ignored."""
    training: Given = {name: values.get(name) for name in declared(TrainingSettings)}
    distillation: Given = {name: values.get(name) for name in declared(DistillationSettings)}
    return TrainingSettings(**training), DistillationSettings(**distillation)


class _DeviceSettings(Settings, group=_RUNNING):
    device: str = setting(
        "Run the model on cpu, cuda, cuda:N or mps.", default="auto", by_default="cuda if there is one, or else cpu"
    )


class _PrecisionSettings(_DeviceSettings, group=_RUNNING):
    precision: str = setting(
        "Compute torch's matrix products in this precision.",
        default="auto",
        by_default="16 bits on CUDA, and on a CPU where that is faster; else float32",
        choices=("auto", "float32", "bfloat16"),
    )


class _FittingSettings(_PrecisionSettings, group=_RUNNING):
    """What every step that trains takes, beside `TrainingSettings`."""

    shards: Location[str] = setting(
        "Learn from the shards in this folder, which is the --output of inject.", metavar="DIR", kw_only=False
    )
    output: LocalFolder[Path] = setting("Write the run to this folder.", metavar="DIR")
    overwrite: bool = setting("Replace a run with other settings that --output holds.", default=False)
    checkpoint_steps: int = setting(
        "Save a checkpoint every so many steps, and after each epoch.", default=1000, least=1
    )


class TrainSettings(
    _FittingSettings,
    TrainingSettings,
    basic=("shards", "output", "overwrite", "model", "layers", "knowledge", "epochs", "graph_only", "kind_labels"),
):
    """Fine-tune an encoder on shards.

    The same command resumes a run that was killed. For several GPUs, start it with
    `torchrun --nproc-per-node N -m training.train …`.
    """


class RunTableSettings(
    TrainSettings, about={"overwrite": "Replace the run also where the two can't be compared, as with no dev split."}
):
    """The keys of a table in [runs] of a jobs.toml."""

    export: str | None = setting("Export each new run in this precision.", default=None, choices=("float32", "int8"))

    def __post_init__(self) -> None:
        if self.export and self.graph_only:
            raise InputError("A run with graph_only has no encoder to export.\nLeave export out.")


class RunSettings(RunnerSettings, basic=("config", "dry_run")):
    """Do whatever is stale in a jobs.toml: load its graph, and inject, train, export, index and predict its tables.

    A new run replaces the old one only if it is no worse on today's dev split.
    """

    config: Location[str] = setting("Do the tables of this jobs.toml.", metavar="FILE", kw_only=False)
    dry_run: bool = setting("Say what is stale and why, and write nothing.", default=False)


class RunCommandSettings(RunSettings, basic=("config", "dry_run", "json")):
    __doc__ = RunSettings.__doc__

    json: bool = setting("Print the summary as JSON.", default=False)


class CompareSettings(
    _FittingSettings,
    TrainingSettings,
    basic=("shards", "output", "quick", "views", "seeds", "curve", "model", "layers"),
    without=("graph_only", "knowledge", "no_unlabelled"),
    about={
        "output": "Write the comparison and its runs to this folder.",
        "seed": "Count the seeds from this number.",
        "kind_labels": "Say which kinds stand for which labels, as disease=Disease.",
    },
):
    """Find out whether the graph helps: train several views over several seeds, and judge each against none.

    The same command resumes where it stopped, and trains only what is missing after more views or seeds are asked for.
    """

    views: CommaList = setting(
        f"Train these views, out of {', '.join(VIEWS)} and unlabelled.",
        default=(),
        by_default="all that suit the shards",
    )
    seeds: int = setting("Train each view with this many seeds.", default=3, least=1)
    curve: _Counts = setting("Also train on so many labelled rows, to chart the score against them.", default=())
    quick: bool = setting(
        "Give a hint in seconds, from logistic regression with one seed. Flags for the encoder then have no effect.",
        default=False,
    )

    def __post_init__(self) -> None:
        if self.curve and self.quick:
            raise InputError("--curve needs the encoder's scores, and --quick trains none.\nLeave one of them out.")


class _TeacherSettings(Settings):
    """A group of its own, so that Python takes the teacher before the shards."""

    teacher: LocalFolder[Path] = setting("Learn from this finished run.", metavar="RUN", kw_only=False)


class DistillSettings(
    _FittingSettings,
    _TeacherSettings,
    DistillationSettings,
    TrainingSettings,
    basic=("teacher", "shards", "output", "overwrite", "student", "layers", "knowledge", "epochs"),
    without=("graph_only", "kind_labels", "model", "votes"),
    about={"layers": "Give the student this many layers."},
    by_default={
        "layers": f"1 for {SMALL_STUDENT} and {THIN_STUDENT}; else all",
        "head": f"bigru for {SMALL_STUDENT}, but for NER; the teacher's for {THIN_STUDENT} and {TEACHER_STUDENT}; "
        "else linear",
        "gru_size": f"the teacher's for {THIN_STUDENT} and {TEACHER_STUDENT}; else 128",
        "knowledge": "the teacher's",
        "learning_rate": f"0.001 for {SMALL_STUDENT}; 0.0005 for {THIN_STUDENT}; else the recipe's",
        "freeze_embeddings": f"on for {THIN_STUDENT}; else the recipe's",
        "metric": "the teacher's",
        "positive_label": "the teacher's",
        "unlabelled_tokens": str(STUDENTS_TOKENS),
    },
):
    """Train a small student on a finished run's outputs and on the labels. The student is an ordinary run.

    The default student is a small ALBERT with a Bi-GRU head. For NER it is a thin one: the teacher's first layer, made
    narrower.
    """

    student: Pretrained[str | None] = setting(
        f"Train this student: {SMALL_STUDENT}, {THIN_STUDENT}, {TEACHER_STUDENT} (to cut it down with --layers), or an "
        "encoder's hub name or folder.",
        default=None,
        by_default=f"{SMALL_STUDENT}; {THIN_STUDENT} for NER",
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        if self.view.as_control:
            raise InputError(f"--knowledge {self.knowledge} is a control, and such a student could not predict.")
        if self.output.resolve() == self.teacher.resolve():
            raise InputError("--output is the teacher's folder.\nGive the student a folder of its own.")


class ExportSettings(Settings, basic=("run", "int8")):
    """Export a run to ONNX, for `--backend onnx`. It is first checked against torch on real rows."""

    run: LocalFolder[Path] = setting(_ABOUT_RUN, kw_only=False)
    int8: bool = setting("Quantise the weights to 8 bits, for a smaller and often faster model.", default=False)
    shards: Location[str | None] = setting(
        "Check the export on rows of these shards.", default=None, by_default="the run's", metavar="DIR"
    )
    rows: int = setting("Check the export on this many rows.", default=256, least=1)


class LinkingSettings(Settings, group="using the graph"):
    """How a tagger's entities get their entries."""

    min_link_score: float | None = setting(
        "Give a tagger's entity no entry that scores less than this. With 0 it gets the best guess.",
        default=None,
        by_default="chosen on dev's ids, or else 0.5",
        least=0,
        most=1,
    )


class LoadingSettings(_PrecisionSettings, LinkingSettings, group="using the graph"):
    """What every step that uses a finished run takes."""

    run: Location[str] = setting(_ABOUT_RUN, kw_only=False)
    store: Location[str | None] = setting(
        "Use the graph in this store.", default=None, by_default="the run's", metavar="DIR"
    )
    strict_store: bool = setting("Refuse a graph that has changed since training.", default=False)
    backend: str = setting(
        "Run the model in torch, or run its latest export with onnx.",
        default="torch",
        choices=("torch", "onnx"),
        group=_RUNNING,
    )


class _RunOrIndexSettings(LoadingSettings):
    run: Location[str] = setting(_ABOUT_RUN, default="", kw_only=False)
    index: Location[str | None] = setting(
        "Use this index, which is the --output of index, in place of --run.", default=None, metavar="DIR"
    )

    def __post_init__(self) -> None:
        if bool(self.run) == bool(self.index):
            raise InputError("Give either --run, the --output of train or distill, or --index.")
        for_runs = [name for name in self.given(LoadingSettings) if name not in ("run", "device")]
        if self.index and for_runs:
            flag = declared(LoadingSettings)[for_runs[0]].flag
            raise InputError(f"{flag} is for a run, and an index has its own store and reranker.\nLeave it out.")


class EvaluateSettings(
    _RunOrIndexSettings, ReadSettings, basic=("run", "index", "input", "split", "output", "columns", "backend")
):
    """Score a finished run on a labelled file, or on its own held-out rows, and show its mistakes.

    With --index, it scores a search on labelled queries, beside BM25 alone and the vectors alone.
    """

    input: Sources = setting("Score the labelled rows of these files or folders.", default=(), kw_only=False)
    split: str | None = setting(
        "Score this split of the run's own shards, in place of --input.", default=None, choices=("train", "dev", "test")
    )
    shards: Location[str | None] = setting(
        "With --split, find the run's shards in this folder, if they were moved.",
        default=None,
        metavar="DIR",
        group="reading files",
    )
    output: LocalFolder[Path | None] = setting(
        "Write the scores, every mistake and a page that shows them to this folder.", default=None, metavar="DIR"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.index and (self.split or not self.input):
            raise InputError("An index is scored on a file of labelled queries.\nGive that with --input.")
        if bool(self.input) == bool(self.split):
            raise InputError("Give either --input, or --split test for the run's own held-out rows.")
        if self.shards and not self.split:
            raise InputError("--shards needs --split, to say which of their rows to score.")


class PredictSettings(
    LoadingSettings,
    ReadSettings,
    RunnerSettings,
    group="the answers",
    basic=("run", "input", "text", "output", "output_dir", "columns", "min_confidence", "backend"),
    without=("label_separator", "span_offsets", "empty_lists"),  # They only say how labels are read.
    about={
        "label_names": "Name the tags that are written as numbers, so that a tagged row's tokens are joined as in "
        "training.",
        "runner": "With --output-dir, run the job on this Beam runner, such as DaskRunner. Beam's other options may be "
        "given too.",
    },
):
    """Predict with a finished run, on files in any format that inject reads, or on texts.

    Each row gives one line of JSON, or one row of a table, in input order, with its label, its scores and the facts
    that the model saw. With --output-dir it runs as a Beam job, which uses every core or a cluster, and resumes.
    """

    run: Location[str] = setting(f"{_ABOUT_RUN} Only --config can do without it.", default="", kw_only=False)
    input: Sources = setting(
        "Predict the rows of these files or folders. Labels in them are ignored.", default=(), kw_only=False
    )
    text: _Texts = setting("Predict this text, or this pair of texts. The flag may be repeated.", default=())
    output: Location[str | None] = setting(
        "Write to this file: a table if it ends in .csv, .tsv, .parquet or .xlsx, and else JSON Lines.",
        default=None,
        by_default="the command's standard output",
        metavar="FILE",
    )
    output_dir: Location[str | None] = setting(
        "Predict a whole corpus as a Beam job, into Parquet parts in this folder.", default=None, metavar="DIR"
    )
    keep: CommaList = setting("With --output-dir, copy these columns of the input.", default=())
    top_k: int | None = setting("Give only this many of the highest scores.", default=None, by_default="all", least=1)
    min_confidence: float = setting(
        "Leave out entities, and withhold labels, that are less likely than this to be right.",
        default=0.0,
        least=0,
        most=1,
    )
    pick: int | None = setting("Keep only this many rows: those that are most worth labelling.", default=None, least=1)
    for_tool: str | None = setting(
        "Write pre-annotations for this labelling tool.",
        default=None,
        choices=("doccano", "label-studio"),
        spelling="for",
    )

    def __post_init__(self) -> None:
        if not self.run:
            raise InputError("--run is missing: the --output of train or distill.")
        if bool(self.input) == bool(self.text):
            raise InputError("Give either --input or --text.")
        if self.output_dir:
            for_one_file = self._flags_given("text", "output", "pick", "for_tool")
            if for_one_file:
                raise InputError(f"{for_one_file[0]} can't be used with --output-dir.\nLeave one of them out.")
        else:
            for_a_job = self._flags_given("keep", *declared(RunnerSettings))
            if for_a_job:
                raise InputError(f"{for_a_job[0]} is for a job that writes a folder.\nGive --output-dir.")

    def _flags_given(self, *names: str) -> list[str]:
        given = self.given()
        return [declared(PredictSettings)[name].flag for name in names if given.get(name)]


class PredictCommandSettings(PredictSettings, group="scheduled jobs"):
    __doc__ = PredictSettings.__doc__

    config: Location[str | None] = setting(
        "Run the [predictions.NAME] tables of this jobs.toml. Flags override the file.", default=None, metavar="FILE"
    )
    json: bool = setting("With --output-dir or --config, print the summary as JSON.", default=False)

    def __post_init__(self) -> None:
        """Check nothing yet. Each job's settings are checked once the values of jobs.toml have been added."""


_FOR_LABELS = ("label_separator", "label_names", "span_offsets", "empty_lists")


class IndexSettings(
    _DeviceSettings,
    ReadSettings,
    RunnerSettings,
    basic=("input", "output", "model", "store", "train", "dev", "run", "columns"),
    without=("layout", *_FOR_LABELS),
    about={"columns": "Give the pool's columns their roles: by position, as id,question,answer, or as answer=body."},
):
    """Index a pool of questions, answers or both, so that it can be searched with no training.

    Rows with one id are wordings of one entry. When the pool changes, the same command reads only what is new.
    """

    input: Sources = setting("Read the pool from these files or folders.", kw_only=False)
    output: Location[str] = setting("Write the index to this folder.", metavar="DIR")
    model: Pretrained[str | None] = setting(
        f"Use this sentence model, by its hub name or folder. With {NO_MODEL}, search by words alone.",
        default=None,
        by_default="one for the pool's language",
        metavar="NAME",
    )
    store: Location[str | None] = setting(
        "Let the names and aliases of the graph in this store meet.", default=None, metavar="DIR"
    )
    train: Sources = setting("Add these labelled queries as wordings, and choose the weights on them.", default=())
    dev: Sources = setting("Choose the weights on these labelled queries, without adding them.", default=())
    run: Location[str | None] = setting(
        "Rerank the first hits with this pair or ranking run, if that helps on --dev.", default=None
    )

    def __post_init__(self) -> None:
        if self.run and not self.dev:
            raise InputError("--run needs --dev, which shows whether it helps.\nGive queries that it never learnt.")


class SearchSettings(
    _DeviceSettings,
    ReadSettings,
    basic=("index", "text", "input", "top_k", "min_confidence", "output"),
    without=_FOR_LABELS,
):
    """Find the entries of an index that best fit some texts, or the rows of a file.

    Each query gives one line of JSON with its hits, or in a table a row for each hit.
    """

    index: Location[str] = setting("Search this index, which is the --output of index.", metavar="DIR", kw_only=False)
    input: Sources = setting("Search for the rows of these files or folders.", default=(), kw_only=False)
    text: _Texts = setting("Search for these texts.", default=())
    top_k: int = setting("Give each query at most this many hits.", default=USUAL_HITS, least=1)
    min_confidence: float = setting(
        "Leave out hits that are less likely than this to be right.", default=0.0, least=0, most=1
    )
    output: Location[str | None] = setting(
        "Write to this file: a table if it ends in .csv, .tsv, .parquet or .xlsx, and else JSON Lines.",
        default=None,
        by_default="the command's standard output",
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        if bool(self.input) == bool(self.text):
            raise InputError("Give either --input or --text.")


class ServeSettings(
    _RunOrIndexSettings,
    group="limits of the server",
    basic=("run", "index", "backend", "host", "port", "min_confidence"),
):
    """Serve a run at POST /predict, or an index at POST /search. Each takes {"texts": [text or [text, text], …]}.

    It also answers GET /health, /metrics and /openapi.json. There is no authentication, so it listens only on this
    machine unless --host says otherwise.
    """

    min_confidence: float = setting(
        "Leave out hits and entities, and withhold labels, that are less likely than this to be right.",
        default=0.0,
        least=0,
        most=1,
    )
    host: str = setting("Listen on this address.", default="127.0.0.1")
    port: int = setting("Listen on this port, or with 0 on any free one.", default=8000)
    max_body_bytes: int = setting("Refuse a request with a body of more bytes than this.", default=1 << 20, least=1)
    max_texts: int = setting("Refuse a request with more texts than this.", default=256, least=1)
    batch_tokens: int = setting(
        "Let the model read about this many tokens at once. Other requests get their turn between batches.",
        default=2048,
        least=1,
    )
    request_seconds: float = setting(
        "Give a client this long to send a whole request.", default=30, least=0.01, metavar="S"
    )
    keep_alive_seconds: int = setting(
        "Keep an idle connection open this long, which should be longer than your proxy does.",
        default=75,
        least=1,
        metavar="S",
    )
    stuck_seconds: float = setting(
        "Make /health fail once one batch has taken this long.", default=60, least=0.01, metavar="S"
    )
    stop_seconds: float = setting("Give requests this long to finish after SIGTERM.", default=30, least=0, metavar="S")
    store_seconds: float = setting("Look for a new run, index or store this often.", default=2, least=0.01, metavar="S")


class CountSettings(Settings):
    """Count the entries that a tagger found, by document, and list the names that its graph lacks.

    Once you have deleted the wrong rows of new_names.csv, --kg takes that file beside your lists.
    """

    input: Locations = setting(
        "Read these files of predictions, or folders that --output-dir wrote.", metavar="PREDICTIONS", kw_only=False
    )
    output: LocalFolder[Path] = setting("Write the tables and the page to this folder.", metavar="DIR")
    min_confidence: float = setting(
        "Leave out entities that are less likely than this to be right.", default=0.0, least=0, most=1
    )
    overwrite: bool = setting("Replace a new_names.csv that has been edited.", default=False)
