"""Very many numeric columns, and what each would gain beside a model. Their cross-product is never made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlr_kernels.jit import Floats, Ints

_BLOCK = 1 << 21  # numbers looked at together
_LEAST_OWN_SHARE = 1e-12  # a column with less of its own adds no rank
_CANCELLED = 1e-4  # a variation below this share of the raw squares has lost too many digits to the mean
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


class _Beside(NamedTuple):
    """One model, by coordinates in an orthonormal basis that spans it and the response."""

    span: Floats  # orthonormal rows
    residual: Floats
    directions: Floats  # for each of its columns, what that has and the others lack, by coordinates in `span`
    losses: Floats  # the response along each of those

    @classmethod
    def of(cls, columns: Floats, response: Floats) -> _Beside:
        scaled = columns / np.maximum(np.linalg.norm(columns, axis=0), _TINY)
        span, sizes, axes = np.linalg.svd(scaled, full_matrices=False)
        is_real = sizes**2 > _LEAST_OWN_SHARE
        span = span[:, is_real].T
        directions = axes[is_real].T / sizes[is_real]
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), _TINY)
        explained = span @ response
        return cls(span, response - explained @ span, directions, directions @ explained)

    def gains(self, products: Floats, squares: Floats, with_swaps: bool) -> Iterator[Floats]:
        """The fall in RSS from adding each column of a block; and then, if asked, from its best swap."""
        inside = self.span @ products
        along = self.residual @ products
        own = squares - np.einsum("ij,ij->j", inside, inside)
        floor = _LEAST_OWN_SHARE * squares + _TINY
        yield np.where(own > floor, along**2 / np.maximum(own, floor), 0.0)
        if with_swaps and len(self.span) > 0:
            shared = self.directions @ inside
            lost = self.losses[:, None]
            yield ((along + lost * shared) ** 2 / np.maximum(own + shared**2, floor) - lost**2).max(axis=0)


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
    """

    def __init__(self, columns: WideColumns, roots: Floats, has_intercept: bool) -> None:
        self._columns = columns
        self._roots = roots
        self._constant = roots / np.linalg.norm(roots) if has_intercept else np.zeros(len(roots))
        self._squares = np.concatenate([self._variation(block) for _, block in columns.blocks()])

    def _centred(self, weighted: Floats) -> Floats:
        return weighted - np.outer(self._constant, self._constant @ weighted)

    def _variation(self, block: Floats) -> Floats:
        """Each column's weighted squares, beyond what the intercept explains."""
        if (self._roots == 1).all():  # this takes a third of the time
            raw = np.einsum("ij,ij->j", block, block)
        else:
            raw = np.einsum("i,ij,ij->j", self._roots**2, block, block)
        variation = raw - ((self._constant * self._roots) @ block) ** 2
        doubtful = np.flatnonzero(variation < _CANCELLED * raw)
        centred = self._centred(block[:, doubtful] * self._roots[:, None])
        variation[doubtful] = np.einsum("ij,ij->j", centred, centred)
        is_constant = variation <= (len(block) * np.finfo(float).eps) ** 2 * raw
        return np.where(is_constant, np.inf, variation)  # so that its rounding gains nothing

    def best(self, weighted: Floats, models: Sequence[Ints], count: int, with_swaps: bool) -> list[list[Ints]]:
        """For each model, the `count` best columns to add, best first; and then, if asked, the best to swap in.

        `weighted` has the models' columns and then the response, times the roots. `models` index those columns.
        """
        basis, triangle = np.linalg.qr(self._centred(weighted))
        basis = self._centred(basis) * self._roots[:, None]  # where the columns are dependent, it was arbitrary
        besides = [_Beside.of(triangle[:, model], triangle[:, -1]) for model in models]
        leaders: list[dict[int, _Leaders]] = [{} for _ in models]
        for part, block in self._columns.blocks():
            products = basis.T @ block
            for beside, by_kind in zip(besides, leaders, strict=True):
                for kind, gains in enumerate(beside.gains(products, self._squares[part], with_swaps)):
                    by_kind.setdefault(kind, _Leaders(count)).offer(part, gains)
        return [[each.columns for each in by_kind.values()] for by_kind in leaders]
