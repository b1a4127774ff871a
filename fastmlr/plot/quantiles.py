"""The order statistics of a value of each row, in bounded memory: both tails exactly, and a sketch between."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr_kernels.jit import Floats

_BINS = 1 << 13
_REACH = 8.0  # the bins cover values up to this size


class Quantiles(NamedTuple):
    ranks: Floats  # from 1 to n, in order
    values: Floats
    n: int


class _Sketch(NamedTuple):
    tails: Floats
    counts: Floats  # by bin
    totals: Floats


def _tails(values: Floats, length: int) -> Floats:
    if len(values) <= 2 * length:
        return values
    values = np.partition(values, (length - 1, -length))
    return np.concatenate([values[:length], values[-length:]])


def _tails_of_copies(values: Floats, copies: Floats, length: int) -> Floats:
    rows = np.argsort(values)
    if len(rows) > 2 * length:
        rows = np.concatenate([rows[:length], rows[-length:]])
    enough_copies = np.minimum(copies[rows], 2 * length).astype(np.int64)
    return _tails(np.repeat(values[rows], enough_copies), length)


def _sketch(values: Floats, copies: Floats | None, tail_length: int) -> _Sketch:
    is_finite = np.isfinite(values)
    values = values[is_finite]
    bins = ((values.clip(-_REACH, _REACH) + _REACH) * ((_BINS - 1) / (2 * _REACH))).astype(np.intp)
    if copies is None:
        counts = np.bincount(bins, minlength=_BINS).astype(float)
        return _Sketch(_tails(values, tail_length), counts, np.bincount(bins, values, _BINS).astype(float))
    copies = copies[is_finite]
    counts = np.bincount(bins, copies, _BINS).astype(float)
    totals = np.bincount(bins, copies * values, _BINS).astype(float)
    return _Sketch(_tails_of_copies(values, copies, tail_length), counts, totals)


def quantiles(rows: OwnRows, value_of: Callable[[UsedRows], Floats], tail_length: int) -> Quantiles:
    """Of the finite values. Between the tails, each bin's mean stands at its middle rank."""
    tails = np.empty(0)
    counts = np.zeros(_BINS)
    totals = np.zeros(_BINS)
    for part in rows.map(lambda used: _sketch(value_of(used), used.copies, tail_length)):
        tails = _tails(np.concatenate([tails, part.tails]), tail_length)
        counts += part.counts
        totals += part.totals

    n = int(counts.sum())
    tail_ranks = np.arange(1.0, len(tails) + 1)
    tail_ranks[tail_length:] += n - len(tails)
    middle_ranks = counts.cumsum() - (counts - 1) / 2
    is_inner = (counts > 0) & (middle_ranks > tail_length) & (middle_ranks <= n - tail_length)
    ranks = np.concatenate([tail_ranks, middle_ranks[is_inner]])
    values = np.concatenate([tails, totals[is_inner] / counts[is_inner]])
    return Quantiles(np.sort(ranks), np.sort(values), n)
