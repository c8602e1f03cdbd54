"""From a call's keywords to a step's settings."""

import functools
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from kg.errors import InputError
from kg.support import cli
from kg.support.settings import Settings, declared, interpreted, named, public, read_written, suggestion
from kg.support.signatures import describe
from pipeline.settings import Runner
from pipeline.settings.kinds import Sources, Splits
from pipeline.settings.runner import BeamOptions

Keywords = ParamSpec("Keywords")
Step = TypeVar("Step", bound=Settings)
Returned = TypeVar("Returned")


def taking(settings: Callable[Keywords, Step]) -> Callable[[Callable[[Step], Returned]], Callable[Keywords, Returned]]:
    """For a function that takes `settings`: its callers give the fields, and may give tables for files."""

    def decorate(run: Callable[[Step], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(run)
        def with_keywords(*in_order: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            with cli.as_our_errors(), tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
                return run(_settings_from(settings, in_order, keywords, folder))

        describe(with_keywords, settings)
        return with_keywords

    return decorate


def _settings_from(settings: Any, in_order: tuple[Any, ...], keywords: dict[str, Any], folder: str) -> Any:
    values, unknown = read_written(settings, named(settings, in_order, keywords))
    if unknown:
        beam_names = _beam_names(values.get("runner")) if issubclass(settings, Runner) else []
        for name in sorted(unknown.keys() - set(beam_names)):
            ours = [field.name for field in public(settings)]
            raise InputError(f"unknown keyword {name}.{suggestion(name, ours) or suggestion(name, beam_names)}")
        values["beam"] = BeamOptions.hold(values.get("beam", ())) + BeamOptions.hold(unknown)
    return settings(**interpreted(settings, _with_tables_saved(settings, values, folder)))


def _beam_names(runner: Any) -> list[str]:
    from pipeline.beam import options

    return options.names(Runner(runner=runner))


def _with_tables_saved(settings: Any, values: dict[str, Any], folder: str) -> dict[str, Any]:
    """Each table becomes a file in `folder`, so that it is read exactly as a file is."""
    fields = declared(settings)
    if "input" in values and fields["input"].kind is Splits and isinstance(values["input"], Mapping):
        from pipeline.readers.paths import split_named

        values = {split_named(name): table for name, table in values.pop("input").items()} | values
    return {
        name: _as_files(name, value, folder) if fields[name].kind is Sources else value
        for name, value in values.items()
    }


def _as_files(name: str, value: Any, folder: str) -> list[Any]:
    from pipeline.readers.in_memory import as_table, saved

    items = value if isinstance(value, list | tuple) and as_table(value) is None else [value]
    return [
        item if (table := as_table(item)) is None else saved(table, folder, f"{name}{number or ''}")
        for number, item in enumerate(items)
    ]
