"""The failures that commands report without a traceback."""


class CagbertError(Exception):
    """A failure with a message for the user. Commands exit with status 1."""


class InputError(CagbertError):
    """Bad input or usage: says where, what, and what to do. Commands exit with status 2."""


def require_at_least(settings: object, **minimums: float) -> None:
    """Check attributes of `settings` that come from flags of the same name. `None` passes."""
    for name, minimum in minimums.items():
        value = getattr(settings, name)
        if value is not None and not value >= minimum:
            raise InputError(f"--{name.replace('_', '-')} is {value}, but must be at least {minimum}.")


def require_one_of(settings: object, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(settings, name)
    if value is not None and value not in choices:
        raise InputError(f"--{name.replace('_', '-')} is {value!r}, but must be one of: {', '.join(choices)}.")


def require_share(settings: object, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) is not None and not 0 <= value <= 1:
            raise InputError(f"--{name.replace('_', '-')} is {value}, but must be a share from 0 to 1, such as 0.1.")
