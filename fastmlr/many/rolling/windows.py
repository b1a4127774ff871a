"""Put the rows in order, by group, and find each one's window."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import take
from fastmlr.many.rolling.times import Order, Span, horizons_of
from fastmlr.solve.group_solution import cut_by_work
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.rolling import bound_by_time
from fastmlr_kernels.sorting import count_rows, sort_rows, sort_segments

_SORTED_A_CALL = 1 << 17


class Arrangement(NamedTuple):
    """The rows that take a place in windows: the groups end to end, and each in its order."""

    rows: Ints | None  # the position in the source of the row at each place, or None if that is the place
    group_stops: Ints
    keys: Ints | None  # of the order, at each place

    @property
    def n_places(self) -> int:
        return self.group_stops.item(-1)

    def groups_at(self, start: int, stop: int) -> Ints:
        first = int(self.group_stops.searchsorted(start, "right"))
        last = int(self.group_stops.searchsorted(stop))
        sizes = np.diff(np.minimum(self.group_stops[first : last + 1], stop), prepend=start)
        return np.arange(first, last + 1).repeat(sizes)


def arrange(codes: Ints | None, n_groups: int, n_rows: int, order: Order | None, threads: int | None) -> Arrangement:
    """`codes` has each row's group, or -1 where it takes no place. It is None if all are in one group."""
    if codes is None and order is None:
        return Arrangement(None, np.array([n_rows]), None)
    if codes is None:
        codes = np.zeros(n_rows, np.int64)
    sizes = np.zeros(n_groups, np.int64)
    is_in_place = count_rows(codes, sizes)
    stops = sizes.cumsum()
    if order is None and is_in_place:
        return Arrangement(None, stops, None)
    rows = np.empty(stops[-1], np.int64)
    if len(rows):
        sort_rows(codes, stops - sizes, rows)
    if order is None:
        return Arrangement(rows, stops, None)

    keys = np.empty(len(rows), np.int64)

    def sort(groups: range) -> None:
        own = slice(groups.start, groups.stop)
        places = slice(stops[groups.start] - sizes[groups.start], stops[groups.stop - 1])
        keys[places] = take(order.keys, rows[places])
        sort_segments(stops[own], places.start, keys, rows, np.empty((2, 2, sizes[own].max()), np.int64))

    list(ordered_map(sort, cut_by_work(sizes, _SORTED_A_CALL), threads))
    return Arrangement(rows, stops, keys)


class Windows:
    """Each place's window, as the places [first, stop). Neither end ever moves back.

    Attributes:
        longest: The most places in one.
    """

    def __init__(self, arrangement: Arrangement, window: int | Span | None, order: Order | None, name: str) -> None:
        self._arrangement = arrangement
        self._group_starts = np.append(0, arrangement.group_stops[:-1])
        self.longest = int((arrangement.group_stops - self._group_starts).max())
        self._by_time = None
        if isinstance(window, Span):
            assert order is not None and arrangement.keys is not None
            horizons = horizons_of(name, arrangement.keys, order.clock, window)
            firsts, stops = self._by_time = np.empty((2, arrangement.n_places), np.int64)
            bound_by_time(arrangement.group_stops, arrangement.keys, horizons, firsts, stops)
            self.longest = int((stops - firsts).max(initial=0))
        elif window is not None:
            self.longest = min(self.longest, window)

    def of_places(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """The firsts and the stops."""
        if self._by_time is not None:
            return self._by_time[0, start:stop], self._by_time[1, start:stop]
        stops = np.arange(start + 1, stop + 1)
        return np.maximum(stops - self.longest, self._group_starts[self._arrangement.groups_at(start, stop)]), stops
