"""The one tabular result type."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr import markup
from fastmlr.errors import printable
from fastmlr.markup import ShownColumn
from fastmlr.paths import as_path

MOST_ROWS_SHOWN = 120
ROWS_AT_EACH_END = 10
_DIGITS = {"p": 3, "t": 4, "f": 5}
_LEAST_P = 1e-300  # a smaller one may have underflowed, and none is truly 0
_SHOWN_LAST = ("terms", "model")  # formulas and lists of terms vary so much in length


def format_number(value: float, digits: int = 6) -> str:
    """Significant digits, without turning a whole number of up to 10 digits into an exponent."""
    if value != value:
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def _format_cell(value: Any, name: str) -> str:
    if isinstance(value, float):
        if name == "p" and 0 <= value < _LEAST_P:
            return f"<{_LEAST_P}"
        return format_number(value, _DIGITS.get(name, 6))
    if value is None:
        return ""
    if isinstance(value, list):
        return printable(" + ".join(value))
    return printable(str(value))


def _tail_length(number: str) -> int:
    """That of what follows its whole part."""
    whole, _, _ = number.partition(".")
    whole, _, _ = whole.partition("e")
    return len(number) - len(whole.removesuffix(")"))


def _align_points(cells: list[str]) -> list[str]:
    """Pad numbers on the right, so that their whole parts end in one column."""
    tails = list(map(_tail_length, cells))
    longest = max(tails, default=0)
    return [cell.ljust(len(cell) + longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def _are_numbers(values: Sequence[Any]) -> bool:
    return len(values) > 0 and all(isinstance(value, int | float) for value in values)


def beside_keys(keys: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Columns that users named, then the library's own. A key whose name is taken gets an underscore after it."""
    columns: dict[str, Any] = {}
    for name, values in keys.items():
        while name in results or name in columns:
            name += "_"
        columns[name] = values
    return {**columns, **results}


class Table:
    """Named columns of equal length. `table["p"]` is a NumPy array.

    Args:
        columns: Arrays or lists, by name.
        notes: Sentences that are shown under the table, such as why a value is NaN.
        blanks: For any column, which of its cells are empty by the table's structure, and so are shown blank.

    Example:
        >>> import fastmlr as fm
        >>> table = fm.Table({"name": ["a", "b"], "x": [1.5, 20.25]})
        >>> table
        name      x
        a      1.5
        b     20.25
        >>> len(table), table["x"].tolist()
        (2, [1.5, 20.25])
    """

    __slots__ = ("_blanks", "_columns", "_notes")

    def __init__(
        self, columns: Mapping[str, Any], notes: Sequence[str] = (), blanks: Mapping[str, Any] | None = None
    ) -> None:
        self._blanks = blanks
        self._columns = columns
        self._notes = notes

    @property
    def columns(self) -> list[str]:
        """The column names, in order."""
        return list(self._columns)

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences that are shown under the table."""
        return tuple(map(printable, self._notes))

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            raise KeyError(f"{name!r} is not one of the columns {self.columns}")
        column = self._columns[name]
        if isinstance(column, np.ndarray):
            return column
        if isinstance(column, pa.Array | pa.ChunkedArray):
            column = column.to_pylist()
        if _are_numbers(column):
            return np.array(column)
        return np.fromiter(column, object, len(column))

    def to_arrow(self) -> pa.Table:
        """Convert to Arrow.

        Returns:
            A pyarrow Table.

        Example:
            >>> import fastmlr as fm
            >>> fm.Table({"x": [1.5, 2.5]}).to_arrow().column_names
            ['x']
        """
        return pa.table(dict(self._columns))

    def to_pandas(self) -> Any:
        """Convert to pandas.

        Returns:
            A pandas DataFrame.

        Raises:
            ImportError: If pandas is not installed.

        Example:
            >>> import fastmlr as fm
            >>> fm.Table({"x": [1.5, 2.5]}).to_pandas().shape
            (2, 1)
        """
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """Convert to polars.

        Returns:
            A polars DataFrame.

        Raises:
            ImportError: If polars is not installed.

        Example:
            >>> import fastmlr as fm
            >>> fm.Table({"x": [1.5, 2.5]}).to_polars().shape
            (2, 1)
        """
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_dicts(self) -> list[dict[str, Any]]:
        """Convert to plain Python values.

        Returns:
            A dict for each row.

        Example:
            >>> import fastmlr as fm
            >>> fm.Table({"name": ["a"], "x": [1.5]}).to_dicts()
            [{'name': 'a', 'x': 1.5}]
        """
        columns = [self[name].tolist() for name in self]
        return [dict(zip(self, row, strict=True)) for row in zip(*columns, strict=True)]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _is_cut(self, most_rows: int | None) -> bool:
        return most_rows is not None and len(self) > max(most_rows, 2 * ROWS_AT_EACH_END)

    def _shown(self, most_rows: int | None) -> Iterator[ShownColumn]:
        is_cut = self._is_cut(most_rows)
        rows: Any = np.r_[:ROWS_AT_EACH_END, -ROWS_AT_EACH_END:0] if is_cut else slice(None)
        for name in sorted(self, key=lambda name: name in _SHOWN_LAST):
            column = self[name]
            cells = [_format_cell(value, name) for value in column[rows].tolist()]
            if self._blanks is not None and name in self._blanks:
                for place in np.flatnonzero(np.asarray(self._blanks[name])[rows]):
                    cells[place] = ""
            if is_cut:
                cells.insert(ROWS_AT_EACH_END, "…")
            yield ShownColumn(printable(name), column.dtype.kind in "fiu", cells)

    def to_text(self, most_rows: int | None = None) -> str:
        """Write the table as aligned text, with any control character spelled out.

        Args:
            most_rows: If there are more, only the ten at each end are shown.

        Returns:
            A line of names and a line for each row, without the notes.

        Example:
            >>> import fastmlr as fm
            >>> print(fm.Table({"name": ["a", "b"], "x": [1.5, 20.25]}).to_text())
            name      x
            a      1.5
            b     20.25
        """
        columns = []
        for name, is_numeric, cells in self._shown(most_rows):
            texts = [name, *(_align_points(cells) if is_numeric else cells)]
            width = max(map(len, texts))
            pad = str.rjust if is_numeric else str.ljust
            columns.append([pad(text, width) for text in texts])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        if self._is_cut(most_rows):
            lines.append(f"({len(self):,} rows)")
        return "\n".join(lines)

    def to_html(self, most_rows: int | None = None) -> str:
        """Write the table as HTML, in which every name stays text.

        Args:
            most_rows: If there are more, only the ten at each end are shown.

        Returns:
            A `<table>` element, without the notes.

        Example:
            >>> import fastmlr as fm
            >>> "a &lt; b" in fm.Table({"name": ["a < b"]}).to_html()
            True
        """
        heads = []
        columns = []
        for name, is_numeric, cells in self._shown(most_rows):
            side = "right" if is_numeric else "left"
            heads.append(f'<th style="text-align:{side}">{html.escape(name)}</th>')
            columns.append([f'<td style="text-align:{side}">{html.escape(cell)}</td>' for cell in cells])
        head = f"<tr>{''.join(heads)}</tr>"
        body = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        # The classes keep a notebook from typesetting a name that has dollar signs.
        text = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'
        if self._is_cut(most_rows):
            text += f"<p>{len(self):,} rows</p>"
        return text

    def to_markdown(self) -> str:
        """Write the table as Markdown, in which every name stays text.

        Returns:
            A pipe table with every row, without the notes.

        Example:
            >>> import fastmlr as fm
            >>> print(fm.Table({"name": ["a*b"], "x": [1.5]}).to_markdown())
            | name |   x |
            | :--- | --: |
            | a\\*b | 1.5 |
        """
        return markup.markdown(list(self._shown(None)))

    def to_latex(self) -> str:
        """Write the table as LaTeX, in which every name stays text.

        Returns:
            A `tabular` environment with every row, without the notes. It needs no package.

        Example:
            >>> import fastmlr as fm
            >>> print(fm.Table({"name": ["5%"], "x": [1.5]}).to_latex().splitlines()[4])
            5\\% & 1.5 \\\\
        """
        return markup.latex(list(self._shown(None)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file, with every digit and without the notes.

        NaN is an empty cell in CSV and xlsx. In CSV, text that a spreadsheet would run gets an apostrophe before it.

        Args:
            path: It ends in .csv, .parquet or .xlsx, and is replaced whole or not at all.

        Raises:
            FastmlrError: If it has another ending or cannot be written, or xlsx lacks the `excel` extra.

        Example:
            >>> import pathlib, tempfile
            >>> import fastmlr as fm
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     fm.Table({"x": [1.5]}).save(f"{folder}/table.csv")
            ...     pathlib.Path(folder, "table.csv").read_text().split()
            ['"x"', '1.5']
        """
        from fastmlr.data.writing.tables import write_tables

        write_tables([self.to_arrow()], as_path(path))

    def __repr__(self) -> str:
        text = self.to_text(MOST_ROWS_SHOWN)
        if self._notes:
            text += "\n\n" + "\n".join(self.notes)
        return text

    def _repr_html_(self) -> str:
        notes = [f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(note)}</p>' for note in self.notes]
        return self.to_html(MOST_ROWS_SHOWN) + "".join(notes)
