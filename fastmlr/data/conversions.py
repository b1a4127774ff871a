"""Decimals and times as float64, with nothing lost that float64 can hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import stored_values, with_nan_for_null
from fastmlr_kernels.jit import Floats

SECONDS_PER_DAY = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LARGEST_EXACT_INTEGER = 2**53
_LARGEST_EXACT_POWER_OF_TEN = 22


def decimals_as_floats(array: pa.Array) -> Floats:
    """The nearest float to each decimal, and NaN for null. Arrow's own cast is often the next float along."""
    width = array.type.byte_width
    word_size = min(width, 8)
    words = stored_values(array, f"V{width}").view(f"i{word_size}").reshape(-1, width // word_size)
    unscaled = words[:, 0].astype(np.int64)
    fits_one_word = (words[:, 1:] == (unscaled >> 63)[:, None]).all()  # the higher words only repeat the sign
    is_small = fits_one_word and (np.abs(unscaled.astype(np.float64)) < LARGEST_EXACT_INTEGER).all()
    if is_small and 0 <= array.type.scale <= _LARGEST_EXACT_POWER_OF_TEN:
        nearest = unscaled / float(10**array.type.scale)  # both are exact, so only the division rounds
    else:
        nearest = stored_values(array.cast(pa.large_string()).cast(pa.float64()), np.float64)
    return with_nan_for_null(nearest, array)


class Split(NamedTuple):
    """Times as whole units and a fraction of one, because one float64 cannot hold a date to the nanosecond."""

    whole: Floats  # NaN for null
    fraction: Floats


def split_times(array: pa.Array, seconds_per_unit: int = 1) -> Split:
    """Dates, timestamps, durations or times of day, in a unit that is a second or a day.

    Databases write an infinite date as the largest or smallest value of its type, so that is what those become.
    """
    ticks = stored_values(array, f"i{array.type.byte_width}")
    if pa.types.is_date32(array.type):
        whole = ticks * float(SECONDS_PER_DAY // seconds_per_unit)
        fraction = np.zeros(len(ticks))
    else:
        ticks_per_unit = TICKS_PER_SECOND[getattr(array.type, "unit", "ms")] * seconds_per_unit
        quotient, rest = np.divmod(ticks, ticks_per_unit)
        whole = quotient.astype(np.float64)
        fraction = rest / ticks_per_unit
    largest = np.iinfo(ticks.dtype).max
    if len(ticks) and (ticks.max() == largest or ticks.min() <= -largest):
        whole[ticks == largest] = np.inf
        whole[ticks <= -largest] = -np.inf
        fraction[np.isinf(whole)] = 0
    return Split(with_nan_for_null(whole, array), fraction)


def times_as_floats(array: pa.Array, seconds_per_unit: int) -> Floats:
    """The nearest float to each time, whichever unit it is stored in."""
    times = split_times(array, seconds_per_unit)
    nearest = times.whole + times.fraction
    if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        return nearest
    # Beside a small whole part the fraction's own rounding shows, as in 1 + 0.14, so short durations are divided.
    ticks = stored_values(array, f"i{array.type.byte_width}")
    is_short = np.abs(nearest) < LARGEST_EXACT_INTEGER / TICKS_PER_SECOND["ns"]
    return np.where(is_short, ticks / TICKS_PER_SECOND[array.type.unit], nearest)
