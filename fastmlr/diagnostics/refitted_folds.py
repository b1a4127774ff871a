"""Cross-validation that refits each fold: absorbed effects and screened columns have no cross-product to deal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of
from fastmlr.diagnostics.out_of_fold import dealt_slices
from fastmlr.errors import FastmlrError
from fastmlr.model.model import Model
from fastmlr.model.prediction import predict
from fastmlr.solve.changes import widen
from fastmlr.solve.folds import Dealer, FoldColumn
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.solve.sample import Sample
from fastmlr.solve.sampling import read_sample
from fastmlr_kernels.jit import Floats, Ints

MOST_FOLDS = 100
_NO_FOLD = -1
_WHY = "With absorbed effects or a screened scope each fold is refitted"


class RefittedFold(NamedTuple):
    formula: Formula
    sum_of_squares: float
    n_scored: int


class _HeldOut(NamedTuple):
    """A fold's rows in one slice."""

    positions: Ints
    columns: dict[str, Any]
    responses: Floats
    weights: Floats
    copies: Floats


def _fold_of_each_row(model: Model, folding: Dealer | FoldColumn) -> Ints:
    if isinstance(folding, Dealer) and model.sample.design.rules.frequencies is not None:
        raise FastmlrError(f"{_WHY}, so a row's copies cannot be dealt to several folds. Name a column in folds=.")
    folds = np.full(model.sample.cross.n_rows, _NO_FOLD)
    for used, dealt in dealt_slices(model, Wanted(), folding):
        if used.positions.max(initial=-1) < len(folds):  # if not, the pass will say that the rows have changed
            folds[used.positions] = dealt.folds
    if not 2 <= folding.n_folds <= MOST_FOLDS:
        raise FastmlrError(f"{_WHY}, and there must be from 2 to {MOST_FOLDS}, not {folding.n_folds:,}.")
    return folds


def _scored(model: Model, trained: Model, is_held_out: Any, predictions: Floats) -> RefittedFold:
    """This also writes the fold's predictions."""
    formula = model.formula
    names = columns_of(formula.response, *formula.predictors, *formula.absorbed_as_factors)  # so never none at all

    def held_out(used: UsedRows) -> _HeldOut:
        own = np.flatnonzero(is_held_out.take(used.positions, mode="clip"))
        positions = used.positions[own]
        return _HeldOut(
            positions=positions,
            columns={name: used.column(name).take(positions - used.first_position) for name in names},
            responses=(used.fitted + used.weighted_residuals / used.root_weights)[own],
            weights=used.root_weights[own] ** 2,
            copies=np.ones(len(own)) if used.copies is None else used.copies[own],
        )

    sum_of_squares = 0.0
    n_scored = 0
    for rows in list(model.own_rows(Wanted(fitted=True), ordered=True).map(held_out)):
        if len(rows.positions):
            predicted = predict(trained, rows.columns, None, "null")
            predictions[rows.positions] = predicted
            sum_of_squares += float(np.nansum(rows.copies * rows.weights * (rows.responses - predicted) ** 2))
            n_scored += int(rows.copies[~np.isnan(predicted)].sum())
    return RefittedFold(trained.formula, sum_of_squares, n_scored)


def refitted_folds(
    model: Model, folding: Dealer | FoldColumn, choose: Callable[[Sample], Formula]
) -> tuple[list[RefittedFold], Floats]:
    """Also gives each row's prediction, aligned to the source. `choose` gives the terms for some training rows."""
    sample = model.sample
    fold_of_row = _fold_of_each_row(model, folding)
    predictions = np.full(len(fold_of_row), np.nan)
    folds = []
    for number in range(folding.n_folds):
        is_held_out = fold_of_row == number
        removed = np.union1d(sample.rows.removed, np.flatnonzero(is_held_out))
        training = read_sample(sample.plan, sample.rows._replace(removed=removed), sample.settings)
        formula = choose(training)
        whole = model.classical(sample, formula)
        folds.append(_scored(whole, Model.of(widen(training, formula), formula), is_held_out, predictions))
    return folds, predictions
