"""Rewrite flags.md, beside this file, from each command's help. Run it as `python -m docs.reference.flags`."""

import argparse
import contextlib
import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from pipeline.support import cli
from pipeline.support.console import COMMANDS

PAGE = Path(__file__).with_suffix(".md")
_OPENING = """\
<!-- Generated from the settings. To change it, edit those and run: python -m docs.reference.flags -->
# Flags

This page has what `cagbert COMMAND --help` shows: first the flags that a newcomer needs, and then the advanced ones. A
flag's name may have `_` for `-`. In Python and in jobs.toml, `--max-length 128` is `max_length=128`."""


class _Row(NamedTuple):
    flag: str
    value: str
    default: str
    about: str


def page() -> str:
    blocks = [_OPENING]
    command_of_row: dict[_Row, str] = {}  # The first command that has each row.
    for name in COMMANDS:
        parser = _parser_of(name)
        summary = (parser.description or "").split("\n\n")[0]
        blocks += [f"## cagbert {name}", summary]
        positionals, options, *advanced_groups = parser._action_groups
        basic = _rows(positionals) + _rows(options)
        if basic:
            blocks.append(_table([_line(row) for row in basic]))
        blocks += _advanced_blocks(advanced_groups, command_of_row)
        for group in parser._action_groups:
            for row in _rows(group):
                command_of_row.setdefault(row, name)
    return "\n\n".join(blocks) + "\n"


def _parser_of(name: str) -> cli.Parser:
    """The very parser that the command builds, caught as it is about to print its help."""
    main = import_module(COMMANDS[name].module).main
    with mock.patch.object(cli.Parser, "print_help", autospec=True) as print_help, contextlib.suppress(SystemExit):
        main(["--help"])
    return print_help.call_args.args[0]


def _advanced_blocks(groups: list[argparse._ArgumentGroup], command_of_row: dict[_Row, str]) -> list[str]:
    """A command's advanced flags. One that an earlier command has too, with the same help, is only named and linked."""
    if not groups:
        return []
    lines = []
    shared_by_command: dict[str, list[str]] = {}
    for group in groups:
        new_rows = [row for row in _rows(group) if row not in command_of_row]
        topic = re.search(r"\((.)(.*)\)", group.title or "")
        if new_rows and topic:
            lines.append(f"| *{topic[1].upper()}{topic[2]}* | | |")
        lines += map(_line, new_rows)
        for row in _rows(group):
            if row in command_of_row:
                shared_by_command.setdefault(command_of_row[row], []).append(f"`{row.flag}`")
    opening = "**Advanced.**"
    for name, flags in shared_by_command.items():
        opening += f" As for [{name}](#cagbert-{name}): {', '.join(flags)}."
    if not lines:
        return [opening]
    return [opening, _table(lines)]


def _rows(group: argparse._ArgumentGroup) -> list[_Row]:
    return [_row(action) for action in group._group_actions if action.dest != "help"]


def _row(action: argparse.Action) -> _Row:
    about, _, default = (action.help or "").replace("%%", "%").partition(" (default: ")
    default = default.removesuffix(")")
    if action.required and not default:
        default = "required"
    value = str(action.metavar or action.dest.upper())
    if action.choices:
        value = "{" + ",".join(action.choices) + "}"
    if action.nargs == 0:
        value = ""
    elif action.nargs in ("+", "*"):
        value += " …"
    if not action.option_strings:
        return _Row(value, "", default, about)
    return _Row("/".join(action.option_strings), value, default, about)


def _table(lines: list[str]) -> str:
    return "\n".join(["| Flag | Default | What it does |", "|---|---|---|", *lines])


def _line(row: _Row) -> str:
    usage = f"{row.flag} {row.value}".strip()
    return f"| `{usage}` | {_with_flags_as_code(row.default)} | {_with_flags_as_code(row.about)} |"


def _with_flags_as_code(text: str) -> str:
    return re.sub(r"--[a-z-]+", r"`\g<0>`", text)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
