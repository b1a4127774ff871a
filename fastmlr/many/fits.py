"""The result of `lm_many`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmlr.errors import DataError, require_probability
from fastmlr.many.keys import Keys
from fastmlr.many.solved import Models, Solved
from fastmlr.model import statistics
from fastmlr.model.fit import Fit
from fastmlr.model.statistics import Statistics
from fastmlr.table import MOST_ROWS_SHOWN, Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Floats, Ints

OK = "ok"
_FITS_KEPT = 64
_WORTH_THREADS = 5000  # coefficients


class NotFittedError(DataError, KeyError):
    """The key is that of a group, but not of the mapping: its model could not be fitted."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class Fits(Mapping[Any, Fit]):
    """A mapping from keys to the models that could be fitted, in the order of the keys. It comes from `lm_many`.

    A key is a group's value, or a tuple of them. With `cbind`, the response's name comes last, or alone.
    It pickles without its rows.

    Example:
        >>> import fastmlr as fm
        >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
        >>> list(fits), fits["Third party"].terms
        (['Comprehensive', 'Fire and theft', 'Third party'], ('power',))
    """

    def __init__(self, keys: Keys, models: Models, has_several_responses: bool, threads: int | None) -> None:
        self._keys = keys
        self._models = models
        self._has_several_responses = has_several_responses
        self._threads = threads
        self._recent: dict[int, Fit] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recent": {}}

    def __len__(self) -> int:
        return len(self._keys) - len(self._models.failures)

    def __iter__(self) -> Iterator[Any]:
        failures = self._models.failures
        return (key for key, number in self._keys.places.items() if number not in failures)

    def __contains__(self, key: object) -> bool:
        number = self._keys.find(key)
        return number is not None and number not in self._models.failures

    def __getitem__(self, key: Any) -> Fit:
        number = self._keys.find(key)
        if number is None:
            raise KeyError(f"{key!r} is not among the keys, which are of {list(self._keys.columns)}")
        if number in self._models.failures:
            raise NotFittedError(f"The model for {key!r} could not be fitted. {self._models.failures[number]}")
        fit = self._recent.get(number)
        if fit is None:
            fit = Fit(self._models.model(number))
            kept = list(self._recent.items())[1 - _FITS_KEPT :]
            self._recent = dict([*kept, (number, fit)])  # a new dict, since another thread may be reading this one
        return fit

    def __eq__(self, other: object) -> bool:
        return self is other  # as for a Fit

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return repr(self.glance())

    def _repr_html_(self) -> str:
        return self.glance().to_html(MOST_ROWS_SHOWN)

    @property
    def status(self) -> dict[Any, str]:
        """For each key, fitted or not: "ok", or why it has no model."""
        return {key: self._models.failures.get(number, OK) for key, number in self._keys.places.items()}

    @property
    def failed(self) -> dict[Any, str]:
        """The keys that have no model, each with the reason."""
        return {key: reason for key, reason in self.status.items() if reason != OK}

    def _table(self, models: Ints, columns: dict[str, Any]) -> Table:
        keys = self._keys.table_columns(models)
        return Table({f"{name}_" if name in columns else name: values for name, values in keys.items()} | columns)

    def tidy(self, level: float = 0.95) -> Table:
        """Each coefficient of each model that was fitted.

        Args:
            level: That of the intervals.

        Returns:
            The key's columns, then `name estimate se t p lower upper estimable`.

        Raises:
            FastmlrError: The level is not between 0 and 1.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.tidy()["name"].tolist()
            ['Intercept', 'power', 'Intercept', 'power', 'Intercept', 'power']
        """
        require_probability("level", level)
        counts = np.zeros(len(self._keys), np.int64)
        for block in self._models.solved:
            counts[block.models] = len(block.names)
        starts = counts.cumsum() - counts
        n_lines = int(counts.sum())
        columns: dict[str, Any] = {"name": np.empty(n_lines, object)}
        columns |= {name: np.empty(n_lines) for name in statistics.TIDY_COLUMNS}
        columns["estimable"] = np.empty(n_lines, bool)

        def fill(block: Solved) -> None:
            lines = starts[block.models, None] + np.arange(len(block.names))
            for name, values in _tidy_block(block, level).items():
                columns[name][lines] = values

        list(ordered_map(fill, self._models.solved, self._threads if n_lines > _WORTH_THREADS else 1))
        return self._table(np.repeat(np.arange(len(counts)), counts), columns)

    def _statistics(self) -> Statistics:
        """Of every key. One that has no model has no observations."""
        count = len(self._keys)
        sums = {name: np.full(count, np.nan) for name in ("rss", "explained", "least_rss", "log_weights")}
        sums |= {name: np.zeros(count, np.int64) for name in ("n_observations", "rank")}
        intercept = False
        for block in self._models.solved:
            intercept = block.statistics.intercept
            for name, values in sums.items():
                values[block.models] = getattr(block.statistics, name)
        return Statistics(intercept=intercept, **sums)

    def glance(self) -> Table:
        """A row for each key, fitted or not.

        Returns:
            The key's columns, then `nobs rank df_resid rss sigma r2 adj_r2 f_statistic f_pvalue aic bic status`.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.glance()["status"].tolist()
            ['ok', 'ok', 'ok']
        """
        each = self._statistics()
        overall = each.overall_test
        numbers = range(len(self._keys))
        columns = {
            "nobs": each.n_observations,
            "rank": each.rank,
            "df_resid": each.df_resid,
            "rss": each.rss,
            "sigma": each.sigma,
            "r2": each.r2,
            "adj_r2": each.adj_r2,
            "f_statistic": overall.f,
            "f_pvalue": overall.p,
            "aic": each.aic,
            "bic": each.bic,
            "status": [self._models.failures.get(number, OK) for number in numbers],
        }
        return self._table(np.arange(len(numbers)), columns)

    def _of_each_row(self, as_fitted: bool) -> Floats:
        results = self._models.of_each_row(as_fitted)
        return results.T if self._has_several_responses else results[0]

    def fitted(self) -> Floats:
        """Each row's fitted mean in its own group's model, from one pass for each response.

        Returns:
            A value for each row of the data, in its order, and with `cbind` a column for each response. It is NaN
            where the row was not used, or its group has no model.

        Raises:
            RowsUnavailableError: The rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover").fitted().shape
            (2000,)
        """
        return self._of_each_row(as_fitted=True)

    def residuals(self) -> Floats:
        """Each row's response less its fitted mean.

        Returns:
            An array like that of `fitted`.

        Raises:
            RowsUnavailableError: The rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm_many("cbind(claim_cost, mileage) ~ power", "examples/motor.csv", by="cover").residuals().shape
            (2000, 2)
        """
        return self._of_each_row(as_fitted=False)


def _tidy_block(block: Solved, level: float) -> dict[str, Any]:
    df = block.statistics.df_resid
    se = np.sqrt(block.variances * block.statistics.variance[:, None])
    noise = np.where(block.statistics.rss == 0, block.floor, 0.0)[:, None] * block.variances
    distinct, which = np.unique(df, return_inverse=True)  # the quantile is slow, and few groups differ in it
    multipliers = np.array([statistics.t_multiplier(level, each) for each in distinct.tolist()])
    columns = statistics.tidy(block.coefficients, se, df[:, None], multipliers[which, None], noise)
    return {"name": np.array(block.names, object), **columns, "estimable": block.is_identified}
