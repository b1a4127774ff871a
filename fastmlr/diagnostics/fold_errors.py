"""The error of predicting a fold from the others, over the rows of it that they can predict.

The training rows may leave a dependency among the columns that the whole sample does not have, as when they lack
a level. A row that breaks such a dependency cannot be predicted. It also cannot be a training row, so one pass in
any order finds all such rows of a fold, without knowing how the rows were dealt.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmlr.model.model import Model
from fastmlr.solve.factor import Factor
from fastmlr.solve.folds import Fold
from fastmlr.solve.forms import Wanted, spread
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

_LEAST_SHARE = 1e-12  # of a dependency's whole breach, below which a row's part in it is rounding
_ROUNDING_SLACK = 64.0


class _Breaches(NamedTuple):
    """Forms on the columns of the whole model's [X y], which find a fold's unpredictable rows."""

    dependencies: Floats  # scaled so that their breaches are orthonormal over the rows
    threshold: float


@dataclass
class FoldError:
    """Until `leave_out_unpredictable` has run, a fold with `breaches` counts all its rows."""

    whole: Model  # the fold's terms, on all the rows
    residual: Floats  # the form on the columns of its [X y] that gives the error of prediction
    sum_of_squares: float
    n_scored: int
    undetermined: list[str]  # the coefficients that the training rows leave aliased
    breaches: _Breaches | None


def fold_error(whole: Model, fold: Fold) -> FoldError:
    """From the cross-products alone."""
    coding = whole.factor.coding
    kept = np.flatnonzero(np.append(whole.factor.estimable, True))
    coding = coding._replace(columns=coding.columns[kept], rounding=coding.rounding[kept])
    trained = Factor.of(fold.training.framed, coding)
    held_out = Factor.of(fold.held_out, coding._replace(rounding=np.zeros_like(coding.rounding)))
    root = held_out.root()
    residual = trained.residual_weights

    width = len(whole.names) + 1
    breaches = None
    if trained.rank < whole.factor.rank:
        dependencies, threshold = _orthonormal_dependencies(trained, root)
        # Any multiple of a dependency may be added without changing what can be predicted. Taking the one that best
        # fits the other rows keeps their squares small, and so no digits are lost when those are subtracted.
        residual -= (root @ residual) @ (root @ dependencies.T) @ dependencies
        breaches = _Breaches(spread(dependencies, kept, width), threshold)
    sum_of_squares = float(np.sum((root @ residual) ** 2)) + held_out.rss
    undetermined = [whole.names[j] for j in kept[:-1][~trained.estimable]]
    return FoldError(
        whole, spread(residual, kept, width), sum_of_squares, fold.held_out.n_observations, undetermined, breaches
    )


def _orthonormal_dependencies(trained: Factor, held_out_root: Floats) -> tuple[Floats, float]:
    """The training rows' dependencies, on the columns of [X y]; and the squared breach that is beyond rounding."""
    dependencies = np.pad(trained.dependencies(), ((0, 0), (0, 1)))
    breaches = held_out_root @ dependencies.T
    scale = np.linalg.norm(breaches, axis=0) + 1e-150
    _, sizes, axes = np.linalg.svd(breaches / scale, full_matrices=False)
    is_broken = sizes > 1e-14
    mixtures = axes[is_broken] / sizes[is_broken, None] / scale
    rounding = np.sum(mixtures**2 @ trained.floors[:-1][~trained.estimable])
    return mixtures @ dependencies, max(_LEAST_SHARE, _ROUNDING_SLACK * float(rounding))


def leave_out_unpredictable(errors: list[FoldError]) -> None:
    """This reads the rows once for each distinct model that some fold cannot wholly predict."""
    by_model: dict[Model, list[FoldError]] = {}
    for error in errors:
        if error.breaches is not None:
            by_model.setdefault(error.whole, []).append(error)
    for whole, own in by_model.items():
        totals = _unpredictable(whole, own)
        for error, (count, sum_of_squares) in zip(own, totals, strict=True):
            error.n_scored -= round(count)
            error.sum_of_squares = max(error.sum_of_squares - sum_of_squares, 0.0)


def _unpredictable(whole: Model, errors: list[FoldError]) -> Floats:
    """For each fold, the number of observations that breach it, and the sum of their squared errors."""
    folds = [error.breaches for error in errors if error.breaches is not None]
    thresholds = [fold.threshold for fold in folds]
    wanted = Wanted(
        linear={"errors": np.array([error.residual for error in errors])},
        quadratic={f"breach {k}": fold.dependencies for k, fold in enumerate(folds)},
    )

    def of_slice(used: UsedRows) -> Floats:
        copies = np.ones(len(used)) if used.copies is None else used.copies
        totals = np.zeros((len(thresholds), 2))
        for k, threshold in enumerate(thresholds):
            rows = np.flatnonzero(copies * used[f"breach {k}"] > threshold)
            totals[k] = copies[rows].sum(), copies[rows] @ used["errors"][k, rows] ** 2
        return totals

    parts = whole.own_rows(wanted, ordered=False).reduce(of_slice, operator.add)
    return np.sum([part.result for part in parts], axis=0)
