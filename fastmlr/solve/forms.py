"""What a per-row pass computes from each row, and where each named result lies in the kernel's output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.design.spec import Design, alone
from fastmlr.solve.factor import Factor
from fastmlr_kernels.codegen.simd import LANES
from fastmlr_kernels.jit import Floats, Ints

ROOT_WEIGHTS, RESIDUALS, FITTED, CELL_SHARES = "root weights", "residuals", "fitted", "cell shares"


class Wanted(NamedTuple):
    """Results to compute from each row z of a model: its shifted columns, times the root of its weight.

    Attributes:
        linear: By name, a vector a for `a @ z`, or a matrix for several such.
        quadratic: By name, a matrix A for `sum((A @ z) ** 2)`.
        fitted: Whether the fitted mean is wanted.
        cell_shares: Whether the row's share of each of its cells' weight is wanted.
    """

    linear: Mapping[str, Floats] = {}
    quadratic: Mapping[str, Floats] = {}
    fitted: bool = False
    cell_shares: bool = False


class Forms:
    """Named linear and quadratic forms on all the columns of a layout, packed for the kernel."""

    def __init__(self, shift: Floats, linear: Mapping[str, Floats], quadratic: Mapping[str, Floats]) -> None:
        self.shift = shift
        self.places: dict[str, int | slice] = {ROOT_WEIGHTS: 0}
        self.n_results = 1
        for name, weights in linear.items():
            if weights.ndim == 1:
                self.places[name] = self.n_results
                self.n_results += 1
            else:
                self.places[name] = slice(self.n_results, self.n_results + len(weights))
                self.n_results += len(weights)
        self.linear = np.vstack(list(linear.values()))

        # The kernel takes quadratic forms a vector's worth at a time.
        n_bundles = sum(-(-len(matrix) // LANES) for matrix in quadratic.values())
        self.quadratic = np.zeros((self.linear.shape[1], LANES * n_bundles))
        self.sum_of_bundle = np.zeros(n_bundles, np.int64)
        bundle = 0
        for number, (name, matrix) in enumerate(quadratic.items()):
            self.quadratic[:, LANES * bundle : LANES * bundle + len(matrix)] = matrix.T
            self.sum_of_bundle[bundle:] = number
            bundle += -(-len(matrix) // LANES)
            self.places[name] = self.n_results
            self.n_results += 1

    def per_copy(self, values: Floats, copies: Floats) -> None:
        """Turn the results of rows that are weighted by their copies into those of one copy."""
        first_quadratic = 1 + len(self.linear)
        values[:first_quadratic] /= np.sqrt(copies)
        values[first_quadratic:] /= copies


def spread(weights: Floats, columns: Ints, width: int) -> Floats:
    """Weights on a model's columns, as weights on all the columns of a layout."""
    wide = np.zeros((*weights.shape[:-1], width))
    wide[..., columns[: weights.shape[-1]]] = weights
    return wide


def spread_each(named: Mapping[str, Floats], columns: Ints, width: int) -> dict[str, Floats]:
    return {name: spread(weights, columns, width) for name, weights in named.items()}


def mean_form(formula: Formula, factor: Factor, design: Design, columns: Ints, shift: Floats, width: int) -> Floats:
    """Weights on a layout's shifted columns that give the fitted mean, offsets included."""
    form = spread(-factor.residualisers()[-1, :-1], columns, width)
    form[0] += factor.cross.shift[factor.coding.columns[-1]]
    for offset in formula.offsets:
        place = design.dense[alone(offset)]
        form[place] += 1
        form[0] += shift[place]
    return form
