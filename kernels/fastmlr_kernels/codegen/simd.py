"""Explicit vectors, sized for the CPU that Numba compiles for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from ..internals import target
from ..jit import Floats
from .tracing import DOUBLE, INT64, Value, call, emitting, larger, loop, pointer, routine, suffix, when


def vector_unit(triple: str, features: str) -> tuple[int, int]:
    """(float64 lanes per vector, vector registers)."""
    enabled = features.split(",")
    if triple.startswith(("aarch64", "arm64")):
        return 2, 32
    if "+avx512f" in enabled:
        return 8, 32
    return (4 if "+avx" in enabled else 2), 16


LANES, REGISTERS = vector_unit(target()[0], target()[2])
VECTOR_BYTES = 8 * LANES


def constant(value: float, lanes: int = LANES) -> Value:
    kind = INT64 if isinstance(value, int) else DOUBLE
    return Value(ir.Constant(ir.VectorType(kind, lanes), [value] * lanes))


def lane_numbers() -> Value:
    return Value(ir.Constant(ir.VectorType(INT64, LANES), list(range(LANES))))


def first_lanes(count: Value) -> Value:
    """A mask that is true in the first `count` lanes."""
    return lane_numbers() < count


def load(address: Value, mask: Value | None = None, element: Any = DOUBLE, lanes: int = LANES) -> Value:
    """A vector from memory. Lanes outside the mask are not touched, and read as zero."""
    kind = ir.VectorType(element, mask.llvm.type.count if mask else lanes)
    if mask is None:
        return Value(emitting.builder.load(pointer(address, kind), align=1))
    arguments = pointer(address, kind), ir.IntType(32)(1), mask.llvm, ir.Constant(kind, None)
    return call(f"llvm.masked.load.{suffix(kind)}.p0", kind, *arguments)


def store(address: Value, vector: Value, mask: Value | None = None) -> None:
    kind = vector.llvm.type
    if mask is None:
        emitting.builder.store(vector.llvm, pointer(address, kind), align=1)
    else:
        arguments = vector.llvm, pointer(address, kind), ir.IntType(32)(1), mask.llvm
        call(f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), *arguments)


@routine()
def prefetch(address: Value) -> None:
    """Start bringing a line into the caches. Any address is safe."""
    read, every_level, data = (ir.IntType(32)(setting) for setting in (0, 3, 1))
    call("llvm.prefetch.p0", ir.VoidType(), pointer(address, ir.IntType(8)), read, every_level, data)


def lane_sums(vectors: list[Value]) -> Value:
    """A vector whose lane k is the sum of the lanes of vectors[k], padded to a power of two."""
    while len(vectors) & (len(vectors) - 1):
        vectors = [*vectors, constant(0.0)]
    count, gap = len(vectors), 1
    while gap < LANES:  # a butterfly: one blend and one swap add the lanes of two vectors in pairs
        stay = [k + LANES * bool(k & gap) for k in range(LANES)]
        swap = [(k ^ gap) + LANES * bool(k & gap) for k in range(LANES)]
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors, gap = [a.shuffle(stay, b) + a.shuffle(swap, b) for a, b in pairs], 2 * gap
    while len(vectors) > 1:
        both = list(range(2 * vectors[0].llvm.type.count))
        vectors = [a.shuffle(both, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0].shuffle(list(range(count)))


def lane_sum(vector: Value) -> Value:
    return lane_sums([vector]).lane(0)


def lane_max(vector: Value) -> Value:
    gap = 1
    while gap < LANES:
        vector, gap = larger(vector, vector.shuffle([k ^ gap for k in range(LANES)])), 2 * gap
    return vector.lane(0)


def aligned_zeros(*shape: int) -> Floats:
    """np.zeros, starting on a cache line."""
    padded = np.zeros(math.prod(shape) + 8)
    return padded[-padded.ctypes.data % 64 // 8 :][: len(padded) - 8].reshape(shape)


@dataclass(frozen=True)
class Step:
    """One vector's worth of a loop over parallel arrays."""

    index: Value
    mask: Value | None

    def load(self, address: Value, element: Any = DOUBLE) -> Value:
        size = emitting.context.get_abi_sizeof(element)
        return load(address + self.index * size, self.mask, element)

    def store(self, address: Value, vector: Value) -> None:
        store(address + self.index * 8, vector, self.mask)


def vector_steps(count: Value) -> Iterator[Step]:
    """Emit the loop's body twice: for the whole vectors of `count` elements, and masked for the rest."""
    with loop(count >> (LANES.bit_length() - 1)) as vector:
        yield Step(vector * LANES, None)
    rest = count & (LANES - 1)
    with when(rest > 0):
        yield Step(count - rest, first_lanes(rest))


def padded_steps(count: Value) -> Iterator[Step]:
    """The steps over arrays that are padded to a whole number of vectors."""
    with loop((count + (LANES - 1)) >> (LANES.bit_length() - 1)) as vector:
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
