"""The error of the best model of each size, when it is searched for without each fold in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlr.errors import FastmlrError, require_count
from fastmlr.model.model import Model
from fastmlr.selection.choices import formula_with
from fastmlr.selection.finding import Found
from fastmlr.solve.factor import Factor
from fastmlr.solve.folds import Dealer, Fold, each_fold
from fastmlr_kernels.jit import Floats, Ints

MOST_FOLDS = 1000


class Validated(NamedTuple):
    """By row of a table."""

    rmse: Floats
    se: Floats
    is_proved: bool


def require_folds(model: Model, folds: int, seed: int) -> None:
    if model.formula.absorbed:
        raise FastmlrError("criterion='cv' is not available with absorbed effects. Use another criterion.")
    require_count("folds", folds, least=2)
    require_count("seed", seed, least=0)
    most = min(model.statistics.n_observations, MOST_FOLDS)
    if folds > most:
        raise FastmlrError(f"There are {folds:,} folds, each with a search of its own. Here the limit is {most:,}.")


def _held_out_squares(scope: Model, found: Found, row: int, fold: Fold) -> float:
    """A coefficient that the other folds cannot estimate counts as 0, so that every size is scored on every row."""
    coding = scope.sample.coding(formula_with(scope.formula, found.has_term[row]))
    residual = Factor.of(fold.training.framed, coding).residual_weights
    held_out = Factor.of(fold.held_out, coding._replace(rounding=np.zeros_like(coding.rounding)))
    return float(np.sum((held_out.root() @ residual) ** 2)) + held_out.rss


def validate(scope: Model, sizes: Ints, search: Callable[[Model], Found], folds: int, seed: int) -> Validated:
    """`search` gives one model of each size. A fold that has none of some size lends its next smaller one."""
    n = scope.statistics.n_observations
    squares = np.zeros((folds, len(sizes)))
    counts = np.zeros((folds, 1))
    is_proved = True
    for number, fold in enumerate(each_fold(scope.sample, Dealer(n, int(folds), int(seed)))):
        found = search(Model.of(fold.training, scope.formula))
        is_proved = is_proved and found.proof.is_proved
        rows = np.maximum(np.searchsorted(found.columns["size"], sizes, side="right") - 1, 0)
        for row in np.unique(rows).tolist():
            squares[number, rows == row] = _held_out_squares(scope, found, row, fold)
        counts[number] = fold.held_out.n_observations

    by_fold = np.sqrt(squares / counts)
    return Validated(np.sqrt(squares.sum(axis=0) / n), by_fold.std(axis=0, ddof=1) / np.sqrt(folds), is_proved)
