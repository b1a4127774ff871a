"""The groups' tallies by name, as a saved model holds them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastmlr.design.rounding import Shown
from fastmlr.solve.tally import Tally
from fastmlr_kernels import precision
from fastmlr_kernels import tally as kernel
from fastmlr_kernels.jit import Floats, Ints


class GroupCounts(NamedTuple):
    """Each group's counts of rows and copies."""

    chosen: Ints
    used: Ints
    offered: Ints
    observations: Ints
    zero_weight: Ints
    fingerprint: Ints


_FIELDS = [getattr(kernel, name.upper()) for name in GroupCounts._fields]


def counts_by_group(tally: Tally) -> GroupCounts:
    return GroupCounts(*tally.counts[:, _FIELDS].T)


def restored_tallies(
    counts: GroupCounts, log_weights: Floats, n_missing: Floats, totals: Floats, shown: Shown
) -> Tally:
    """The tally that has these results. The last three are (groups, inputs)."""
    tally = Tally.zeros(*totals.shape)
    tally.counts[:, _FIELDS] = np.column_stack(counts)
    tally.sums[:, kernel.LOG_WEIGHTS, 0] = log_weights
    tally.sums[:, kernel.MISSING] = n_missing
    tally.sums[:, kernel.TOTAL] = totals
    tally.peaks[:, kernel.NEGATED_LEAST] = -shown.least
    tally.peaks[:, kernel.MOST] = shown.most
    tally.peaks[:, kernel.PRECISION] = np.select(
        [shown.is_whole, shown.is_float32], [precision.WHOLE, precision.SINGLE_PRECISION], precision.DOUBLE_PRECISION
    )
    return tally
