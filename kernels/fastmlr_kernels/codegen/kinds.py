"""The LLVM types that a value can have: a float, an integer or a mask, alone or in each lane of a vector."""

from typing import Any

from llvmlite import ir

DOUBLE = ir.DoubleType()
SINGLE = ir.FloatType()
INT64 = ir.IntType(64)
INT32 = ir.IntType(32)
BYTE = ir.IntType(8)
MASK = ir.IntType(1)

FLOATS = "floats"
INTEGERS = "integers"
MASKS = "masks"


def element_type(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def lanes_of(kind: Any) -> int:
    """The number of lanes of a vector, or 0 for a scalar."""
    return kind.count if isinstance(kind, ir.VectorType) else 0


def shaped_like(kind: Any, element: Any) -> Any:
    if isinstance(kind, ir.VectorType):
        return ir.VectorType(element, kind.count)
    return element


def family(kind: Any) -> str | None:
    """FLOATS, INTEGERS or MASKS, or None for what is not a number, such as an array."""
    element = element_type(kind)
    if element in (DOUBLE, SINGLE):
        return FLOATS
    if element == MASK:
        return MASKS
    if isinstance(element, ir.IntType):
        return INTEGERS
    return None


def element_bits(kind: Any) -> int:
    element = element_type(kind)
    if element == DOUBLE:
        return 64
    if element == SINGLE:
        return 32
    return element.width


def element_bytes(kind: Any) -> int:
    return element_bits(kind) // 8


def described(kind: Any) -> str:
    """A type in a message, such as "float64" or "4 x int32"."""
    if family(kind) == FLOATS:
        name = f"float{element_bits(kind)}"
    elif family(kind) == INTEGERS:
        name = f"int{element_bits(kind)}"
    elif family(kind) == MASKS:
        name = "mask"
    else:
        return str(kind)
    return f"{lanes_of(kind)} x {name}" if lanes_of(kind) else name


def suffix(kind: Any) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    name = element_type(kind).intrinsic_name
    return f"v{lanes_of(kind)}{name}" if lanes_of(kind) else name
