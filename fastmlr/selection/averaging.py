"""The weighted average of several models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlr.model import statistics
from fastmlr.model.fit import Fit
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


class Average:
    """Models averaged by their weights, from `Selection.average`. An absent or aliased coefficient counts as 0.

    Attributes:
        fits: The models.
        weights: Theirs, which sum to 1.

    Example:
        >>> import fastmlr as fm
        >>> scope = fm.lm("log(claim_cost) ~ driver_age + power + colour", "examples/motor.csv")
        >>> average = fm.best_subsets(scope, criterion="aic", within=10).average()
        >>> len(average.fits)
        2
    """

    def __init__(self, fits: Sequence[Fit], weights: Floats, scope_names: Sequence[str]) -> None:
        self.fits = tuple(fits)
        self.weights = weights
        self._scope_names = scope_names

    def _names(self) -> list[str]:
        """The coefficients that some model has, in the scope's order."""
        used = dict.fromkeys(name for fit in self.fits for name in fit.coef)
        return [name for name in dict.fromkeys([*self._scope_names, *used]) if name in used]

    def tidy(self, level: float = 0.95) -> Table:
        """Give the averaged coefficients, with errors that include the spread between the models.

        Args:
            level: The confidence of the intervals.

        Returns:
            `name estimate se t p lower upper`. se² is the weighted mean of each model's se² plus its squared
            distance from the average. Tests and intervals use the normal distribution.

        Raises:
            FastmlrError: If `level` is not between 0 and 1.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power", "examples/motor.csv")
            >>> fm.best_subsets(scope, criterion="aic", within=4).average().tidy()["name"].tolist()
            ['Intercept', 'driver_age', 'power']
        """
        multiplier = statistics.t_multiplier(level, math.inf)
        names = self._names()
        places = {name: place for place, name in enumerate(names)}
        estimates = np.zeros((len(self.fits), len(names)))
        errors = np.zeros_like(estimates)
        for row, fit in enumerate(self.fits):
            own = [places[name] for name in fit.coef]
            estimates[row, own] = np.nan_to_num(list(fit.coef.values()))
            errors[row, own] = np.nan_to_num(list(fit.se.values()))

        estimate = self.weights @ estimates
        se = np.sqrt(self.weights @ (errors**2 + (estimates - estimate) ** 2))
        return Table({"name": names, **statistics.tidy(estimate, se, math.inf, multiplier, noise=0.0)})

    def predict(self, new: Any, *, unseen: str = "raise") -> Floats:
        """Give the weighted mean of the models' predictions.

        Args:
            new: Rows, as `Fit.predict` takes them. They are read once for each model.
            unseen: What to do with a level that was not fitted, as in `Fit.predict`.

        Returns:
            A value for each row; NaN where any of the models gives NaN.

        Raises:
            DataError: If a column is absent, or a level is unseen.

        Example:
            >>> import fastmlr as fm
            >>> scope = fm.lm("log(claim_cost) ~ driver_age + power", "examples/motor.csv")
            >>> average = fm.best_subsets(scope, criterion="aic", within=4).average()
            >>> average.predict({"driver_age": [40, 60], "power": [90, 90]}).shape
            (2,)
        """
        total = self.weights[0] * self.fits[0].predict(new, unseen=unseen)
        for weight, fit in zip(self.weights[1:], self.fits[1:], strict=True):
            total += weight * fit.predict(new, unseen=unseen)
        return total

    def __repr__(self) -> str:
        return f"The average of {len(self.fits):,} models\n\n{self.tidy()!r}"
