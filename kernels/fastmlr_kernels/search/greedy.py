"""Good models to start an exact search from: forward and backward paths that may step back."""

import math

from ..jit import INT, Floats, Ints, floats, ints, kernel, record
from .results import TIE, Results, offer
from .scope import IN, OUT, Bench, Scope
from .sweep import Tableau, begin, move, try_moves


@kernel(record(Scope), record(Tableau), record(Results), record(Bench), floats(2), ints(2), INT)
def greedy_start(
    scope: Scope, tableau: Tableau, results: Results, bench: Bench, rss: Floats, notes: Ints, largest: int
) -> None:
    """Offer the best model met at each size up to `largest`. O(p²) a step, and O(p³) an offer.

    rss (2, p) is scratch, whose row 1 starts infinite. Row `size` of notes (p + 1, terms) keeps the best
    model of that size, and its last row is scratch.
    """
    trials, best, changes, status = rss[0], rss[1, : len(results.times)], notes[-1], tableau.status
    size, forward = begin(scope, tableau), True
    for _ in range(12 * len(best)):
        now = try_moves(scope, tableau, trials, changes)
        onward = back = -1
        steepest, most_gained = -math.inf, 1e-9
        for term in range(len(status) + 1):
            after, reached = (trials[term], size + changes[term]) if term < len(status) else (now, size)
            if not (after >= 0 and reached < len(best)) or (reached == size and term < len(status)):
                continue
            if reached != size and (status[term] == OUT) == forward:
                slope = (now - after) / abs(changes[term])
                if slope > steepest:
                    onward, steepest = term, slope
            elif reached != size and best[reached] < math.inf and 1 - after / best[reached] > most_gained:
                back, most_gained = term, 1 - after / best[reached]
            if after < best[reached]:
                best[reached] = after
                for other in range(len(status)):
                    notes[reached, other] = IN if (status[other] == IN) != (other == term) else OUT
        if back >= 0 or (onward >= 0 and not (forward and size > largest + 4)):
            size += move(scope, tableau, back if back >= 0 else onward)
        elif forward:
            forward = False
        else:
            break

    for _ in range(len(best)):  # best score first, so that under a criterion the rest need no exact fit
        lowest, size = math.inf, -1
        for k in range(len(best)):
            if best[k] * results.times[k] + results.plus[k] < lowest:
                lowest, size = best[k] * results.times[k] + results.plus[k], k
        if size < 0:
            break
        if best[size] <= results.limits[TIE, size]:
            for term in range(len(status)):
                bench.status[term] = notes[size, term]
            offer(scope, results, bench, size, 0.0)
        best[size] = math.inf
