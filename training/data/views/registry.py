"""The views, by name, in the order in which a comparison shows them."""

from kg.errors import InputError
from pipeline.settings import TASKS
from pipeline.shards.manifest import Manifest
from training.data.views.append import Append, Shuffled
from training.data.views.base import BASELINE, View
from training.data.views.cag import Cag
from training.data.views.kbert import KBert
from training.data.views.marks import Marks, ShuffledMarks

VIEWS: dict[str, View] = {
    BASELINE: View(),
    "append": Append(),
    "kbert": KBert(),
    "cag": Cag(),
    "marks": Marks(),
    "shuffled": Shuffled(),
    "shuffled_marks": ShuffledMarks(),
}


def why_unfit(name: str, manifest: Manifest) -> str | None:
    """Why the view can't be used on these shards, if it can't."""
    if not manifest.graph and name != BASELINE:
        return (
            f"The {name} view needs a graph, and these shards were made with none.\n"
            f"Inject again with --kg, or use the {BASELINE} view."
        )
    if TASKS[manifest.task].labels == "spans" and (reason := VIEWS[name].not_for_tagging):
        return f"--knowledge {name} can't be used for NER: {reason}.\nUse marks, append or kbert."
    if "marks" in VIEWS[name].columns and not manifest.settings.get("marks"):
        return f"The {name} view reads marks, and these shards have none.\nInject again with --marks."
    return None


def check_view(name: str, manifest: Manifest) -> None:
    if reason := why_unfit(name, manifest):
        raise InputError(reason)
