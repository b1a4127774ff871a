"""Sums of cross-products equal the cross-product of the rows together."""

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.model.fit import model_of
from fastmlr.solve.folds import Dealer, each_fold
from tests.support import close, mixed_data, take

FORMULA = "y ~ a + b * g + h"


@pytest.mark.parametrize("n_folds", [2, 3, 7])
def test_the_other_folds_add_up_to_the_other_rows(n_folds):
    data = mixed_data(n_folds, 150)
    sample = model_of(fm.lm(FORMULA, data, weights="w"), "this test").sample
    dealer = Dealer(150, n_folds, seed=1)
    fold_of_row = dealer.deal(0, 150, None).folds
    folds = list(each_fold(sample, dealer))
    assert len(folds) == n_folds
    for number, fold in enumerate(folds):
        others = np.flatnonzero(fold_of_row != number)
        expected = fm.lm(FORMULA, take(data, others), weights="w")
        assert (fold.training.cross.n_rows, fold.held_out.n_rows) == (len(others), 150 - len(others))
        close(fold.training.factor.coefficients, expected.coef, 1e-11)
        close(fold.training.factor.rss, expected.rss, 1e-11)
