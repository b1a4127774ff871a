"""The one tabular result type."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MOST_ROWS_SHOWN, ROWS_AT_EACH_END = 120, 10
_DIGITS = {"p": 3, "t": 4, "f": 5}


def format_number(value: float, digits: int = 6) -> str:
    """Significant digits, without turning a whole number of up to 10 digits into an exponent."""
    if value != value:
        return "NaN"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e10 else f"{value:.{digits}g}"


def _format_cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return format_number(value, digits)
    text = " + ".join(value) if isinstance(value, list) else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def _align_points(cells: list[str]) -> list[str]:
    tails = [len(cell) - re.match(r"[^.e]*", cell).end() for cell in cells]  # type: ignore[union-attr]
    return [cell + " " * (max(tails) - tail) for cell, tail in zip(cells, tails, strict=True)]


class Table:
    """Named columns of equal length. `table["p"]` is a NumPy array."""

    __slots__ = ("_columns",)

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = columns

    @property
    def columns(self) -> list[str]:
        """The column names, in order."""
        return list(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            raise KeyError(f"{name!r} is not one of the columns {self.columns}")
        column = self._columns[name]
        if isinstance(column, np.ndarray):
            return column
        if column and isinstance(column[0], int | float) and None not in column and str not in map(type, column):
            return np.array(column)
        return np.fromiter(column, object, len(column))

    def to_arrow(self) -> pa.Table:
        """A pyarrow Table."""
        return pa.table(dict(self._columns))

    def to_pandas(self) -> Any:
        """A pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """A polars DataFrame."""
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_dicts(self) -> list[dict[str, Any]]:
        """One dict of plain Python values for each row."""
        columns = [self[name].tolist() for name in self]
        return [dict(zip(self, row, strict=True)) for row in zip(*columns, strict=True)]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _cells(self, most: int) -> Iterator[tuple[str, bool, list[str]]]:
        """Each column's name, whether it holds numbers, and the text of the rows to show."""
        # Formulas and lists of terms vary so much in length that they are shown last.
        for name in sorted(self, key=lambda name: name in ("terms", "model")):
            column, digits = self[name], _DIGITS.get(name, 6)
            cut = len(column) > most
            shown = np.concatenate([column[:ROWS_AT_EACH_END], column[-ROWS_AT_EACH_END:]]) if cut else column
            cells = [_format_cell(value, digits) for value in shown.tolist()]
            if cut:
                cells.insert(ROWS_AT_EACH_END, "…")
            yield name, column.dtype.kind in "fiu", cells

    def to_text(self, most_rows: int | None = None) -> str:
        """The table as aligned text: every row, or only its two ends if there are over `most_rows`."""
        most, columns = len(self) if most_rows is None else most_rows, []
        for name, numeric, cells in self._cells(most):
            texts = [name, *(_align_points(cells) if numeric else cells)]
            width = max(map(len, texts))
            columns.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(lines + [f"({len(self):,} rows)"] * (len(self) > most))

    def __repr__(self) -> str:
        return self.to_text(MOST_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        return self.to_html(MOST_ROWS_SHOWN)

    def to_html(self, most_rows: int | None = None) -> str:
        """As `to_text`, but an HTML table."""
        most, columns = len(self) if most_rows is None else most_rows, []
        for name, numeric, cells in self._cells(most):
            style = f' style="text-align:{"right" if numeric else "left"}"'
            body = [f"<td{style}>{html.escape(cell)}</td>" for cell in cells]
            columns.append([f"<th{style}>{html.escape(name)}</th>", *body])
        head, *rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        count = f"<p>{len(self):,} rows</p>" if len(self) > most else ""
        # The classes keep a notebook from typesetting a name that has dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead>'
        return f"{table}<tbody>{''.join(rows)}</tbody></table>{count}"
