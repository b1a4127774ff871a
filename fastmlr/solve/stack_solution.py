"""The same model solved for each set of a stack, and its residuals over the rows of each."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.spec import alone
from fastmlr.errors import RowsUnavailableError
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.forms import evaluate_segments
from fastmlr.solve.grouped_pass import Census, Grouping, Run, runs_of
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import CountedBatches, Rows
from fastmlr.solve.tally import Tally
from fastmlr.solve.verification import DATA_CHANGED, Residuals, Seen, as_changed_data, has_same_values, reordered
from fastmlr.threads import ordered_map
from fastmlr_kernels.blocks import END, START
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.many_fits import Solutions as Solutions
from fastmlr_kernels.many_fits import solve_each
from fastmlr_kernels.rows import FormArrays


def solve_sets(stack: CrossProduct, sets: Ints, columns: Ints, rounding: Floats) -> Solutions:
    """Regress the last of the columns on the others in each of these sets, given the rounding (sets, columns)."""
    count, size = rounding.shape
    solutions = Solutions(
        coefficients=np.empty((count, size - 1)),
        variances=np.empty((count, size - 1)),
        is_identified=np.empty((count, size - 1), np.int64),
        residualisers=np.empty((count, size)),
        rank=np.empty(count, np.int64),
        rss=np.empty(count),
        explained=np.empty(count),
        error=np.empty(count),
        floor=np.empty(count),
        response_floor=np.empty(count),
    )
    solve_each(stack.for_kernels(), sets, columns, np.ascontiguousarray(rounding), solutions)
    return solutions


class SolvedSets(NamedTuple):
    """Some sets of a stack whose models have the same columns."""

    sets: Ints
    columns: Ints
    solutions: Solutions

    def only(self, is_kept: NDArray[np.bool_]) -> SolvedSets:
        return SolvedSets(self.sets[is_kept], self.columns, Solutions._make(each[is_kept] for each in self.solutions))


class GroupedRows(NamedTuple):
    """Rows that were accumulated by group, and how to tell their groups again."""

    rows: Rows
    n_rows: int
    grouping: Grouping | None
    key_columns: tuple[str, ...]
    keys: Sequence[Hashable]  # that of each set
    threads: int | None


def _residuals_on_layout(stack: CrossProduct, solved: Sequence[SolvedSets]) -> Residuals:
    """Where a set has no model, its RSS is NaN."""
    n_sets = len(stack.gram)
    weights = np.zeros((n_sets, stack.width))
    rss, floor, error = np.full((3, n_sets), np.nan)
    for sets, columns, solutions in solved:
        weights[sets[:, None], columns] = solutions.residualisers
        rss[sets] = solutions.rss
        floor[sets] = solutions.floor
        error[sets] = solutions.error
    return Residuals(np.arange(stack.width), weights, rss, floor, error)


def residuals_by_group(
    grouped: GroupedRows, plan: ReadingPlan, stack: CrossProduct, solved: Sequence[SolvedSets], as_fitted: bool
) -> Floats:
    """Each row's residual in its own group's model, or its fitted value, in one pass. NaN where it has none."""
    rows = grouped.rows
    rows.require_readable()
    plan = plan.knowing(stack.levels)
    residuals = _residuals_on_layout(stack, solved)
    has_model = ~np.isnan(residuals.rss)
    linear = residuals.weights[:, None].copy()
    if as_fitted:
        response = plan.design.dense[alone(plan.design.formula.response)]
        fitted = -linear
        fitted[:, 0, response] += 1
        fitted[:, 0, 0] += stack.shift[:, response]
        linear = np.concatenate([linear, fitted], axis=1)
    n_sets = len(linear)
    forms = FormArrays(stack.shift, linear, np.zeros((n_sets, stack.width, 0)), np.zeros(0, np.int64))
    out = np.full(grouped.n_rows, np.nan)

    def fill(run: Run) -> tuple[Ints, Seen]:
        span = slice(run.segments[0, START], run.segments[-1, END])
        positions = run.source_positions(span)
        if run.groups.max() >= n_sets or positions.max() >= len(out):
            raise RowsUnavailableError(DATA_CHANGED)
        (reader,) = run.readers([plan])
        values, _, tally = evaluate_segments(reader, run.segments, run.groups, forms)
        root_weights = values[0]
        lengths = run.segments[:, END] - run.segments[:, START]
        with np.errstate(all="ignore"):
            is_used = (root_weights > 0) & np.repeat(has_model[run.groups], lengths)
            out[positions] = np.where(is_used, values[-1] / root_weights, np.nan)
            rss = np.add.reduceat(np.where(is_used, values[1] ** 2, 0.0), run.segments[:, START] - span.start)
        return run.groups, Seen(tally, rss)

    census = Census()
    census.count(grouped.keys, np.zeros(n_sets, np.int64))
    batches = CountedBatches(rows.batches(plan.design, grouped.threads, grouped.key_columns))
    seen = Seen(Tally.zeros(n_sets, len(plan.table)), np.zeros(n_sets))
    with as_changed_data():
        for groups, part in ordered_map(fill, runs_of(batches, grouped.grouping, [plan], census), grouped.threads):
            seen.tally.counts[groups] += part.tally.counts
            seen.tally.sums[groups] += part.tally.sums
            seen.rss[groups] += part.rss

    if batches.n_rows != grouped.n_rows or not has_same_values(seen, stack, residuals)[has_model].all():
        raise RowsUnavailableError(DATA_CHANGED)
    if (seen.tally.order_hashes != stack.tally.order_hashes)[has_model].any():
        raise reordered(rows)
    return out
