"""Links: the combinations of levels that occur, each with its weight, in the order of the main factor."""

from typing import Annotated, NamedTuple

from ..codegen.memory import new_arena, release, zero_ints
from ..doubled import add
from ..identifiers import Codes, codes
from ..jit import INT, Floats, Floats2, Ints, Ints1, floats, inlined, ints, kernel, record

_PLACED_AT_ONCE = 1024  # links, so that each of their fields has a tight loop of its own
_RECENT = 1 << 16  # combinations of a main level's that are remembered, to find repeats


class Links(NamedTuple):
    """The links of main level l are [starts[l], starts[l + 1]). A combination may come more than once."""

    starts: Ints1
    others: Annotated[Codes, codes(2)]  # (links, other factors)
    weights: Floats2  # (links, 2), doubled; or empty if each is 1


@inlined
def weight_of(links: Links, k: int) -> float:
    return links.weights[k, 0] if len(links.weights) else 1.0


@kernel(codes(1), codes(1), codes(1))
def renumber(levels: Codes, new_codes: Codes, out: Codes) -> None:
    """out = new_codes[levels], which in NumPy would first copy the levels as int64. O(rows)."""
    for i in range(len(levels)):
        out[i] = new_codes[levels[i]]


@kernel(codes(1), ints(1))
def count_levels(levels: Codes, counts: Ints) -> None:
    """counts += np.bincount(levels). O(rows)."""
    for level in levels:
        counts[level] += 1


@kernel(codes(2), floats(2), INT, ints(1), record(Links))
def place_links(levels: Codes, weights: Floats, main: int, firsts: Ints, out: Links) -> None:
    """One step of a counting sort: put each column of levels (factors, n) at out.starts[its main level], and advance.

    A level of any other factor f is numbered from firsts[f]. Empty weights are all 1. O(n x factors).
    """
    arena = new_arena()
    places = zero_ints(arena, _PLACED_AT_ONCE)
    for start in range(0, levels.shape[1], _PLACED_AT_ONCE):
        count = min(_PLACED_AT_ONCE, levels.shape[1] - start)
        for k in range(count):
            level = levels[main, start + k]
            places[k] = out.starts[level]
            out.starts[level] = places[k] + 1
        for f in range(len(levels) - 1):
            factor = f + (f >= main)
            first = firsts[factor]
            for k in range(count):
                out.others[places[k], f] = first + levels[factor, start + k]
        if len(weights):
            for k in range(count):
                out.weights[places[k], 0] = weights[start + k, 0]
                out.weights[places[k], 1] = weights[start + k, 1]
        elif len(out.weights):
            for k in range(count):
                out.weights[places[k], 0] = 1.0
    release(arena)


@inlined
def _have_same_levels(others: Codes, first: int, second: int) -> bool:
    differences = 0
    for f in range(others.shape[1]):
        differences |= others[first, f] ^ others[second, f]
    return differences == 0


@kernel(record(Links), record(Links))
def join_repeats(links: Links, out: Links) -> int:
    """How many links are left if repeats are joined. Unless `out` is empty, they are put there. O(links).

    A few repeats may be missed, which costs only room.
    """
    arena = new_arena()
    after_first = zero_ints(arena, _RECENT)  # by hash: 1 + the first link with those levels
    joined_to = zero_ints(arena, _RECENT)
    is_writing = len(out.starts) > 0
    count = 0
    for level in range(len(links.starts) - 1):
        for k in range(links.starts[level], links.starts[level + 1]):
            slot = 0
            for other in links.others[k]:
                slot = (slot * 40503 + other) & (_RECENT - 1)
            earlier = after_first[slot] - 1
            if earlier < links.starts[level] or not _have_same_levels(links.others, earlier, k):
                after_first[slot] = k + 1
                joined_to[slot] = count
                count += 1
            if is_writing:
                place = joined_to[slot]
                for f in range(links.others.shape[1]):
                    out.others[place, f] = links.others[k, f]
                weight = (links.weights[k, 0], links.weights[k, 1]) if len(links.weights) else (1.0, 0.0)
                total = add((out.weights[place, 0], out.weights[place, 1]), weight)
                out.weights[place, 0], out.weights[place, 1] = total
        if is_writing:
            out.starts[level + 1] = count
    release(arena)
    return count


@inlined
def _root(parents: Codes, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel(record(Links), INT, INT, INT, codes(1))
def join_components(links: Links, f: int, g: int, n_nodes: int, parents: Codes) -> int:
    """Count the connected components of the graph between other factors f and g, which have n_nodes levels.

    If f is g, those of the graph between it and the main factor, whose own levels are not counted in n_nodes.
    parents starts as np.arange(other levels), and ends with the least level of each one's component. O(links).
    """
    n_components = n_nodes
    for level in range(len(links.starts) - 1):
        if n_components == 1:
            break
        start = links.starts[level]
        for k in range(start, links.starts[level + 1]):
            first = _root(parents, links.others[start if f == g else k, f])
            second = _root(parents, links.others[k, g])
            if first != second:
                parents[max(first, second)] = min(first, second)
                n_components -= 1
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]  # a parent is an earlier level, and so is settled
    return n_components
