"""The tasks, and how facts are chosen for a row."""

from dataclasses import replace
from typing import NamedTuple

from kg.support.settings import Names, Settings, setting
from pipeline.settings.kinds import Lines

DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"


class LabelSpec(NamedTuple):
    """A task's rows: the texts in each, if that is fixed, and `one` label, `several`, `spans` or a `score`."""

    texts: int | None
    labels: str = "one"


TASKS = {
    "single": LabelSpec(1),
    "pair": LabelSpec(2),
    "multilabel": LabelSpec(None, "several"),
    "ranking": LabelSpec(2),
    "ner": LabelSpec(1, "spans"),
    "regression": LabelSpec(None, "score"),
}


class InjectionSettings(Settings, group="facts"):
    task: str | None = setting(
        "what the labels are; only ner chooses other facts (default: from the data)", default=None, choices=TASKS
    )
    max_length: int = setting("tokens in a row, text and facts", default=256, least=5, most=32_767)
    facts_per_entity: int = setting("the most that one name gets", default=2, least=1)
    max_facts: int | None = setting("in a row (default: 4; no cap with --select first)", default=None, least=0)
    select: str = setting("by relevance, or first in the file", default="relevant", choices=("relevant", "first"))
    predicates: Names = setting("use only these", default=())
    exclude_predicates: Names = setting("use all but these", default=())
    prefer_predicates: Names = setting("choose these before any other", default=())
    marks: bool | None = setting(
        "mark every name with its kinds, for --knowledge marks (default: for NER)", default=None, negatable=True
    )
    words: Lines = setting("more words, as lines in jieba's dictionary format", default=())
    blocked_names: Lines = setting("names never to link, one a line", default=(), spelling="block_names")

    @property
    def tags_tokens(self) -> bool:
        return self.task is not None and TASKS[self.task].labels == "spans"

    @property
    def facts_per_row(self) -> int:
        """No cap, by default, for `first` and for NER: a row can't hold more facts than tokens."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        return self.max_length if self.select == "first" or self.tags_tokens else 4

    def for_task(self, task: str) -> "InjectionSettings":
        settings = replace(self, task=task)
        return replace(settings, marks=settings.tags_tokens) if self.marks is None else settings

    def choice_of_facts(self) -> "InjectionSettings":
        """Equal for settings that give a text the same facts."""
        return replace(self, task="ner" if self.tags_tokens else None, max_facts=self.facts_per_row, marks=None)
