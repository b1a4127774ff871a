"""Recognise a row of totals at the foot of a table."""

from __future__ import annotations

import math
import re

import numpy as np

from fastmlr_kernels.jit import Floats

_LABEL = re.compile(rb"(^|[,;|\t])[ \"]*((grand )?totals?|sum|summe|gesamt)[ :\"]*($|[,;|\t])", re.IGNORECASE)
_FOOT_ROWS = 6  # notes and averages may follow the totals
_AS_ROUNDED = 1e-3
_EXACTLY = 1e-9
_BEYOND_CHANCE = 0.15  # a share of the columns; among thousands, a few agree by chance


def _agreements(tail: dict[str, Floats], sums: dict[str, float], back: int, is_labelled: bool) -> list[bool]:
    """For each column that can tell, whether the row this far from the end holds the sum of those above it."""
    tolerance = _AS_ROUNDED if is_labelled or len(sums) > 1 else _EXACTLY
    agreements = []
    for name, values in tail.items():
        sum_above = sums[name] - sum(filter(math.isfinite, values[-back:].tolist()))
        if len(values) <= back or not math.isfinite(values[-back]) or not sum_above:
            continue
        could_be_chance = not is_labelled and np.count_nonzero(values[:-back]) < 2
        agreements.append(not could_be_chance and math.isclose(values[-back], sum_above, rel_tol=tolerance))
    return agreements


def find_totals(lines: list[bytes], tail: dict[str, Floats], sums: dict[str, float], n_rows: int) -> int | None:
    """How many rows from the end it is, given the last lines and values, and the sums of all the rows.

    Without a label to say so, it must be the last row, and more evidence is needed.
    """
    for back, line in enumerate(reversed(lines[-_FOOT_ROWS:]), start=1):
        if _LABEL.search(line):
            if any(_agreements(tail, sums, back, is_labelled=True)):
                return back
        elif back == 1:
            agreements = _agreements(tail, sums, back, is_labelled=False)
            several_agree = sum(agreements) > max(1, _BEYOND_CHANCE * len(agreements)) and n_rows > 4
            all_agree = bool(agreements) and all(agreements) and n_rows > 8
            if several_agree or all_agree:
                return back
    return None
