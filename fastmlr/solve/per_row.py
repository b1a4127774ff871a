"""Passes that give a result for each row: over the fit's own rows, checked, or over new ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fastmlr.design.feed import Levels
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut
from fastmlr.solve.threads import ordered_map
from fastmlr_kernels.blocks import FINGERPRINT, MISSING, USED
from fastmlr_kernels.cholesky import EPSILON
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.rows import evaluate_rows
from fastmlr_kernels.simd import LANES

Result = TypeVar("Result")


class Forms:
    """What to compute from each row z of a layout: `linear @ z`, then `sum((q @ z)**2)` for each q."""

    def __init__(self, shift: Floats, levels: Levels, linear: Floats, quadratic: Sequence[Floats] = ()) -> None:
        self.shift, self.levels, self.linear = shift, levels, linear
        self.n_results = 1 + len(linear) + len(quadratic)
        groups = [(k, q[first : first + LANES]) for k, q in enumerate(quadratic) for first in range(0, len(q), LANES)]
        self.quadratic, self.groups = (
            np.zeros((linear.shape[1], LANES * len(groups))),
            np.zeros((len(groups), 2), np.int64),
        )
        for g, (k, forms) in enumerate(groups):
            self.quadratic[:, g * LANES :][:, : len(forms)] = forms.T
            self.groups[g] = k, np.flatnonzero(forms[:, : len(shift)].any(axis=0)).max(initial=-1) + 1


class Evaluated(NamedTuple):
    first: int  # the position of the first row
    values: Floats  # sqrt(w), or 0 for a dropped row; then the forms, whose rows are weighted by it
    squares: Floats
    tally: Ints


def evaluate(rows: Slice, forms: Forms, unseen: float = math.inf) -> Evaluated:
    feed, start, stop = rows
    given = feed.slice(start, stop, forms.levels, unseen)
    values, squares = np.empty((forms.n_results, stop - start)), np.zeros(len(forms.shift))
    tally = np.zeros(MISSING + len(feed.wiring.table), np.int64)
    if not evaluate_rows(
        *given.arguments, forms.shift, forms.linear, forms.quadratic, forms.groups, values, squares, tally
    ):
        raise feed.fault(tally, forms.levels)
    return Evaluated(feed.origin + start, values, squares, tally)


def spread(weights: Floats, columns: Ints, width: int) -> Floats:
    """Rows of weights on a model's columns, as weights on all the columns of a layout."""
    wide = np.zeros((len(weights), width))
    wide[:, columns[: weights.shape[1]]] = weights
    return wide


def map_own_rows(
    sample: Sample,
    factor: Factor,
    function: Callable[[Ints, Floats], Result],
    linear: Iterable[Floats] = (),
    quadratic: Sequence[Floats] = (),
) -> Iterator[Result]:
    """function(positions, values) for each slice of the rows used, on the sample's threads.

    `values` has rows for sqrt(w), the weighted residual, and the other forms, which are given on the
    columns of the sample's layout. Raises, at the latest when exhausted, if the data has changed.
    """
    sample.rows.require_readable()
    cross, columns = factor.cross, factor.coding.columns
    residual = spread(factor.residualisers()[-1:], columns, len(cross.noise))
    forms = Forms(cross.shift, cross.levels, np.vstack([residual, *linear]), quadratic)

    def run(rows: Slice) -> tuple[Result, Floats, Ints]:
        first, values, squares, tally = evaluate(rows, forms)
        positions = np.arange(first, first + values.shape[1])
        counts = np.array([len(positions), tally[USED], tally[FINGERPRINT]])
        if tally[USED] < len(positions):
            used = values[0] > 0
            positions, values = positions[used], values.compress(used, axis=1)
        squares = np.append(squares, np.einsum("i,i", values[1], values[1]))
        return function(positions, values), squares, counts

    squares, counts = np.zeros(len(cross.shift) + 1), np.zeros(3, np.int64)
    try:
        slices = cut(sample.wiring, sample.rows.batches(sample.design.columns), 0, sample.rows.removed)
        for result, more_squares, more_counts in ordered_map(run, slices, sample.settings.threads):
            squares, counts = squares + more_squares, counts + more_counts
            yield result
    except DataError as error:
        raise RowsUnavailableError(f"The data is gone or has changed since the fit. {error}") from None
    if counts.tolist() != [cross.n_rows, cross.n_used, cross.fingerprint] or not _reproduces(
        factor, residual[0], squares
    ):
        raise RowsUnavailableError("The data has changed since the fit. Fit it again.")


def _reproduces(factor: Factor, residual: Floats, squares: Floats) -> bool:
    """Whether the sums of squares of the dense columns and of the residuals are the factor's."""
    cross, dense = factor.cross, len(squares) - 1
    diagonal = np.abs(cross.gram[0].diagonal())
    allowed = 1e-12 * diagonal[:dense] + 1e3 * cross.noise[:dense]
    rounding = 32 * EPSILON * np.abs(residual) @ np.sqrt(diagonal) + math.sqrt(factor.floors[-1]) * (factor.rss == 0)
    allowed_norm = rounding + (1e-11 + 10 * factor.errors[-1] * (factor.rss > 0)) * math.sqrt(factor.rss)
    same_columns = (np.abs(squares[:dense] - diagonal[:dense]) <= allowed).all()
    return bool(same_columns) and abs(math.sqrt(squares[-1]) - math.sqrt(factor.rss)) <= allowed_norm


def require_unchanged(sample: Sample) -> None:
    sample.rows.require_readable()
    if not all(source.is_unchanged() for source in sample.rows.sources):
        for _ in map_own_rows(sample, sample.factor, lambda positions, values: None):
            pass
