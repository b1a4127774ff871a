"""Explicit vectors, sized for the CPU that Numba compiles for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from ..cache import PRETENDED_UNIT
from ..internals import target
from ..jit import Floats
from .addresses import pointer, unchecked_pointer
from .arithmetic import call, larger, require_mask, smaller
from .control import loop, when
from .emitting import IS_CHECKED, RoutineError, emitting
from .kinds import BYTE, DOUBLE, FLOATS, INT32, INT64, INTEGERS, described, element_bytes, lanes_of, suffix
from .tracing import routine
from .values import Value, as_value, require_family, require_type

CACHE_LINE = 64


def vector_unit(triple: str, features: str) -> tuple[int, int]:
    """(float64 lanes in a vector, vector registers)."""
    enabled = features.split(",")
    if triple.startswith(("aarch64", "arm64")):
        return 2, 32
    if "+avx512f" in enabled:
        return 8, 32
    if "+avx" in enabled:
        return 4, 16
    return 2, 16


def _chosen_unit() -> tuple[int, int]:
    """This CPU's, unless tests ask for another's. LLVM splits a vector that is wider than the registers."""
    if PRETENDED_UNIT in ("2,16", "2,32", "4,16", "8,32"):
        lanes, registers = PRETENDED_UNIT.split(",")
        return int(lanes), int(registers)
    if PRETENDED_UNIT:
        raise ValueError(f"FASTMLR_VECTOR_UNIT must be 2,16 or 2,32 or 4,16 or 8,32, not {PRETENDED_UNIT!r}.")
    triple, _, features = target()
    return vector_unit(triple, features)


LANES, REGISTERS = _chosen_unit()
VECTOR_BYTES = 8 * LANES
_LANE_BITS = LANES.bit_length() - 1


def constant(number: float, lanes: int = LANES) -> Value:
    """A vector with a Python number in every lane: int64 for an int, and float64 for a float."""
    if isinstance(number, Value):
        raise RoutineError("constant() takes a Python number. For a Value, write x.broadcast(LANES).")
    scalar = as_value(number)
    return Value(ir.Constant(ir.VectorType(scalar.kind, lanes), [scalar.llvm] * lanes))


def lane_numbers() -> Value:
    """np.arange(LANES)."""
    return Value(ir.Constant(ir.VectorType(INT64, LANES), list(range(LANES))))


def first_lanes(count: Value) -> Value:
    """A mask that is true in the first `count` lanes."""
    return lane_numbers() < count


def _require_vector(role: str, vector: object) -> Value:
    value = as_value(vector)
    if not lanes_of(value.kind):
        raise RoutineError(
            f"{role} must be a vector, not {described(value.kind)}. Write x.broadcast(LANES), or constant(number)."
        )
    return value


def _load(address: Value, mask: Value | None, element: Any, lanes: int, row_of: Value | None) -> Value:
    if mask is None:
        kind = ir.VectorType(element, lanes)
        return Value(emitting.builder.load(pointer(address, kind, row_of=row_of), align=1))
    require_mask("load()'s mask", _require_vector("load()'s mask", mask))
    kind = ir.VectorType(element, lanes_of(mask.kind))
    source = pointer(address, kind, mask, row_of)
    alignment = INT32(1)
    zeros = ir.Constant(kind, None)
    return call(f"llvm.masked.load.{suffix(kind)}.p0", kind, source, alignment, mask.llvm, zeros)


def _store(address: Value, vector: Value, mask: Value | None, row_of: Value | None) -> None:
    kind = _require_vector("What is stored", vector).kind
    require_family("store()", kind, FLOATS, INTEGERS)
    if mask is None:
        emitting.builder.store(vector.llvm, pointer(address, kind, row_of=row_of), align=1)
        return
    if lanes_of(require_mask("store()'s mask", mask).kind) != lanes_of(kind):
        raise RoutineError(f"{described(kind)} cannot be stored under a {described(mask.kind)}.")
    destination = pointer(address, kind, mask, row_of)
    alignment = INT32(1)
    call(f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), vector.llvm, destination, alignment, mask.llvm)


def load(address: Value, mask: Value | None = None, element: Any = DOUBLE, lanes: int = LANES) -> Value:
    """A vector from memory. Lanes outside the mask are not touched, and read as zero."""
    return _load(address, mask, element, lanes, row_of=None)


def store(address: Value, vector: Value, mask: Value | None = None) -> None:
    """Write a vector to memory. Lanes outside the mask are not touched."""
    _store(address, vector, mask, row_of=None)


@routine()
def prefetch(address: Value) -> None:
    """Start bringing a line into the caches. Any address is safe."""
    for_reading = INT32(0)
    into_every_level = INT32(3)
    as_data = INT32(1)
    call("llvm.prefetch.p0", ir.VoidType(), unchecked_pointer(address, BYTE), for_reading, into_every_level, as_data)


def _require_whole_vector(role: str, vector: Value) -> None:
    if lanes_of(as_value(vector).kind) != LANES:
        raise RoutineError(f"{role} takes vectors of LANES lanes, not {described(as_value(vector).kind)}.")


def _fold_lanes(a: Value, b: Value, gap: int) -> Value:
    """One step of a butterfly, in a blend and a swap: lane k is v[k] + v[k ^ gap], where v is b if k & gap, else a."""
    own = []
    partner = []
    for k in range(LANES):
        first = LANES if k & gap else 0
        own.append(first + k)
        partner.append(first + (k ^ gap))
    return a.shuffle(own, b) + a.shuffle(partner, b)


def _in_pairs(vectors: list[Value]) -> Iterator[tuple[Value, Value]]:
    return zip(vectors[::2], vectors[1::2], strict=True)


def lane_sums(vectors: list[Value]) -> Value:
    """A vector whose lane k is the sum of the lanes of vectors[k], padded with zeros to a power of two."""
    for vector in vectors:
        _require_whole_vector("lane_sums()", vector)
    zeros = Value(ir.Constant(vectors[0].kind, None))
    while len(vectors).bit_count() > 1:
        vectors = [*vectors, zeros]
    count = len(vectors)
    for bit in range(_LANE_BITS):
        if len(vectors) == 1:
            vectors = [vectors[0], vectors[0]]
        vectors = [_fold_lanes(a, b, 1 << bit) for a, b in _in_pairs(vectors)]
    while len(vectors) > 1:
        both = list(range(2 * lanes_of(vectors[0].kind)))
        vectors = [a.shuffle(both, b) for a, b in _in_pairs(vectors)]
    return vectors[0].shuffle(list(range(count)))


def lane_sum(vector: Value) -> Value:
    return lane_sums([vector]).lane(0)


def _best_lane(vector: Value, better: Callable[[Value, Value], Value]) -> Value:
    _require_whole_vector("lane_max() or lane_min()", vector)
    for bit in range(_LANE_BITS):
        partners = vector.shuffle([k ^ (1 << bit) for k in range(LANES)])
        vector = better(vector, partners)
    return vector.lane(0)


def lane_max(vector: Value) -> Value:
    """The largest lane of a vector that has no NaN."""
    return _best_lane(vector, larger)


def lane_min(vector: Value) -> Value:
    """The smallest lane of a vector that has no NaN."""
    return _best_lane(vector, smaller)


def aligned_zeros(*shape: int) -> Floats:
    """np.zeros, starting on a cache line."""
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE // 8)
    start = -padded.ctypes.data % CACHE_LINE // 8
    return padded[start : start + size].reshape(shape)


@dataclass(frozen=True, eq=False)
class Step:
    """One vector's worth of a loop along parallel rows: their elements from `index` on, or those in the mask."""

    index: Value
    mask: Value | None

    def load(self, row: Value, element: Any = DOUBLE) -> Value:
        return _load(row + self.index * element_bytes(element), self.mask, element, LANES, row_of=row)

    def store(self, row: Value, vector: Value) -> None:
        _require_whole_vector("A step", _require_vector("What is stored", vector))
        _store(row + self.index * element_bytes(vector.kind), vector, self.mask, row_of=row)


def _element_count(count: Value | int) -> Value:
    checked = require_type("A count of elements", count, INT64)
    if IS_CHECKED:
        message = f"{emitting.routine_name} loops over a negative number of elements."
        emitting.lowering.raise_if((checked < 0).llvm, IndexError, message)
    return checked


def vector_steps(count: Value | int) -> Iterator[Step]:
    """The steps over exactly `count` elements. The body is emitted twice: for whole vectors, and for the rest."""
    count = _element_count(count)
    with loop(count.shift_in_zeros(_LANE_BITS)) as vector:
        yield Step(vector * LANES, None)
    rest = count & (LANES - 1)
    with when(rest > 0):
        yield Step(count - rest, first_lanes(rest))


def padded_steps(count: Value | int) -> Iterator[Step]:
    """The steps over `count` elements of rows that are padded to a whole number of vectors."""
    count = _element_count(count)
    with loop((count + (LANES - 1)).shift_in_zeros(_LANE_BITS)) as vector:
        yield Step(vector * LANES, None)


def lower_blocks(size: Value) -> Iterator[tuple[Value, Iterator[tuple[Step, bool]]]]:
    """Emit loops over a lower triangle in square blocks, a band of LANES rows at a time.

    Yields the band's first row and its blocks, each as (columns, whether it is on the diagonal).
    """

    def blocks(band: Step) -> Iterator[tuple[Step, bool]]:
        for step in padded_steps(band.index):
            yield step, False
        yield band, True

    for band in padded_steps(size):
        yield band.index, blocks(band)
