"""A fit does not copy its rows, so each later pass checks that they are still the ones that were fitted."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.factor import Factor
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample
from fastmlr.solve.tally import Tally
from fastmlr_kernels.cholesky import EPSILON
from fastmlr_kernels.jit import Floats, Ints

DATA_CHANGED = "The data has changed since the fit. Fit it again."


class Seen(NamedTuple):
    """What a later pass saw of some rows."""

    tally: Tally
    rss: Any

    def plus(self, other: Seen) -> Seen:
        return Seen(self.tally.plus(other.tally), self.rss + other.rss)

    def moved(self, origin: int) -> Seen:
        return Seen(self.tally.moved(origin), self.rss) if origin else self


class Residuals(NamedTuple):
    """What a fit knows of its residuals. Each may have a first axis for the sets of a stack."""

    columns: Ints
    weights: Floats  # that combine those columns into the residual
    rss: Any
    floor: Any  # the RSS that rounding alone could leave
    error: Any  # the relative error of the RSS


@contextlib.contextmanager
def as_changed_data() -> Iterator[None]:
    """Rows that were fitted once can fail to be read again only if they have changed."""
    try:
        yield
    except RowsUnavailableError:
        raise
    except DataError as error:
        raise RowsUnavailableError(f"The data is gone or has changed since the fit. {error}") from None


def has_same_rss(seen_rss: Any, rss: Any, spread: Any, floor: Any, error: Any) -> Any:
    """To within rounding. `spread` is the sum of the norms of the residual's parts; the rest are as in `Residuals`."""
    norm = np.sqrt(rss)
    from_fit = (1e-11 + 10 * np.minimum(error, 1)) * norm + np.sqrt(floor) * (norm == 0)
    return abs(np.sqrt(seen_rss) - norm) <= 32 * EPSILON * spread + from_fit


def has_same_values(seen: Seen, cross: CrossProduct, residuals: Residuals) -> Any:
    """Whether the counts, the dense columns' sums of squares and the RSS are the same, to within rounding."""
    n_dense = cross.shift.shape[-1]
    squares = np.abs(cross.sums_of_squares)
    dense_squares = squares[..., :n_dense]
    allowed = 1e-12 * dense_squares + 1e3 * cross.noise[..., :n_dense]
    same_squares = (np.abs(seen.tally.squares[..., :n_dense] - dense_squares) <= allowed).all(axis=-1)

    spread = np.vecdot(np.abs(residuals.weights), np.sqrt(squares.take(residuals.columns, axis=-1)))
    same_rss = has_same_rss(seen.rss, residuals.rss, spread, residuals.floor, residuals.error)

    same_counts = (seen.tally.n_used == cross.n_used) & (seen.tally.n_observations == cross.n_observations)
    return same_counts & same_squares & same_rss


def reordered(rows: Rows) -> RowsUnavailableError:
    """The error for rows that are the same, but in other places."""
    for source in rows.sources:
        if not source.traits.keeps_order:
            return RowsUnavailableError(
                f"This needs the rows in the order in which they were fitted, but they came back in another. "
                f"{source.traits.order_advice}"
            )
    return RowsUnavailableError("The order of the rows has changed since the fit. Fit it again.")


def require_same_rows(seen: Seen | None, n_rows: int, sample: Sample, factor: Factor, ordered: bool) -> Seen:
    """`seen` is of all the `n_rows` that a pass read, or None if it found none to look at."""
    rows = sample.rows
    cross = factor.cross if sample.absorbed is None else sample.absorbed.raw
    if seen is None or n_rows != cross.n_rows:
        raise RowsUnavailableError(DATA_CHANGED)
    residuals = Residuals(
        factor.coding.columns, factor.residual_weights, factor.rss, factor.floors[-1], factor.errors[-1]
    )
    if not has_same_values(seen, cross, residuals):
        if len(rows.removed) and not rows.keeps_order:  # other rows may then have been left out
            raise reordered(rows)
        raise RowsUnavailableError(DATA_CHANGED)
    if ordered and seen.tally.order_hashes.tobytes() != cross.tally.order_hashes.tobytes():
        raise reordered(rows)
    return seen
