"""Refusing a file that can't be read on evidence, with only those flags that were seen to work on its sample."""

import contextlib
import io
import shlex
from collections.abc import Callable
from typing import Any

from kg.errors import InputError

Flags = dict[str, Any]  # Settings by their names.


class UnclearError(InputError):
    """`ways` are flags that may settle it, each after the condition under which it is right."""

    def __init__(self, path: str, problem: str, ways: list[tuple[str, Flags]], otherwise: str) -> None:
        self._problem = f"{path} {problem}"
        super().__init__(f"{self._problem}\n{otherwise}")
        self.path = path
        self.ways = ways
        self._otherwise = otherwise

    def with_advice(self, first_row: Callable[[Flags], str | None]) -> InputError:
        """The error with the first way that works for each condition.

        `first_row` reads the sample with some flags. It gives None, or raises, if what they read fails its check.
        """
        offered: dict[str, str] = {}
        for condition, flags in self.ways:
            # What a trial would warn of is about flags that nobody has given yet.
            with contextlib.suppress(InputError), contextlib.redirect_stderr(io.StringIO()):
                row = condition not in offered and first_row(flags)
                if row:
                    words = [f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in flags.items()]
                    offered[condition] = f"{condition}, add: {' '.join(words)}\n  which reads {row}"
        return InputError("\n".join([self._problem, *offered.values(), self._otherwise]))
