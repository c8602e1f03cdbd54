"""The families, by their config's `model_type`."""

from typing import Any

from training.model.families.base import Family, Packed, Relative
from training.model.families.bert import Albert, Bert, Roberta

FAMILIES: dict[str, Family] = {
    "bert": Bert(),
    "ernie": Bert(),
    "albert": Albert(),
    "roberta": Roberta(),
    "xlm-roberta": Roberta(),
    "electra": Packed(),
    "distilbert": Packed(),
    "deberta-v2": Relative(),
    "modernbert": Relative(),
}


def family_of(config: Any) -> Family:
    return FAMILIES.get(config.model_type) or Family()
