"""The combinations of several factors' levels that occur, with their weights. They merge, as sums do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlr_kernels.effects import links as kernels
from fastmlr_kernels.effects.links import Links
from fastmlr_kernels.identifiers import Codes
from fastmlr_kernels.jit import Floats, Ints

EACH_ONE = np.empty((0, 2))
NO_LINKS = Links(np.empty(0, np.int64), np.empty((0, 0), np.int32), EACH_ONE)
_NEVER_SHORTENED = 1 << 22  # combinations, which take too little room to matter


class Combinations(NamedTuple):
    """In any order, and perhaps repeated."""

    levels: Codes  # (factors, n)
    weights: Floats  # (n, 2), doubled; or EACH_ONE

    def __len__(self) -> int:
        return self.levels.shape[1]


class Numbering(NamedTuple):
    """Which factor is the main one, and how the others' levels are numbered together."""

    sizes: tuple[int, ...]
    main: int
    firsts: Ints  # by factor

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Numbering:
        main = int(np.argmax(sizes))
        others = np.array(sizes)
        others[main] = 0
        return cls(tuple(sizes), main, others.cumsum() - others)

    @property
    def others(self) -> list[int]:
        """The factors of the columns of Links.others."""
        return [factor for factor in range(len(self.sizes)) if factor != self.main]

    @property
    def n_other_levels(self) -> int:
        return sum(self.sizes) - self.sizes[self.main]

    def span(self, factor: int) -> slice:
        """Where the levels of a factor that is not the main one are."""
        return slice(self.firsts[factor], self.firsts[factor] + self.sizes[factor])


def as_links(parts: Sequence[Combinations], numbering: Numbering) -> Links:
    """The combinations in the order of the main factor, and otherwise as they came."""
    counts = np.zeros(numbering.sizes[numbering.main] + 1, np.int64)
    for part in parts:
        kernels.count_levels(part.levels[numbering.main], counts[1:])
    starts = counts.cumsum(out=counts)
    others = np.empty((starts[-1], len(numbering.sizes) - 1), np.int32)
    is_weighted = any(len(part.weights) for part in parts)
    links = Links(starts, others, np.zeros((starts[-1], 2)) if is_weighted else EACH_ONE)
    cursors = links._replace(starts=starts.copy())
    for part in parts:
        kernels.place_links(part.levels, part.weights, numbering.main, numbering.firsts, cursors)
    return links


def as_combinations(links: Links, numbering: Numbering) -> Combinations:
    levels = np.empty((len(numbering.sizes), len(links.others)), np.int32)
    levels[numbering.main] = np.repeat(np.arange(len(links.starts) - 1, dtype=np.int32), np.diff(links.starts))
    for column, factor in enumerate(numbering.others):
        levels[factor] = links.others[:, column] - numbering.firsts[factor]
    return Combinations(levels, links.weights)


def without_repeats(links: Links) -> Links:
    """The same links, unless joining their repeats would halve their number."""
    count = kernels.join_repeats(links, NO_LINKS)
    if 2 * count > len(links.others):
        return links
    joined = Links(
        np.zeros_like(links.starts), np.empty((count, links.others.shape[1]), np.int32), np.zeros((count, 2))
    )
    kernels.join_repeats(links, joined)
    return joined


class LinkList:
    """Combinations as they arrive. Repeats are joined now and then, so that the room follows the distinct ones."""

    def __init__(self) -> None:
        self.parts: list[Combinations] = []
        self._count = 0
        self._next_shortening = _NEVER_SHORTENED

    def add(self, part: Combinations, sizes: Sequence[int]) -> None:
        """`sizes` are the factors' numbers of levels so far."""
        self.parts.append(part)
        self._count += len(part)
        must_repeat = self._count > 4 * math.prod(sizes)
        if not (must_repeat or self._count > self._next_shortening):
            return
        numbering = Numbering.of(sizes)
        links = without_repeats(as_links(self.parts, numbering))
        if len(links.others) < self._count:
            self.parts = [as_combinations(links, numbering)]
            self._count = len(links.others)
        self._next_shortening = max(4 * self._count, _NEVER_SHORTENED)


class Components(NamedTuple):
    """The connected components of the graph between two factors."""

    n_components: int
    roots: Codes  # for each of the other levels: the least in its component. Those of further factors are themselves


def components(links: Links, numbering: Numbering, first: int, second: int) -> Components:
    """Levels are joined where they occur together. The second factor is not the main one."""
    column = numbering.others.index(second)
    roots = np.arange(numbering.n_other_levels, dtype=np.int32)
    if first == numbering.main:
        return Components(kernels.join_components(links, column, column, numbering.sizes[second], roots), roots)
    n_levels = numbering.sizes[first] + numbering.sizes[second]
    return Components(kernels.join_components(links, numbering.others.index(first), column, n_levels, roots), roots)
