"""Samples with more rows, fewer rows or more terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlr.data.sources import Source
from fastmlr.design.formula import Formula
from fastmlr.errors import DataError, FastmlrError
from fastmlr.solve.cross_product import CrossProduct, of_slice, of_slices
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.per_row import require_unchanged
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, sample_by, take_sample, trusted
from fastmlr.solve.slices import Slice, cut, pick
from fastmlr_kernels.jit import Ints

FEW_ROWS = 16  # up to this many are rank-one updates of the factor


def _with_single_rows(sample: Sample, cross: CrossProduct, rows: Rows, singles: list[Slice], sign: int) -> Sample:
    design, framed = sample.design, []
    for single in singles:
        row = of_slice(single, doubled=True)
        cross.absorb(row, design, sign)
        framed.append(sample.framed.emptied())
        framed[-1].absorb(row, design)
    changed = Sample(sample.wiring, cross, rows, sample.settings)
    changed.follow(sample, framed, sign)
    return changed


def add_rows(sample: Sample, source: Source) -> Sample:
    wiring, design, cross = sample.wiring, sample.design, sample.cross.copy()
    rows = Rows((*sample.rows.sources, source) if sample.rows.sources else (), sample.rows.removed)
    batches = source.scan(design.columns, design.labels_elsewhere)[1]
    slices = cut(wiring, batches, cross.n_rows)
    if isinstance(batches, tuple) and batches[0].n_rows <= FEW_ROWS:
        singles = [Slice(feed, row, row + 1) for feed, start, stop in slices for row in range(start, stop)]
        grown = _with_single_rows(sample, cross, rows, singles, 1)
    else:
        if more := of_slices(slices, design, True, sample.settings.threads):
            cross.absorb(more, design)
        grown = Sample(wiring, cross, rows, sample.settings)
    if not cross.doubled and grown.factor.error > TRUSTED_ERROR and sample.settings.method == "auto":
        require_unchanged(sample)
    return trusted(grown)


def _positions(given: Any, n_rows: int) -> Ints:
    positions = np.asarray(list(given) if isinstance(given, set | frozenset) else given).ravel()
    if positions.size and positions.dtype.kind not in "iu":
        hint = " For a mask, pass numpy.flatnonzero(mask)." if positions.dtype.kind == "b" else ""
        raise FastmlrError(f"Row positions must be whole numbers, not {positions.dtype}.{hint}")
    if (outside := positions[(positions < 0) | (positions >= n_rows)]).size:
        raise DataError(f"There is no row {outside[0]}: positions run from 0 to {n_rows - 1:,}.")
    return positions.astype(np.int64)


def drop_rows(sample: Sample, given: Any) -> Sample:
    """Downdate the factor, or refit where that would lose digits or there are many rows to drop."""
    wiring, design = sample.wiring, sample.design
    sample.rows.require_readable()
    positions = np.setdiff1d(_positions(given, sample.cross.n_rows), sample.rows.removed)
    require_unchanged(sample)
    rows = Rows(sample.rows.sources, np.union1d(sample.rows.removed, positions))
    if len(positions) <= FEW_ROWS:
        cross, singles = sample.cross.copy(), list(pick(wiring, rows.batches(design), positions))
        for feed, start, stop in singles:  # each is now counted as removed
            cross.absorb(of_slice(Slice(feed.without(positions), start, stop), doubled=True), design)
        shrunk = _with_single_rows(sample, cross, rows, singles, -1)
        if shrunk.factor.survived_downdate(sample.factor):
            return shrunk
    return sample_by(wiring, rows, sample.settings)


def widen(sample: Sample, formula: Formula) -> Sample:
    """A sample of the same rows whose scope has all the terms of `formula`."""
    scope = sample.design.formula
    if set(formula.terms) <= set(scope.terms):
        return sample
    require_unchanged(sample)
    union = scope.with_terms((*scope.terms, *formula.terms), formula.order)
    wider = take_sample(union, sample.design.weights, sample.rows, sample.settings, sample.design)
    if lost := sample.cross.n_used - wider.cross.n_used:
        gaps = [name for name in wider.cross.missing_by_column(wider.design) if name not in sample.design.columns]
        raise DataError(
            f"{' or '.join(map(repr, gaps))} is missing in {lost:,} of the rows that the model uses. "
            "Fit the larger model with lm, and drop terms from that."
        )
    return wider


def refit(sample: Sample, formula: Formula) -> Sample:
    """A sample for this formula alone, on every row that is complete for it. Centres and knots stay."""
    require_unchanged(sample)
    return take_sample(formula, sample.design.weights, sample.rows, sample.settings, sample.design)
