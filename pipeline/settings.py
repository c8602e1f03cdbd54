"""What a user can set for a job. Each field has a flag of the same name."""

from dataclasses import dataclass

from kg.errors import InputError, require_at_least, require_one_of

DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"
KG_FILTERS = ("basic", "paper")
SELECTIONS = ("relevant", "first")
SPLITS = ("train", "dev", "test")
TASKS = ("single", "pair", "multilabel", "ranking", "ner")
PAIR_TASKS = ("pair", "ranking")


@dataclass(frozen=True)
class GraphSettings:
    kg: tuple[str, ...] = ()
    store: str | None = None
    kg_filter: str = "basic"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kg", tuple(self.kg))
        require_one_of(self, "kg_filter", KG_FILTERS)


@dataclass(frozen=True)
class InjectionSettings:
    max_length: int = 256
    facts_per_entity: int = 2
    max_facts: int | None = None
    select: str = "relevant"
    task: str | None = None

    def __post_init__(self) -> None:
        require_at_least(self, max_length=5, facts_per_entity=1, max_facts=0)
        require_one_of(self, "select", SELECTIONS)
        require_one_of(self, "task", TASKS)
        if self.max_length > 32_767:
            raise InputError(f"--max-length is {self.max_length}, but must be at most 32767.")

    @property
    def facts_per_row(self) -> int:
        """No cap, by default, for `first` and for NER: a row can't hold more facts than tokens."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        return self.max_length if self.select == "first" or self.task == "ner" else 4


@dataclass(frozen=True)
class DatasetSettings:
    output: str
    input: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    columns: str | None = None
    tokenizer: str = DEFAULT_TOKENIZER
    max_rejected: float = 0.01

    def __post_init__(self) -> None:
        if not 0 <= self.max_rejected <= 1:
            raise InputError(f"--max-rejected is {self.max_rejected}, but must be a share from 0 to 1, such as 0.05.")
