"""What a search ranks models by, and the statistics that it shows for them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.model import statistics
from fastmlr.model.statistics import Statistics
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


NO_CP = "Cp needs a scope with residual degrees of freedom. Choose another criterion."


def _variance_of(whole: Statistics) -> Any:
    return statistics.mean_square(np.maximum(whole.rss, whole.least_rss), whole.df_resid)


def _scope_variance(choices: Choices) -> float:
    """NaN where the scope has no residual degrees of freedom."""
    if choices.n_outside > 0:
        return math.nan
    return float(_variance_of(choices.model.statistics))


def _n_columns(choices: Choices) -> int:
    return len(choices.model.names) + choices.n_outside


def _extension(whole: Statistics, n_columns: Any, ranks: Ints) -> Any:
    """What EBIC adds to BIC: 2 x size x log(the scope's columns besides the intercept)."""
    n_candidates = np.maximum(n_columns - whole.intercept, 1)
    return 2 * np.log(n_candidates) * (ranks - whole.intercept)


def score_parts(criterion: str, whole: Statistics, n_columns: Any, ranks: Ints) -> tuple[Floats, Floats]:
    """(times, plus), such that rss * times + plus orders models of these ranks as the criterion does.

    `whole` and `n_columns` are the scope's. For many scopes they are columns, and each result has a row for each.
    """
    n = whole.n_observations
    counts = ranks + whole.absorbed_rank
    is_defined = counts < n
    times: Floats = np.ones(is_defined.shape)
    plus: Floats = np.zeros(is_defined.shape)
    if criterion == "cp":
        plus += 2 * _variance_of(whole) * ranks
    elif criterion == "adj_r2":
        times = statistics.ratio(n, n - counts)
    else:
        if criterion == "ebic":
            penalty = statistics.penalty("bic", counts, n) + _extension(whole, n_columns, ranks)
        else:
            penalty = statistics.penalty(criterion, counts, n)
        with np.errstate(over="ignore"):
            times = np.exp(penalty / n)
    return np.where(is_defined & (times > 0), times, math.inf), plus


def tie_bits(n_observations: Any) -> Any:
    count_bits = np.frexp(np.asarray(n_observations, np.float64))[1].astype(np.int64)
    return np.minimum(np.maximum(_TIE_AND_COUNT_BITS - count_bits, _LEAST_TIE_BITS), _MOST_TIE_BITS)


def perfect_rss(whole: Statistics, floor: Any) -> Any:
    """The RSS below which a submodel may turn out perfect, given what rounding could leave in the scope."""
    return np.where(whole.rss == 0, _FLOORS_APART * np.maximum(whole.least_rss, floor), whole.least_rss)


def scoring_by(choices: Choices, criterion: str | None, within: float = math.inf) -> Scoring:
    """How the kernels are to rank models: by the criterion, or without one by the RSS within each size."""
    model = choices.model
    n_sizes = len(choices.scope.columns)
    if criterion is None:
        times = np.ones(n_sizes)
        plus = np.zeros(n_sizes)
    elif criterion == "cp" and math.isnan(_scope_variance(choices)):
        raise FastmlrError(NO_CP)
    else:
        ranks = np.arange(n_sizes) + choices.rank_offset
        times, plus = score_parts(criterion, model.statistics, _n_columns(choices), ranks)

    with np.errstate(over="ignore"):
        window = float(np.exp(within / model.statistics.n_observations))
    return Scoring(
        times=times,
        plus=plus,
        is_by_size=criterion is None,
        tie_bits=int(tie_bits(model.statistics.n_observations)),
        least_rss=float(model.statistics.least_rss),
        perfect_rss=float(perfect_rss(model.statistics, model.factor.floors[-1])),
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
            columns[name] = found.bic + _extension(found, _n_columns(choices), found.rank)
        else:
            columns[name] = getattr(found, name)
    return columns
