"""Recognising the run that a command made earlier, when its flags may have meant other settings than they do now."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from training import runs
from training.settings import Given

Values = dict[str, Any]  # Every setting, given or not.


def settle(
    given: Given, folder: Path | None, choose: Callable[[Given], Values], as_released: Callable[[Given, Values], Values]
) -> Values:
    """The settings of the run in `folder`, if these flags ask for that run; else those that `choose` makes of them.

    For a run that records no request, `as_released(given, its settings)` is what the flags meant to its release.
    """
    if not (earlier := folder and runs.last_begun(folder)):
        return choose(given)
    had = earlier.settings
    if any(had.get(name) != value for name, value in given.items() if name != "recipe"):
        return choose(given)
    if not earlier.request:
        return had if as_released(given, had).items() <= had.items() else choose(given)
    if earlier.request["given"] == given:
        return had
    # Other flags, which all spell out values that the run had. It is the same run if they change nothing else.
    chosen, chosen_for_its_flags = choose(given), choose(earlier.request["given"])
    same = all(
        value == had.get(name) or (name not in given and value == chosen_for_its_flags[name])
        for name, value in chosen.items()
    )
    return had if same else chosen
