"""The pipeline's steps as functions. Each imports its step when it is called."""

from typing import Any

from cagbert.keywords import taking
from pipeline.results import Explanation, Shards, Store
from pipeline.settings.steps import ExplainSettings, InjectSettings, LoadGraphSettings


@taking(InjectSettings)
def inject(settings: InjectSettings) -> Shards | Any:
    """Add a graph's facts to a dataset, and write shards for `train`. A table serves wherever a file does.

    Returns `Shards`; with a `config`, a dict of them by dataset. Beam's options may also be given as keywords.
    """
    from pipeline.inject import run

    made = run(settings)
    return made if settings.config else made[""]


@taking(LoadGraphSettings)
def load_kg(settings: LoadGraphSettings) -> Store:
    """Load a graph into a store, which any number of jobs and runs can share. A table serves wherever a file does."""
    from pipeline.load_kg import run

    return run(settings)


@taking(ExplainSettings)
def explain(settings: ExplainSettings) -> Explanation:
    """Show the names in a text, why each fact was kept or dropped, and the marks. Give a `store` or a `run`."""
    from pipeline.explain import run

    return run(settings)
