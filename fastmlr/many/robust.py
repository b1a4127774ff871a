"""Robust errors for every group, from one pass over the rows."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.design.rules import RowRules
from fastmlr.errors import FastmlrError
from fastmlr.many.collection import Collection
from fastmlr.many.keys import ByColumns, KnownValues, key_parts, renamed
from fastmlr.many.models import GroupModels
from fastmlr.many.sandwiches import Sandwiches, diagonal_places, zero_triangles
from fastmlr.model.clusters import Way, ways_of
from fastmlr.model.isolated import full_leverage_of
from fastmlr.model.limits import require_room_for
from fastmlr.model.sandwich import LEVERAGE_POWERS, Choice, lags_for
from fastmlr.solve.group_coding import Flags
from fastmlr.solve.group_cross import running_starts
from fastmlr.solve.group_rows import NO_GROUP
from fastmlr.solve.own_group_rows import OwnSlice
from fastmlr_kernels.group_scores import Triangles, Windows, add_moving_sums, add_outer_products
from fastmlr_kernels.jit import Floats, Ints

_CLUSTER_BITS = 32  # of a number that stands for a group and a cluster together


class _Clusters(NamedTuple):
    codes: Ints  # of each row
    keys: Sequence[Any]  # a value, or a tuple of those of several columns
    source: int  # its number


class _Scores(NamedTuple):
    """Some rows, whose scores are rows * errors."""

    first_position: int
    groups: Ints
    rows: Floats  # whitened, without their weights
    errors: Floats  # weight x residual, over any power of 1 - leverage
    copies: Floats
    isolated: Ints  # the rows of leverage 1, whose errors are 0
    isolated_weights: Floats
    clusters: _Clusters | None


def _scores_of(models: GroupModels, choice: Choice, way: Way, full_leverage: Floats, own: OwnSlice) -> _Scores:
    groups = own.rows.groups
    whitened = models.scorer.whitened(own.rows)
    weights = np.ones(len(groups)) if own.weights is None else own.weights
    leverage = weights * whitened.leverage
    errors = weights * own.residuals
    if choice.kind is not None:
        errors /= (1 - leverage) ** LEVERAGE_POWERS[choice.kind]
    isolated = np.flatnonzero((leverage > full_leverage[groups]) & (groups != NO_GROUP))
    errors[isolated] = 0
    copies = np.ones(len(groups)) if own.copies is None else own.copies
    clusters = None
    if way:
        kinds: dict[str, Kind] = dict.fromkeys(way, "text")
        assignment = ByColumns(way, {}, frozenset(), RowRules(), kinds).assign(
            own.part.batch, own.part.start, own.part.stop
        )
        clusters = _Clusters(assignment.codes, assignment.keys, own.part.source)
    return _Scores(
        own.part.positions.start, groups, whitened.rows, errors, copies, isolated, weights[isolated], clusters
    )


class _Meat:
    """Sums the scores of every group."""

    def __init__(self, models: GroupModels) -> None:
        self._ranks = models.solution.found.rank
        self._n = models.statistics.n_observations
        self._is_fitted = models.solution.is_fitted
        self.meat = zero_triangles(self._ranks)
        self.unseen = zero_triangles(self._ranks)
        self.n_isolated = np.zeros(len(self._ranks), np.int64)
        self.df = self._n - self._ranks
        self.lags = np.zeros(len(self._ranks), np.int64)
        self.refusals: dict[int, str] = {}
        reason = "Robust errors need at least one coefficient, and more rows than coefficients."
        self._refuse((self.df == 0) | (self._ranks == 0), reason)

    def _refuse(self, is_refused: Flags, reason: str) -> None:
        self.refusals = dict.fromkeys(np.flatnonzero(is_refused & self._is_fitted).tolist(), reason) | self.refusals

    def noting_isolated(self, slices: Iterable[_Scores]) -> Iterator[_Scores]:
        for scores in slices:
            groups = scores.groups[scores.isolated]
            if len(groups):
                np.add.at(self.n_isolated, groups, 1)
                add_outer_products(self.unseen, groups, scores.rows[scores.isolated], scores.isolated_weights)
            yield scores

    def scale(self, factors: Floats) -> None:
        self.meat.entries[diagonal_places(self.meat)] *= np.repeat(factors, self._ranks)

    def add_independent(self, slices: Iterable[_Scores], kind: str) -> None:
        for scores in slices:
            add_outer_products(self.meat, scores.groups, scores.rows, scores.copies * scores.errors**2)
        if kind == "HC1":
            self.scale(self._n / np.maximum(self.df, 1))

    def add_autocorrelated(self, slices: Iterable[_Scores], lags: Ints) -> None:
        """With Bartlett's weights, which give the cross-product of moving sums of lags + 1 scores, over lags + 1."""
        self._refuse(lags >= self._n, "lags must be fewer than the group's rows.")
        self.lags = np.where(lags < self._n, lags, 0)
        starts = running_starts((self.lags + 2) * self._ranks)
        require_room_for(starts[-1], f"{self.lags.max():,} lags in {len(lags):,} groups", "Use fewer lags.")
        windows = Windows(np.zeros(starts[-1]), starts, self.lags + 1, np.zeros(len(lags), np.int64))
        for scores in slices:
            add_moving_sums(self.meat, windows, scores.groups, scores.rows, scores.errors, scores.copies)
        nothing = np.zeros((len(lags), self._ranks.max()))  # for the windows that run off the end
        add_moving_sums(
            self.meat, windows, np.arange(len(lags)), nothing, np.zeros(len(lags)), self.lags.astype(np.float64)
        )
        self.scale(1 / (self.lags + 1))

    def add_clustered(self, slices: Iterable[_Scores], way: Way) -> None:
        name = ":".join(way)
        totals = _ClusterTotals(self._ranks, len(way))
        for scores in slices:
            for group, position in totals.add(scores):
                reason = f"The cluster {name!r} is missing in row {position} (counting from 0), which the fit uses."
                self.refusals.setdefault(group, reason)
        n_clusters = totals.add_to(self.meat)
        self._refuse(n_clusters < 2, f"Clustered errors need at least two clusters, but {name!r} has one.")
        self.scale(n_clusters / np.maximum(n_clusters - 1, 1) * (self._n - 1) / np.maximum(self.df, 1))
        self.df = np.maximum(n_clusters - 1, 0)


class _ClusterTotals:
    """The total of the scores in each cluster of each group."""

    def __init__(self, ranks: Ints, n_columns: int) -> None:
        self._ranks = ranks
        self._n_columns = n_columns
        self._numbers: dict[Hashable, int] = {}
        self._of_earlier_sources = KnownValues([])
        self._source = 0
        self._pairs: list[Ints] = []
        self._totals: list[Floats] = []

    def _numbered(self, clusters: _Clusters) -> Ints:
        """After `add_rows`, one cluster may be 2 in a frame and "2" in a file."""
        if clusters.source != self._source:
            self._source = clusters.source
            self._of_earlier_sources = KnownValues(key_parts(list(self._numbers), self._n_columns))
        keys = clusters.keys
        if self._source:
            keys = renamed(keys, self._of_earlier_sources.renaming(keys))
        numbers = []
        for key in keys:
            has_gap = key is None if self._n_columns == 1 else None in key
            numbers.append(-1 if has_gap else self._numbers.setdefault(key, len(self._numbers)))
        return np.array(numbers, np.int64)[clusters.codes]

    def add(self, scores: _Scores) -> Iterable[tuple[int, int]]:
        """Returns each group that has a row without a cluster, with the position of the first."""
        assert scores.clusters is not None
        clusters = self._numbered(scores.clusters)
        is_used = scores.groups != NO_GROUP
        kept = np.flatnonzero(is_used & (clusters >= 0))
        groups = scores.groups[kept]
        is_result = np.arange(scores.rows.shape[1]) < self._ranks[groups, None]
        self._pairs.append((groups << _CLUSTER_BITS) + clusters[kept])
        self._totals.append(np.where(is_result, scores.rows[kept], 0.0) * (scores.errors * scores.copies)[kept, None])
        if sum(map(len, self._pairs[1:])) >= len(self._pairs[0]):
            self._combine()
        gaps = np.flatnonzero(is_used & (clusters < 0))
        faulty, firsts = np.unique(scores.groups[gaps], return_index=True)
        return zip(faulty.tolist(), (scores.first_position + gaps[firsts]).tolist(), strict=True)

    def _combine(self) -> None:
        pairs, numbers = np.unique(np.concatenate(self._pairs), return_inverse=True)
        parts = np.concatenate(self._totals)
        totals = np.zeros((len(pairs), parts.shape[1]))
        for k, column in enumerate(parts.T):
            totals[:, k] = np.bincount(numbers, column, len(pairs))
        self._pairs = [pairs]
        self._totals = [totals]

    def add_to(self, meat: Triangles) -> Ints:
        """Add each total's outer product. Returns each group's number of clusters."""
        self._combine()
        groups = self._pairs[0] >> _CLUSTER_BITS
        add_outer_products(meat, groups, self._totals[0], np.ones(len(groups)))
        return np.bincount(groups, minlength=len(self._ranks))


def _made_robust(collection: Collection, models: GroupModels, choice: Choice, way: Way) -> GroupModels:
    if models.robust is not None:
        models = replace(models, robust=None)
    solution = models.solution
    full_leverage = full_leverage_of(solution.whitening.pivot_error, solution.whitening.cancellation)
    rows = collection.own_rows(models, ordered=choice.lags is not None, also=way, n_kept=solution.most_coefficients + 4)
    sums = _Meat(models)
    slices = sums.noting_isolated(rows.map(functools.partial(_scores_of, models, choice, way, full_leverage)))
    if way:
        sums.add_clustered(slices, way)
    elif choice.lags is not None:
        sizes, numbers = np.unique(models.statistics.n_observations, return_inverse=True)
        lags = [min(lags_for(choice.lags, max(n, 1)), n) for n in sizes.tolist()]
        sums.add_autocorrelated(slices, np.array(lags)[numbers])
    else:
        sums.add_independent(slices, str(choice.kind))
    sums.scale(np.where(solution.found.rss > 0, 1.0, 0.0))
    robust = Sandwiches(choice, sums.meat, sums.unseen, sums.n_isolated, sums.df, sums.lags, sums.refusals)
    return models.with_robust(robust)


def with_robust_errors(collection: Collection, choice: Choice) -> Collection:
    """This reads the rows again, once for each response."""
    collection.all_rows.require_readable()
    ways = [()] if choice.cluster is None else ways_of(choice.cluster, collection.all_rows.sources[0].names)
    if len(ways) > 1:
        raise FastmlrError("Multi-way clusters are not for Fits. Cluster in one way, or make fits[key] robust.")
    return collection.with_models(_made_robust(collection, models, choice, ways[0]) for models in collection.models)
