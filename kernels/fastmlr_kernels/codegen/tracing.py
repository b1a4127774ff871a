"""Write Numba intrinsics as ordinary Python.

A `routine` runs once, at compile time, on `Value`s whose operators emit LLVM instructions. Python
loops and lists inside it therefore unroll into registers, and `loop` emits a run-time loop. Kernels
call a routine like any function, and so do other routines.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

DOUBLE, INT64 = ir.DoubleType(), ir.IntType(64)


class emitting:
    """The compilation in progress. Numba's compiler lock admits one at a time."""

    context: Any
    builder: Any


def element_type(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def shaped_like(kind: Any, element: Any) -> Any:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def _operator(on_floats: str, on_ints: str, *prefix: str, swap: bool = False) -> Callable[..., Value]:
    def emit(self: Value, other: Value | float) -> Value:
        left, right = matched(other, self) if swap else matched(self, other)
        name = on_floats if element_type(left.type) == DOUBLE else on_ints
        return Value(getattr(emitting.builder, name)(*prefix, left, right))

    return emit


class Value:
    """A scalar or vector in a register. Scalars and Python numbers broadcast, as in NumPy."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __floordiv__, __lshift__ = _operator("", "udiv"), _operator("", "shl")
    __and__, __or__, __rshift__ = _operator("", "and_"), _operator("", "or_"), _operator("", "lshr")
    __lt__, __le__, __gt__, __ge__, equals = (
        _operator("fcmp_ordered", "icmp_signed", sign) for sign in ("<", "<=", ">", ">=", "==")
    )

    def __neg__(self) -> Value:
        return Value(emitting.builder.fneg(self.llvm))

    def convert(self, instruction: str, element: Any) -> Value:
        """Apply an LLVM cast to every lane."""
        return Value(getattr(emitting.builder, instruction)(self.llvm, shaped_like(self.llvm.type, element)))

    def broadcast(self, lanes: int) -> Value:
        builder, kind = emitting.builder, ir.VectorType(self.llvm.type, lanes)
        first = builder.insert_element(ir.Constant(kind, ir.Undefined), self.llvm, INT64(0))
        return Value(first).shuffle([0] * lanes)

    def lane(self, k: int) -> Value:
        return Value(emitting.builder.extract_element(self.llvm, INT64(k)))

    def shuffle(self, picks: list[int], following: Value | None = None) -> Value:
        """The given lanes of this vector and the one following it."""
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
        return Value(emitting.builder.shuffle_vector(self.llvm, (following or self).llvm, mask))


def matched(*operands: Value | float) -> list[Any]:
    """The operands as LLVM values of one type."""
    kinds = [operand.llvm.type for operand in operands if isinstance(operand, Value)]
    lanes = max(getattr(kind, "count", 0) for kind in kinds)
    values = [v if isinstance(v, Value) else Value(element_type(kinds[0])(v)) for v in operands]
    return [(v.broadcast(lanes) if lanes and not hasattr(v.llvm.type, "count") else v).llvm for v in values]


def call(name: str, result: Any, *arguments: Any) -> Value:
    """Call an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(emitting.builder.module, kind, name)
    return Value(emitting.builder.call(function, arguments))


def suffix(kind: Any) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return lanes + element_type(kind).intrinsic_name


def lanewise(name: str) -> Callable[..., Value]:
    def emit(*operands: Value | float) -> Value:
        values = matched(*operands)
        return call(f"llvm.{name}.{suffix(values[0].type)}", values[0].type, *values)

    return emit


fma = lanewise("fma")  # one rounding on every CPU, in software if need be
multiply_add = lanewise("fmuladd")  # fused where that is faster
sqrt, log, absolute = lanewise("sqrt"), lanewise("log"), lanewise("fabs")


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    return Value(emitting.builder.select(condition.llvm, *matched(if_true, if_false)))


def larger(a: Value, b: Value | float) -> Value:
    """The larger, or b where either is NaN: one instruction."""
    return where(a > b, a, b)


class Variable:
    """A value that changes inside a run-time loop."""

    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once_value(emitting.builder, initial.llvm)

    @property
    def value(self) -> Value:
        return Value(emitting.builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        emitting.builder.store(new.llvm, self._slot)


@contextlib.contextmanager
def loop(count: Value) -> Iterator[Value]:
    """Emit `for i in range(count)`, which LLVM is told to leave as written."""
    builder, index = emitting.builder, Variable(Value(INT64(0)))
    test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch((index.value < count).llvm, body, after)
    builder.position_at_end(body)
    yield index.value
    index.value += 1
    module = builder.module
    hints = [module.add_metadata(["llvm.loop.unroll.disable"])]
    identity = ir.MDValue(module, hints, name=str(len(module.metadata)))
    identity.operands = (identity, *hints)  # LLVM knows a loop's hints by this self-reference
    builder.branch(test).set_metadata("llvm.loop", identity)
    builder.position_at_end(after)


def when(condition: Value) -> contextlib.AbstractContextManager[Any]:
    """Emit `if condition`."""
    return emitting.builder.if_then(condition.llvm)


def pointer(address: Value, kind: Any) -> Any:
    return emitting.builder.inttoptr(address.llvm, kind.as_pointer())


class Array:
    """A Numba array argument of a routine."""

    def __init__(self, kind: Any, llvm: Any) -> None:
        self._kind = kind
        self.fields = emitting.context.make_array(kind)(emitting.context, emitting.builder, llvm)

    def _pointer(self, indices: tuple[Value | int, ...]) -> Any:
        context, builder = emitting.context, emitting.builder
        places = [index.llvm if isinstance(index, Value) else INT64(index) for index in indices]
        return cgutils.get_item_pointer(
            context, builder, self._kind, self.fields, places, boundscheck=context.enable_boundscheck
        )

    def at(self, *indices: Value | int) -> Value:
        """The address of an element."""
        return Value(emitting.builder.ptrtoint(self._pointer(indices), INT64))

    def __getitem__(self, indices: Any) -> Value:
        return Value(emitting.builder.load(self._pointer(indices if type(indices) is tuple else (indices,))))

    def __setitem__(self, indices: Any, value: Value) -> None:
        emitting.builder.store(value.llvm, self._pointer(indices if type(indices) is tuple else (indices,)))


def _traced(kind: Any, llvm: Any) -> Any:
    if isinstance(kind, types.Array):
        return Array(kind, llvm)
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_traced, kind, cgutils.unpack_tuple(emitting.builder, llvm)))
    return Value(llvm)


def routine(returns: Any = types.none) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let kernels call this function. Its instructions are emitted in place of each call."""

    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(body)
        def signature_for(*kinds: Any) -> Any:
            return returns(*map(types.unliteral, kinds))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emitting.context, emitting.builder = context, builder
            result = body(*map(_traced, signature.args, arguments))
            if isinstance(result, tuple):
                return context.make_tuple(builder, returns, [part.llvm for part in result])
            return context.get_dummy_value() if result is None else result.llvm

        type_callable(body)(lambda context: signature_for)
        lower_builtin(body, *[types.Any] * len(inspect.signature(body).parameters))(lower)
        return body

    return register
