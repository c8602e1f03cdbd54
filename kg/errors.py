"""The failures that commands report without a traceback."""


class CagbertError(Exception):
    """A failure with a message for the user. Commands exit with status 1.

    Catch it to handle every failure that cagbert foresees:

        try:
            cagbert.load_kg(kg="graph.spo", store="stores/general")
        except cagbert.CagbertError as error:
            print(error)
    """


class InputError(CagbertError):
    """Bad input or usage. Its message says where, what, and what to do. Commands exit with status 2.

    For example:

        try:
            cagbert.load_kg(kg="no-such-file.spo", store="stores/general")
        except cagbert.InputError as error:
            print(error)
    """


class ChangedInputError(InputError):
    """An input changed while a job read it. The same command may succeed now, so finished work is worth keeping."""
