"""Giving a function the keywords of some settings, for editors and for `help`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

from kg.support.settings import REQUIRED, in_position, public

Keywords = ParamSpec("Keywords")
Step = TypeVar("Step")
Owner = TypeVar("Owner")


def describe(function: Any, settings: Any, *leading: str) -> None:
    """Make `function` show each of the settings as a parameter, with its type, its default and its help."""
    fields, by_position = {field.name: field for field in public(settings)}, in_position(settings)
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in leading]
    lines = [inspect.getdoc(function) or "", "", "Args:"]
    for name in dict.fromkeys([*by_position, *fields]):
        field = fields[name]
        accepted = get_args(vars(field.kind)["__orig_bases__"][0])[1]
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD if name in by_position else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.default is REQUIRED else field.default,
                annotation=accepted | None if field.default is None else accepted,
            )
        )
        lines.append(f"    {name}: {field.help}" + f". One of: {', '.join(field.choices)}" * bool(field.choices))
    returned = inspect.signature(function).return_annotation
    function.__signature__ = inspect.Signature(parameters, return_annotation=returned)
    function.__annotations__ = {given.name: given.annotation for given in parameters[len(leading) :]} | {
        "return": returned
    }
    function.__doc__ = "\n".join(lines)


def made_from(
    settings: Callable[Keywords, Step],
) -> Callable[[Callable[[Owner, Step], None]], Callable[Concatenate[Owner, Keywords], None]]:
    """For an `__init__` that takes `settings`: its callers give the fields."""

    def decorate(initialise: Callable[[Owner, Step], None]) -> Callable[Concatenate[Owner, Keywords], None]:
        @functools.wraps(initialise)
        def with_keywords(self: Owner, /, *in_order: Keywords.args, **keywords: Keywords.kwargs) -> None:
            initialise(self, settings(*in_order, **keywords))

        describe(with_keywords, settings, "self")
        return with_keywords

    return decorate
