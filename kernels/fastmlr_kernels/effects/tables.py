"""Rows of a table of levels, eight columns at a time: a loop over so few vectors would cost more than their work."""

from collections.abc import Iterator

from ..codegen.kinds import INT64
from ..codegen.simd import LANES, VECTOR_BYTES, constant, load, store
from ..codegen.tracing import Array, Value, Variable, loop
from ..doubled import exact_sum

GROUP = 8  # a table's width is a multiple of this
_VECTORS = GROUP // LANES

Group = list[Value]  # the vectors of eight columns


def groups(width: Value) -> Iterator[Value]:
    """Emit a loop over the groups of a row. Yields the first column of each."""
    with loop(width // GROUP) as group:
        yield group * GROUP


def level_at(levels: Array, *place: Value | int) -> Value:
    return levels[place].convert("sext", INT64)


def load_group(address: Value) -> Group:
    return [load(address + k * VECTOR_BYTES) for k in range(_VECTORS)]


def store_group(address: Value, group: Group) -> None:
    for k, vector in enumerate(group):
        store(address + k * VECTOR_BYTES, vector)


def zero_group() -> Group:
    return [constant(0.0)] * _VECTORS


class RunningGroup:
    """A group that changes inside a loop."""

    def __init__(self, initial: Group) -> None:
        self._vectors = [Variable(vector) for vector in initial]

    @property
    def value(self) -> Group:
        return [vector.value for vector in self._vectors]

    @value.setter
    def value(self, group: Group) -> None:
        for vector, new in zip(self._vectors, group, strict=True):
            vector.value = new


def plus(first: Group, second: Group) -> Group:
    return [a + b for a, b in zip(first, second, strict=True)]


def doubled_plus(high: Group, low: Group, more: Group) -> tuple[Group, Group]:
    """(high, low) + more. The low part is left to grow, which costs a few of its bits and halves the work."""
    totals, lost = zip(*map(exact_sum, high, more), strict=True)
    return list(totals), plus(low, list(lost))


def add_to_level(table: Array, level: Value, column: Value, high: Group, low: Group | None = None) -> None:
    """table[level] += (high, low), in one group of a doubled table."""
    own_high = table.at(level, 0, column)
    own_low = table.at(level, 1, column)
    new_high, new_low = doubled_plus(load_group(own_high), load_group(own_low), high)
    store_group(own_high, new_high)
    store_group(own_low, new_low if low is None else plus(new_low, low))
