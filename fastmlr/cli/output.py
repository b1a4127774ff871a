"""Results as JSON, CSV and Parquet."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from fastmlr.errors import FastmlrError
from fastmlr.paths import as_path, replacing

if TYPE_CHECKING:
    import pyarrow as pa

    import fastmlr as fm

_SCALARS = (
    "formula", "nobs", "n_dropped", "rank", "df_resid", "coef", "se", "aliased", "sigma", "rss", "r2", "adj_r2",
    "f_statistic", "f_pvalue", "loglik", "aic", "aicc", "bic", "method", "perfect",
)  # fmt: skip
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(_with_nulls(document), indent=2, allow_nan=False, default=str))


def fit_document(model: fm.Fit, level: float = 0.95) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _SCALARS} | {"table": model.tidy(level).to_dicts()}


def require_writable(table_path: Path | None, *others: Path | None, inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if table_path is not None and table_path.suffix.lower() not in (".csv", ".parquet"):
        raise FastmlrError(f"The output must end in .csv or .parquet, not {table_path.name!r}.")
    taken = {as_path(path).resolve() for path in inputs}
    for path in filter(None, (table_path, *others)):
        if (target := as_path(path).resolve()) in taken:
            raise FastmlrError(f"Writing {path} would replace another file of this command. Choose another name.")
        if target.is_dir() or not target.parent.is_dir():
            raise FastmlrError(f"Cannot write {path}: {'it is a folder' if target.is_dir() else 'no such folder'}.")
        taken.add(target)


def _as_inert_text(column: Any) -> Any:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    import pyarrow as pa
    from pyarrow import compute

    if pa.types.is_nested(column.type):
        column = pa.array(
            [
                " + ".join(map(str, cell)) if isinstance(cell, list) else cell and str(cell)
                for cell in column.to_pylist()
            ],
            pa.string(),
        )
    elif pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, pa.string())).cast(pa.string())
    if pa.types.is_floating(column.type):
        return compute.if_else(compute.is_nan(column), None, column)
    if not any(word in str(column.type) for word in ("string", "binary")):
        return column
    column = column.cast(pa.string())
    marked = compute.replace_substring_regex(column, _FORMULA_START, r"'\1")
    return compute.if_else(compute.match_substring_regex(column, _NUMBER), column, marked)


def _write(tables: Iterable[pa.Table], file: BinaryIO, as_parquet: bool) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    writer, schema = None, None
    try:
        for table in tables:
            if not as_parquet:
                names = _as_inert_text(pa.array(table.column_names)).to_pylist()
                table = pa.table(list(map(_as_inert_text, table.columns)), names=names)
            if writer is None:
                schema = table.schema
                writer = (parquet.ParquetWriter if as_parquet else csv.CSVWriter)(file, schema)
            writer.write_table(table.cast(schema))
    except pa.ArrowException as error:
        raise FastmlrError(f"The rows cannot be written as one table: {error}") from None
    finally:
        if writer is not None:
            writer.close()


def write_tables(tables: Iterable[pa.Table], path: Path | None) -> None:
    """As one file, or without a path as CSV on standard output."""
    if path is None:
        _write(tables, sys.stdout.buffer, as_parquet=False)
    else:
        with replacing(path) as file:
            _write(tables, file, as_parquet=path.suffix.lower() == ".parquet")
