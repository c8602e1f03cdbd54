"""Recognising the run that a command made earlier, when its flags may have meant other settings than they do now."""

from pathlib import Path
from typing import Any

from training import released, runs
from training.settings import DistillationSettings, Given, TrainingSettings, parts_of
from training.trainer import defaults
from training.trainer.defaults import DatasetProfile


def settle(
    given: Given, situation: DatasetProfile, folder: Path | None
) -> tuple[TrainingSettings, DistillationSettings]:
    """The settings of the run in `folder`, if these flags ask for that run; else what the flags mean now."""
    earlier = runs.last_begun(folder) if folder else None
    if earlier and _asks_for(earlier, given, situation):
        return parts_of(earlier.settings)
    return parts_of(defaults.choose(given, situation))


def _asks_for(earlier: runs.Identity, given: Given, situation: DatasetProfile) -> bool:
    had = earlier.settings
    if not earlier.request:
        return _as_released(given, situation, had["recipe"]).items() <= had.items()
    if earlier.request["given"] == given:
        return True
    if not given.items() <= had.items():
        return False
    # The flags spell out values that the run had, or leave some out. That must make no difference to any other setting.
    chosen, chosen_for_its_flags = (defaults.choose(flags, situation) for flags in (given, earlier.request["given"]))
    return all(value in (had.get(name), chosen_for_its_flags.get(name)) for name, value in chosen.items())


def _as_released(given: Given, situation: DatasetProfile, recipe: str | None) -> dict[str, Any]:
    if teacher := situation.teacher:
        given = released.student_flags(given, vars(teacher.training), teacher.task)
    if recipe is None:
        return released.settings_in_format_1(given)
    given, manifest = {"positive_label": situation.positive_label, **given}, situation.manifest
    has_marks = bool(manifest.settings["marks"])
    return released.settings_in_format_2(given, situation.rows(given), manifest.task, has_marks, situation.config)
