"""Recognise a row of totals at the foot of a table."""

from __future__ import annotations

import math
import re

import numpy as np

from fastmlr_kernels.jit import Floats

_LABEL = re.compile(rb"(^|[,;|\t])[ \"]*((grand )?totals?|sum|summe|gesamt)[ :\"]*($|[,;|\t])", re.IGNORECASE)
_FOOT_ROWS = 6  # notes and averages may follow the totals


def find_totals(lines: list[bytes], tail: dict[str, Floats], sums: dict[str, float], n_rows: int) -> int | None:
    """How many rows from the end it is, given the last lines and values, and the sums of all the rows.

    Without a label to say so, it must be the last row, and more evidence is needed.
    """
    for back, line in enumerate(reversed(lines[-_FOOT_ROWS:]), start=1):
        is_labelled, matches = bool(_LABEL.search(line)), []
        for name, values in tail.items() if is_labelled or back == 1 else ():
            above, tolerance = (
                sums[name] - sum(filter(math.isfinite, values[-back:].tolist())),
                1e-3 if is_labelled or len(sums) > 1 else 1e-9,
            )
            if len(values) > back and math.isfinite(values[-back]) and above:
                is_telling = is_labelled or np.count_nonzero(values[:-back]) > 1
                matches.append(is_telling and math.isclose(values[-back], above, rel_tol=tolerance))
        is_evident = (sum(matches) > 1 and n_rows > 4) or (all(matches) and n_rows > 8)
        if any(matches) and (is_labelled or (back == 1 and is_evident)):
            return back
    return None
