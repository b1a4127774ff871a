"""The library's messages name Python's arguments. Here they are given the flags that a command's user would type."""

from __future__ import annotations

import functools
import re
from typing import Any

import typer

_CALLS = {"robust()": "--robust", "predict()": "predict without --interval", "refit()": "`fastmlr fit` of this formula"}
_PARTS = re.compile(
    r"""read\(path,\ (?P<within>[^()]*)\)\ or\ (?=--)
    |(?<![\w=])'[^']*'(?!\w)                # a user's own name or value
    |`[^`]*`
    |(?P<call>\b\w+\(\))
    |[\w.]+\([^()]*\)                       # part of a formula
    |\b(?P<name>[a-z_]+)=(?!=)(?P<value>'[^']*'|"[^"]*"|\[(?:'[^']*')?\]|\{[^{}]*\}|True|False|-?\d+(?:\.\d+)?)?
    |\b(?P<bare>[a-z]+_[a-z_]+)\b(?=[ ,.]|$)""",
    re.VERBOSE,
)
_NEEDS_NO_QUOTES = re.compile(r"[\w./%=-]+")
_PLAIN_ARGUMENTS = ("max_size", "min_size", "max_terms", "n_best", "time_limit", "min_count")


def _as_typed(value: str) -> str:
    if value == "[]":
        return "''"
    if value.startswith("["):
        value = value[1:-1]
    if value.startswith("{"):
        key, _, item = value[1:-1].rpartition(":")
        key = "COLUMN" if key == "..." else key.strip("'\"")
        value = repr(key + "=" + item.strip(" '"))
    if value[0] in "'\"" and _NEEDS_NO_QUOTES.fullmatch(value[1:-1]):
        return value[1:-1]
    return value


@functools.cache
def _flags() -> dict[str, str]:
    """The flag of each of Python's arguments that some command takes."""
    from fastmlr.cli.commands import app

    group: Any = typer.main.get_command(app)
    parameters = [parameter for command in group.commands.values() for parameter in command.params]
    return {each.name: each.opts[0] for each in parameters if each.opts[0].startswith("--")}


def summary_in_flags(summary: str) -> str:
    """Its advice is in its last paragraph. The rest is the user's own names, among numbers."""
    tables, gap, notes = summary.rpartition("\n\n")
    return tables + gap + re.sub(r"\b\w+\(\)", lambda call: _CALLS.get(call[0], call[0]), notes)


def in_flags(message: str) -> str:

    def replace(part: re.Match[str]) -> str:
        if part["within"] is not None:
            return ""
        if part["call"] is not None:
            return _CALLS.get(part["call"], part[0])
        if part["bare"] in _PLAIN_ARGUMENTS:
            return _flags().get(part["bare"], part[0])
        if part["name"] is None or part["name"] not in _flags():
            return part[0]
        flag = _flags()[part["name"]]
        value = part["value"]
        if value == "False":
            return f"--no-{flag.removeprefix('--')}"
        if value in (None, "True"):
            return flag
        return f"{flag} {_as_typed(value)}"

    return _PARTS.sub(replace, message)
