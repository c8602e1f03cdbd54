"""What a user can set for a job, in groups. `steps` puts them together."""

from pipeline.settings.dataset import SCORED, SPLITS, UNLABELLED, DatasetSettings
from pipeline.settings.graph import GraphSettings
from pipeline.settings.injection import DEFAULT_TOKENIZER, TASKS, InjectionSettings, LabelSpec
from pipeline.settings.reading import SPAN_OFFSETS, ReadSettings
from pipeline.settings.runner import Runner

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
