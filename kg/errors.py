"""The failures that commands report without a traceback."""


class CagbertError(Exception):
    """A failure with a message for the user. Commands exit with status 1."""


class InputError(CagbertError):
    """Bad input or usage: says where, what, and what to do. Commands exit with status 2."""


class ChangedInputError(InputError):
    """An input changed while a job read it. The same command may succeed now, so finished work is worth keeping."""
