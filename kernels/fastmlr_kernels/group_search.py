"""Search each of many groups, by the kernels that search one scope."""

import math
from typing import NamedTuple

import numpy as np

from .cholesky import N_FACTS, STORAGE, describe_columns, factor_columns
from .codegen.memory import clear, new_arena, release, zero_ints, zero_table, zero_vector
from .jit import Floats, Floats2, Int, Ints, Ints1, Ints2, floats, helper, ints, kernel, record
from .ragged import Ragged, products_of
from .search.dropping.stack import AFRESH, Stack
from .search.dropping.traversal import explore
from .search.exact import FitSpace
from .search.results import GRADE, TERMS, VACANT, WORD_BITS, Results, Scoring
from .search.scope import EVERY_MODEL, IN, NONE, OUT, Scope
from .search.stepping import best_move
from .search.tableau import Tableau, begin, move, try_moves
from .views import matrix_at, square_at

_explore = helper(explore.__wrapped__)  # type: ignore[attr-defined]
_best_move = helper(best_move.__wrapped__)  # type: ignore[attr-defined]

_NO_BUDGET = 2**62


class Candidates(NamedTuple):
    """Each group's columns, with every term coded as it is beside its margins alone. An *entry* is one of them."""

    starts: Ints1  # (groups + 1,): where each group's entries begin
    columns: Ints1  # each entry's, in its group's layout
    inputs: Ints1  # the input that holds its number
    terms: Ints1  # its term; -1 for the intercept
    target: Int  # the column, and the input, of the response
    rounding: Floats2  # (groups, inputs)
    most: Int  # entries in a group
    needs: Ints2  # (terms, terms): 1 where the second is a margin of the first
    choices: Ints1  # each term's number among those that may be chosen, or EVERY_MODEL
    n_choices: Int
    n_used: Ints1  # each group's rows
    perfect_ranks: Ints1  # the rank of each group whose whole scope fits perfectly, and otherwise -1
    few_aliased: Int  # a perfect fit with more aliased columns than this has run out of distinct rows
    max_terms: Ints1  # for each group


class Scorings(NamedTuple):
    """A `Scoring` for each of some groups."""

    times: Floats2
    plus: Floats2
    tie_bits: Ints1
    least_rss: Floats2  # (2, groups): that, and then the RSS below which a fit may turn out perfect


def widest_scope(candidates: Candidates) -> Scope:
    """One whose work space would serve for any group. Only its sizes mean anything."""
    nothing = np.zeros(0, np.int64)
    return Scope._make([nothing] * len(Scope._fields))._replace(
        columns=np.zeros(candidates.most + 1, np.int64),
        facts=np.zeros((N_FACTS, candidates.most + 1)),
        widths=np.full(candidates.n_choices, candidates.most),
    )


class _Room(NamedTuple):
    """What a group's Scope is made in."""

    entries: Ints
    columns: Ints
    owners: Ints
    firsts: Ints
    widths: Ints
    by_width: Ints
    margins: Ints
    facts: Floats
    square: Floats


@helper
def _new_room(arena: int, candidates: Candidates) -> _Room:
    size = candidates.most + 1
    n_choices = candidates.n_choices
    return _Room(
        zero_ints(arena, size),
        zero_ints(arena, size),
        zero_ints(arena, size),
        zero_ints(arena, n_choices),
        zero_ints(arena, n_choices),
        zero_ints(arena, n_choices),
        zero_table(arena, n_choices * n_choices, 2),
        zero_vector(arena, N_FACTS * size),
        zero_vector(arena, 2 * size * size),
    )


@helper
def _describe(candidates: Candidates, g: int, entries: Ints, columns: Ints, facts: Floats) -> None:
    """Give `columns` and the zeroed `facts` these entries' columns and rounding, and then the response's."""
    clear(facts)
    for j in range(len(entries)):
        columns[j] = candidates.columns[entries[j]]
        facts[STORAGE, j] = candidates.rounding[g, candidates.inputs[entries[j]]]
    columns[len(entries)] = candidates.target
    facts[STORAGE, len(entries)] = candidates.rounding[g, candidates.target]


@helper
def _list_block(ragged: Ragged, candidates: Candidates, g: int, start: int, stop: int, room: _Room, count: int) -> int:
    """After `count` entries, list those of one term that are estimable beside its margins. Returns the new count."""
    if stop - start == 1:
        room.entries[count] = start
        return count + 1
    term = candidates.terms[start]
    trial = room.owners
    size = 0
    for entry in range(candidates.starts[g], candidates.starts[g + 1]):
        other = candidates.terms[entry]
        if other < 0 or candidates.needs[term, other]:
            trial[size] = entry
            size += 1
    first = size
    for entry in range(start, stop):
        trial[size] = entry
        size += 1

    own = products_of(ragged, g)
    facts = matrix_at(room.facts, 0, N_FACTS, size + 1)
    square = square_at(room.square, 0, size + 1)
    clear(square)
    _describe(candidates, g, trial[:size], room.columns, facts)
    factor_columns(
        own.gram[0], own.shift[0], own.noise[0], room.columns[: size + 1], candidates.n_used[g], square, facts
    )
    for j in range(first, size):
        if square[0, j, j] > 0:
            room.entries[count] = trial[j]
            count += 1
    return count


@helper
def _scope_of(ragged: Ragged, candidates: Candidates, g: int, room: _Room) -> Scope:
    """As `selection.choices.Choices` makes it."""
    count = 0
    start = candidates.starts[g]
    for entry in range(start + 1, candidates.starts[g + 1] + 1):
        if entry == candidates.starts[g + 1] or candidates.terms[entry] != candidates.terms[start]:
            count = _list_block(ragged, candidates, g, start, entry, room, count)
            start = entry

    clear(room.widths)
    clear(room.firsts)
    for j in range(count - 1, -1, -1):
        term = candidates.terms[room.entries[j]]
        owner = EVERY_MODEL if term < 0 else candidates.choices[term]
        room.owners[j] = owner
        if owner != EVERY_MODEL:
            room.firsts[owner] = j
            room.widths[owner] += 1

    n_margins = 0
    for term in range(len(candidates.choices)):
        for other in range(len(candidates.choices)):
            choice = candidates.choices[term]
            margin = candidates.choices[other]
            if candidates.needs[term, other] and min(choice, margin) != EVERY_MODEL and room.widths[margin] > 0:
                room.margins[n_margins, 0] = choice
                room.margins[n_margins, 1] = margin
                n_margins += 1
    for choice in range(candidates.n_choices):
        place = choice
        while place > 0 and room.widths[room.by_width[place - 1]] > room.widths[choice]:
            room.by_width[place] = room.by_width[place - 1]
            place -= 1
        room.by_width[place] = choice

    own = products_of(ragged, g)
    columns = room.columns[: count + 1]
    facts = matrix_at(room.facts, 0, N_FACTS, count + 1)
    _describe(candidates, g, room.entries[:count], columns, facts)
    describe_columns(own.gram[0], own.shift[0], own.noise[0], columns, facts)
    most_rank = candidates.n_used[g]
    if 0 <= candidates.perfect_ranks[g] < len(columns) - candidates.few_aliased:
        most_rank = candidates.perfect_ranks[g]
    return Scope(
        gram=own.gram[0],
        columns=columns,
        facts=facts,
        owners=room.owners[:count],
        firsts=room.firsts,
        widths=room.widths,
        margins=room.margins[:n_margins],
        by_width=room.by_width,
        most_rank=most_rank,
        max_terms=candidates.max_terms[g],
    )


@helper
def _emptied(results: Results, scorings: Scorings, k: int) -> Results:
    """As `new_results`, for one list of one model, in the arrays of `results`."""
    for word in range(results.models.shape[2]):
        results.models[0, 0, word] = VACANT
    for size in range(len(results.list_of)):
        is_wanted = scorings.times[k, size] < math.inf
        limit = math.inf if is_wanted else -math.inf
        results.list_of[size] = 0 if is_wanted else NONE
        results.tie[size] = limit
        results.beat[size] = limit
        results.cut[size] = limit
    return Results(
        models=results.models,
        rss=results.rss,
        list_of=results.list_of,
        times=scorings.times[k],
        plus=scorings.plus[k],
        tie=results.tie,
        beat=results.beat,
        cut=results.cut,
        least_cut=results.least_cut,
        candidate=results.candidate,
        candidate_rss=results.candidate_rss,
        tie_bits=scorings.tie_bits[k],
        least_rss=scorings.least_rss[0, k],
        perfect_rss=scorings.least_rss[1, k],
        window=results.window,
        shrink=results.shrink,
    )


@helper
def _put_root(scope: Scope, stack: Stack, lowest: int, highest: int) -> None:
    """As `put_root`, for every model of these sizes."""
    root = stack.nodes[0]
    root.n_free = 0
    for choice in scope.by_width:
        for _ in range(scope.widths[choice]):
            stack.owners[0, root.n_free] = choice
            root.n_free += 1
    root.move = AFRESH
    root.n_fixed = 0
    root.lowest = lowest
    root.highest = min(highest, len(scope.owners))
    root.least_rss = 0.0


@kernel(
    record(Ragged), record(Candidates), ints(1), record(Scorings), ints(2),
    record(Stack), record(Results), record(FitSpace), ints(2),
)  # fmt: skip
def search_each(
    ragged: Ragged,
    candidates: Candidates,
    groups: Ints,
    scorings: Scorings,
    sizes: Ints,
    stack: Stack,
    results: Results,
    space: FitSpace,
    out: Ints,
) -> None:
    """For the k-th of the groups, out[k, 0] = whether some model has a size from sizes[0, k] to sizes[1, k].

    The rest of out[k] is then the status of each choice in the best. The work space is that of the widest scope.
    """
    arena = new_arena()
    room = _new_room(arena, candidates)
    never = zero_ints(arena, 1)
    for k in range(len(groups)):
        scope = _scope_of(ragged, candidates, groups[k], room)
        own = _emptied(results, scorings, k)
        _put_root(scope, stack, sizes[0, k], sizes[1, k])
        _explore(scope, stack, own, space, 0, _NO_BUDGET, never)
        best = own.models[0, 0]
        out[k, 0] = best[GRADE] != VACANT
        for choice in range(candidates.n_choices):
            is_lacking = (best[TERMS + choice // WORD_BITS] >> (WORD_BITS - 1 - choice % WORD_BITS)) & 1
            out[k, 1 + choice] = OUT if is_lacking else IN
    release(arena)


class Outlook(NamedTuple):
    """For each of some groups: a model, and what moving each choice would make of it."""

    status: Ints2
    size: Ints1
    rss: Floats2  # (groups, 1 + choices): now, and after each move, which is NaN where that may not be made
    size_changes: Ints2


@kernel(record(Ragged), record(Candidates), ints(1), record(Outlook))
def look_at_moves(ragged: Ragged, candidates: Candidates, groups: Ints, out: Outlook) -> None:
    """Fill in the outlook from its `status`, for each of the groups. O(p³) each."""
    widest = candidates.most + 1
    arena = new_arena()
    room = _new_room(arena, candidates)
    numbers = zero_vector(arena, widest * (4 * widest + 9))
    states = zero_table(arena, 4, widest)
    status = zero_ints(arena, candidates.n_choices)
    never = zero_ints(arena, 1)
    for k in range(len(groups)):
        scope = _scope_of(ragged, candidates, groups[k], room)
        size = len(scope.columns)
        after_squares = 4 * size * size
        clear(status)
        tableau = Tableau(
            entries=square_at(numbers, 0, size),
            states=states[0, :size],
            rounding=matrix_at(numbers, after_squares, 3, size),
            own_rounding=matrix_at(numbers, after_squares + 3 * size, 3, size),
            status=status,
            rss_after=out.rss[k, 1:],
            size_changes=out.size_changes[k],
            trial_entries=square_at(numbers, 2 * size * size, size),
            trial_states=states[1, :size],
            trial_rounding=matrix_at(numbers, after_squares + 6 * size, 3, size),
            trial_owners=states[2, :size],
            trial_places=states[3, :size],
            stop=never,
        )
        out.size[k] = begin(scope, tableau)
        for choice in range(len(status)):
            if out.status[k, choice] == IN:
                out.size[k] += move(scope, tableau, choice)
        out.rss[k, 0] = try_moves(scope, tableau)
    release(arena)


@kernel(record(Scorings), record(Outlook), floats(1), ints(1))
def best_moves(scorings: Scorings, outlook: Outlook, rss_to_beat: Floats, out: Ints) -> None:
    """`best_move` for each group. O(choices) each."""
    for k in range(len(out)):
        scoring = Scoring(
            times=scorings.times[k],
            plus=scorings.plus[k],
            is_by_size=False,
            tie_bits=scorings.tie_bits[k],
            least_rss=scorings.least_rss[0, k],
            perfect_rss=scorings.least_rss[1, k],
            window=math.inf,
        )
        changes = outlook.size_changes[k]
        out[k] = _best_move(scoring, outlook.status[k], outlook.rss[k, 1:], changes, outlook.size[k], rss_to_beat[k])
