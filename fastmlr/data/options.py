"""The options of `read`, checked."""

from __future__ import annotations

import codecs
import datetime
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fastmlr.errors import FastmlrError, require_choice, require_count

TYPES = ("number", "text", "boolean", "date", "timestamp", "duration")
_PYTHON_TYPES: dict[Any, str] = {
    float: "number",
    int: "number",
    str: "text",
    bool: "boolean",
    datetime.date: "date",
    datetime.datetime: "timestamp",
    datetime.timedelta: "duration",
    "category": "text",
}


class ReadOptions(NamedTuple):
    """None leaves a choice to the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # None for UTF-8
    na: tuple[str, ...] | None = None
    sheet: str | int | None = None
    spellings: str | None = None
    header: bool | tuple[str, ...] | None = None
    skip: int = 0
    types: Mapping[str, str] = {}
    date_format: str | None = None
    quote: bool | None = None


def _separator(sep: Any) -> str | None:
    if sep == "\\t":  # as a shell passes it
        return "\t"
    is_one_character = isinstance(sep, str) and len(sep) == 1 and sep.isascii()
    if sep is not None and (not is_one_character or sep in '"\r\n\0'):
        raise FastmlrError(f"sep must be one ASCII character, not {sep!r}.")
    return sep


def _encoding(encoding: Any) -> str | None:
    if encoding is None:
        return None
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise FastmlrError(f"There is no encoding called {encoding!r}.") from None
    return None if codecs.lookup(encoding).name.startswith("utf-8") else encoding


def _missing_cells(na: Any) -> tuple[str, ...] | None:
    if na is None:
        return None
    if isinstance(na, str) or not isinstance(na, Iterable):
        return (str(na),)
    return tuple(map(str, na))


def _header(header: Any) -> bool | tuple[str, ...] | None:
    if header is None or isinstance(header, bool):
        return header
    if isinstance(header, list | tuple) and header and all(isinstance(name, str) for name in header):
        return tuple(header)
    raise FastmlrError(
        f"header must be True, False or a list of names, not {header!r}. For a header further down, give skip=."
    )


def _types(types: Any) -> dict[str, str]:
    if types is None:
        return {}
    if not isinstance(types, Mapping):
        raise FastmlrError(f"types must be a dict such as {{'zip': 'text'}}, not {types!r}.")
    checked: dict[str, Any] = {}
    for name, given in types.items():
        checked[str(name)] = _PYTHON_TYPES.get(given, given) if isinstance(given, type | str) else given
        require_choice(f"The type of {name!r}", checked[str(name)], TYPES)
    return checked


def _date_format(date_format: Any) -> str | None:
    if date_format is None:
        return None
    try:
        example = datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC).strftime(date_format)
        datetime.datetime.strptime(example, date_format)
        is_usable = "%" in date_format
    except Exception:  # strptime lets the errors of its own regular expressions through
        is_usable = False
    if not is_usable:
        raise FastmlrError(f"date_format must be a format of strptime, such as '%d/%m/%Y', not {date_format!r}.")
    return date_format


def checked_options(**given: Any) -> ReadOptions:
    require_choice("decimal", given["decimal"], (None, ".", ","))
    require_choice("spellings", given["spellings"], (None, "merge", "keep"))
    require_choice("quote", given["quote"], (None, True, False))
    header = _header(given["header"])
    if given["skip"] is not None:
        require_count("skip", given["skip"], least=0)
        if header is None:
            header = True
    return ReadOptions(
        sep=_separator(given["sep"]),
        decimal=given["decimal"],
        encoding=_encoding(given["encoding"]),
        na=_missing_cells(given["na"]),
        sheet=given["sheet"],
        spellings=given["spellings"],
        header=header,
        skip=int(given["skip"] or 0),
        types=_types(given["types"]),
        date_format=_date_format(given["date_format"]),
        quote=None if given["quote"] is None else bool(given["quote"]),
    )
