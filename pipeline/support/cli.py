"""What every command shares: parsing its flags, and reporting errors without a traceback."""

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
from pipeline.support.settings import (
    REQUIRED,
    Setting,
    Settings,
    Switch,
    basic_and_advanced,
    declared,
    interpreted,
    suggestion,
)

_Step = TypeVar("_Step", bound=Settings)
_MODULES_OF_EXTRA = {
    "train": ("torch", "transformers", "safetensors", "sklearn"),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "serve": ("fastapi", "httptools", "prometheus_client", "pydantic", "starlette", "uvicorn"),
    "search": ("sentence_transformers", "simsimd"),
    "dask": ("dask",),
    "datasets": ("datasets",),
}
_FOR_KBERTS_FLAG = {
    "--pretrained-model-path": "train has --model",
    "--output-model-path": "train has --output",
    "--config-path": "train reads the config.json of --model",
    "--vocab-path": "inject has --tokenizer",
    "--train-path": "inject has --train",
    "--dev-path": "inject has --dev",
    "--test-path": "inject has --test",
    "--kg-name": "inject has --kg",
    "--seq-length": "inject has --max-length",
    "--workers-num": "inject has --direct_num_workers",
    "--mean-reciprocal-rank": "inject has --task ranking",
    "--epochs-num": "train has --epochs",
    "--no-vm": "train has --knowledge append",
    "--pooling": "train has --head",
    "--report-steps": "train writes loss.jsonl",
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
            add_help=False,
        )
        self.add_argument("-h", "--help", action="help", help="Show this help and exit.")

    def parse_own(self, argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """This command's flags, and the words that are left."""
        words = [respell(word, "-") for word in argv]
        flags = [word.split("=")[0] for word in words]
        theirs = [flag for flag in flags if flag in _FOR_KBERTS_FLAG and flag not in self._option_string_actions]
        if theirs:
            ours = "".join(f"\n  for {respell(flag, '_')}, {_FOR_KBERTS_FLAG[flag]}" for flag in theirs)
            self.error(
                f"These are K-BERT's flags. Here, inject reads the files, and train learns from its shards:{ours}"
            )
        return self.parse_known_args(words)

    def parse_all(self, argv: Sequence[str]) -> argparse.Namespace:
        """This command's flags. Any other word is refused."""
        arguments, unknown = self.parse_own(argv)
        self.refuse(unknown)
        return arguments

    def refuse(self, unknown: Sequence[str]) -> None:
        if unknown:
            self.error(describe_unknown(unknown[0], self._option_string_actions))

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee {self.prog} --help")


class SettingsParser(Parser, Generic[_Step]):
    """A command whose flags are the fields of its settings, and whose description is their docstring.

    Its help lists the flags that a newcomer needs, and then the advanced ones by group.
    """

    def __init__(self, name: str, settings: type[_Step], example: str) -> None:
        super().__init__(name, inspect.cleandoc(settings.__doc__ or ""), example)
        self._settings = settings
        basic, advanced = basic_and_advanced(settings)
        self.usage = _usage(basic)
        for field in basic:
            self.add_argument(field.flag, **_argparse_options(field))
        sections: dict[str, Any] = {}
        for field in advanced:
            if field.kind.parsing is None:
                continue
            title = f"advanced ({field.group})" if field.group else "advanced"
            if title not in sections:
                sections[title] = self.add_argument_group(title)
            sections[title].add_argument(field.flag, **_argparse_options(field))

    def given(self, arguments: argparse.Namespace) -> dict[str, Any]:
        """The values of the flags that were given, in the order in which the settings declare them."""
        values = {name: vars(arguments).get(name) for name in declared(self._settings)}
        return interpreted(self._settings, values)

    def settings(self, argv: Sequence[str]) -> _Step:
        arguments = self.parse_all(argv)
        return self._settings(**self.given(arguments))


def _usage(fields: list[Setting]) -> str:
    """Only what a command line must have. argparse's own usage would list every flag."""
    words = ["%(prog)s"]
    for field in fields:
        if field.positional:
            words.append(field.name if field.default is REQUIRED else f"[{field.name}]")
        elif field.default is REQUIRED:
            words += [field.flag, field.metavar or field.name.upper()]
    return " ".join([*words, "[options]"])


def _argparse_options(field: Setting) -> dict[str, Any]:
    options: dict[str, Any] = {"help": field.help.replace("%", "%%"), **(field.kind.parsing or {})}
    if field.positional:
        if field.default is not REQUIRED:
            options["nargs"] = "?"
        return options
    # The default is the settings' own, which must know whether the flag was given.
    options.update(dest=field.name, required=field.default is REQUIRED, default=None)
    if field.negatable:
        options["action"] = argparse.BooleanOptionalAction
    elif field.kind is Switch:
        options["action"] = "store_true"
    elif field.choices:
        options["metavar"] = "{" + ",".join(field.offered) + "}"
    elif field.is_share:
        options["metavar"] = "SHARE"
    elif field.metavar:
        options["metavar"] = field.metavar
    return options


def describe_unknown(word: str, flags: Iterable[str]) -> str:
    """The error for a word that a command doesn't take, with the one of its `flags` that was probably meant."""
    flag = respell(word, "-").split("=")[0]
    if not flag.startswith("-"):
        return f"unexpected argument {word}"
    return f"unknown flag {flag}.{suggestion(flag, flags)}"


def respell(word: str, separator: str) -> str:
    """A flag with `separator` between the parts of its name. Any other word, and a flag's value, is unchanged."""
    flag = re.match(r"--([\w-]+)(?==|$)", word)
    if not flag:
        return word
    name = re.sub("[-_]", separator, flag[1])
    return f"--{name}{word[flag.end() :]}"


def command(run: Callable[[list[str]], Any]) -> Callable[..., int]:
    """Make `run` a command's `main`, which returns 0 when done, 2 for bad input or usage, and 1 for anything else."""

    @functools.wraps(run)
    def main(argv: Sequence[str] | None = None) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may have no Chinese.
        # Another program that calls `main` keeps its process as it is.
        owns_process = argv is None and (run.__module__ == "__main__" or console.was_started_as_command())
        if owns_process:
            process.use_utf8()
            process.tune()
        if process.is_tuned() and run.__globals__["__package__"] == "pipeline":
            process.skip_optional_imports()
        if argv is None:
            argv = sys.argv[1:]
        try:
            with _naming_missing_extras():
                status = run(list(argv)) or 0
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
            if owns_process:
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
    """Raise what a command would report as a `CagbertError`, for a program that calls us."""
    try:
        with _naming_missing_extras():
            yield
    except OSError as failure:
        if status_of(failure) == 2:
            raise InputError(message_of(failure)) from failure
        raise CagbertError(message_of(failure)) from failure


@contextlib.contextmanager
def _naming_missing_extras() -> Iterator[None]:
    """Say which extra to install when one of its modules is missing."""
    try:
        yield
    except ModuleNotFoundError as failure:
        extra = extra_with(failure.name)
        if extra:
            advice = f"In a checkout of cagbert, run: pip install '.[{extra}]'"
            raise CagbertError(f"{failure.name} is not installed.\n{advice}") from failure
        raise


def extra_with(module: str | None) -> str | None:
    return next((extra for extra, modules in _MODULES_OF_EXTRA.items() if module in modules), None)


def status_of(failure: Exception) -> int:
    """The exit status: 2 if the user's input is at fault, and else 1."""
    return 2 if isinstance(failure, InputError | PermissionError | NotADirectoryError) else 1


def message_of(failure: Exception) -> str:
    if isinstance(failure, MemoryError):
        return "Out of memory."
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{failure}\nFree some space and run the command again: finished work is kept."
    return str(failure)
