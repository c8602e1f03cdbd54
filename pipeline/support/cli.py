"""What every command shares: flag parsing, and errors without a traceback."""

import argparse
import contextlib
import errno
import functools
import inspect
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from kg.errors import CagbertError, InputError
from pipeline.support import console, process
from pipeline.support.settings import REQUIRED, Setting, Settings, Switch, interpreted, public, suggestion

Step = TypeVar("Step", bound=Settings)
_EXTRA_OF_MODULE = {
    **dict.fromkeys(("torch", "transformers", "safetensors", "sklearn"), "train"),
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "onnx"),
    **dict.fromkeys(("fastapi", "httptools", "prometheus_client", "pydantic", "starlette", "uvicorn"), "serve"),
    "dask": "dask",
    "datasets": "datasets",
}


class Parser(argparse.ArgumentParser):
    """Takes `-` or `_` in a flag's name and no abbreviation, and suggests the flag that was probably meant."""

    def __init__(self, name: str, description: str | None, example: str) -> None:
        super().__init__(
            prog=console.command(name),
            description=description,
            epilog=f"example:\n  {console.command(name)} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def parse_own(self, argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """This command's flags, and the words that are left."""
        return self.parse_known_args([respell(word, "-") for word in argv])

    def parse_all(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_own(argv)
        self.refuse(unknown)
        return arguments

    def refuse(self, unknown: Sequence[str]) -> None:
        if unknown:
            self.error(describe_unknown(unknown[0], self._option_string_actions))

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee {self.prog} --help")


class SettingsParser(Parser, Generic[Step]):
    """A command whose flags are the fields of its settings, and whose description is their docstring."""

    def __init__(self, name: str, settings: type[Step], example: str) -> None:
        super().__init__(name, inspect.cleandoc(settings.__doc__ or ""), example)
        self._settings, groups = settings, dict[str, Any]({"": self})
        for field in public(settings):
            if field.kind.parsing is not None:
                if field.group not in groups:
                    groups[field.group] = self.add_argument_group(field.group)
                groups[field.group].add_argument(field.flag, **_options_of(field))

    def given(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return interpreted(self._settings, vars(arguments))

    def settings(self, argv: Sequence[str]) -> Step:
        return self._settings(**self.given(self.parse_all(argv)))


def _options_of(field: Setting) -> dict[str, Any]:
    options: dict[str, Any] = {"help": field.help.replace("%", "%%"), **(field.kind.parsing or {})}
    if field.positional:
        return options | {"metavar": None, "nargs": None if field.default is REQUIRED else "?"}
    options |= {"dest": field.name, "required": field.default is REQUIRED, "default": None}
    if field.kind is Switch:
        return options | {"action": argparse.BooleanOptionalAction if field.negatable else "store_true"}
    metavar = "{" + ",".join(field.choices) + "}" if field.choices else "SHARE" if field.is_share else field.metavar
    return options | ({"metavar": metavar} if metavar else {})


def describe_unknown(word: str, flags: Iterable[str]) -> str:
    flag = respell(word, "-").split("=")[0]
    return f"unknown flag {flag}.{suggestion(flag, flags)}" if flag.startswith("-") else f"unexpected argument {word}"


def respell(word: str, separator: str) -> str:
    """A flag with `separator` between the parts of its name. Any other word, and a flag's value, is unchanged."""
    return re.sub(r"^--([\w-]+)(?==|$)", lambda flag: "--" + re.sub("[-_]", separator, flag[1]), word)


def command(run: Callable[[list[str]], Any]) -> Callable[..., int]:
    """Make `run` a command's `main`, which returns 0 when done, 2 for bad input or usage, and 1 for anything else."""

    @functools.wraps(run)
    def main(argv: Sequence[str] | None = None) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may have no Chinese.
        started_as_ours = run.__module__ in ("__main__", "pipeline.inspect_store")
        started_as_ours |= os.path.basename(sys.argv[0]).partition("-")[0] == "cagbert"
        if is_program := argv is None and started_as_ours:
            process.use_utf8()
            process.tune()
        if process.is_tuned() and run.__globals__["__package__"] == "pipeline":
            process.skip_optional_imports()
        try:
            with _naming_extras():
                status = run(list(sys.argv[1:] if argv is None else argv)) or 0
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
            if is_program:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (CagbertError, OSError, MemoryError) as failure:
            console.error(message_of(failure))
            return status_of(failure)
        except KeyboardInterrupt:
            console.error("interrupted")
        finally:
            process.allow_optional_imports()  # The caller may go on to train.
        return 1

    return main


@contextlib.contextmanager
def as_our_errors() -> Iterator[None]:
    """For a program that calls us: what a command would report, as a `CagbertError`."""
    try:
        with _naming_extras():
            yield
    except OSError as failure:
        raise (InputError if status_of(failure) == 2 else CagbertError)(message_of(failure)) from failure


@contextlib.contextmanager
def _naming_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as failure:
        if not (extra := _EXTRA_OF_MODULE.get(failure.name or "")):
            raise
        advice = f"In a checkout of cagbert, run: pip install '.[{extra}]'"
        raise CagbertError(f"{failure.name} is not installed.\n{advice}") from failure


def status_of(failure: Exception) -> int:
    return 2 if isinstance(failure, InputError | PermissionError | NotADirectoryError) else 1


def message_of(failure: Exception) -> str:
    if isinstance(failure, MemoryError):
        return "Out of memory."
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{failure}\nFree some space and run the command again: finished work is kept."
    return str(failure)
