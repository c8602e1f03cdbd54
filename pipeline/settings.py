"""What a user can set for a job. Each field has a flag of the same name."""

from dataclasses import dataclass

from kg.errors import InputError, require_at_least

DEFAULT_TOKENIZER = "google-bert/bert-base-chinese"
KG_FILTERS = ("basic", "paper")
SELECTIONS = ("relevant", "first")
SPLITS = ("train", "dev", "test")
TASKS = ("single", "pair")


def require_one_of(settings: object, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(settings, name)
    if value is not None and value not in choices:
        raise InputError(f"--{name.replace('_', '-')} is {value!r}, but must be one of: {', '.join(choices)}.")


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

    def __post_init__(self) -> None:
        require_at_least(self, max_length=5, facts_per_entity=1, max_facts=0)
        require_one_of(self, "select", SELECTIONS)
        if self.max_length > 32_767:
            raise InputError(f"--max-length is {self.max_length}, but must be at most 32767.")

    @property
    def facts_per_row(self) -> int:
        """No cap, by default, for `first`: a row can't hold more facts than tokens."""
        if self.max_facts is not None:
            return min(self.max_facts, self.max_length)
        return self.max_length if self.select == "first" else 4


@dataclass(frozen=True)
class DatasetSettings:
    output: str
    input: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    task: str | None = None
    columns: str | None = None
    tokenizer: str = DEFAULT_TOKENIZER
    max_rejected: float = 0.01

    def __post_init__(self) -> None:
        require_one_of(self, "task", TASKS)
        if not 0 <= self.max_rejected <= 1:
            raise InputError(f"--max-rejected is {self.max_rejected}, but must be a share from 0 to 1, such as 0.05.")
