"""Weighted cross-products without the rounding of each weighted value, for columns that are nearly dependent.

The kernels multiply H = sqrt(w) Z as it rounds to floats, which leaves a relative error of about 1e-16 κ in a fit.
With L for what was rounded away, the exact product is H'H + H'L + L'H, to 32 digits. Plain precision serves for L.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.design.spec import Design, Levels
from fastmlr.errors import RowsUnavailableError
from fastmlr.solve import accumulation
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.forms import ROOT_WEIGHTS, Forms, evaluate_input
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import KernelInput
from fastmlr.solve.running_total import merged
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut
from fastmlr.solve.summing import Summing, sum_rows
from fastmlr.threads import ordered_map
from fastmlr_kernels.columns import WEIGHTED
from fastmlr_kernels.gram import DOUBLED_ERROR
from fastmlr_kernels.identifiers import Flags
from fastmlr_kernels.jit import Floats, Ints

MOST_COLUMNS = 500  # counting every level, since each is laid out in full here
_ROUNDING = 2.0**-53
# A doubled factor's error is DOUBLED_ERROR κ², so beyond this one the weighting's _ROUNDING κ is too much.
_MOST_HARMLESS_ERROR = DOUBLED_ERROR * (TRUSTED_ERROR / _ROUNDING) ** 2
_VALUES_AT_ONCE = 1 << 16


def are_needed(sample: Sample) -> bool:
    """Whether the rounding of weighted values could cost the sample its ten digits, and it can be spared that."""
    rules = sample.design.rules
    if rules.weights is None and rules.frequencies is None:
        return False
    if not sample.cross.doubled or sample.absorbed is not None or sample.cross.width > MOST_COLUMNS:
        return False
    factor = sample.factor
    if factor.error <= _MOST_HARMLESS_ERROR:
        return False
    return bool(factor.errors[factor.pivots > 0].max(initial=0) > _MOST_HARMLESS_ERROR)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Two parts of 26 bits, whose products with other such parts are exact."""
    scaled = values * (2.0**27 + 1)
    upper = scaled - (scaled - values)
    return upper, values - upper


def _rounded_away(a: Floats, b: Floats) -> Floats:
    """The exact a b, less its float."""
    a_upper, a_lower = _halves(a)
    b_upper, b_lower = _halves(b)
    return (((a_upper * b_upper - a * b) + a_upper * b_lower) + a_lower * b_upper) + a_lower * b_lower


def _holds_numbers(design: Design, levels: Levels) -> Flags:
    """For each column, whether it does. The constant and the plain indicators are just the roots, which are exact."""
    layout = design.layout(levels)
    holds_numbers = np.ones(layout.width, np.bool_)
    holds_numbers[0] = False
    for slot, first in zip(design.slots, layout.firsts, strict=True):
        holds_numbers[first:] = bool(slot.times)
    return holds_numbers


def _unweighted(given: KernelInput) -> KernelInput:
    """The same rows, with their numbers as they are."""
    inputs = given.rows.inputs.copy()
    inputs[1:, WEIGHTED] = False
    return given._replace(rows=given.rows._replace(inputs=inputs))


def _lost_products(rows: Slice, given: KernelInput, cross: CrossProduct) -> Floats:
    """H'L + L'H."""
    holds_numbers = _holds_numbers(rows.reader.plan.design, cross.levels)
    forms = Forms(cross.shift, {"columns": np.eye(cross.width)}, {})
    unweighted = _unweighted(given)
    products = np.zeros((cross.width, cross.width))
    step = max(_VALUES_AT_ONCE // cross.width, 1024)
    for start in range(rows.start, rows.stop, step):
        part = Slice(rows.reader, start, min(start + step, rows.stop))
        values = evaluate_input(part, unweighted, forms).values
        roots = values[forms.places[ROOT_WEIGHTS]]
        columns = values[forms.places["columns"]]
        lost = _rounded_away(columns[holds_numbers], roots)
        columns[holds_numbers] *= roots
        products[holds_numbers] += lost @ columns.T
    return products + products.T


def _of_slice(rows: Slice) -> CrossProduct:
    given = rows.reader.kernel_input(rows.start, rows.stop)
    cross = accumulation.of_input(rows, given, doubled=True)
    high, low = cross.gram
    low = low + np.tril(_lost_products(rows, given, cross))
    total = high + low
    return cross._replace(gram=np.stack([total, low - (total - high)]))


def of_batches(
    plan: ReadingPlan, removed: Ints, batches: Iterable[Batch], threads: int | None, origin: int = 0
) -> CrossProduct | None:
    """None if there are no rows to read."""
    return merged(ordered_map(_of_slice, cut(plan, batches, removed, origin=origin), threads), plan.design)


def where_needed(sample: Sample) -> Sample:
    """The sample itself, or else the same rows read again without that rounding."""
    if not are_needed(sample):
        return sample
    rows = sample.rows
    if not rows.can_be_read_again or not all(source.traits.repeats_reliably for source in rows.sources):
        return sample
    task = functools.partial(of_batches, sample.plan, rows.removed)
    summing = Summing(task, accumulation.moved, merged, accumulation.of_sources)
    cross, n_rows = sum_rows(summing, sample.design, rows, sample.settings.threads)
    if n_rows != sample.cross.n_rows:
        raise RowsUnavailableError("The data changed while it was being fitted.")
    return Sample(sample.plan, accumulation.as_whole(cross, n_rows, rows), rows, sample.settings)
