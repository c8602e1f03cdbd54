"""The families, by their config's `model_type`."""

from training.model.families.base import Family
from training.model.families.bert import Albert, Bert

FAMILIES: dict[str, Family] = {
    "bert": Bert(),
    "albert": Albert(),
}
