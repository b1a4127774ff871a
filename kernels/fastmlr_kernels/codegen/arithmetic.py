"""Functions of values, lane by lane."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .addresses import extent_of
from .emitting import RoutineError, emitting
from .kinds import FLOATS, MASKS, family, lanes_of, suffix
from .values import Extent, Value, matched, require_family


def call(name: str, result: Any, *arguments: Any) -> Value:
    """Call an LLVM intrinsic or a C function, on llvmlite's values."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return Value(emitting.builder.call(emitting.lowering.declare(name, kind), arguments))


def lanewise(name: str, n_operands: int = 1) -> Callable[..., Value]:
    """LLVM's intrinsic of this name, as a function of floats."""

    def emit(*operands: Value | float) -> Value:
        if len(operands) != n_operands:
            raise RoutineError(f"{name} takes {n_operands} operands, not {len(operands)}.")
        values = matched(*operands)
        kind = values[0].type
        require_family(name, kind, FLOATS)
        return call(f"llvm.{name}.{suffix(kind)}", kind, *values)

    return emit


fma = lanewise("fma", 3)  # a * b + c with one rounding on every CPU, in software if need be
multiply_add = lanewise("fmuladd", 3)  # a * b + c, fused where that is faster
sqrt = lanewise("sqrt")
log = lanewise("log")
absolute = lanewise("fabs")


def require_mask(role: str, condition: object) -> Value:
    if not isinstance(condition, Value):
        raise RoutineError(f"{role} is a {type(condition).__name__}, known at compile time. Use Python's `if`.")
    if family(condition.kind) != MASKS:
        raise RoutineError(f"{role} must be a mask. Write a comparison, such as x > 0 or x.differs(0).")
    return condition


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """np.where. Both sides are computed, so neither may read memory that only the condition makes safe."""
    require_mask("where()'s condition", condition)
    select = emitting.builder.select
    chosen = Value(select(condition.llvm, *matched(if_true, if_false, lanes=lanes_of(condition.kind))))
    is_address = any(isinstance(side, Value) and side.extent is not None for side in (if_true, if_false))
    if is_address and not lanes_of(chosen.kind):
        pairs = zip(extent_of(if_true), extent_of(if_false), strict=True)
        chosen.extent = Extent(*(select(condition.llvm, first, second) for first, second in pairs))
    return chosen


def larger(a: Value, b: Value | float) -> Value:
    """The larger, or b where either is NaN: one instruction."""
    return where(a > b, a, b)


def smaller(a: Value, b: Value | float) -> Value:
    """The smaller, or b where either is NaN: one instruction."""
    return where(a < b, a, b)
