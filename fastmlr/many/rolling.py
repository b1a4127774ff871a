"""`rolling`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlr.data.grouped import Chosen
from fastmlr.data.opening import open_source
from fastmlr.design.formula import parse_formula
from fastmlr.errors import FastmlrError, require_count
from fastmlr.model.fitting import fit_source, require_formula, settings_from
from fastmlr.solve.per_row import Forms, evaluate, spread
from fastmlr.solve.sample import needs
from fastmlr.solve.slices import Slice, cut
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import LANES, aligned_zeros
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.rolling import roll

_WORK_A_CALL = 1 << 24  # rows x columns³: a few hundredths of a second


def _roll(rows: Floats, used: Floats, rounding: Floats, window: int, threads: int | None) -> Floats:
    size, n_rows = rows.shape
    out, step = np.empty((size - 1, n_rows)), max(LANES, _WORK_A_CALL // size**3)
    length = max(step, 4 * window)  # each stretch builds its first window afresh

    def run(first: int) -> None:
        gram = aligned_zeros(2, size + 1, -(-size // LANES) * LANES)
        for start in range(first, min(first + length, n_rows), step):
            roll(rows, used, rounding, window, start, min(start + step, first + length, n_rows), gram, out)

    list(ordered_map(run, range(0, n_rows, length), threads if length == step else 1))
    return out


def rolling(
    formula: str,
    data: Any,
    *,
    window: int | None,
    weights: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> Table:
    """The coefficients on a moving window: a row for each row of the data, and a column for each coefficient.

    Row i is the fit to rows i - window + 1 to i, less any that are incomplete. It is NaN until the first
    window is full, and while there are fewer rows than coefficients. Levels, knots and centres are those
    of all the rows.

    Args:
        window: A number of rows, or None for all the rows so far.
        weights, missing, threads: As for `lm`.
    """
    require_formula(formula, weights)
    if window is not None:
        require_count("window", window)
    settings, source = settings_from(missing, "qr", threads), open_source(data)
    parsed = parse_formula(formula, source.names, (weights, *source.index))
    if not source.in_memory:
        names, labels, _ = needs(parsed, weights)
        kinds, batches = source.scan(names, labels, threads)
        source = Chosen(source, dict(zip(names, kinds, strict=True)), batches)
    fit = fit_source(parsed, weights, source, settings)
    sample, coding, cross = fit._sample, fit._factor.coding, fit._sample.cross
    if not coding.names:
        raise FastmlrError("The formula has no coefficients.")
    if window is not None and window < len(coding.names):
        raise FastmlrError(f"A window of {window:,} rows cannot determine {len(coding.names):,} coefficients.")

    # No shift suits every window, and doubled precision has the digits to do without.
    columns = spread(np.eye(len(coding.columns)), coding.columns, len(cross.noise))
    forms, rows = Forms(np.zeros_like(cross.shift), cross.levels, columns), np.empty((1 + len(columns), cross.n_rows))

    def fill(part: Slice) -> None:
        values, first = evaluate(part, forms)[0], part.feed.origin + part.start
        values[:, values[0] == 0] = 0
        rows[:, first : first + values.shape[1]] = values

    list(ordered_map(fill, cut(sample.wiring, sample.rows.batches(sample.design), outputs=len(rows)), threads))
    used = np.zeros(cross.n_rows + 1)
    np.cumsum(rows[0] > 0, out=used[1:])
    out = _roll(rows[1:], used, coding.rounding, min(int(window or cross.n_rows), cross.n_rows), threads)
    out[:, : (window or 1) - 1] = np.nan
    return Table(dict(zip(coding.names, out, strict=True)))
