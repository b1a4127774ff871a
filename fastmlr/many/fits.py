"""The result of `lm_many`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.columns import as_label
from fastmlr.errors import DataError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Floats, Ints

OK = "ok"


class Solved(NamedTuple):
    """The numbers of some models that have the same coefficients."""

    models: Ints  # their places in the result
    names: tuple[str, ...]
    coefficients: Floats  # (models, names)
    variances: Floats  # over sigma²
    nobs: Ints
    rank: Ints
    rss: Floats
    explained: Floats  # NaN where there is nothing to explain
    least_rss: Floats
    floor: Floats  # the RSS that rounding alone could leave
    log_weights: Floats


class Fits(Mapping[Any, Fit]):
    """A model for each group and response, in the order of their keys.

    A key is a group's value, or a tuple of them. With `cbind`, the response's name comes last, or alone.
    """

    def __init__(
        self,
        key_columns: dict[str, list[Any]],
        solved: Sequence[Solved],
        failures: dict[int, str],
        build: Callable[[int], Fit],
        intercept: bool,
        threads: int | None,
    ) -> None:
        self._key_columns, self._solved, self._failures = key_columns, solved, failures
        self._build, self._intercept, self._threads = build, intercept, threads

    @cached_property
    def _places(self) -> dict[Any, int]:
        columns = list(self._key_columns.values())
        return {key: k for k, key in enumerate(columns[0] if len(columns) == 1 else zip(*columns, strict=True))}

    def __len__(self) -> int:
        return len(next(iter(self._key_columns.values())))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._places)

    def _normal(self, key: Any) -> Any:
        parts = tuple(map(as_label, key if isinstance(key, tuple) else (key,)))
        return parts[0] if len(parts) == 1 else parts

    def __contains__(self, key: object) -> bool:
        return self._normal(key) in self._places

    def __getitem__(self, key: Any) -> Fit:
        if (place := self._places.get(self._normal(key))) is None:
            raise KeyError(f"{key!r} is not among the keys, which are of {', '.join(self._key_columns)}")
        if place in self._failures:
            raise DataError(f"The model for {key!r} could not be fitted. {self._failures[place]}")
        return self._build(place)

    def __repr__(self) -> str:
        return repr(self.glance())

    def _repr_html_(self) -> str:
        return self.glance()._repr_html_()

    @property
    def status(self) -> dict[Any, str]:
        """For each key, "ok", or why it has no model."""
        return {key: self._failures.get(place, OK) for key, place in self._places.items()}

    def _table(self, models: Ints, columns: dict[str, Any]) -> Table:
        keys = Table(self._key_columns)
        return Table({f"{name}_" if name in columns else name: keys[name][models] for name in keys} | columns)

    def tidy(self, level: float = 0.95) -> Table:
        """The keys, and `name estimate se t p lower upper` for each coefficient of each model that was fitted."""
        statistics.t_multiplier(level, 1)
        counts = np.zeros(len(self), np.int64)
        for block in self._solved:
            counts[block.models] = len(block.names)
        starts, names = counts.cumsum() - counts, np.empty(counts.sum(), object)
        numbers = np.empty((len(statistics.TIDY_COLUMNS), len(names)))

        def fill(block: Solved) -> None:
            df, places = block.nobs - block.rank, starts[block.models, None] + np.arange(len(block.names))
            se = np.sqrt(block.variances * statistics.mean_square(block.rss, df)[:, None])
            noise = np.where(block.rss == 0, block.floor, 0.0)[:, None] * block.variances
            distinct, which = np.unique(df, return_inverse=True)
            multiplier = np.array([statistics.t_multiplier(level, each) for each in distinct.tolist()])[which, None]
            for row, values in zip(
                numbers, statistics.tidy(block.coefficients, se, df[:, None], multiplier, noise).values(), strict=True
            ):
                row[places] = values
            names[places] = np.array(block.names, object)

        list(ordered_map(fill, self._solved, self._threads if len(names) > 5000 else 1))
        columns = {"name": names} | dict(zip(statistics.TIDY_COLUMNS, numbers, strict=True))
        return self._table(np.repeat(np.arange(len(self)), counts), columns)

    def glance(self) -> Table:
        """The keys, and `nobs rank df_resid rss sigma r2 adj_r2 f_statistic f_pvalue aic bic status`."""
        nobs, rank = np.zeros((2, len(self)), np.int64)
        rss, explained, least, logs = np.full((4, len(self)), np.nan)
        for block in self._solved:
            nobs[block.models], rank[block.models], rss[block.models] = block.nobs, block.rank, block.rss
            explained[block.models], least[block.models], logs[block.models] = (
                block.explained,
                block.least_rss,
                block.log_weights,
            )
        df, n, total = nobs - rank, np.maximum(nobs, 1), explained + rss
        variance = statistics.mean_square(rss, df)
        f, p = statistics.f_test(explained, rank - self._intercept, variance, df)
        deviance = np.where(df > 0, -2 * statistics.log_likelihood(np.maximum(rss, least), n, logs), np.nan)
        columns = {
            "nobs": nobs,
            "rank": rank,
            "df_resid": df,
            "rss": rss,
            "sigma": np.sqrt(variance),
            "r2": explained / total,
        }
        columns |= {"adj_r2": 1 - variance * (nobs - self._intercept) / total, "f_statistic": f, "f_pvalue": p}
        columns |= {name: deviance + statistics.penalty(name, rank, n) for name in ("aic", "bic")}
        return self._table(
            np.arange(len(self)), columns | {"status": [self._failures.get(k, OK) for k in range(len(self))]}
        )
