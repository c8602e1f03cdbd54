"""The views, by name, in the order in which a comparison shows them."""

from kg.errors import InputError
from training.data.views.append import Append, Shuffled
from training.data.views.base import BASELINE, View
from training.data.views.cag import Cag
from training.data.views.kbert import KBert

VIEWS: dict[str, View] = {
    BASELINE: View(),
    "append": Append(),
    "kbert": KBert(),
    "cag": Cag(),
    "shuffled": Shuffled(),
}


def check_view(name: str, tags_tokens: bool) -> None:
    if tags_tokens and (reason := VIEWS[name].not_for_tagging):
        raise InputError(f"--knowledge {name} can't be used for NER: {reason}.\nUse append or kbert.")
