"""The part of a `Fit` that gives a value for each row, old or new."""

from __future__ import annotations

from typing import Any

from fastmlr.model import prediction, residuals
from fastmlr.model.estimates import Estimates
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


class RowValues(Estimates):
    """The part of a `Fit` that gives a value for each row."""

    def fitted(self, *, align: bool = False) -> Floats:
        """Give the fitted mean of each row used. This reads the rows again.

        Args:
            align: Give a value for every row of the source instead, with NaN where it was not used.

        Returns:
            An array in the source's order. A row with a frequency appears once.

        Raises:
            RowsUnavailableError: If the rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ mileage", "examples/motor.csv")
            >>> len(fit.fitted()), len(fit.fitted(align=True))
            (1977, 2000)
        """
        return residuals.fitted(self._model, bool(align))

    def residuals(self, *, align: bool = False) -> Floats:
        """Give the response less the fitted mean, for each row used. This reads the rows again.

        Args:
            align: Give a value for every row of the source instead, with NaN where it was not used.

        Returns:
            An array in the source's order, without weights. A row with a frequency appears once.

        Raises:
            RowsUnavailableError: If the rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").residuals()[:3].round(2).tolist()
            [-0.47, 1.32, -0.05]
        """
        return residuals.residuals(self._model, bool(align))

    def simulate(self, seed: Any = None) -> Floats:
        """Draw a new response for each observation: its fitted mean, plus normal noise of sd sigma / sqrt(w).

        Args:
            seed: Whatever `numpy.random.default_rng` takes.

        Returns:
            `nobs` values in the source's order. A row with a frequency has that many, one after another.

        Raises:
            RowsUnavailableError: If the rows are gone, have changed, or come back in another order.
            FastmlrError: If the frequencies are so large that this would take over 4 GB.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").simulate(seed=1).shape
            (2000,)
        """
        return residuals.simulate(self._model, seed)

    def predict(self, new: Any, *, scale: str | None = None, unseen: str = "raise") -> Floats:
        """Give the mean for each new row.

        Args:
            new: Any data that `lm` takes, with the model's columns; a matrix of them; a list of dicts; or a
                pandas Series, as one row or as the one column. In a dict, a single value stands for every row.
            scale: By default, that of the formula's response. "median" undoes its log or square root. "mean" also
                applies Duan's smearing, so that totals are right; for a log, its first use reads the fit's rows.
            unseen: A level that the fit has not seen is an error. With "null" it gives NaN, and with "other" it counts
                as the level Other, where `min_count` has made one.

        Returns:
            A value for every new row; NaN where an input is missing or the mean is not estimable.

        Raises:
            DataError: If a column is absent or of the wrong kind, or a level is unseen.
            FastmlrError: If `scale` cannot undo the response's transform, or needs rows that are gone.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv")
            >>> fit.predict({"power": [90, None], "region": ["Coast", "Hills"]}).round(2).tolist()
            [6.17, nan]
            >>> fit.predict({"power": [90, 120], "region": "Coast"}, scale="mean").round().tolist()
            [524.0, 637.0]
        """
        return prediction.predict(self._model, new, scale, unseen)

    def predict_interval(
        self,
        new: Any,
        *,
        kind: str = "prediction",
        level: float = 0.95,
        weights: Any = None,
        scale: str | None = None,
        unseen: str = "raise",
    ) -> Table:
        """Give the mean for each new row, with an interval.

        Args:
            new: As for `predict`.
            kind: "prediction" for one new observation, or "confidence" for its mean.
            level: The confidence of the intervals.
            weights: Those of the new observations: a number, an array, a column's name or an expression such as
                "1 / age". By default they are the fit's own column or expression, read from `new`.
            scale: As for `predict`. A prediction interval is the same for "median" and "mean".
            unseen: As for `predict`.

        Returns:
            `fit se lower upper outside`. `se` is always that of `fit`. It is NaN, with the interval, where robust
            errors cannot measure it. `outside` is true where some number is beyond its range in the fit.

        Raises:
            DataError: As for `predict`, or if the weights are absent, negative or of another length.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power", "examples/motor.csv", weights="exposure")
            >>> table = fit.predict_interval({"power": [90], "months": [6]}, weights="months / 12")
            >>> table["lower"].round(1).tolist(), table["upper"].round(1).tolist()
            ([5.1], [7.3])
        """
        return prediction.predict_interval(self._model, new, kind, level, weights, scale, unseen)
