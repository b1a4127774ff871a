"""The best models found so far, and the RSS that another must reach to join them.

A model's score is rss * times[size] + plus[size], and its grade is that score rounded to about twelve digits.
Models are ordered by grade, then by size, then by their terms. That is a total order which depends on nothing
but the two models, so the lists come out the same however a search is divided.

A listed model is a row of whole numbers that compare in that order: its GRADE, its SIZE, and from TERMS on a bit
for each term that it lacks, the first term in the highest bit.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..jit import (
    FLAG,
    Float,
    Floats,
    Floats1,
    Floats2,
    Int,
    Ints,
    Ints1,
    Ints2,
    Ints3,
    floats,
    helper,
    inlined,
    ints,
    kernel,
    record,
)
from .exact import FitSpace, factor_picks, has_idle_term, pick_included
from .scope import IN, NONE, Scope, breaks_rules, is_raised

GRADE, SIZE, TERMS = range(3)
VACANT = 2**63 - 1  # the grade of a place that has no model yet
WORD_BITS = 63  # the sign is not used

# A bound and the RSS that it bounds come from factors of the columns in different orders. In doubled precision
# those differ by 1e-32 times the square of the condition number, so this covers condition numbers to 3e9.
ORDER_MARGIN = 1e-13


class Scoring(NamedTuple):
    """How models are ranked. The arrays are by size."""

    times: Floats1  # infinite for a size that is not wanted
    plus: Floats1
    is_by_size: Annotated[bool, FLAG]  # whether each size has a list of its own
    tie_bits: Int  # the bits of a score that its grade ignores
    least_rss: Float  # every perfect fit counts as this
    perfect_rss: Float  # a fit below this may turn out perfect
    window: Float  # a model whose score is over this many times the best is not wanted


class Results(NamedTuple):
    """Ranked lists of models. The arrays from `list_of` to `least_cut` are by size."""

    models: Ints3  # (lists, n_best, TERMS + words), best first
    rss: Floats2  # (lists, n_best)
    list_of: Ints1  # NONE for a size that is not wanted
    times: Floats1
    plus: Floats1
    tie: Floats1  # a model with a larger RSS cannot be listed
    beat: Floats1  # one with a smaller RSS may be listed whatever its terms
    cut: Floats1  # models are skipped if their bound is above this: `tie`, less the tolerance
    least_cut: Floats1  # the lowest bound of the models that have been skipped
    candidate: Ints2  # scratch: a list of one model
    candidate_rss: Floats1
    tie_bits: Int
    least_rss: Float
    perfect_rss: Float
    window: Float
    shrink: Float  # 1 / (1 + tolerance); 0 skips every model, which leaves their bounds in `least_cut`


def _row_length(n_terms: int) -> int:
    return TERMS + 1 + n_terms // WORD_BITS


def results_bytes(scoring: Scoring, n_terms: int, n_best: int) -> int:
    """The memory that `new_results` would take."""
    n_lists = int(np.isfinite(scoring.times).sum()) if scoring.is_by_size else 1
    return 8 * n_lists * n_best * (_row_length(n_terms) + 1)


def new_results(scoring: Scoring, n_terms: int, n_best: int, tolerance: float) -> Results:
    """Empty lists."""
    is_wanted = np.isfinite(scoring.times)
    list_of = np.full(len(is_wanted), NONE)
    list_of[is_wanted] = np.arange(is_wanted.sum()) if scoring.is_by_size else 0
    n_lists = list_of.max() + 1
    limit = np.where(is_wanted, np.inf, -np.inf)
    return Results(
        models=np.full((n_lists, n_best, _row_length(n_terms)), VACANT),
        rss=np.zeros((n_lists, n_best)),
        list_of=list_of,
        times=scoring.times,
        plus=scoring.plus,
        tie=limit.copy(),
        beat=limit.copy(),
        cut=limit.copy(),
        least_cut=np.full(len(is_wanted), np.inf),
        candidate=np.zeros((1, _row_length(n_terms)), np.int64),
        candidate_rss=np.zeros(1),
        tie_bits=scoring.tie_bits,
        least_rss=scoring.least_rss,
        perfect_rss=scoring.perfect_rss,
        window=scoring.window,
        shrink=1 / (1 + tolerance),
    )


def own_copy(results: Results) -> Results:
    """A copy for another thread to change."""
    fields: list[Any] = [field.copy() if isinstance(field, np.ndarray) else field for field in results]
    return Results(*fields)


def absorb(total: Results, part: Results) -> None:
    """Add what another worker has found, and what it has skipped."""
    merge_results(total, part.models, part.rss)
    np.minimum(total.least_cut, part.least_cut, out=total.least_cut)


def skipping_everything(results: Results) -> Results:
    """The same lists, with limits under which a search only records its bounds."""
    return results._replace(shrink=0.0, cut=np.full_like(results.cut, -np.inf))


@inlined
def skips_everything(results: Results) -> bool:
    return results.shrink == 0


class Listed(NamedTuple):
    """Every listed model, list after list."""

    has_term: NDArray[np.bool_]  # (models, terms)
    sizes: Ints
    rss: Floats


def listed(results: Results, n_terms: int) -> Listed:
    is_filled = results.models[:, :, GRADE] != VACANT
    rows = results.models[is_filled]
    n_words = rows.shape[1] - TERMS
    octets = rows[:, TERMS:].astype(">i8").view(np.uint8)
    bits = np.unpackbits(octets, axis=1).reshape(len(rows), n_words, 64)
    lacks_term = bits[:, :, 64 - WORD_BITS :].reshape(len(rows), n_words * WORD_BITS)[:, :n_terms]
    return Listed(lacks_term == 0, rows[:, SIZE], results.rss[is_filled])


def leaders(results: Results) -> tuple[Ints, Floats]:
    """The size and RSS of the first model of each list that has one."""
    is_filled = results.models[:, 0, GRADE] != VACANT
    return results.models[is_filled, 0, SIZE], results.rss[is_filled, 0]


def _rounded(bits: Any, tie_bits: int) -> Any:
    """Rounding to the nearest keeps simple fractions, which exact ties often are, away from the edges of a grade."""
    return (bits + (1 << (tie_bits - 1))) >> tie_bits


_rounded_in_kernels = inlined(_rounded)


def grade(score: Any, tie_bits: int) -> Any:
    """A score that is not negative, or an array of them, rounded to a whole number that orders as it does."""
    return _rounded(np.asarray(score, np.float64).view(np.int64), tie_bits)


@helper
def grade_of(score: float, tie_bits: int) -> int:
    """`grade`, for kernels."""
    return _rounded_in_kernels(np.float64(score).view(np.int64), tie_bits)


@helper
def _lowest_score(of_grade: int, tie_bits: int) -> float:
    return float(np.int64((of_grade << tie_bits) - (1 << (tie_bits - 1))).view(np.float64))


@helper
def _order(a: Ints, b: Ints, first: int) -> int:
    """-1 if row a comes before row b, 1 if after, and 0 if they are the same; from place `first` on."""
    for k in range(first, len(a)):
        if a[k] < b[k]:
            return -1
        if a[k] > b[k]:
            return 1
    return 0


@helper
def _set_limits(results: Results, size: int, last_grade: int) -> None:
    """Set `tie`, `beat` and `cut`, for a size whose list takes no model past this grade."""
    times = results.times[size]
    plus = results.plus[size]
    tie = (_lowest_score(last_grade + 1, results.tie_bits) * (1 + ORDER_MARGIN) - plus) / times
    beat = (_lowest_score(last_grade, results.tie_bits) - plus) / times

    perfect_grade = grade_of(results.least_rss * times + plus, results.tie_bits)
    if perfect_grade > last_grade:
        tie = -math.inf
    elif tie < results.perfect_rss:
        tie = results.perfect_rss
    if perfect_grade >= last_grade:
        beat = -math.inf
    elif beat < results.perfect_rss:
        beat = results.perfect_rss

    results.tie[size] = tie
    results.beat[size] = beat
    if not skips_everything(results):
        results.cut[size] = tie * results.shrink


@helper
def _merge_list(results: Results, number: int, others: Ints, others_rss: Floats) -> None:
    """Merge another ranked list into list `number`, where a model that both have counts once. O(n_best)."""
    models = results.models[number]
    rss = results.rss[number]

    n_own = n_others = n_merged = 0  # first count how many of each get a place
    while n_merged < len(models) and n_others < len(others) and others[n_others, GRADE] != VACANT:
        order = _order(models[n_own], others[n_others], GRADE)
        if order <= 0:
            n_own += 1
        if order >= 0:
            n_others += 1
        n_merged += 1
    if n_merged == n_own:
        return
    n_own += len(models) - n_merged

    for place in range(len(models) - 1, -1, -1):  # then fill the places from the back
        if n_others == 0:
            break
        order = -1
        if n_own > 0:
            order = _order(models[n_own - 1], others[n_others - 1], GRADE)
        if order <= 0:
            n_others -= 1
        if order >= 0:
            n_own -= 1
        row = models[n_own] if order >= 0 else others[n_others]
        rss[place] = rss[n_own] if order >= 0 else others_rss[n_others]
        for k in range(len(row)):
            models[place, k] = row[k]

    last_grade = models[-1, GRADE]
    best_size = models[0, SIZE]
    edge = (rss[0] * results.times[best_size] + results.plus[best_size]) * results.window
    if edge < math.inf:  # the grade after the edge's is all outside, so ties there do not matter
        last_grade = min(last_grade, grade_of(edge, results.tie_bits) + 1)
    if last_grade != VACANT:
        for size in range(len(results.list_of)):
            if results.list_of[size] == number:
                _set_limits(results, size, last_grade)


@kernel(record(Results), ints(3), floats(2))
def merge_results(results: Results, models: Ints, rss: Floats) -> None:
    """List another worker's models too. O(lists x n_best)."""
    for number in range(len(models)):
        _merge_list(results, number, models[number], rss[number])


@helper
def _encode(status: Ints, size: int, model: Ints) -> None:
    """Write the size, and the terms that are IN, as a row of a list."""
    model[SIZE] = size
    for k in range(TERMS, len(model)):
        model[k] = 0
    for term in range(len(status)):
        if status[term] != IN:
            model[TERMS + term // WORD_BITS] |= 1 << (WORD_BITS - 1 - term % WORD_BITS)


@helper
def loses_ties(results: Results, status: Ints, size: int) -> bool:
    """Whether the terms that are IN, of a wanted size, would not displace the last of their list on a tie."""
    model = results.candidate[0]
    _encode(status, size, model)
    return _order(model, results.models[results.list_of[size], -1], SIZE) >= 0


@inlined
def rules_out(results: Results, size: int, bound: float) -> bool:
    """Whether to skip models of this size whose RSS is at least `bound`. Every bound is put to use through this."""
    if not (bound > results.cut[size] or bound == math.inf):
        return False
    record_skipped(results, size, bound)
    return True


@inlined
def record_skipped(results: Results, size: int, bound: float) -> None:
    if bound < results.least_cut[size]:
        results.least_cut[size] = bound


@helper
def record_unexplored(results: Results, lowest: int, highest: int, bound: float) -> None:
    """Note that models of these sizes, with an RSS of at least `bound`, will not be looked at."""
    for size in range(lowest, highest + 1):
        record_skipped(results, size, bound)


@helper
def _is_listed(results: Results, status: Ints, size: int) -> bool:
    model = results.candidate[0]
    _encode(status, size, model)
    models = results.models[results.list_of[size]]
    for k in range(len(models)):
        if models[k, GRADE] == VACANT:
            break
        if _order(model, models[k], SIZE) == 0:
            return True
    return False


@helper
def offer(scope: Scope, results: Results, space: FitSpace, size: int, bound: float) -> None:
    """Consider the terms that are IN in `space.status`, thought to be of this size and no better than `bound`.

    They are fitted exactly before they are listed, so a result never depends on how it was found. A model that
    breaks a rule, or has a term that adds no rank, is ignored. O(size³).
    """
    status = space.status
    if results.list_of[size] == NONE or breaks_rules(scope, status):
        return
    if bound >= results.beat[size] and loses_ties(results, status, size):
        return
    space.effort[0] += 4 * results.rss.shape[1]
    if _is_listed(results, status, size):
        return

    count = pick_included(scope, status, space.picks)
    rank = factor_picks(scope, space, count)
    rss = max(space.square[0, count, count], results.least_rss)
    if not rss <= results.tie[rank]:
        return
    if rank < count and has_idle_term(scope, space, rank):
        return
    if is_raised(space.halt):
        return

    model = results.candidate[0]
    _encode(status, rank, model)
    model[GRADE] = grade_of(rss * results.times[rank] + results.plus[rank], results.tie_bits)
    results.candidate_rss[0] = rss
    _merge_list(results, results.list_of[rank], results.candidate, results.candidate_rss)
