"""The settings of each step of the pipeline. A docstring here is the command's description."""

from kg.errors import InputError
from kg.support.settings import Location, Pretrained, setting
from pipeline.settings.dataset import DatasetSettings
from pipeline.settings.graph import GraphSettings
from pipeline.settings.injection import DEFAULT_TOKENIZER, InjectionSettings
from pipeline.settings.reading import ReadSettings
from pipeline.settings.runner import Runner


class InjectSettings(GraphSettings, DatasetSettings, ReadSettings, InjectionSettings, Runner):
    """Add facts from a knowledge graph to a dataset, and write Parquet shards for the trainer.

    With no graph, the shards are for a plain baseline. With no dataset either, runs the bundled example into
    out/example.
    """

    config: Location[str | None] = setting(
        "a jobs.toml: one graph, many datasets; flags override it", default=None, metavar="FILE"
    )

    def __post_init__(self) -> None:
        """Each group is checked once jobs.toml has had its say."""


class InjectCommandSettings(InjectSettings):
    __doc__ = InjectSettings.__doc__

    dry_run: bool = setting("say what is stale and why, and write nothing", default=False)
    json: bool = setting("print the summary as JSON", default=False)


class LoadGraphSettings(GraphSettings, Runner):
    """Load a knowledge graph into a store, which any number of injection jobs can then share."""

    def __post_init__(self) -> None:
        """Each group is checked when the step takes it."""


class ExplainSettings(InjectionSettings):
    """Show a text's mentions, why each fact was kept or dropped, the names that didn't link, and the marks.

    Scores are in units of a predicate that the row contains in full.
    """

    text: str = setting("the text to explain", positional=True, kw_only=False)
    second: str | None = setting("the second text of a pair", default=None, positional=True, kw_only=False)
    run: Location[str | None] = setting(
        "use this run's store, tokenizer and settings; flags override them", default=None, metavar="RUN"
    )
    store: Location[str | None] = setting("the graph's store", default=None, metavar="DIR")
    tokenizer: Pretrained[str | None] = setting(
        f"default: the run's, or {DEFAULT_TOKENIZER}", default=None, metavar="NAME"
    )
    show: int = setting("lines in each list", default=12)

    def __post_init__(self) -> None:
        if not (self.store or self.run):
            raise InputError("No graph was given.\nGive --store, or --run for a run's store.")


class InjectorSettings(InjectionSettings):
    store: Location[str] = setting("a store that is built", kw_only=False)
    tokenizer: Pretrained[str] = setting("a hub name or a folder", default=DEFAULT_TOKENIZER, kw_only=False)
