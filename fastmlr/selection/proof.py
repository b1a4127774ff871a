"""What a search has proved, from the bounds of the models that it skipped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.selection.choices import Choices
from fastmlr.selection.criteria import table_columns
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.search.results import Results, leaders


class Proof(NamedTuple):
    """See `Selection`, whose attributes these become."""

    is_proved: bool
    gap: float
    lower_bound: float


NO_PROOF = Proof(False, math.nan, math.nan)


def _least_possible(choices: Choices) -> float:
    """No model fits better than the scope, but for the rounding of columns that count as dependent."""
    if choices.n_outside > 0:
        return 0.0
    return choices.model.statistics.rss * (1 - 1e-6)


def best_value(choices: Choices, criterion: str, sizes: Ints, rss: Floats) -> float:
    """The best of the criterion's values for these sizes and RSS; NaN if none is defined."""
    values = table_columns(choices, sizes, rss, [criterion])[criterion]
    best = np.fmax if criterion == "adj_r2" else np.fmin
    return float(best.reduce(values, initial=math.nan))


def lower_bound(choices: Choices, results: Results, criterion: str, least_cut: Floats) -> float:
    """The best value that a listed model has, or that one with these least RSS by size could have."""
    doubtful = np.flatnonzero(least_cut < results.tie)
    bounds = np.maximum(least_cut[doubtful], _least_possible(choices))
    sizes, rss = leaders(results)
    return best_value(choices, criterion, np.append(sizes, doubtful), np.append(rss, bounds))


def _gap(choices: Choices, results: Results) -> float:
    """By what share a listed RSS may exceed the lowest bound that was skipped at its size."""
    bounds = np.maximum(results.least_cut, _least_possible(choices))
    is_doubtful = bounds < results.tie
    if (bounds[is_doubtful] <= results.perfect_rss).any():
        return math.inf
    shares = results.tie[is_doubtful] / bounds[is_doubtful] - 1
    return float(shares.max(initial=0.0))


def proof_of(choices: Choices, results: Results, criterion: str, best: float, is_exact: bool) -> Proof:
    """`best` is the criterion's value for the best model listed."""
    if is_exact and not (results.least_cut < results.tie).any():
        return Proof(True, 0.0, best)
    gap = _gap(choices, results)
    return Proof(is_exact and gap == 0, gap, lower_bound(choices, results, criterion, results.least_cut))


def open_sizes(choices: Choices, results: Results) -> list[int]:
    """Those at which a better model may have been skipped."""
    is_open = np.maximum(results.least_cut, _least_possible(choices)) < results.tie
    return (np.flatnonzero(is_open) + choices.size_offset).tolist()


def describe_sizes(sizes: Sequence[int]) -> str:
    """Such as "1 to 4, 9 and 11 to 12"."""
    runs = np.split(np.array(sizes), np.flatnonzero(np.diff(sizes) > 1) + 1)
    *others, last = (f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"{', '.join(others)} and {last}" if others else last


def describe_doubt(criterion: str, best: float, bound: float) -> str:
    """How far the best model may be from the optimum, in the criterion's points."""
    side = "below" if criterion == "adj_r2" else "above"
    return f"{criterion} {format_number(best, 8)} is at most {format_number(abs(best - bound), 3)} {side} the optimum"
