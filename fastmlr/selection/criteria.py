"""What a search ranks models by, and the statistics that it shows for them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.model import statistics
from fastmlr.selection.choices import Choices
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.search.results import Scoring

LIKELIHOODS = ("aic", "aicc", "bic", "ebic")  # their differences give models weights
CRITERIA = (*LIKELIHOODS, "cp", "adj_r2")

# Scores tie if they agree but for their last 12 bits, which is to about twelve digits. A share of the RSS is worth
# n times that in AIC, so with many observations fewer bits are ignored, and a tie stays under 0.002 points.
_MOST_TIE_BITS = 12
_LEAST_TIE_BITS = 4
_TIE_AND_COUNT_BITS = 43

# A submodel's rounding floor follows its own coefficients. Those of a perfect submodel are the scope's, but for
# aliased columns, so twice the scope's norm of rounding leaves room.
_FLOORS_APART = 4


def _scope_variance(choices: Choices) -> float:
    """NaN where the scope has no residual degrees of freedom."""
    if choices.n_outside > 0:
        return math.nan
    whole = choices.model.statistics
    return float(statistics.mean_square(max(whole.rss, whole.least_rss), whole.df_resid))


def _extension(choices: Choices, ranks: Ints) -> Any:
    """What EBIC adds to BIC: 2 x size x log(the scope's columns besides the intercept)."""
    intercept = choices.model.formula.intercept
    n_candidates = max(len(choices.model.names) - intercept + choices.n_outside, 1)
    return 2 * math.log(n_candidates) * (ranks - intercept)


def _score_parts(choices: Choices, criterion: str, ranks: Ints) -> tuple[Floats, Floats]:
    """(times, plus), such that rss * times + plus orders models of these ranks as the criterion does."""
    n = choices.model.statistics.n_observations
    counts = ranks + choices.model.statistics.absorbed_rank
    times: Floats = np.ones(len(ranks))
    plus: Floats = np.zeros(len(ranks))
    if criterion == "cp":
        if math.isnan(_scope_variance(choices)):
            raise FastmlrError("Cp needs a scope with residual degrees of freedom. Choose another criterion.")
        plus += 2 * _scope_variance(choices) * ranks
    elif criterion == "adj_r2":
        times = statistics.ratio(n, n - counts)
    else:
        if criterion == "ebic":
            penalty = statistics.penalty("bic", counts, n) + _extension(choices, ranks)
        else:
            penalty = statistics.penalty(criterion, counts, n)
        with np.errstate(over="ignore"):
            times = np.exp(penalty / n)
    is_defined = (counts < n) & (times > 0)
    return np.where(is_defined, times, math.inf), plus


def scoring_by(choices: Choices, criterion: str | None, within: float = math.inf) -> Scoring:
    """How the kernels are to rank models: by the criterion, or without one by the RSS within each size."""
    model = choices.model
    n_sizes = len(choices.scope.columns)
    if criterion is None:
        times = np.ones(n_sizes)
        plus = np.zeros(n_sizes)
    else:
        times, plus = _score_parts(choices, criterion, np.arange(n_sizes) + choices.rank_offset)

    tie_bits = _TIE_AND_COUNT_BITS - int(model.statistics.n_observations).bit_length()
    least_rss = float(model.statistics.least_rss)
    perfect_rss = least_rss
    if model.is_perfect:
        perfect_rss = _FLOORS_APART * max(least_rss, float(model.factor.floors[-1]))
    with np.errstate(over="ignore"):
        window = float(np.exp(within / model.statistics.n_observations))
    return Scoring(
        times=times,
        plus=plus,
        is_by_size=criterion is None,
        tie_bits=min(max(tie_bits, _LEAST_TIE_BITS), _MOST_TIE_BITS),
        least_rss=least_rss,
        perfect_rss=perfect_rss,
        window=window,
    )


def table_columns(choices: Choices, sizes: Ints, rss: Floats, names: list[str]) -> dict[str, Any]:
    """The named statistics of models with these sizes in the kernels."""
    found = choices.model.statistics.of_submodels(rss, sizes + choices.rank_offset)
    columns = {}
    for name in names:
        if name == "cp":
            columns[name] = found.cp(_scope_variance(choices))
        elif name == "ebic":
            columns[name] = found.bic + _extension(choices, found.rank)
        else:
            columns[name] = getattr(found, name)
    return columns
