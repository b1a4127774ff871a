"""The column that puts rows in order, and windows that are lengths of time."""

from __future__ import annotations

import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.buffers import validity, whole
from fastmlr.data.columns import CATEGORICAL, Column, Kind, for_taking, numbers
from fastmlr.data.labels import as_moment, sort_key
from fastmlr.data.levels import encode
from fastmlr.errors import DataError, FastmlrError, require_count
from fastmlr_kernels.jit import Ints

_MICROSECONDS = {"ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6, "w": 604800 * 10**6}
_MONTHS = {"mo": 1, "y": 12}
_SPAN = re.compile(r"\s*([1-9][0-9]{0,17})\s*([a-zA-Z]+)\s*")
_LONGEST_MONTHS = 12_000  # a longer window reaches further back than a date can
_LEAST = -(2**63)


class Span(NamedTuple):
    """A length of time: so many calendar months, or else so many microseconds."""

    months: int = 0
    microseconds: int = 0


def read_window(window: Any) -> int | Span | None:
    if isinstance(window, np.timedelta64) and np.datetime_data(window.dtype)[0] not in ("Y", "M", "generic"):
        window = window.astype("m8[us]").item()
    if isinstance(window, datetime.timedelta) and window >= datetime.timedelta(microseconds=1):
        return Span(microseconds=window // datetime.timedelta(microseconds=1))
    if isinstance(window, str | datetime.timedelta | np.timedelta64):
        found = _SPAN.fullmatch(window) if isinstance(window, str) else None
        unit = found[2].replace("D", "d").replace("W", "w") if found else None
        if found and unit in _MONTHS:
            return Span(months=min(int(found[1]) * _MONTHS[unit], _LONGEST_MONTHS))
        if found and unit in _MICROSECONDS:
            return Span(microseconds=int(found[1]) * _MICROSECONDS[unit])
        raise FastmlrError(
            f"window must be a number of rows, or a length of time such as '60d', not {window!r}. "
            f"The units are {', '.join([*_MICROSECONDS, *_MONTHS])}."
        )
    if window is None:
        return None
    require_count("window", window)
    return int(window)


class Order(NamedTuple):
    """Whole numbers that sort as a column does."""

    keys: Ints
    is_missing: NDArray[np.bool_]
    clock: np.dtype[Any] | None  # the NumPy type whose ticks the keys are, if the column holds times


def _of_times(times: NDArray[Any]) -> Order:
    return Order(times.view(np.int64), np.isnat(times), times.dtype)


def _of_levels(column: Column, kind: Kind) -> Order:
    """Text that spells dates or numbers is in their order."""
    encoded = encode(column, "ordered" if kind == "ordered" else "codes")
    codes = encoded.whole_codes(-1)
    levels = list(encoded.levels)
    if kind != "ordered" and all(isinstance(level, datetime.date) for level in levels):
        return _of_times(np.array([*map(as_moment, levels), None], "M8[us]")[codes])  # type: ignore[arg-type]
    ordered = sorted(levels, key=encoded.levels.__getitem__ if kind == "ordered" else sort_key)
    if kind != "ordered" and any(isinstance(level, str) and re.match(r"\d+[-/.]\d+[-/.]\d", level) for level in levels):
        raise DataError("order= has dates as text that is not in ISO form, so it would sort wrongly. Convert them.")
    places = {level: place for place, level in enumerate(ordered)}
    return Order(np.array([*map(places.__getitem__, levels), 0])[codes], codes < 0, None)


def order_of(name: str, column: Column, kind: Kind) -> Order:
    if kind in CATEGORICAL:
        return _of_levels(column, kind)
    if isinstance(column, pa.ChunkedArray) and pa.types.is_temporal(column.type):
        array = whole(column)
        if pa.types.is_time(array.type):
            array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
        return _of_times(array.to_numpy(zero_copy_only=False))
    if kind == "integer":
        column = for_taking(column)
        if isinstance(column, np.ndarray) and column.dtype != np.uint64:
            return Order(column.astype(np.int64, copy=False), np.zeros(len(column), bool), None)
        if isinstance(column, pa.ChunkedArray) and column.type == pa.int64():
            valid = validity(column.chunk(0))
            assert valid is not None
            return Order(column.chunk(0).fill_null(0).to_numpy(), ~valid, None)
    values = numbers(name, column, kind) + 0.0  # without -0.0
    bits = values.view(np.int64)
    return Order(np.where(bits < 0, _LEAST - bits, bits), np.isnan(values), None)


def _months_before(times: NDArray[np.datetime64], n_months: int) -> NDArray[np.datetime64]:
    """The same day and time, or the end of a month that lacks that day. From a month's last day, another's last."""
    days = times.astype("M8[D]")
    months = times.astype("M8[M]")
    earlier = months - np.timedelta64(n_months, "M")
    last_days = (earlier + 1).astype("M8[D]") - 1
    same_days = np.minimum(earlier.astype("M8[D]") + (days - months.astype("M8[D]")), last_days)
    is_last_day = days + 1 == (months + 1).astype("M8[D]")
    return np.where(is_last_day, last_days, same_days)


def horizons_of(name: str, ticks: Ints, clock: np.dtype[Any] | None, span: Span) -> Ints:
    """For each time, the latest that is too early for its window, in the same ticks."""
    if clock is None or (span.months and clock.kind != "M"):
        raise DataError(f"A window of time needs dates or times in order=, but {name!r} has none.")
    tick_nanoseconds = np.ones(1, f"m8[{np.datetime_data(clock)[0]}]").astype("m8[ns]").view(np.int64).item()
    lengths: Any = min(-(-1000 * span.microseconds // tick_nanoseconds), 2**63 - 1)
    if span.months:
        times = ticks.view(clock)
        n_days = (times.astype("M8[D]") - _months_before(times, span.months)).view(np.int64)
        ticks_a_day = 1000 * _MICROSECONDS["d"] // tick_nanoseconds
        lengths = np.minimum(n_days, (2**63 - 1) // ticks_a_day) * ticks_a_day
    return np.maximum(ticks, _LEAST + lengths) - lengths
