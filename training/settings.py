"""The settings that decide a run's weights.

The settings of each step that makes or uses a run. A step's docstring is its command's description.

What the server takes, beside the run.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kg.errors import InputError
from pipeline.settings import SPLITS, ReadSettings, Runner, Sources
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
from training.data.views import VIEWS, View

BACKENDS = ("torch", "onnx")
SMALL_STUDENT, THIN_STUDENT, TEACHER_STUDENT = STUDENTS = "small-albert", "thin", "teacher"
STUDENTS_TOKENS = 2_000_000  # Of the unlabelled split.
Given = dict[str, Any]  # The fields of the two classes below that the user gave.


class TrainingSettings(Settings, group="training (a flag that is given wins over the recipe)"):
    """The defaults are the CAGBERT paper's. `training.trainer.defaults` chooses what a flag that isn't given means.

    An earlier run is read with the default of each field that it lacks, so a new field's must be how those trained.
    """

    model: Pretrained[str | None] = setting(
        "a hub name or a folder (default: the shards' tokenizer)", default=None, metavar="NAME"
    )
    layers: int | None = setting("keep only the encoder's first N layers", default=None, least=1)
    head: str = setting("what turns the encoder's states into labels", default="linear", choices=("linear", "bigru"))
    gru_size: int = setting("units in each direction of bigru", default=128, least=1)
    knowledge: str = setting(
        "how the model sees the graph (default: append; marks for NER; none with no graph)",
        default="append",
        choices=VIEWS,
    )
    epochs: int = setting("passes over the rows", default=5, least=1)
    batch_size: int = setting("rows at once, over all processes (default: the recipe's)", default=32, least=1)
    gradient_accumulation: int = setting("batches in a step", default=1, least=1)
    learning_rate: float = setting("of the encoder (default: the recipe's)", default=5e-5, metavar="RATE", least=0)
    warmup: float = setting("of the steps", default=0.1, least=0, most=1)
    weight_decay: float = setting("of the matrices", default=0.01, metavar="RATE", least=0)
    max_grad_norm: float = setting("0 turns clipping off", default=1.0, metavar="NORM", least=0)
    dropout: float | None = setting("in the encoder and the head (default: the model's)", default=None, least=0, most=1)
    seed: int = setting("of the row order, the new weights and dropout", default=0, least=0)
    max_train_rows: int | None = setting("train on a seeded sample", default=None, least=1)
    max_eval_rows: int | None = setting("score on a seeded sample of dev and of test", default=None, least=1)
    max_dev_rows: int | None = setting("the same for dev alone, drawn by --seed", default=None, least=1)
    steps_per_epoch: int | None = setting("default: one pass, or more for few rows", default=None, least=1)
    # Format 1 had no such flag, and trained as `paper` does.
    recipe: str | None = setting(
        "auto (default) suits the steps and rates to the rows and the model; paper is batch 32 at 5e-5",
        default=None,
        choices=("auto", "paper"),
    )
    head_learning_rate: float | None = setting("default: the recipe's", default=None, metavar="RATE", least=0)
    view_learning_rate: float = setting("of the marks' vectors", default=2e-4, metavar="RATE", least=0)
    freeze_embeddings: bool = setting("those of the words (default: the recipe's)", default=False, negatable=True)
    attention_dropout: float | None = setting("default: the recipe's", default=None, least=0, most=1)
    metric: str | None = setting(
        "that chooses the best epoch and a verdict, such as macro_f1", default=None, metavar="NAME"
    )
    positive_label: str | None = setting(
        "of two: the one that F1 is about, and in ranking the right answer (default there: the less common)",
        default=None,
        metavar="LABEL",
    )
    class_weights: str = setting(
        "balanced: each label weighs as much in the loss", default="none", choices=("none", "balanced")
    )
    votes: bool | None = setting(
        "add what the names' kinds alone say to the encoder's outputs (default: the recipe's)",
        default=None,
        negatable=True,
    )
    graph_only: bool = setting("use no encoder: answer from the kinds of a text's names", default=False)
    kind_labels: str | None = setting(
        "which kinds stand for which labels, as disease=Disease; then no labelled row is needed",
        default=None,
        metavar="KIND=LABEL,…",
    )
    no_unlabelled: bool = setting("don't learn from the shards' unlabelled split", default=False)
    unlabelled_tokens: int = setting("how much of that split to learn from", default=100_000, least=1)
    whole_words: bool = False  # No flag: every new NER run has it.
    best_answer: bool = False  # No flag: unless a view is named, the run may answer as the graph alone, or a mix.
    wrong_kinds: bool = False  # No flag: a comparison's control, whose unlabelled rows get each other's labels.

    @property
    def view(self) -> View:
        """Not yet fitted to any rows."""
        return VIEWS[self.knowledge]

    @property
    def as_control(self) -> str | None:
        """The wrong knowledge that it is trained on, if it is a control."""
        return "the kinds of other unlabelled rows" if self.wrong_kinds else self.view.as_control


class DistillationSettings(Settings, group="distillation"):
    unlabelled: Locations = setting(
        "shards whose train rows are learnt from the teacher alone", default=(), metavar="DIR"
    )
    temperature: float = setting("softens the outputs", default=2.0, metavar="T", least=0.1)
    teacher_weight: float = setting("of a labelled row's loss", default=0.9, least=0, most=1)


def parts_of(values: dict[str, Any]) -> tuple[TrainingSettings, DistillationSettings]:
    def values_of(part: type[Settings]) -> dict[str, Any]:
        return {name: values.get(name) for name in declared(part)}

    return TrainingSettings(**values_of(TrainingSettings)), DistillationSettings(**values_of(DistillationSettings))


_ABOUT_RUN = "the --output of train or distill"


class DeviceSettings(Settings):
    device: str = setting("cpu, cuda, cuda:N or mps (default: cuda if there is one)", default="auto")


class FittingSettings(DeviceSettings):
    """What every step that trains takes, beside `TrainingSettings`."""

    shards: Location[str] = setting("the --output of inject", metavar="DIR", kw_only=False)
    output: LocalFolder[Path] = setting("where the results go", metavar="DIR")
    overwrite: bool = setting("replace a run with other settings that --output holds", default=False)
    checkpoint_steps: int = setting("between checkpoints; each epoch ends with one too", default=1000, least=1)
    precision: str = setting(
        "of the matrix products (default: 16 bits on a GPU, float32 on a CPU)",
        default="auto",
        choices=("auto", "float32", "bfloat16"),
    )


class TrainSettings(FittingSettings, TrainingSettings):
    """Fine-tune an encoder on shards.

    The same command resumes a run that was killed. For several GPUs, start it with
    `torchrun --nproc-per-node N -m training.train …`.
    """


class Counts(Kind[tuple[int, ...], str | Sequence[int]]):
    parsing = {"metavar": "20,50,100"}  # noqa: RUF012
    wanted = "numbers of rows between commas, such as 20,50,100"

    @staticmethod
    def hold(value: Any) -> tuple[int, ...]:
        counts = sorted(set(map(int, Kind.hold(value).split(",")))) if value != () else []
        if counts and counts[0] < 1:
            raise ValueError
        return tuple(counts)


class CompareSettings(FittingSettings, TrainingSettings, without=("graph_only", "knowledge", "no_unlabelled")):
    """Find out whether the graph helps: train several views over several seeds, and judge each against none.

    The same command resumes where it stopped, and trains only what is missing after more views or seeds are asked for.
    """

    views: CommaList = setting(f"default: those of {','.join(VIEWS)},unlabelled that suit the shards", default=())
    seeds: int = setting("how many, from --seed on; raise it to add some", default=3, least=1)
    curve: Counts = setting("also train on so many labelled rows, to chart the score against them", default=())
    quick: bool = setting("a hint in seconds, from logistic regression", default=False)

    def __post_init__(self) -> None:
        if self.curve and self.quick:
            raise InputError("--curve needs the encoder's scores, and --quick trains none.\nLeave one of them out.")


class TeacherSettings(Settings):
    teacher: LocalFolder[Path] = setting("a finished run", metavar="RUN", kw_only=False)


_ABOUT_A_STUDENT = {
    "layers": f"how many the student has (default: 1 for {SMALL_STUDENT} and {THIN_STUDENT}; else all)",
    "head": f"what turns its states into labels (default: bigru for {SMALL_STUDENT}, but for NER; the teacher's for "
    f"{THIN_STUDENT} and {TEACHER_STUDENT}; else linear)",
    "gru_size": f"units in each direction of bigru (default: the teacher's for {THIN_STUDENT} and {TEACHER_STUDENT}; "
    "else 128)",
    "knowledge": "how the student sees the graph (default: as the teacher does)",
    "learning_rate": f"default: 0.001 for {SMALL_STUDENT}, 0.0005 for {THIN_STUDENT}, and else the recipe's",
    "freeze_embeddings": f"don't train the words' embeddings (default: on for {THIN_STUDENT}; else the recipe's)",
    "metric": "the score that chooses the best epoch, such as macro_f1 (default: the teacher's)",
    "positive_label": "of two labels, the one that F1 is about (default: the teacher's)",
    "unlabelled_tokens": f"how much of the unlabelled split to learn from (default: {STUDENTS_TOKENS})",
}


class DistillSettings(
    FittingSettings,
    TeacherSettings,
    DistillationSettings,
    TrainingSettings,
    without=("graph_only", "kind_labels", "model", "votes"),
    about=_ABOUT_A_STUDENT,
):
    """Train a small student on a finished run's outputs and on the labels. The student is an ordinary run.

    The view defaults to the teacher's. The default student is a small ALBERT with a Bi-GRU head. For NER it is a thin
    one: the teacher's first layer, made narrower.
    """

    student: Pretrained[str | None] = setting(
        f"{SMALL_STUDENT} (default), {THIN_STUDENT} (default for NER), {TEACHER_STUDENT} to cut it down with --layers, "
        "or a hub name or folder",
        default=None,
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        if self.view.as_control:
            raise InputError(f"--knowledge {self.knowledge} is a control, and such a student could not predict.")
        if self.output.resolve() == self.teacher.resolve():
            raise InputError("--output is the teacher's folder.\nGive the student a folder of its own.")


class ExportSettings(Settings):
    """Export a run to ONNX, for `--backend onnx`. It is first checked against torch on real rows."""

    run: LocalFolder[Path] = setting(_ABOUT_RUN, kw_only=False)
    int8: bool = setting("quantise the weights: smaller and faster", default=False)
    shards: Location[str | None] = setting(
        "the rows to check on (default: the run's shards)", default=None, metavar="DIR"
    )
    rows: int = setting("how many to check on", default=256, least=1)


class LinkingSettings(Settings):
    min_link_score: float | None = setting(
        "give an entity no entry that scores less; 0 gives the best guess (default: chosen on dev's ids, or else 0.5)",
        default=None,
        least=0,
        most=1,
    )


class LoadingSettings(DeviceSettings, LinkingSettings):
    """What every step that uses a finished run takes."""

    run: Location[str] = setting(_ABOUT_RUN, kw_only=False)
    store: Location[str | None] = setting("use this store in place of the run's", default=None, metavar="DIR")
    strict_store: bool = setting("refuse a graph that has changed since training", default=False)
    backend: str = setting("onnx runs the latest export", default="torch", choices=BACKENDS)


class EvaluateSettings(LoadingSettings, ReadSettings):
    """Score a finished run on a labelled file, or on its own held-out rows, and show its mistakes."""

    input: Sources = setting("labelled rows", default=(), kw_only=False)
    split: str | None = setting("score this split of the run's own shards instead", default=None, choices=SPLITS[:3])
    shards: Location[str | None] = setting(
        "where those shards are now, if they were moved", default=None, metavar="DIR"
    )
    output: LocalFolder[Path | None] = setting(
        "a folder for the scores, every mistake, and a page that shows them", default=None, metavar="DIR"
    )

    def __post_init__(self) -> None:
        if bool(self.input) == bool(self.split):
            raise InputError("Give either --input, or --split test for the run's own held-out rows.")
        if self.shards and not self.split:
            raise InputError("--shards needs --split, to say which of their rows to score.")


class TextArguments(Kind[tuple[tuple[str, ...], ...], Sequence[Sequence[str]]]):
    parsing = {"action": "append", "nargs": "+"}  # noqa: RUF012

    @staticmethod
    def hold(value: Any) -> tuple[tuple[str, ...], ...]:
        return tuple(map(tuple, value))


class PredictSettings(LoadingSettings, ReadSettings, Runner):
    """Predict with a finished run, on files in any format that inject reads, or on texts.

    Each row gives one line of JSON, or one row of a table, in input order, with its label, its scores and the facts
    that the model saw. With --output-dir it runs as a Beam job, which uses every core or a cluster, and resumes.
    """

    run: Location[str] = setting(_ABOUT_RUN, default="", kw_only=False)
    input: Sources = setting("files or folders to predict; labels in them are ignored", default=(), kw_only=False)
    text: TextArguments = setting("a text, or the two of a pair; may be repeated", default=())
    output: Location[str | None] = setting(
        "a .csv, .tsv, .parquet or .xlsx file; else JSON Lines (default: standard output)", default=None, metavar="FILE"
    )
    output_dir: Location[str | None] = setting(
        "for a whole corpus: a folder of Parquet parts", default=None, metavar="DIR"
    )
    keep: CommaList = setting("with --output-dir: columns of the input to copy", default=())
    top_k: int | None = setting("give only the N highest labels' scores (default: all)", default=None, least=1)
    min_confidence: float = setting(
        "leave out entities, and withhold labels, that are less likely than this to be right",
        default=0.0,
        least=0,
        most=1,
    )
    pick: int | None = setting("keep only the N rows that are most worth labelling", default=None, least=1)
    for_tool: str | None = setting(
        "write pre-annotations for this tool", default=None, choices=("doccano", "label-studio"), spelling="for"
    )

    def __post_init__(self) -> None:
        fields, given = declared(PredictSettings), self.given()
        if not self.run:
            raise InputError(f"--run is missing: {_ABOUT_RUN}.")
        if bool(self.input) == bool(self.text):
            raise InputError("Give either --input or --text.")
        if self.output_dir and (unfit := [name for name in ("text", "output", "pick", "for_tool") if given.get(name)]):
            raise InputError(f"{fields[unfit[0]].flag} can't be used with --output-dir.\nLeave one of them out.")
        if not self.output_dir and (unfit := [name for name in ("keep", *declared(Runner)) if given.get(name)]):
            raise InputError(f"{fields[unfit[0]].flag} is for a job that writes a folder.\nGive --output-dir.")


class PredictCommandSettings(PredictSettings):
    __doc__ = PredictSettings.__doc__

    config: Location[str | None] = setting(
        "a jobs.toml, whose [predictions.NAME] tables are run; flags override it", default=None, metavar="FILE"
    )
    json: bool = setting("with --output-dir or --config: print the summary as JSON", default=False)

    def __post_init__(self) -> None:
        """Each job's settings are checked once jobs.toml has had its say."""


class ServeSettings(LoadingSettings):
    """Serve a finished run: POST /predict with {"texts": [text or [text, text], …]}.

    It also answers GET /health, /metrics and /openapi.json. There is no authentication, so it listens only on this
    machine unless --host says otherwise.
    """

    host: str = setting("the address to listen on", default="127.0.0.1")
    port: int = setting("0 takes any free one", default=8000)
    max_body_bytes: int = setting("of a request", default=1 << 20, least=1)
    max_texts: int = setting("in a request", default=256, least=1)
    batch_tokens: int = setting(
        "that the model reads at once; other requests get their turn between batches", default=2048, least=1
    )
    request_seconds: float = setting("that a client has to send a whole request", default=30, least=0.01, metavar="S")
    keep_alive_seconds: int = setting(
        "that an idle connection stays open; give more than your proxy keeps its own", default=75, least=1, metavar="S"
    )
    stuck_seconds: float = setting(
        "on one batch, after which /health says that the model is stuck", default=60, least=0.01, metavar="S"
    )
    stop_seconds: float = setting("that requests have to finish after SIGTERM", default=30, least=0, metavar="S")
    store_seconds: float = setting("between looks for a rebuilt store", default=2, least=0.01, metavar="S")
