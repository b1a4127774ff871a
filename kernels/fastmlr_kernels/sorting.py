"""Bring the rows of each group together."""

from .codegen.memory import peek_word
from .codegen.simd import prefetch
from .jit import INT, Ints, ints, kernel

_LEAD = 48  # rows between asking for a word and reading it


@kernel(ints(1), ints(1), ints(1))
def sort_rows(codes: Ints, stops: Ints, order: Ints) -> None:
    """order = argsort(codes, stable) without the negative codes; stops = cumsum(bincount(codes)). O(rows)."""
    for i in range(len(codes)):
        if codes[i] >= 0:
            stops[codes[i]] += 1
    start = 0
    for group in range(len(stops)):
        size = stops[group]
        stops[group] = start
        start += size
    for i in range(len(codes)):
        if codes[i] >= 0:
            order[stops[codes[i]]] = i
            stops[codes[i]] += 1


@kernel(INT, ints(1), ints(1))
def take_words(source: int, rows: Ints, out: Ints) -> None:
    """out = words[rows], for the 8-byte words at `source`. Unlike np.take, it asks for them ahead of time."""
    for i in range(len(rows)):
        if i + _LEAD < len(rows):
            prefetch(source + 8 * rows[i + _LEAD])
        out[i] = peek_word(source + 8 * rows[i])
