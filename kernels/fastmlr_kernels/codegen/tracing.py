"""Write Numba intrinsics as ordinary Python.

A `routine` runs at compile time, on `Value`s whose operators emit LLVM instructions. Python loops and lists inside it
therefore unroll into registers, and `loop` emits a run-time loop. Kernels call a routine like any function, and so do
other routines. Whatever would not mean what it seems to raises a RoutineError that says what to write instead.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable

from ..internals import Lowering
from .addresses import ADDRESS_TYPE, CheckedAddress, extent_of, packed, pointer, unpacked
from .arithmetic import absolute, call, fma, lanewise, larger, log, multiply_add, smaller, sqrt, where
from .arrays import Array, is_plain_number
from .control import Variable, loop, when
from .emitting import RoutineError, emitting
from .kinds import DOUBLE, INT32, INT64, SINGLE
from .values import Value, require_type

__all__ = [
    "ADDRESS_TYPE",
    "DOUBLE",
    "INT32",
    "INT64",
    "SINGLE",
    "Array",
    "RoutineError",
    "Value",
    "Variable",
    "absolute",
    "call",
    "emitting",
    "fma",
    "lanewise",
    "larger",
    "log",
    "loop",
    "multiply_add",
    "pointer",
    "routine",
    "smaller",
    "sqrt",
    "when",
    "where",
]


def _argument(kind: Any, llvm: Any) -> Any:
    """What a routine sees of an argument of this Numba type."""
    if isinstance(kind, types.Array):
        return Array(kind, llvm)
    if isinstance(kind, types.BaseTuple):
        items = [_argument(item, emitting.builder.extract_value(llvm, k)) for k, item in enumerate(kind)]
        if isinstance(kind, types.BaseNamedTuple):
            return kind.instance_class(*items)
        return tuple(items)
    if isinstance(kind, CheckedAddress):
        return unpacked(llvm)
    if is_plain_number(kind) or isinstance(kind, types.Boolean):
        return Value(llvm)
    raise RoutineError(
        f"{emitting.routine_name} cannot take {kind}. A routine takes floats, signed integers, flags, arrays, and "
        "tuples of those. For an unsigned integer, write np.int64(x)."
    )


def _result(kind: Any, result: Any) -> Any:
    """What Numba gets of a result that was declared to have this type."""
    name = emitting.routine_name
    if kind == types.none:
        if result is not None:
            raise RoutineError(f"{name} returns a value. Give its type, as in @routine(FLOAT).")
        return emitting.lowering.none()
    if result is None:
        raise RoutineError(f"{name} returns nothing, but is declared to return {kind}.")
    if isinstance(kind, types.BaseTuple):
        if not isinstance(result, tuple) or len(result) != len(kind):
            raise RoutineError(f"{name} must return a tuple of {len(kind)} values.")
        return emitting.lowering.make_tuple(kind, list(map(_result, kind, result)))
    if isinstance(kind, CheckedAddress):
        address = require_type(f"The result of {name}", result, INT64)
        return packed(emitting.builder, address.llvm, extent_of(address))
    return require_type(f"The result of {name}", result, emitting.lowering.llvm_type(kind)).llvm


def routine(returns: Any = types.none) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let kernels call this function, whose result has the given Numba type. It is emitted in place of each call."""
    if not isinstance(returns, types.Type):
        raise RoutineError("Write @routine() with its parentheses, and in them any result's type, such as FLOAT.")

    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(body)
        def signature_for(*kinds: Any) -> Any:
            return returns(*map(types.unliteral, kinds))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            with emitting.into(Lowering(context, builder), body.__name__):
                result = body(*map(_argument, signature.args, arguments))
                return _result(returns, result)

        n_parameters = len(inspect.signature(body).parameters)
        type_callable(body)(lambda context: signature_for)
        lower_builtin(body, *[types.Any] * n_parameters)(lower)
        return body

    return register
