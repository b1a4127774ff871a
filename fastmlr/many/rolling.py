"""`rolling`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.views import HeldRows
from fastmlr.errors import FastmlrError, require_count
from fastmlr.model.fitting import solve_problem
from fastmlr.model.model import Model
from fastmlr.model.problem import read_problem, settings_from
from fastmlr.solve.forms import ROOT_WEIGHTS, Forms, evaluate, spread
from fastmlr.solve.sampling import needs_of
from fastmlr.solve.slices import Slice, cut
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import LANES, aligned_zeros
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.rolling import roll

_WORK_A_CALL = 1 << 24  # rows x columns³: a few hundredths of a second


class _Design(NamedTuple):
    """A model's columns, for every row of its source."""

    columns: Floats  # the weighted [X y], with a last axis for the rows; 0 where a row is not used
    is_used: NDArray[np.bool_]
    is_present: NDArray[np.bool_]  # false where the row is as if absent


def _design_of(model: Model) -> _Design:
    sample = model.sample
    cross = sample.cross
    own = model.factor.coding.columns
    # No shift suits every window, and doubled precision has the digits to do without.
    forms = Forms(np.zeros_like(cross.shift), {"columns": spread(np.eye(len(own)), own, cross.width)}, {})
    design = _Design(np.empty((len(own), cross.n_rows)), np.empty(cross.n_rows, bool), np.ones(cross.n_rows, bool))

    def fill(rows: Slice) -> None:
        values, copies, _ = evaluate(rows, forms)
        span = slice(rows.first_position, rows.first_position + rows.n_rows)
        is_used = values[forms.places[ROOT_WEIGHTS]] > 0
        values[:, ~is_used] = 0
        design.columns[:, span] = values[forms.places["columns"]]
        design.is_used[span] = is_used
        if copies is not None:
            design.is_present[span] = copies > 0

    slices = cut(sample.plan.knowing(cross.levels), sample.rows.batches(sample.design), n_outputs=forms.n_results)
    list(ordered_map(fill, slices, sample.settings.threads))
    return design


def _roll(
    columns: Floats, is_used: NDArray[np.bool_], rounding: Floats, window: int | None, threads: int | None
) -> Floats:
    size, n_rows = columns.shape
    reach = n_rows if window is None else min(window, n_rows)
    n_used_before = np.zeros(n_rows + 1)
    np.cumsum(is_used, out=n_used_before[1:])
    out = np.empty((size - 1, n_rows))
    rows_a_call = max(LANES, _WORK_A_CALL // size**3)
    rows_a_stretch = max(rows_a_call, 4 * reach)  # each stretch builds its first window afresh

    def run(first: int) -> None:
        gram = aligned_zeros(2, size + 1, math.ceil(size / LANES) * LANES)
        end = min(first + rows_a_stretch, n_rows)
        for start in range(first, end, rows_a_call):
            roll(columns, n_used_before, rounding, reach, start, min(start + rows_a_call, end), gram, out)

    # A thread cannot be interrupted within a stretch, so long ones stay on this thread.
    list(ordered_map(run, range(0, n_rows, rows_a_stretch), threads if rows_a_stretch == rows_a_call else 1))
    if window is not None:
        out[:, : window - 1] = np.nan
    return out


def rolling(
    formula: str,
    data: Any,
    *,
    window: int | None,
    weights: Any = None,
    frequencies: Any = None,
    where: str | None = None,
    missing: str = "drop",
    threads: int | None = None,
) -> Table:
    """The coefficients on a moving window.

    Row i is the fit to that row and the window - 1 before it, less any that are incomplete. Levels, knots and
    centres are those of all the rows.

    Args:
        formula, data: As for `lm`.
        window: A number of rows, or None for all the rows so far.
        frequencies: As for `lm`. A row takes one place in a window, however many times it counts.
        where: As for `lm`. A row that does not meet it, or whose frequency is 0, takes no place in any window.
        weights, missing, threads: As for `lm`.

    Returns:
        A row for each row of the data, and a column for each coefficient. A row is NaN until the first window is
        full, while the window has fewer rows than coefficients, and where it takes no place.

    Raises:
        FastmlrError: The window is too short for the coefficients, or for any reason that `lm` would.

    Example:
        >>> import fastmlr as fm
        >>> table = fm.rolling("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 2, 4, 8]}, window=2)
        >>> table["x"].tolist()
        [nan, 1.0, 2.0, 4.0]
    """
    if window is not None:
        require_count("window", window)
        window = int(window)
    settings = settings_from(missing, "qr", threads)
    problem = read_problem(formula, data, weights, frequencies, where)
    if not problem.source.traits.in_memory:
        needs = needs_of(problem.formula, problem.rules)
        kinds, batches = problem.source.scan(needs.columns, needs.labels, threads)
        problem = problem._replace(
            source=HeldRows(problem.source, dict(zip(needs.columns, kinds, strict=True)), batches)
        )
    model = solve_problem(problem, settings)
    if not model.names:
        raise FastmlrError("The formula has no coefficients.")
    if window is not None and window < len(model.names):
        raise FastmlrError(f"A window of {window:,} rows cannot determine {len(model.names):,} coefficients.")

    columns, is_used, is_present = _design_of(model)
    rounding = model.factor.coding.rounding
    if is_present.all():
        out = _roll(columns, is_used, rounding, window, threads)
    else:
        out = np.full((len(model.names), len(is_present)), np.nan)
        out[:, is_present] = _roll(columns.compress(is_present, 1), is_used[is_present], rounding, window, threads)
    return Table(dict(zip(model.names, out, strict=True)))
