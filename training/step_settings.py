"""The settings of each step that makes or uses a run. A step's docstring is its command's description."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kg.errors import InputError
from kg.support.settings import Kind, LocalFolder, Location, Names, Pretrained, Settings, declared, setting
from pipeline.settings import SPLITS, ReadSettings, Runner
from pipeline.settings.kinds import Sources
from training.data.views.registry import VIEWS
from training.settings import (
    BACKENDS,
    SMALL_STUDENT,
    STUDENTS_TOKENS,
    TEACHER_STUDENT,
    THIN_STUDENT,
    DistillationSettings,
    TrainingSettings,
)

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


class CompareSettings(FittingSettings, TrainingSettings, without=("graph_only", "no_unlabelled")):
    """Find out whether the graph helps: train several views over several seeds, and judge each against none.

    The same command resumes where it stopped, and trains only what is missing after more views or seeds are asked for.
    """

    views: Names = setting(f"default: those of {','.join(VIEWS)},unlabelled that suit the shards", default=())
    seeds: int = setting("how many, from --seed on; raise it to add some", default=3, least=1)
    curve: Counts = setting("also train on so many labelled rows, to chart the score against them", default=())
    quick: bool = setting("a hint in seconds, from logistic regression", default=False)

    def __post_init__(self) -> None:
        if self.views and "knowledge" in self.given():
            raise InputError("--knowledge and --views both name views.\nGive only --views.")
        if self.curve and self.quick:
            raise InputError("--curve needs the encoder's scores, and --quick trains none.\nLeave one of them out.")


class TeacherSettings(Settings):
    teacher: LocalFolder[Path] = setting("a finished run", metavar="RUN", kw_only=False)


_ABOUT_A_STUDENT = {
    "model": "the same as --student, whose default it has",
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
    without=("graph_only", "kind_labels", "votes"),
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
        if self.student and self.model:
            raise InputError("--student and --model both name the student.\nGive only one.")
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


class Texts(Kind[tuple[tuple[str, ...], ...], Sequence[Sequence[str]]]):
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
    text: Texts = setting("a text, or the two of a pair; may be repeated", default=())
    output: Location[str | None] = setting(
        "a .csv, .tsv, .parquet or .xlsx file; else JSON Lines (default: standard output)", default=None, metavar="FILE"
    )
    output_dir: Location[str | None] = setting(
        "for a whole corpus: a folder of Parquet parts", default=None, metavar="DIR"
    )
    keep: Names = setting("with --output-dir: columns of the input to copy", default=())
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
