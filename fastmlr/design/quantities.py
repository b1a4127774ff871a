"""Arithmetic and comparisons that respect a column's unit and precision."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy, stored_values, whole
from fastmlr.data.columns import TIME_UNITS, Column, Kind, for_taking, kind_of, numbers, take
from fastmlr.data.conversions import LARGEST_EXACT_INTEGER, SECONDS_PER_DAY, Split, split_times
from fastmlr.design.nodes import Node
from fastmlr.errors import DataError, FormulaError
from fastmlr_kernels.jit import Floats

_NARROW_FLOATS = {"float32": np.float32, "float16": np.float16}
_FLOAT64_DIGITS = 15  # any two decimals of this many digits are different floats
_FLOAT32_DIGITS = 6
_ENDS_WITH_ZONE = re.compile(r":\d\d(\.\d+)? ?(z|utc|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)


class Clock(NamedTuple):
    """How a quantity counts time."""

    unit: int  # in seconds: a day for dates, and otherwise 1
    is_moment: bool  # it counts from 1970, and is not a length of time
    is_local: bool = False  # a date, or a quoted time, which is read in the zone of whatever it meets
    zoned: pa.ChunkedArray | None = None  # the timestamps that it came from, if they have a zone
    factor: float = 1.0  # what the formula has multiplied it by, or NaN if that was a column


class Quantity(NamedTuple):
    """The values of an expression, which are NaN where missing, and what is known of them."""

    values: Any  # float64: an array, or one number for a constant
    clock: Clock | None = None
    narrow: Any = None  # np.float32 or np.float16, if that is all the precision that the values have
    exact: Column | Decimal | None = None  # what the values were rounded from, where that may have lost something


def column_quantity(name: str, column: Column, expected: Kind) -> Quantity:
    """Times are in the unit of the `expected` kind, which is the one that the model was fitted on."""
    kind = kind_of(name, column)
    if kind == expected == "float64" and isinstance(column, np.ndarray):  # the usual case, which small fits feel
        return Quantity(column)
    values = numbers(name, column, expected)
    if expected in TIME_UNITS:
        is_zoned = isinstance(column, pa.ChunkedArray) and getattr(column.type, "tz", None) not in (None, "UTC")
        clock = Clock(
            unit=SECONDS_PER_DAY if expected == "date" else 1,
            is_moment=expected != "duration",
            is_local=expected == "date" and not is_zoned,
            zoned=column if is_zoned else None,
        )
        return Quantity(values, clock, exact=column if kind in TIME_UNITS else None)
    if kind in ("integer", "decimal"):
        return Quantity(values, exact=column)
    return Quantity(values, narrow=_NARROW_FLOATS.get(kind))


def written_number(node: Node) -> Decimal:
    """A number of the formula, to every digit that was typed."""
    try:
        typed = Decimal("".join(node.text.split()))
    except ArithmeticError:  # TRUE, or a sign that the parser has folded in
        return Decimal(repr(float(node.value)))
    return typed if float(typed) == node.value else Decimal(repr(float(node.value)))


@functools.lru_cache(maxsize=1024)
def number_quantity(node: Node) -> Quantity:
    return Quantity(np.float64(node.value), exact=written_number(node))


def quoted_time(node: Node, beside: Quantity, whole_expression: Node) -> Quantity:
    """Text in the formula, as the date or time that the quantity beside it needs."""
    from fastmlr.data.text.dates import day_order, parse_moment

    if beside.clock is None:
        raise FormulaError(
            f"In {whole_expression.text}, the text {node.text} stands beside numbers. Leave out the quotes, or if "
            "the column of a file holds codes, read it with types={...: 'text'}."
        )
    order = day_order([node.value])
    moment = parse_moment(node.value, order.day_first is not False)
    if moment is None or order.ambiguous or moment.doubt:
        raise FormulaError(f"{node.text} is not a date or time as in '2024-03-05', '2024-03-05 14:30' or '1:30:00'.")
    is_local = moment.has_date and not _ENDS_WITH_ZONE.search(node.value.strip())
    seconds = np.float64(moment.microseconds / 10**6)
    if moment.has_date and is_local and seconds % SECONDS_PER_DAY == 0:
        return Quantity(seconds / SECONDS_PER_DAY, Clock(SECONDS_PER_DAY, is_moment=True, is_local=True))
    exact = pa.chunked_array([from_numpy(np.array([moment.microseconds])).view(pa.duration("us"))])
    return Quantity(seconds, Clock(1, moment.has_date, is_local), exact=exact)


def _zone_offsets(timestamps: pa.ChunkedArray) -> Floats:
    """How many seconds each one's clock is ahead of UTC."""
    from pyarrow import compute

    array = whole(timestamps)
    try:
        local = compute.local_timestamp(array)
    except pa.ArrowInvalid as error:
        raise DataError(f"The time zone {array.type.tz!r} is needed to tell when a day begins: {error}") from None
    return split_times(local).whole - split_times(array).whole


def _in_seconds(time: Quantity, clock: Clock, beside: Clock) -> Split:
    if isinstance(time.exact, pa.ChunkedArray):
        seconds = split_times(whole(time.exact))
    else:
        seconds = Split(time.values * clock.unit, np.zeros(1))
    if clock.is_local and beside.zoned is not None:
        return seconds._replace(whole=seconds.whole - np.nan_to_num(_zone_offsets(beside.zoned), posinf=0, neginf=0))
    return seconds


def _needs_seconds(left: Clock, right: Clock, node: Node) -> bool:
    """Whether two times must be brought to seconds. Once the formula scales one, the units are its author's affair."""
    if left.factor == right.factor == 1:
        return not left.unit == right.unit == SECONDS_PER_DAY
    if left.unit != right.unit and not np.isclose(left.unit / left.factor, right.unit / right.factor):
        raise FormulaError(
            f"In {node.text}, one side counts days and the other seconds, and one has been scaled. "
            "Add, subtract or compare the times before scaling them."
        )
    return False


def _difference(left: Split, right: Split) -> Floats:
    wholes = np.where(left.whole == right.whole, 0.0, left.whole - right.whole)  # two infinite dates are equal
    return wholes + (left.fraction - right.fraction)


def added(left: Quantity, right: Quantity, node: Node) -> Quantity:
    """left + right, or left - right. A plain number is taken to be in the unit of the time beside it."""
    combine = np.add if node.op == "+" else np.subtract
    if left.clock is None or right.clock is None:
        if node.op == "-" and _is_int64(left.exact) and _is_int64(right.exact):
            return Quantity(combine(left.values, right.values) + (_rounded_off(left) - _rounded_off(right)))
        own_clock = right.clock if left.clock is None else left.clock
        return Quantity(combine(left.values, right.values), own_clock)
    moments = [clock for clock in (left.clock, right.clock) if clock.is_moment]
    is_length = not moments or (len(moments) == 2 and node.op == "-")
    clock = Clock(left.clock.unit, is_moment=False, factor=left.clock.factor) if is_length else moments[0]
    if not _needs_seconds(left.clock, right.clock, node):
        return Quantity(combine(left.values, right.values), clock)
    first = _in_seconds(left, left.clock, right.clock)
    second = _in_seconds(right, right.clock, left.clock)
    values = combine(first.whole, second.whole) + combine(first.fraction, second.fraction)
    is_finite = np.isfinite(left.values) & np.isfinite(right.values)
    return Quantity(np.where(is_finite, values, combine(left.values, right.values)), clock._replace(unit=1))


def _is_int64(exact: Any) -> bool:
    if isinstance(exact, np.ndarray):
        return exact.dtype == np.int64
    return isinstance(exact, pa.ChunkedArray) and exact.type == pa.int64()


def _rounded_off(integers: Quantity) -> Any:
    """What each integer lost in becoming a float, so that the difference of two nanosecond counts is exact."""
    is_large = np.abs(integers.values) >= LARGEST_EXACT_INTEGER
    if not is_large.any():
        return 0.0
    exact: Any = integers.exact
    stored = exact if isinstance(exact, np.ndarray) else stored_values(whole(exact), np.int64)
    high = (stored >> 11) << 11  # a float holds this exactly
    return np.where(is_large, (high - integers.values) + (stored - high), 0.0)


def multiplied(left: Quantity, right: Quantity, node: Node) -> Quantity:
    """left * right, or left / right. The ratio of two times is free of their units."""
    is_ratio = node.op == "/"
    values = np.divide(left.values, right.values) if is_ratio else np.multiply(left.values, right.values)
    if left.clock and right.clock:
        if is_ratio and left.clock.factor == right.clock.factor == 1:
            values = values * left.clock.unit / right.clock.unit
        return Quantity(values)
    scaled, by = left, right
    if not is_ratio and (right.clock or np.ndim(left.values) == 0):
        scaled, by = right, left
    is_by_constant = np.ndim(by.values) == 0
    clock = scaled.clock
    if clock is not None:
        factor = by.values if is_by_constant else np.nan
        clock = clock._replace(factor=clock.factor / factor if is_ratio else clock.factor * factor)
    return Quantity(values, clock, scaled.narrow if is_by_constant else None)


def in_one_unit(left: Quantity, right: Quantity, node: Node) -> tuple[Quantity, Quantity]:
    """Two quantities, of which one is to be chosen in each row, with the same clock if either has one."""
    if left.clock is None or right.clock is None:
        clock = right.clock if left.clock is None else left.clock
        return Quantity(left.values, clock), Quantity(right.values, clock)
    if left.clock.is_moment != right.clock.is_moment:
        raise FormulaError(f"{node.text} chooses between a date and a length of time.")
    if not _needs_seconds(left.clock, right.clock, node):
        return Quantity(left.values, left.clock), Quantity(right.values, left.clock)
    first = _in_seconds(left, left.clock, right.clock)
    second = _in_seconds(right, right.clock, left.clock)
    clock = (right.clock if left.clock.is_local else left.clock)._replace(unit=1)
    return Quantity(first.whole + first.fraction, clock), Quantity(second.whole + second.fraction, clock)


def rounded(x: Any, digits: int) -> Any:
    """As R's round: the nearer of the two floats with that many digits, or the even one if they are as near."""
    if digits == 0:
        return np.rint(x)
    scale = 10.0 ** abs(digits)
    scaled = x * scale if digits > 0 else x / scale
    down = np.floor(scaled)
    up = np.ceil(scaled)
    below = down / scale if digits > 0 else down * scale
    above = up / scale if digits > 0 else up * scale
    is_down = (x - below < above - x) | ((x - below == above - x) & (down % 2 == 0))
    has_no_more_digits = np.abs(scaled) >= 10.0**_FLOAT64_DIGITS
    return np.where(has_no_more_digits, x, np.where(is_down, below, above))


def negated(quantity: Quantity) -> Quantity:
    exact = quantity.exact.copy_negate() if isinstance(quantity.exact, Decimal) else None
    return quantity._replace(values=-quantity.values, exact=exact)


def _rounded_to(narrow: Any, quantity: Quantity) -> Any:
    """The values as that type would store them, but for those that are beyond its range."""
    is_integer_column = quantity.exact is not None and np.ndim(quantity.values) > 0
    if is_integer_column and kind_of("", quantity.exact) == "integer":
        return quantity.values
    stored = quantity.values.astype(narrow).astype(np.float64)
    return np.where(np.isinf(stored) | (stored == 0), quantity.values, stored)


@functools.lru_cache(maxsize=1024)
def _float32_twin(constant: Decimal) -> float | None:
    """The other float that a short fraction becomes when it is stored as float32, if it does."""
    if constant == constant.to_integral_value() or len(constant.normalize().as_tuple().digits) > _FLOAT32_DIGITS:
        return None
    twin = float(np.float32(float(constant)))
    return None if twin in (0, float(constant)) else twin


def _as_typed(column: Quantity, constant: Quantity) -> Any:
    """The column, with the constant itself wherever a value is that constant as float32 would store it.

    Files from Stata, among others, hold float32 values in float64 columns.
    """
    twin = _float32_twin(constant.exact) if isinstance(constant.exact, Decimal) else None
    if twin is None:
        return column.values
    return np.where(column.values == twin, constant.values, column.values)


def _may_have_lost_digits(quantity: Quantity, tied: Floats) -> bool:
    exact: Any = quantity.exact
    if isinstance(exact, Decimal):
        return len(exact.as_tuple().digits) > _FLOAT64_DIGITS
    if kind_of("", exact) == "decimal":
        return exact.type.precision > _FLOAT64_DIGITS
    return bool((np.abs(tied) >= LARGEST_EXACT_INTEGER).any())


def _exact_values(exact: Any, rows: Any) -> Any:
    if isinstance(exact, Decimal):
        return exact
    chosen = take(for_taking(exact), rows)
    return np.array(chosen.tolist() if isinstance(chosen, np.ndarray) else chosen.to_pylist(), object)


def _signs_of_exact(left: Quantity, right: Quantity) -> tuple[Any, Any]:
    """Rounding keeps order, so only where the floats are equal need the exact values be compared."""
    is_tied = left.values == right.values
    if np.ndim(is_tied) == 0 or not is_tied.any():
        return left.values, right.values
    tied = np.broadcast_to(left.values, is_tied.shape)[is_tied]
    if not _may_have_lost_digits(left, tied) and not _may_have_lost_digits(right, tied):
        return left.values, right.values
    rows = np.flatnonzero(is_tied)
    first = _exact_values(left.exact, rows)
    second = _exact_values(right.exact, rows)
    signs = np.sign(left.values - right.values)
    signs[rows] = np.greater(first, second).astype(np.int8) - np.less(first, second).astype(np.int8)
    return signs, np.float64(0)


def comparable(left: Quantity, right: Quantity, node: Node) -> tuple[Any, Any]:
    """Two sets of floats that compare as the quantities do: in one unit, and in the columns' own precision."""
    if left.clock and right.clock:
        if left.clock.is_moment != right.clock.is_moment:
            raise FormulaError(f"{node.text} compares a date with a length of time.")
        if not _needs_seconds(left.clock, right.clock, node):
            return left.values, right.values
        first = _in_seconds(left, left.clock, right.clock)
        second = _in_seconds(right, right.clock, left.clock)
        return _difference(first, second), np.float64(0)
    if left.clock or right.clock:
        return left.values, right.values
    if left.narrow or right.narrow:
        narrow = np.float16 if np.float16 in (left.narrow, right.narrow) else np.float32
        return _rounded_to(narrow, left), _rounded_to(narrow, right)
    if left.exact is not None and right.exact is not None:
        return _signs_of_exact(left, right)
    return _as_typed(left, right), _as_typed(right, left)
