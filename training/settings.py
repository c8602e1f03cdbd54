"""The settings that decide a run's weights."""

from typing import Any

from kg.support.settings import Locations, Pretrained, Settings, declared, setting
from training.data.views.base import View
from training.data.views.registry import VIEWS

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
