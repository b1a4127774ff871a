"""Passes that give a result for each row: over the fit's own rows, checked, or over new ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmlr.design.feed import Levels
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut
from fastmlr.threads import ordered_map
from fastmlr_kernels.blocks import FINGERPRINT, MISSING, ORDER, USED, move_fingerprint
from fastmlr_kernels.cholesky import EPSILON
from fastmlr_kernels.codegen.simd import LANES
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.rows import evaluate_rows

Result = TypeVar("Result")
DATA_CHANGED = "The data has changed since the fit. Fit it again."


class Forms:
    """What to compute from each row z of a layout: `linear @ z`, then `sum((q @ z)**2)` for each q."""

    def __init__(self, shift: Floats, levels: Levels, linear: Floats, quadratic: Sequence[Floats] = ()) -> None:
        self.shift, self.levels, self.linear = shift, levels, linear
        self._n_sums = len(quadratic)
        groups = [(k, q[first : first + LANES]) for k, q in enumerate(quadratic) for first in range(0, len(q), LANES)]
        self.quadratic = np.zeros((linear.shape[1], LANES * len(groups)))
        self.groups = np.array([k for k, _ in groups], np.int64)
        for g, (_, forms) in enumerate(groups):
            self.quadratic[:, g * LANES :][:, : len(forms)] = forms.T

    @property
    def n_results(self) -> int:
        return 1 + len(self.linear) + self._n_sums


def evaluate(rows: Slice, forms: Forms, unseen: float = math.inf) -> tuple[Floats, Floats, Ints]:
    """(values, the sums that evaluate_rows makes, tally).

    values[0] is sqrt(w), or 0 for a dropped row. The forms follow, of rows that are weighted by it.
    """
    feed, start, stop = rows
    given = feed.slice(start, stop, forms.levels, unseen)
    values, squares = np.empty((forms.n_results, stop - start)), np.zeros(len(forms.shift) + 1)
    tally, span = np.zeros(MISSING + len(feed.wiring.table), np.int64), (feed.origin, start, stop)
    if not evaluate_rows(
        *given.arguments, span, forms.shift, forms.linear, forms.quadratic, forms.groups, values, squares, tally
    ):
        raise feed.fault(tally, forms.levels)
    return values, squares, tally


def spread(weights: Floats, columns: Ints, width: int) -> Floats:
    """Rows of weights on a model's columns, as weights on all the columns of a layout."""
    wide = np.zeros((len(weights), width))
    wide[:, columns[: weights.shape[1]]] = weights
    return wide


def own_forms(factor: Factor, linear: Iterable[Floats] = (), quadratic: Iterable[Floats] = ()) -> Forms:
    """The weighted residual, then these forms of the model's columns, on its sample's layout."""
    cross, columns = factor.cross, factor.coding.columns

    def widened(forms: Floats) -> Floats:
        return spread(np.atleast_2d(forms), columns, len(cross.noise))

    stacked = np.vstack([widened(forms) for forms in (factor.residualisers()[-1], *linear)])
    return Forms(cross.shift, cross.levels, stacked, list(map(widened, quadratic)))


class Used(NamedTuple):
    """The rows of a slice that the fit used."""

    values: Floats  # sqrt(w), the weighted residual, and the other forms
    offsets: Ints | slice  # where they are in the slice
    rows: Slice

    @property
    def positions(self) -> Ints:
        first = self.rows.feed.origin + self.rows.start
        return np.arange(first, first + self.rows.stop - self.rows.start)[self.offsets]


@dataclass
class _Seen:
    """What a pass saw of some rows, and what it made of them."""

    n_rows: int
    tally: Ints
    squares: Floats  # of the dense columns; then the sum by position; then of the residuals
    results: list[Any] = field(default_factory=list)
    origin: int = 0

    def move_to(self, origin: int) -> None:
        self.origin = origin
        move_fingerprint(self.tally, origin)
        self.squares[-2] += np.nan if origin else 0

    def __add__(self, other: _Seen) -> _Seen:
        return _Seen(self.n_rows + other.n_rows, self.tally + other.tally, self.squares + other.squares)


def _visit(rows: Slice, forms: Forms, function: Callable[[Used], Any]) -> _Seen:
    values, squares, tally = evaluate(rows, forms)
    offsets: Ints | slice = slice(None)
    if tally[USED] < values.shape[1]:
        offsets = np.flatnonzero(values[0])
        values = values.take(offsets, axis=1)
    squares = np.append(squares, np.einsum("i,i", values[1], values[1]))
    with np.errstate(all="ignore"):
        return _Seen(rows.stop - rows.start, tally, squares, [function(Used(values, offsets, rows))])


def _checked(seen: Iterable[_Seen], factor: Factor, forms: Forms) -> Iterator[_Seen]:
    total, cross = None, factor.cross
    try:
        for part in seen:
            total = part if total is None else total + part
            yield part
    except RowsUnavailableError:
        raise
    except DataError as error:
        raise RowsUnavailableError(f"The data is gone or has changed since the fit. {error}") from None
    expected = cross.n_rows, cross.n_used, cross.fingerprint
    if total is None or (total.n_rows, total.tally[USED], total.tally[FINGERPRINT]) != expected:
        raise RowsUnavailableError(DATA_CHANGED)
    if not _reproduces(factor, forms.linear[0], total.squares):
        raise RowsUnavailableError(DATA_CHANGED)


def _reproduces(factor: Factor, residual: Floats, squares: Floats) -> bool:
    """Whether the sums of squares of the dense columns and of the residuals, and the order, are the factor's."""
    cross, dense = factor.cross, len(squares) - 2
    diagonal = np.abs(cross.gram[0].diagonal())
    allowed = 1e-12 * diagonal[:dense] + 1e3 * cross.noise[:dense]
    rounding = 32 * EPSILON * np.abs(residual) @ np.sqrt(diagonal) + math.sqrt(factor.floors[-1]) * (factor.rss == 0)
    allowed_norm = rounding + (1e-11 + 10 * factor.errors[-1] * (factor.rss > 0)) * math.sqrt(factor.rss)
    same_columns = (np.abs(squares[:dense] - diagonal[:dense]) <= allowed).all()
    order_scale = (
        cross.n_rows
        * math.sqrt(diagonal[0])
        * (math.sqrt(diagonal[dense - 1]) + abs(cross.shift[-1]) * math.sqrt(diagonal[0]))
    )
    has_moved = abs(squares[-2] - cross.sums[ORDER]) > 1e-12 * order_scale
    return bool(same_columns) and not has_moved and abs(math.sqrt(squares[-1]) - math.sqrt(factor.rss)) <= allowed_norm


def map_own_rows(
    sample: Sample, factor: Factor, forms: Forms, function: Callable[[Used], Result], also: tuple[str, ...] = ()
) -> Iterator[Result]:
    """function(used) for each slice of the fit's rows, in order, on this machine's threads.

    The batches have the columns in `also` too. Raises, at the latest when exhausted, if the data has changed.
    """
    sample.rows.require_readable()
    threads = sample.settings.threads
    batches = sample.rows.batches(sample.design, threads, also)
    slices = cut(sample.wiring, batches, 0, sample.rows.removed, forms.n_results)
    for part in _checked(ordered_map(lambda rows: _visit(rows, forms, function), slices, threads), factor, forms):
        yield part.results[0]


def reduce_own_rows(
    sample: Sample,
    factor: Factor,
    forms: Forms,
    function: Callable[[Used], Result],
    combine: Callable[[Result, Result], Result],
) -> list[tuple[int, Result]]:
    """As `map_own_rows`, but combined within each part of the source, wherever that is.

    Each result comes with the number to add to the positions that it saw.
    """

    def task(slices: Iterable[Slice], threads: int | None) -> _Seen | None:
        total = None
        for part in ordered_map(lambda rows: _visit(rows, forms, function), slices, threads):
            results = part.results if total is None else [combine(total.results[0], part.results[0])]
            total = part if total is None else total + part
            total.results = results
        return total

    sample.rows.require_readable()
    parts = sample.rows.map_parts(sample.wiring, task, sample.settings.threads, forms.n_results)
    return [(part.origin, part.results[0]) for part in _checked(parts, factor, forms)]


def gather_own_rows(
    sample: Sample,
    factor: Factor,
    forms: Forms,
    count: int,
    fill: Callable[[Used, Floats], object],
) -> Floats:
    """(count, rows used), where fill(used, out) writes each slice's part."""
    out = np.empty((count, factor.cross.n_rows))

    def place(used: Used) -> tuple[int, int]:
        first, size, length = (
            used.rows.feed.origin + used.rows.start,
            used.values.shape[1],
            used.rows.stop - used.rows.start,
        )
        if first + length > out.shape[1]:
            raise RowsUnavailableError(DATA_CHANGED)
        fill(used, out[:, first : first + size])
        return first, size

    end = 0
    for first, size in map_own_rows(sample, factor, forms, place):
        if first > end:
            out[:, end : end + size] = out[:, first : first + size]
        end += size
    return out[:, :end]


def require_unchanged(sample: Sample) -> None:
    sample.rows.require_readable()
    if not all(source.is_unchanged() for source in sample.rows.sources):
        reduce_own_rows(sample, sample.factor, own_forms(sample.factor), lambda used: None, lambda a, b: None)
