"""What a per-row pass computes from each row, and where each named result lies in the kernel's output."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.design.spec import Design, alone
from fastmlr.solve import faults
from fastmlr.solve.factor import Factor
from fastmlr.solve.reading import BatchReader, KernelInput
from fastmlr.solve.slices import Slice
from fastmlr.solve.tally import Tally, zero_tallies
from fastmlr_kernels.blocks import END, START
from fastmlr_kernels.codegen.simd import LANES
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.rows import FormArrays, evaluate_rows

ROOT_WEIGHTS, RESIDUALS, FITTED, CELL_SHARES = "root weights", "residuals", "fitted", "cell shares"
_THE_ONLY_SET = np.zeros(1, np.int64)


class Wanted(NamedTuple):
    """Results to compute from each row z of a model: its shifted columns, times the root of its weight.

    Attributes:
        linear: By name, a vector a for `a @ z`, or a matrix for several such.
        quadratic: By name, a matrix A for `sum((A @ z) ** 2)`.
        fitted: Whether the fitted mean is wanted.
        cell_shares: Whether the row's share of each of its cells' weight is wanted.
        with_effects: The names of the forms that any absorbed effects are to be left in.
        on_layout: As `linear`, but on every column of the cross-product, so that each level has one.
    """

    linear: Mapping[str, Floats] = {}
    quadratic: Mapping[str, Floats] = {}
    fitted: bool = False
    cell_shares: bool = False
    with_effects: tuple[str, ...] = ()
    on_layout: Mapping[str, Floats] = {}


class Forms:
    """Named linear and quadratic forms on all the columns of a layout, packed for the kernel.

    Attributes:
        places: Where each result is among the rows of the kernel's output.
    """

    def __init__(self, shift: Floats, linear: Mapping[str, Floats], quadratic: Mapping[str, Floats]) -> None:
        self.places: dict[str, int | slice] = {ROOT_WEIGHTS: 0}
        self.n_results = 1
        for name, weights in linear.items():
            if weights.ndim == 1:
                self.places[name] = self.n_results
                self.n_results += 1
            else:
                self.places[name] = slice(self.n_results, self.n_results + len(weights))
                self.n_results += len(weights)
        self._first_quadratic = self.n_results
        stacked = np.concatenate([weights if weights.ndim == 2 else weights[None] for weights in linear.values()])

        # The kernel takes quadratic forms in bundles of a vector's worth. A triangle's first rows are its shortest,
        # so a bundle that is not full costs least there.
        n_bundles = [max(math.ceil(len(matrix) / LANES), 1) for matrix in quadratic.values()]
        bundled = np.zeros((stacked.shape[1], LANES * sum(n_bundles)))
        stop = 0
        for (name, matrix), count in zip(quadratic.items(), n_bundles, strict=True):
            stop += LANES * count
            bundled[:, stop - len(matrix) : stop] = matrix.T
            self.places[name] = self.n_results
            self.n_results += 1
        sum_of_bundle = np.array([number for number, count in enumerate(n_bundles) for _ in range(count)], np.int64)
        self.arrays = FormArrays(shift[None], stacked[None], bundled[None], sum_of_bundle)

    def make_per_copy(self, values: Floats, copies: Floats) -> None:
        """Turn the results of rows that are weighted by their copies into those of one copy."""
        values[: self._first_quadratic] /= np.sqrt(copies)
        values[self._first_quadratic :] /= copies


class Evaluated(NamedTuple):
    values: Floats  # (results, rows), of rows weighted by all their copies. Row 0 is 0 where the row is left out
    copies: Floats | None
    tally: Tally


def evaluate_segments(reader: BatchReader, segments: Ints, sets: Ints, arrays: FormArrays) -> Evaluated:
    """Consecutive segments of a batch, each with the forms of its set, and each with a tally of its own."""
    start = segments.item(0, START)
    stop = segments.item(-1, END)
    return _evaluated(reader.kernel_input(start, stop), stop - start, segments, sets, arrays)


def _evaluated(given: KernelInput, n_rows: int, segments: Ints, sets: Ints, arrays: FormArrays) -> Evaluated:
    n_sums = arrays.sum_of_bundle[-1] + 1 if len(arrays.sum_of_bundle) else 0
    values = np.empty((1 + arrays.linear.shape[1] + n_sums, n_rows))
    tallies = zero_tallies(len(segments), len(given.rows.inputs))
    evaluate_rows(given.rows, segments, sets, arrays, values, tallies)
    return Evaluated(values, given.copies, Tally(*tallies))


def evaluate(rows: Slice, forms: Forms) -> Evaluated:
    """The slice's plan must know the levels of the forms' layout."""
    return evaluate_input(rows, rows.reader.kernel_input(rows.start, rows.stop), forms)


def evaluate_input(rows: Slice, given: KernelInput, forms: Forms) -> Evaluated:
    """As `evaluate`, for a caller that has the slice's kernel input already."""
    values, copies, tallies = _evaluated(given, rows.n_rows, rows.as_segments(), _THE_ONLY_SET, forms.arrays)
    tally = tallies.of_set(0)
    fault = tally.fault
    if fault is not None:
        raise faults.explain(rows.reader, fault, rows.reader.origin + fault.row)
    return Evaluated(values, copies, tally)


def spread(weights: Floats, columns: Ints, width: int) -> Floats:
    """Weights on a model's columns, as weights on all the columns of a layout."""
    wide = np.zeros((*weights.shape[:-1], width))
    wide.T[columns[: weights.shape[-1]]] = weights.T  # NumPy indexes a first axis much faster than a last
    return wide


def spread_each(named: Mapping[str, Floats], columns: Ints, width: int) -> dict[str, Floats]:
    return {name: spread(weights, columns, width) for name, weights in named.items()}


def mean_form(formula: Formula, factor: Factor, design: Design, columns: Ints, shift: Floats, width: int) -> Floats:
    """Weights on a layout's shifted columns that give the fitted mean, offsets included."""
    form = spread(-factor.residual_weights[:-1], columns, width)
    form[0] += factor.cross.shift[factor.coding.columns[-1]]
    for offset in formula.offsets:
        place = design.dense[alone(offset)]
        form[place] += 1
        form[0] += shift[place]
    return form
