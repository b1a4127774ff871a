"""Very many numeric columns, and what each would gain beside a model. Their cross-product is never made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr_kernels.jit import Floats, Ints

_BLOCK = 1 << 21  # numbers looked at together
_LEAST_OWN_SHARE = 1e-12  # a column with less of its own adds no rank
_CANCELLED = 1e-4  # a variation below this share of the raw squares has lost too many digits to the mean
_LEAST_SIZE = 1e-12  # a model's direction that is shorter than this, among columns of length 1, is only rounding
_LEAST_VARIATION = 1e-20  # a share of the raw squares; with less, a column's products are mostly its mean's rounding
_LEAST_SQUARES, _MOST_SQUARES = 1e-280, 1e280
_TINY = np.finfo(float).tiny


class WideColumns:
    """Columns in memory, read a block at a time.

    Args:
        read: Gives some consecutive columns as a matrix.

    Attributes:
        spoilers: Some columns that between them lack a value, or have an infinite one, wherever any column does.
    """

    def __init__(self, read: Callable[[slice], Any], n_rows: int, n_columns: int) -> None:
        self._read = read
        width = max(_BLOCK // max(n_rows, 1), 1)
        self._parts = [slice(start, min(start + width, n_columns)) for start in range(0, n_columns, width)]
        self._spoilt_starts: set[int] = set()
        self.n_columns = n_columns
        self.spoilers = self._find_spoilers(n_rows)

    def _find_spoilers(self, n_rows: int) -> Ints:
        by_row = np.full((2, n_rows), -1)
        for part, block in self.blocks():
            with np.errstate(all="ignore"):
                if np.isfinite(np.ones(n_rows) @ block).all():
                    continue
            self._spoilt_starts.add(part.start)
            for found, is_spoilt in zip(by_row, (np.isnan(block), np.isinf(block)), strict=True):
                is_new = (found < 0) & is_spoilt.any(axis=1)
                found[is_new] = part.start + is_spoilt[is_new].argmax(axis=1)
        return np.unique(by_row[by_row >= 0])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Once the spoilers are known, what is not finite reads as 0: no fit with them uses those rows."""
        for part in self._parts:
            block = np.asarray(self._read(part), np.float64)
            if part.start in self._spoilt_starts:
                block = np.where(np.isfinite(block), block, 0.0)
            yield part, block


class Rated(NamedTuple):
    """A model, by its columns' places in a matrix."""

    columns: Ints
    may_leave: NDArray[np.bool_]  # for each of those, whether a swap may take it out


def _of_length_one(columns: Floats) -> Floats:
    scaled = columns / np.maximum(np.abs(columns).max(axis=0, initial=0), _TINY)  # its squares cannot overflow
    return scaled / np.maximum(np.linalg.norm(scaled, axis=0), _TINY)


class _Beside(NamedTuple):
    """One model, by coordinates in an orthonormal basis that spans it, the constant and the response."""

    others: Floats  # orthonormal rows, for what the basis has and the model lacks
    residual: Floats
    directions: Floats  # for each column that may leave, what that has and the model's other columns lack
    losses: Floats  # the response along each of those

    @classmethod
    def of(cls, model: Rated, coordinates: Floats) -> _Beside:
        """The response's coordinates are the last."""
        response = coordinates[:, -1]
        basis, sizes, axes = np.linalg.svd(coordinates[:, model.columns])
        rank = np.count_nonzero(sizes > _LEAST_SIZE)
        others = basis[:, rank:].T
        duals = basis[:, :rank] / sizes[:rank] @ axes[:rank, model.may_leave]
        directions = _of_length_one(duals).T
        return cls(others, (others @ response) @ others, directions, directions @ response)

    def gains(self, products: Floats, beyond: Floats) -> Iterator[Floats]:
        """The fall in RSS from adding each column of a block; and then, if any may leave, from its best swap.

        Each column varies by 1, and has the squares `beyond` outside the basis.
        """
        lacking = self.others @ products
        own = beyond + np.einsum("ij,ij->j", lacking, lacking)
        along = self.residual @ products
        yield np.where(own > _LEAST_OWN_SHARE, along**2 / np.maximum(own, _LEAST_OWN_SHARE), 0.0)
        if len(self.directions) > 0:
            shared = self.directions @ products
            lost = self.losses[:, None]
            regained = (along + lost * shared) ** 2 / np.maximum(own + shared**2, _LEAST_OWN_SHARE)
            yield (regained - lost**2).max(axis=0)


def _best_places(gains: Floats, count: int) -> Ints:
    """Best first, and of those that tie the earliest."""
    count = min(count, len(gains))
    near = np.flatnonzero(gains >= np.partition(gains, -count)[-count])
    return near[np.argsort(-gains[near], kind="stable")[:count]]


class _Leaders:
    """The columns with the largest gains so far."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._gains = np.empty(0)
        self.columns = np.empty(0, np.int64)

    def offer(self, part: slice, gains: Floats) -> None:
        gains = np.append(self._gains, gains)
        best = _best_places(gains, self._count)
        self._gains = gains[best]
        self.columns = np.append(self.columns, np.arange(part.start, part.stop))[best]


class Rater:
    """Rates the columns beside models on one set of rows.

    Args:
        roots: Of each row's whole weight, which is 0 for one that is left out.

    Attributes:
        unrated: The columns whose size or mean is too extreme for that.
    """

    def __init__(self, columns: WideColumns, roots: Floats) -> None:
        self._columns = columns
        self._roots = roots / roots.max()
        self._constant = _of_length_one(self._roots)
        self._scales = np.zeros(columns.n_columns)  # that make each column vary by 1
        self.unrated: list[int] = []
        for part, block in columns.blocks():
            with np.errstate(all="ignore"):
                self._measure(part, block)

    def _centred(self, weighted: Floats) -> Floats:
        return weighted - np.outer(self._constant, self._constant @ weighted)

    def _measure(self, part: slice, block: Floats) -> None:
        if (self._roots == 1).all():  # this takes a third of the time
            raw = np.einsum("ij,ij->j", block, block)
        else:
            raw = np.einsum("i,ij,ij->j", self._roots**2, block, block)
        variation = raw - ((self._constant * self._roots) @ block) ** 2
        doubtful = np.flatnonzero(variation < _CANCELLED * raw)
        centred = self._centred(block[:, doubtful] * self._roots[:, None])
        variation[doubtful] = np.einsum("ij,ij->j", centred, centred)

        is_rated = (variation > _LEAST_VARIATION * raw) & (variation > _LEAST_SQUARES) & (raw < _MOST_SQUARES)
        self._scales[part] = np.where(is_rated, variation**-0.5, 0.0)
        others = np.flatnonzero(~is_rated)
        values = block[np.ix_(self._roots > 0, others)]
        varies = values.max(axis=0) > values.min(axis=0)
        constants = others[~varies & (values[0] != 0)]  # one of them can stand for an intercept
        self.unrated += (part.start + np.append(others[varies], constants[:1])).tolist()

    def best(self, weighted: Floats, models: Sequence[Rated], count: int) -> list[list[Ints]]:
        """For each model, the `count` best columns to add, best first; and then any best ones to swap in.

        `weighted` has the models' columns and then the response, times the roots.
        """
        weighted = _of_length_one(weighted)
        centred_basis = np.linalg.qr(np.column_stack([self._constant, weighted]))[0][:, 1:]
        basis = np.column_stack([self._constant, self._centred(centred_basis)])
        coordinates = basis.T @ weighted
        besides = [_Beside.of(model, coordinates) for model in models]
        on_raw_rows = basis.T * self._roots

        leaders: list[dict[int, _Leaders]] = [{} for _ in models]
        for part, block in self._columns.blocks():
            scales = self._scales[part]
            with np.errstate(all="ignore"):
                products = np.where(scales > 0, (on_raw_rows @ block) * scales, 0.0)
            beyond = np.maximum(1 - np.einsum("ij,ij->j", products[1:], products[1:]), 0.0)
            for beside, by_kind in zip(besides, leaders, strict=True):
                for kind, gains in enumerate(beside.gains(products, beyond)):
                    by_kind.setdefault(kind, _Leaders(count)).offer(part, gains)
        return [[each.columns for each in by_kind.values()] for by_kind in leaders]
