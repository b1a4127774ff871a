"""Robust covariances. They work on whitened rows u = A z, where A'A = inv(X'X), so no conditioning enters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import Label, encode
from fastmlr.errors import DataError
from fastmlr.solve.factor import Factor
from fastmlr.solve.per_row import Used, map_own_rows, own_forms
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import products, sum_by_code

KINDS = ("HC0", "HC1", "HC2", "HC3")
FULL_LEVERAGE = 1 - 1e-10


class Choice(NamedTuple):
    """One of these is given."""

    kind: str | None
    cluster: str | None
    lags: int | None


class Sandwich(NamedTuple):
    choice: Choice
    root: Floats  # B, where the coefficients' covariance is A'B'BA
    df: int
    n_isolated: int = 0  # rows of leverage 1

    def notes(self) -> Iterator[str]:
        kind, cluster, lags = self.choice
        method = kind or (f"Newey-West, {lags} lags" if cluster is None else f"{self.df + 1:,} clusters of {cluster}")
        yield f"Standard errors, tests and intervals are robust ({method})."
        if self.n_isolated:
            yield f"Rows of leverage 1 ({self.n_isolated:,}) show no error, so estimates resting on them look too sure."


def _scores(used: Used, times: Floats) -> Floats:
    whitened = used.values[2:]
    whitened *= times
    return whitened


def _independent(sample: Sample, factor: Factor, kind: str) -> tuple[Floats, int]:
    def meat(used: Used) -> tuple[Floats, int]:
        whitened, power = used.values[2:], {"HC2": 0.5, "HC3": 1}.get(kind, 0)
        leverage = np.einsum("ji,ji->i", whitened, whitened)
        is_isolated = leverage > FULL_LEVERAGE
        times = used.values[1] / (1 - leverage) ** power if power else used.values[1].copy()
        times[is_isolated] = 0
        return products(_scores(used, times)), int(is_isolated.sum())

    total, n_isolated = np.zeros((factor.rank, factor.rank)), 0
    for part, count in map_own_rows(sample, factor, own_forms(factor, [factor.inverse_root()]), meat):
        total, n_isolated = total + part, n_isolated + count
    return total, n_isolated


def _clustered(sample: Sample, factor: Factor, name: str) -> tuple[Floats, int]:
    """The meat, and the number of clusters."""

    def sums(used: Used) -> tuple[list[Label], Floats, int]:
        feed, start, stop = used.rows
        encoded = encode(feed.batch.column(name)[start:stop])
        codes = encoded.whole_codes(-1)[used.offsets]
        if (gaps := np.flatnonzero(codes < 0)).size:
            return [], np.empty((0, factor.rank)), int(used.positions[gaps[0]])
        by_code, labels = np.zeros((len(encoded.levels), factor.rank)), list(encoded.levels)
        sum_by_code(_scores(used, used.values[1]), codes, by_code)
        present = np.flatnonzero(np.bincount(codes))
        return labels if len(present) == len(labels) else [labels[k] for k in present], by_code[present], -1

    for source in sample.rows.sources:
        source.scan((name,), frozenset([name]))
    numbers, totals = dict[Label, int](), np.zeros((0, factor.rank))
    for labels, part, gap in map_own_rows(sample, factor, own_forms(factor, [factor.inverse_root()]), sums, (name,)):
        if gap >= 0:
            raise DataError(f"The cluster {name!r} is missing in row {gap} (counting from 0), which the fit uses.")
        places = [numbers.setdefault(label, len(numbers)) for label in labels]
        if len(numbers) > len(totals):
            totals = np.concatenate([totals, np.zeros((len(numbers), factor.rank))])
        totals[places] += part
    if len(numbers) < 2:
        raise DataError(f"Clustered errors need at least two clusters, but {name!r} has one.")
    return totals.T @ totals, len(numbers)


def _autocorrelated(sample: Sample, factor: Factor, lags: int) -> Floats:
    """Bartlett's weights give the cross-product of moving sums of lags + 1 scores, over lags + 1."""
    total, earlier = np.zeros((factor.rank, factor.rank)), np.zeros((factor.rank, lags + 1))
    parts = map_own_rows(
        sample, factor, own_forms(factor, [factor.inverse_root()]), lambda used: _scores(used, used.values[1])
    )
    for scores in itertools.chain(parts, [np.zeros((factor.rank, lags))]):
        joined = np.concatenate([earlier, scores], axis=1)
        running = joined.cumsum(axis=1)
        total, earlier = total + products(running[:, lags + 1 :] - running[:, : -lags - 1]), joined[:, -lags - 1 :]
    return total / (lags + 1)


def sandwich(sample: Sample, factor: Factor, choice: Choice) -> Sandwich:
    sample.rows.require_readable()
    n, n_isolated = sample.cross.n_used, 0
    if (df := n - factor.rank) == 0 or factor.rank == 0:
        raise DataError("Robust errors need at least one coefficient, and more rows than coefficients.")
    if choice.cluster is not None:
        meat, count = _clustered(sample, factor, choice.cluster)
        meat, df = meat * count / (count - 1) * (n - 1) / df, count - 1
    elif choice.lags is not None:
        if choice.lags >= n:
            raise DataError(f"lags must be fewer than the {n:,} rows.")
        meat = _autocorrelated(sample, factor, choice.lags)
    else:
        meat, n_isolated = _independent(sample, factor, str(choice.kind))
        meat *= n / df if choice.kind == "HC1" else 1
    scale = np.sqrt(meat.diagonal()) + 1e-300
    sizes, directions = np.linalg.eigh(meat / scale / scale[:, None])
    root = (directions * np.sqrt(np.where(sizes > 1e-15 * sizes[-1], sizes, 0.0))).T * scale
    return Sandwich(choice, root * (factor.rss > 0), df, n_isolated)
