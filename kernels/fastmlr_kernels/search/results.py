"""The best models found so far, and the RSS that another must reach to join them.

A model's score is rss * times[size] + plus[size]. There is one ranked list for each size, or one for
all. A model is a row of words: its size, then a bit for each term, the first term in the highest bit, so
that the larger row is the earlier in formula order.
"""

import math
from typing import NamedTuple

from ..jit import Float, Floats, Floats1, Floats2, Ints, Ints1, Ints3, floats, helper, ints, kernel, record
from .scope import IN, Bench, Scope, factor_picks, has_idle_term, pick_included

WORD_BITS = 63
# Rows of `limits`, by size. Above TIE a model loses; below BEAT it wins; between them, order decides.
# CUT is TIE less the tolerance, and LEAST_CUT the lowest bound that has been cut off.
LIMIT_FIELDS = TIE, BEAT, CUT, LEAST_CUT = range(4)


class Results(NamedTuple):
    models: Ints3  # (lists, n_best, 1 + words), best first
    rss: Floats2  # (lists, n_best); infinite where there is no model yet
    limits: Floats2
    times: Floats1  # infinite for a size that is not wanted
    plus: Floats1
    candidate: Ints1  # scratch: one model
    rounding: Float  # residual norms this close together tie
    least_rss: Float  # every perfect fit counts as this
    perfect_rss: Float  # a fit below this may turn out perfect
    shrink: Float  # 1 / (1 + tolerance)


@helper
def _spread(results: Results, rss: float) -> float:
    return 2 * math.sqrt(rss) * results.rounding + 1e-13 * rss


@helper
def _order(a: Ints, b: Ints) -> int:
    """-1 if a tie goes to model a, 1 if to model b, and 0 if they are the same."""
    if a[0] != b[0]:
        return -1 if a[0] < b[0] else 1
    for k in range(1, len(a)):
        if a[k] != b[k]:
            return -1 if a[k] > b[k] else 1
    return 0


@helper
def set_limits(results: Results, first: int, stop: int) -> None:
    for size in range(first, stop):
        group = size if len(results.rss) > 1 else 0
        rss, its_size = results.rss[group, -1], results.models[group, -1, 0]
        if results.times[size] == math.inf:
            tie = beat = -math.inf
        elif rss == math.inf:
            tie = beat = math.inf
        else:
            level = (rss * results.times[its_size] + results.plus[its_size] - results.plus[size]) / results.times[size]
            spread = _spread(results, rss) * results.times[its_size] / results.times[size]
            tie, beat = level + spread, level - spread if level - spread > results.least_rss else -math.inf
            tie = results.perfect_rss if results.least_rss <= tie < results.perfect_rss else tie
        results.limits[TIE, size], results.limits[BEAT, size] = tie, beat
        results.limits[CUT, size] = tie * results.shrink if results.shrink else -math.inf


@helper
def _list_candidate(results: Results, rss: float) -> None:
    """Put the candidate in its list if it belongs there. O(n_best)."""
    model, times, plus = results.candidate, results.times, results.plus
    size = model[0]
    group = size if len(results.rss) > 1 else 0
    models, listed = results.models[group], results.rss[group]
    place = len(listed)
    while place:
        other = models[place - 1, 0]
        if listed[place - 1] < math.inf:
            lead = listed[place - 1] * times[other] + plus[other] - (rss * times[size] + plus[size])
            order, spread = _order(model, models[place - 1]), _spread(results, listed[place - 1]) * times[other]
            if order == 0:
                return
            if lead < -spread or (lead <= spread and order > 0):
                break
        place -= 1
    for k in range(len(listed) - 1, place - 1, -1):
        listed[k] = listed[k - 1] if k > place else rss
        for word in range(len(model)):
            models[k, word] = models[k - 1, word] if k > place else model[word]
    if place < len(listed):
        set_limits(results, group, group + 1 if len(results.rss) > 1 else len(times))


@helper
def _encode(status: Ints, size: int, model: Ints) -> None:
    for word in range(len(model)):
        model[word] = 0 if word else size
    for term in range(len(status)):
        if status[term] == IN:
            model[1 + term // WORD_BITS] |= 1 << (WORD_BITS - 1 - term % WORD_BITS)


@helper
def loses_ties(results: Results, status: Ints, size: int) -> bool:
    """Whether this model would not displace the last of its list on a tie."""
    _encode(status, size, results.candidate)
    return _order(results.candidate, results.models[size if len(results.rss) > 1 else 0, -1]) >= 0


@helper
def offer(scope: Scope, results: Results, bench: Bench, size: int, bound: float) -> None:
    """Consider the model of the terms that are IN, thought to be of this size and no better than `bound`.

    It is fitted exactly before it is listed, so a result never depends on how it was found. A model that
    breaks a rule, or has a term that adds no rank, is ignored. O(size³).
    """
    status, n_terms = bench.status, 0
    for term in range(len(status)):
        n_terms += status[term] == IN
    for k in range(len(scope.margins)):
        if status[scope.margins[k, 0]] == IN and status[scope.margins[k, 1]] != IN:
            return
    if n_terms > scope.max_terms or (loses_ties(results, status, size) and bound >= results.limits[BEAT, size]):
        return
    group = size if len(results.rss) > 1 else 0
    for k in range(results.rss.shape[1]):
        if results.rss[group, k] < math.inf and _order(results.candidate, results.models[group, k]) == 0:
            return
    count = pick_included(scope, status, bench.picks)
    rank = factor_picks(scope, bench, count)
    rss, size = bench.square[0, count, count], rank - scope.intercept
    rss = rss if rss > results.least_rss else results.least_rss
    if not rss <= results.limits[TIE, size] or (rank < count and has_idle_term(scope, bench, rank)):
        return
    _encode(status, size, results.candidate)
    _list_candidate(results, rss)


@kernel(record(Results), ints(3), floats(2))
def merge_results(results: Results, models: Ints, rss: Floats) -> None:
    """List another worker's models too, and set every limit. O(lists x n_best²) at worst."""
    for group in range(len(rss)):
        for k in range(rss.shape[1]):
            if rss[group, k] < math.inf:
                for word in range(models.shape[2]):
                    results.candidate[word] = models[group, k, word]
                _list_candidate(results, rss[group, k])
    set_limits(results, 0, len(results.times))
