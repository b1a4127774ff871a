"""The error of the best model of each size, when it is searched for without each fold in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlr.design.coding import Coding
from fastmlr.design.formula import Formula, Term
from fastmlr.errors import FastmlrError, require_count
from fastmlr.model.model import Model
from fastmlr.selection.choices import formula_with
from fastmlr.selection.finding import Found
from fastmlr.selection.screening import Pool
from fastmlr.solve.factor import Factor
from fastmlr.solve.folds import Dealer, Fold, each_fold
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats, Ints

MOST_FOLDS = 1000


class Validated(NamedTuple):
    """By row of a table."""

    rmse: Floats
    se: Floats
    is_proved: bool


def dealer_for(model: Model, folds: int, seed: int) -> Dealer:
    if model.formula.absorbed:
        raise FastmlrError("criterion='cv' is not available with absorbed effects. Use another criterion.")
    require_count("folds", folds, least=2)
    require_count("seed", seed, least=0)
    most = min(model.statistics.n_observations, MOST_FOLDS)
    if folds > most:
        raise FastmlrError(f"There are {folds:,} folds, each with a search of its own. Here the limit is {most:,}.")
    model.sample.rows.require_readable()
    return Dealer(model.statistics.n_observations, int(folds), int(seed))


class Chosen(NamedTuple):
    """One model of each size, in rising order, from a search without one fold."""

    sizes: Ints
    formulas: list[Formula]
    is_proved: bool

    @classmethod
    def of(cls, scope: Model, found: Found) -> Chosen:
        formulas = [formula_with(scope.formula, has_term) for has_term in found.has_term]
        return cls(found.columns["size"], formulas, found.proof.is_proved)


def _held_out_squares(coding: Coding, fold: Fold) -> float:
    """A coefficient that the other folds cannot estimate counts as 0, so that every size is scored on every row."""
    residual = Factor.of(fold.training.framed, coding).residual_weights
    held_out = Factor.of(fold.held_out, coding._replace(rounding=np.zeros_like(coding.rounding)))
    return float(np.sum((held_out.root() @ residual) ** 2)) + held_out.rss


def validate(scope: Model, sizes: Ints, choose: Callable[[int, Sample], Chosen], dealer: Dealer) -> Validated:
    """`choose` gets a fold's number and the other rows. A fold with no model of some size lends its next smaller."""

    @functools.cache  # most folds choose the same models
    def coding_of(terms: tuple[Term, ...]) -> Coding:
        return scope.sample.coding(scope.formula.with_terms(terms))

    squares = np.zeros((dealer.n_folds, len(sizes)))
    counts = np.zeros((dealer.n_folds, 1))
    is_proved = True
    for number, fold in enumerate(each_fold(scope.sample, dealer)):
        chosen = choose(number, fold.training)
        is_proved = is_proved and chosen.is_proved
        rows = np.maximum(np.searchsorted(chosen.sizes, sizes, side="right") - 1, 0)
        for row in np.unique(rows).tolist():
            squares[number, rows == row] = _held_out_squares(coding_of(chosen.formulas[row].terms), fold)
        counts[number] = fold.held_out.n_observations

    rmse = np.sqrt(squares.sum(axis=0) / counts.sum())
    by_fold = np.sqrt(squares / counts)
    return Validated(rmse, by_fold.std(axis=0, ddof=1) / np.sqrt(dealer.n_folds), is_proved)


def validate_pool(pool: Pool, sizes: Ints, choose: Callable[[Pool], Chosen], dealer: Dealer) -> Validated:
    """Each fold is screened afresh, since the working set of all the rows has seen it."""
    used = pool.used_positions
    fold_of_row = dealer.deal(0, len(used), None).folds
    chosen = []
    labels: set[str] = set()
    for number in range(dealer.n_folds):
        chosen.append(choose(pool.without_rows(used[fold_of_row == number])))
        for formula in chosen[-1].formulas:
            labels.update(formula.labels)
    return validate(pool.fit_of(pool.named(labels)), sizes, lambda number, _: chosen[number], dealer)
