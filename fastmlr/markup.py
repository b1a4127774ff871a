"""Tables as Markdown and LaTeX, in which whatever a cell holds stays text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

# An underscore within a word means nothing in Markdown. The colon and the point would begin a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~$&^@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LATEX_SPELLINGS = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "…": r"\ldots{}",
    }
)


class ShownColumn(NamedTuple):
    name: str
    is_numeric: bool
    cells: list[str]


def _for_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_SPELLINGS))  # -- would be a dash


def markdown(columns: Sequence[ShownColumn]) -> str:
    padded = []
    for name, is_numeric, cells in columns:
        head, *body = map(_for_markdown, [name, *cells])
        width = max(3, len(head), *map(len, body))
        rule = "-" * (width - 1)
        if is_numeric:
            padded.append([text.rjust(width) for text in (head, f"{rule}:", *body)])
        else:
            padded.append([text.ljust(width) for text in (head, f":{rule}", *body)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_for_latex, cells)) + r" \\"


def latex(columns: Sequence[ShownColumn]) -> str:
    sides = "".join("r" if column.is_numeric else "l" for column in columns)
    rows = zip(*(column.cells for column in columns), strict=True)
    lines = [
        rf"\begin{{tabular}}{{{sides}}}",
        r"\hline",
        _latex_row([column.name for column in columns]),
        r"\hline",
        *map(_latex_row, rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines)
