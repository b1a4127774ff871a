"""`check`: tests of the errors' constant variance, independence and normality, and of the model's form."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmlr.diagnostics.durbin_watson import DurbinWatson, Run
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.within import within_products
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import products


class _Sums(NamedTuple):
    """Over some observations. U is the whitened design, and e the weighted residual over sigma."""

    variance: Floats  # the cross-product of 1, U without its weights, and e²
    form: Floats  # that of U, the fitted value squared and cubed, and e
    powers: Floats  # the sums of e to the powers 0 to 4
    run: Run | None  # None where the rows come in any order


def _cross_product(variables: list[Floats], copies: Floats | None) -> Floats:
    stack = np.vstack(variables)
    if copies is not None:
        stack *= np.sqrt(copies)
    return products(stack)


def _total(values: Floats, copies: Floats | None) -> float:
    if copies is not None:
        values = values * copies
    return float(values.sum())


class _Pass:
    """The one pass that all the tests share."""

    def __init__(self, model: Model, ordered: bool) -> None:
        factor = model.factor
        self._model = model
        self._ordered = ordered
        self._sigma = model.sigma
        self.durbin_watson = DurbinWatson(model.statistics.n_observations, factor.rank)
        # Centring keeps the powers apart, and changes nothing where the model spans 1 and the fitted value.
        self._centre = 0.0
        if model.formula.has_constant and not model.formula.offsets:
            self._centre = model.sample.cross.means()[factor.coding.columns[-1]]
        self._spread = math.sqrt(model.statistics.total / factor.cross.total_weight)

    def _scaled_fitted(self, used: UsedRows) -> Floats:
        return (used.fitted - self._centre) / self._spread

    def _powers_of_fitted(self, used: UsedRows) -> Floats:
        return self._scaled_fitted(used) ** np.array([[2], [3]])

    def _of_slice(self, used: UsedRows) -> _Sums:
        whitened = used["whitened"]
        root_weights = used.root_weights
        e = used.weighted_residuals / self._sigma
        e2 = e * e
        fitted = self._scaled_fitted(used)
        weighted_square = root_weights * fitted * fitted

        # Each stack is freed before the next is made. Held together, they make this pass three times as slow.
        variance = _cross_product([np.ones_like(e), self._columns(used), e2], used.copies)
        form = _cross_product([whitened, weighted_square, weighted_square * fitted, e], used.copies)
        powers = [_total(power, used.copies) for power in (np.ones_like(e), e, e2, e2 * e, e2 * e2)]
        run = self.durbin_watson.run(whitened, e, used.copies) if self._ordered else None
        return _Sums(variance, form, np.array(powers), run)

    def _columns(self, used: UsedRows) -> Floats:
        """The model's own, mixed, with no weights and no effects taken out."""
        if not self._model.formula.absorbed:
            return used["whitened"] / used.root_weights
        factor = self._model.factor
        means = factor.inverse_root() @ self._model.sample.cross.means()[factor.coding.columns[:-1]]
        return used["with effects"] / used.root_weights - means[:, None]

    def _joined(self, a: _Sums, b: _Sums) -> _Sums:
        run = None
        if a.run is not None and b.run is not None:
            run = self.durbin_watson.joined(a.run, b.run)
        return _Sums(a.variance + b.variance, a.form + b.form, a.powers + b.powers, run)

    def sums(self) -> _Sums:
        model = self._model
        forms = {"whitened": model.factor.inverse_root()}
        if model.formula.absorbed:
            forms["with effects"] = forms["whitened"]
        wanted = Wanted(linear=forms, fitted=True, with_effects=("with effects",))
        sums = functools.reduce(self._joined, model.own_rows(wanted, ordered=self._ordered).map(self._of_slice))
        if model.formula.absorbed:  # U and e are free of the effects already, and so are products with them
            sums.form[-3:-1, -3:-1] = within_products(model, Wanted(fitted=True), self._powers_of_fitted, 2)
        return sums


class _Gain(NamedTuple):
    df: int
    explained: float
    rss: float


def _gain(cross_product: Floats, n_given: int, tolerance: float) -> _Gain:
    """Regress the last variable on the others, to find what they add to the first `n_given`."""
    left = cross_product.copy()
    df = 0
    explained = 0.0
    for k in range(len(left) - 1):
        pivot = left[k, k]
        if not pivot > tolerance * cross_product[k, k]:
            continue
        if k >= n_given:
            df += 1
            explained += left[k, -1] ** 2 / pivot
        later = left[k, k + 1 :]
        left[k + 1 :, k + 1 :] -= np.outer(later, later / pivot)
    return _Gain(df, explained, left[-1, -1])


def _breusch_pagan(sums: _Sums, n: int) -> tuple[float, float]:
    df, explained, rss = _gain(sums.variance, n_given=1, tolerance=1e-11)
    if df == 0:
        return math.nan, math.nan
    statistic = n * explained / (explained + rss)
    return statistic, special.chdtrc(df, statistic)


def _jarque_bera(sums: _Sums, n: int) -> tuple[float, float]:
    _, mean, second, third, fourth = sums.powers / n
    variance = second - mean**2
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    statistic = n * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return statistic, special.chdtrc(2, statistic)


def _reset(sums: _Sums, model: Model) -> tuple[float, float]:
    df, explained, rss = _gain(sums.form, n_given=model.factor.rank, tolerance=1e-12)
    df_resid = model.df_resid - df
    return statistics.f_test(explained, df, statistics.mean_square(rss, df_resid), df_resid)


def check(fit: Fit) -> Table:
    """Test the model's assumptions. A weighted fit is judged by its weighted residuals.

    Args:
        fit: The model, whose rows are read again.

    Returns:
        `test statistic p` for Breusch-Pagan (studentized), Durbin-Watson, Jarque-Bera and RESET. Durbin-Watson
        takes the rows in their order. If they come back in another, it is NaN, and the table's `notes` say so.
        With absorbed effects it has no p-value, and Breusch-Pagan's variance depends on the terms alone.

    Raises:
        DataError: If the fit is perfect.
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> table = fm.check(fm.lm("claim_cost ~ power", "examples/motor.csv"))
        >>> table["test"][table["p"] < 0.001].tolist()
        ['Breusch-Pagan', 'Jarque-Bera', 'RESET']
    """
    model = model_of(fit, "check", takes_effects=True)
    if model.is_perfect:
        raise DataError("The fit is perfect, so there are no errors to check.")
    notes = []
    tests = _Pass(model, ordered=True)
    try:
        sums = tests.sums()
    except RowsUnavailableError as error:
        sums = _Pass(model, ordered=False).sums()  # this raises too, unless only the order has changed
        notes.append(f"Durbin-Watson is missing, because it needs the rows in their order. {error}")

    n = model.statistics.n_observations
    with np.errstate(all="ignore"):
        serial = (math.nan, math.nan)
        if sums.run is not None:
            serial = tests.durbin_watson.test(sums.run, sum_of_squares=sums.powers[2])
        if model.formula.absorbed:
            serial = (serial[0], math.nan)
            notes.append("Durbin-Watson has no p-value, since absorbed effects themselves correlate the residuals.")
        results = {
            "Breusch-Pagan": _breusch_pagan(sums, n),
            "Durbin-Watson": serial,
            "Jarque-Bera": _jarque_bera(sums, n),
            "RESET": _reset(sums, model),
        }
    if math.isnan(results["RESET"][0]):
        notes.append("RESET is missing, because a curve in the fitted values can add nothing to this model.")
    statistic, p = np.array(list(results.values()), float).T
    return Table({"test": tuple(results), "statistic": statistic, "p": p}, notes)
