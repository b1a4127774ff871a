"""What a column's values show of how precisely they were stored.

A file from Stata, or a float32 frame saved as text, has float32 values in float64 columns.
"""

import numpy as np
from llvmlite import ir

from .codegen.memory import address_of, peek_float
from .codegen.simd import LANES, constant, lane_max, lane_sum, vector_steps
from .codegen.tracing import DOUBLE, INT64, Value, Variable, absolute, lanewise, larger, routine, where
from .jit import FLAG, INT, Floats, helper, inlined

# A value's grain. That of a column is the largest among its values.
#   WHOLE_GRAIN    a whole number
#   SHORT_GRAIN    a fraction of few bits, such as 2015.25, which float32 holds without rounding
#   SINGLE_GRAIN   a fraction that fills a float32
#   FINE_GRAIN     a fraction that no float32 is near
#   PRINTED_GRAIN  not of one value: the column's first fractions are float32s, printed to 8 or 9 digits
WHOLE_GRAIN, SHORT_GRAIN, SINGLE_GRAIN, FINE_GRAIN, PRINTED_GRAIN = range(5)

# What some rows show. Where rows are merged, the largest stands: one coarse file makes a column coarse.
WHOLE, DOUBLE_PRECISION, SINGLE_PRECISION = range(3)

_LARGEST_EXACT = 2.0**53  # beyond this every float64 is whole, however it was rounded
_FIFTEEN_DIGITS = 2.0**-47  # how far text of 15 significant digits can move a value
_LAST_SINGLE_BITS = 0x3F << 29  # the last six bits of a float32's fraction, within a float64
_PRINTED_SAMPLE = 32  # fractions looked at
_PRINTED_PATIENCE = 8  # fractions of seven digits or fewer, after which a column is of short decimals
_PRINTED_PROOF = 3  # longer fractions needed

nearest_whole = lanewise("rint")


@routine(FLAG)
def has_fractions(values: Value, count: Value) -> Value:
    """Whether any of values[:count] differs from its nearest whole number. O(count)."""
    differences = Variable(constant(0))
    for step in vector_steps(count):
        value = step.load(values)
        differences.value |= value.convert("bitcast", INT64) ^ nearest_whole(value).convert("bitcast", INT64)
    return lane_sum(where(differences.value.differs(0), 1, 0)) > 0


@routine(INT)
def _largest_grain(values: Value, kept: Value, count: Value) -> Value:
    """The largest grain among values[:count] where kept > 0. NaN has none. O(count)."""
    grain = Variable(constant(WHOLE_GRAIN))
    for step in vector_steps(count):
        value = step.load(values)
        single = value.convert("fptrunc", ir.FloatType()).convert("fpext", DOUBLE)
        fills_a_single = (single.convert("bitcast", INT64) & _LAST_SINGLE_BITS) > 0
        if_near = where(fills_a_single, constant(SINGLE_GRAIN), SHORT_GRAIN)
        is_near = absolute(value - single) <= absolute(value) * _FIFTEEN_DIGITS
        is_fraction = (absolute(value - nearest_whole(value)) > 0.0) & (step.load(kept) > 0.0)
        own = where(is_fraction, where(is_near, if_near, FINE_GRAIN), WHOLE_GRAIN)
        grain.value = larger(own, grain.value)
    return lane_max(grain.value)


@inlined
def _are_printed_singles(values: int, kept: Floats) -> bool:
    """Whether the first fractions where kept > 0 are float32s printed to at most nine digits, and some need eight."""
    n_short = 0
    n_long = 0
    scale = 1.0
    for i in range(len(kept)):
        value = abs(peek_float(values + 8 * i))
        if not (kept[i] > 0 and 1e-30 < value < 1e7) or value == np.rint(value):
            continue
        while value * scale < 1e6:
            scale *= 10
        while value * scale >= 1e7:
            scale /= 10
        digits = value * scale  # seven before the point
        if abs(digits - np.rint(digits)) < 1e-6:
            n_short += 1
        else:
            more = 10.0 if abs(10 * digits - np.rint(10 * digits)) < 1e-5 else 100.0
            if abs(more * digits - np.rint(more * scale * np.float32(value))) > 1e-4:
                return False
            n_long += 1
        if n_short + n_long == _PRINTED_SAMPLE or (n_long == 0 and n_short == _PRINTED_PATIENCE):
            break
    return n_long >= _PRINTED_PROOF


@helper
def grain_of(values: int, kept: Floats) -> int:
    """That of the float64 values at an address, where kept > 0. O(1) for most columns, and else O(len(kept))."""
    grain = 0
    for count in (min(len(kept), LANES), len(kept)):
        grain = _largest_grain(values, address_of(kept), count)
        if grain == FINE_GRAIN:
            return PRINTED_GRAIN if _are_printed_singles(values, kept) else FINE_GRAIN
    return grain


@inlined
def precision_shown(grain: int, negated_least: float, most: float) -> int:
    if grain == WHOLE_GRAIN and negated_least <= _LARGEST_EXACT and most <= _LARGEST_EXACT:
        return WHOLE
    if grain == SINGLE_GRAIN or grain == PRINTED_GRAIN:  # noqa: SIM109 (Numba compiles `in` slowly)
        return SINGLE_PRECISION
    return DOUBLE_PRECISION
