"""Samples with more rows, fewer rows or other terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlr.data.sources import Source
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of
from fastmlr.errors import DataError, FastmlrError, RowsUnavailableError
from fastmlr.solve import accumulation, exact_weights
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.effects import level_sums
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.own_rows import require_unchanged
from fastmlr.solve.rare_levels import levels_by_column, with_new_levels_settled
from fastmlr.solve.rows import CountedBatches, Rows
from fastmlr.solve.running_total import in_frame_of, in_levels_of, plus
from fastmlr.solve.sample import RowUpdate, Sample
from fastmlr.solve.sampling import read_sample, take_sample, trusted
from fastmlr.solve.slices import pick
from fastmlr.solve.verification import as_changed_data
from fastmlr_kernels.jit import Ints

FEW_ROWS = 16  # up to this many are rank-one updates of the factor


def _update_by(sample: Sample, single_rows: list[CrossProduct], sign: int) -> RowUpdate:
    framed = [in_frame_of(sample.framed, [row], sample.design) for row in single_rows]
    return RowUpdate(sample.factor, framed, sign)


def _may_match_otherwise(rows: Rows) -> bool:
    """Whether a source was matched with the levels before the last one added to them, and can be matched again."""
    return len(rows.sources) > 2 and rows.can_be_read_again


def _read_afresh(sample: Sample, rows: Rows) -> Sample:
    """For new rows which show that "a " is not "a", as it may have been taken to be in earlier ones."""
    require_unchanged(sample, ordered=False)
    afresh = with_new_levels_settled(read_sample(sample.plan, rows, sample.settings), sample)
    return exact_weights.where_needed(afresh)


def add_rows(sample: Sample, source: Source) -> Sample:
    design = sample.design
    before = sample.cross
    rows = sample.rows
    source = source.beside_levels(levels_by_column(sample))
    if rows.sources:
        rows = rows._replace(sources=(*rows.sources, source))

    scanned = design.rules.narrowed(source, design.kinds).scan(design.columns, design.labels_elsewhere)[1]
    if source.traits.in_memory:
        scanned = tuple(scanned)
    batches = CountedBatches(scanned)
    if sample.absorbed is not None:
        earlier = sample.absorbed.level_sums()
        sums, has_lookalikes = level_sums.with_more(earlier, sample.plan, batches, sample.settings.threads)
        if has_lookalikes and _may_match_otherwise(rows):
            return _read_afresh(sample, rows)
        return with_new_levels_settled(Sample.absorbing(sample.plan, sums, rows, sample.settings), sample)
    threads = sample.settings.threads
    needs_exact_weights = exact_weights.are_needed(sample)
    if needs_exact_weights:
        more = exact_weights.of_batches(sample.plan, rows.removed, batches, threads, before.n_rows)
    else:
        more = accumulation.of_batches(sample.plan, rows.removed, True, batches, threads, before.n_rows)
    parts = [] if more is None else [in_levels_of(before.levels, more)]
    if parts and _may_match_otherwise(rows) and accumulation.adds_lookalikes(before.levels, parts[0].levels):
        return _read_afresh(sample, rows)
    cross = plus(before, parts, design)._replace(n_rows=before.n_rows + batches.n_rows)

    update = None
    are_few = source.traits.in_memory and batches.n_rows <= FEW_ROWS
    if are_few and not design.formula.level_rules.learns and not needs_exact_weights:
        singles = [accumulation.of_slice(row, True) for row in pick(sample.plan, scanned, np.arange(batches.n_rows))]
        update = _update_by(sample, [in_levels_of(before.levels, row) for row in singles], 1)
    grown = with_new_levels_settled(Sample(sample.plan, cross, rows, sample.settings, update), sample)
    if not cross.doubled and sample.settings.method == "auto" and grown.factor.error > TRUSTED_ERROR:
        require_unchanged(sample, ordered=False)  # they are about to be read again
    return trusted(grown)


def _positions(given: Any, n_rows: int) -> Ints:
    if isinstance(given, set | frozenset):
        given = list(given)
    positions = np.asarray(given).ravel()
    if positions.size and positions.dtype.kind not in "iu":
        hint = " For a mask, pass numpy.flatnonzero(mask)." if positions.dtype.kind == "b" else ""
        raise FastmlrError(f"Row positions must be whole numbers, not {positions.dtype}.{hint}")
    outside = positions[(positions < 0) | (positions >= n_rows)]
    if outside.size:
        raise DataError(f"There is no row {outside[0]}: positions run from 0 to {n_rows - 1:,}.")
    return positions.astype(np.int64)


def drop_rows(sample: Sample, given: Any) -> Sample:
    """Downdate the factor, or refit where that would lose digits or there are many rows to drop."""
    sample.rows.require_readable()
    positions = np.setdiff1d(_positions(given, sample.cross.n_rows), sample.rows.removed)
    rows = sample.rows._replace(removed=np.union1d(sample.rows.removed, positions))
    if len(positions) <= FEW_ROWS and sample.absorbed is None and not exact_weights.are_needed(sample):
        downdated = _downdated(sample, rows, positions)
        if downdated is not None:
            return downdated
    require_unchanged(sample, ordered=True)
    return exact_weights.where_needed(read_sample(sample.plan, rows, sample.settings))


def _downdated(sample: Sample, rows: Rows, positions: Ints) -> Sample | None:
    """None if that loses digits, or if the rows that are left do not bear it out."""
    with as_changed_data():
        slices = pick(sample.plan.knowing(sample.cross.levels), rows.batches(sample.design), positions)
        singles = [accumulation.of_slice(row, True) for row in slices]
    cross = plus(sample.cross, singles, sample.design, -1)
    cross = cross._replace(n_rows=sample.cross.n_rows, tally=cross.tally.with_removed(len(rows.removed)))
    if cross.n_used <= 0:
        return None
    update = _update_by(sample, singles, -1)
    shrunk = Sample(sample.plan, cross, rows, sample.settings, update)
    if not shrunk.factor.survived_downdate(sample.factor):
        return None
    try:
        seen = require_unchanged(shrunk, ordered=True)
    except RowsUnavailableError:
        return None
    # A range cannot be downdated, and an outlier would leave its rounding in a mean.
    cross = cross._replace(tally=cross.tally.with_summaries_of(seen))
    return Sample(sample.plan, cross, rows, sample.settings, update)


def _on_own_rows(sample: Sample, formula: Formula) -> Sample:
    require_unchanged(sample, ordered=False)
    return take_sample(formula, sample.design.rules, sample.rows, sample.settings, sample.design)


def refit(sample: Sample, formula: Formula) -> Sample:
    """A sample for this formula alone, on every row that is complete for it. Centres and knots stay."""
    return _on_own_rows(sample, formula)


def n_more_complete(sample: Sample, formula: Formula) -> int | None:
    """How many more observations `refit` would use. None if that cannot be found quickly."""
    design = sample.design
    needed = columns_of(formula.response, *formula.predictors, *formula.absorbed_as_factors, *design.rules.amounts)
    missing = sample.cross.missing_by_column(design)
    if missing.keys() <= set(needed):
        return 0
    if missing.keys().isdisjoint(needed):
        return sample.cross.n_dropped - sample.cross.n_zero_weight
    if not sample.rows.is_quick_to_read:
        return None
    try:
        return refit(sample, formula).cross.n_observations - sample.cross.n_observations
    except DataError:
        return None


def widen(sample: Sample, formula: Formula) -> Sample:
    """A sample of the same rows whose scope has all the terms of `formula`."""
    scope = sample.design.formula
    if set(formula.terms) <= set(scope.terms):
        return sample
    wider = _on_own_rows(sample, scope.with_terms((*scope.terms, *formula.terms), formula.order))
    n_lost = sample.cross.n_used - wider.cross.n_used
    if n_lost:
        known = sample.cross.missing_by_column(sample.design)
        gaps = [name for name in wider.cross.missing_by_column(wider.design) if name not in known]
        raise DataError(
            f"{' or '.join(map(repr, gaps))} is missing in {n_lost:,} of the rows that the model uses. "
            "Fit the larger model with lm, and drop terms from that."
        )
    return wider
