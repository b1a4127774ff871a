"""The next move of a stepwise search by a criterion."""

import math

from ..jit import FLOAT, INT, Floats, Ints, floats, ints, kernel, record
from .results import Scoring, grade_of
from .scope import IN, NONE


@kernel(record(Scoring), ints(1), floats(1), ints(1), INT, FLOAT)
def best_move(scoring: Scoring, status: Ints, rss_after: Floats, size_changes: Ints, size: int, rss: float) -> int:
    """The term whose move gives the best model, in the order of `results`; or NONE if staying is better. O(terms)."""
    best = NONE
    score = max(rss, scoring.least_rss) * scoring.times[size] + scoring.plus[size]
    best_place = (grade_of(score, scoring.tie_bits), size, 0)
    for term in range(len(status)):
        reached = size + size_changes[term]
        if reached == size or math.isnan(rss_after[term]) or scoring.times[reached] == math.inf:
            continue
        score = max(rss_after[term], scoring.least_rss) * scoring.times[reached] + scoring.plus[reached]
        lateness = -term if status[term] == IN else term  # a tie drops a late term, or adds an early one
        place = (grade_of(score, scoring.tie_bits), reached, lateness)
        if place < best_place:
            best = term
            best_place = place
    return best
