"""From an address to a pointer, with the checked build's test that the access stays in one row of its array.

An address is an int64. In the checked build, one that comes from an array also carries that array's Extent: within a
routine on its Value, and through kernels and helpers as the Numba type ADDRESS_TYPE. Other addresses, such as those of
Arrow's buffers, are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from ..internals import SAFE_CONVERSION, Lowering
from .emitting import IS_CHECKED, emitting
from .kinds import INT64, MASK, element_bytes, lanes_of
from .values import Extent, Value, require_type

_EVERYWHERE = Extent(INT64(0), INT64(2**63 - 1), INT64(2**63 - 1))
_TEST_NAME = "fastmlr_leaves_row"


def extent_of(address: Value | float) -> Extent:
    if isinstance(address, Value) and address.extent is not None:
        return address.extent
    return _EVERYWHERE


def _row_test() -> Any:
    """A function that says whether bytes [first, end) leave the row that `anchor` is in.

    It is not inlined, which keeps the checked build quick to compile.
    """
    function = emitting.lowering.declare(_TEST_NAME, ir.FunctionType(MASK, [INT64] * 6))
    if not function.is_declaration:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    anchor, first, end, start, stop, row_bytes = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    with builder.if_then(builder.icmp_signed(">=", first, end)):  # no lane is in the mask
        builder.ret(MASK(False))
    with builder.if_then(builder.or_(builder.icmp_signed("<", anchor, start), builder.icmp_signed(">=", anchor, stop))):
        builder.ret(MASK(True))
    row_start = builder.sub(anchor, builder.urem(builder.sub(anchor, start), row_bytes))
    row_stop = builder.add(row_start, row_bytes)
    builder.ret(builder.or_(builder.icmp_signed("<", first, row_start), builder.icmp_signed(">", end, row_stop)))
    return function


def _lanes_touched(kind: Any, mask: Value | None) -> tuple[Value | int, Value | int]:
    """The first lane that is read or written, and one more than the last."""
    lanes = max(lanes_of(kind), 1)
    if mask is None:
        return 0, lanes
    builder = emitting.builder
    bits = builder.bitcast(mask.llvm, ir.IntType(lanes))
    below = Value(builder.zext(builder.cttz(bits, MASK(False)), INT64))
    above = Value(builder.zext(builder.ctlz(bits, MASK(False)), INT64))
    return below, lanes - above


def unchecked_pointer(address: Value, kind: Any) -> Any:
    return emitting.builder.inttoptr(require_type("An address", address, INT64).llvm, kind.as_pointer())


def pointer(address: Value, kind: Any, mask: Value | None = None, row_of: Value | None = None) -> Any:
    """A pointer through which to read or write one scalar or vector of this type, or its lanes in the mask.

    The checked build raises IndexError unless they lie in one row of the address's array: the row that holds the
    address `row_of`, if that is given.
    """
    address = require_type("An address", address, INT64)
    if address.extent is not None:
        first_lane, end_lane = _lanes_touched(kind, mask)
        first = address + first_lane * element_bytes(kind)
        end = address + end_lane * element_bytes(kind)
        anchor = first if row_of is None else row_of
        leaves = emitting.builder.call(_row_test(), [anchor.llvm, first.llvm, end.llvm, *address.extent])
        message = f"{emitting.routine_name} reads or writes beyond a row of an array."
        emitting.lowering.raise_if(leaves, IndexError, message)
    return unchecked_pointer(address, kind)


class CheckedAddress(types.Type):  # type: ignore[misc]
    """An address and its Extent, outside routines. A plain integer converts to one that is not checked."""

    def __init__(self) -> None:
        super().__init__("address")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return SAFE_CONVERSION if isinstance(other, types.Integer) else None


ADDRESS_TYPE = CheckedAddress() if IS_CHECKED else types.int64


def packed(builder: Any, address: Any, extent: Extent) -> Any:
    """The LLVM value of a CheckedAddress."""
    fields = ir.LiteralStructType([INT64] * 4)(ir.Undefined)
    for place, field in enumerate((address, *extent)):
        fields = builder.insert_value(fields, field, place)
    return fields


def unpacked(fields: Any) -> Value:
    address, *extent = (emitting.builder.extract_value(fields, place) for place in range(4))
    return Value(address, Extent(*extent))


def _teach_operator(function: Any, instruction: str, left: type, right: type, result: Any) -> None:
    """Let kernels apply the function to operands of these types, one of which at least is a CheckedAddress."""

    def result_type(a: Any, b: Any) -> Any:
        return result if isinstance(a, left) and isinstance(b, right) else None

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        numbers = []
        for kind, operand in zip(signature.args, operands, strict=True):
            numbers.append(Lowering(context, builder).cast(operand, kind, types.int64))
        number = getattr(builder, instruction)(*numbers)
        if result == types.int64:
            return number
        return builder.insert_value(operands[signature.args.index(ADDRESS_TYPE)], number, 0)

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, left, right)(lower)


def _teach_numba() -> None:
    """In kernels and helpers an address takes + and - of bytes, the distance from another, and int()."""

    @register_model(CheckedAddress)
    class Model(models.StructModel):  # type: ignore[misc]
        def __init__(self, manager: Any, kind: Any) -> None:
            super().__init__(manager, kind, [(name, types.int64) for name in ("address", *Extent._fields)])

    def from_integer(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
        return packed(builder, Lowering(context, builder).cast(number, kind, types.int64), _EVERYWHERE)

    def to_integer(context: Any, builder: Any, kind: Any, new_kind: Any, fields: Any) -> Any:
        return Lowering(context, builder).cast(builder.extract_value(fields, 0), types.int64, new_kind)

    def type_of_int(kind: Any) -> Any:
        return types.int64 if kind == ADDRESS_TYPE else None

    def lower_int(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.extract_value(operands[0], 0)

    lower_cast(types.Integer, CheckedAddress)(from_integer)
    lower_cast(CheckedAddress, types.Integer)(to_integer)
    type_callable(int)(lambda context: type_of_int)
    lower_builtin(int, CheckedAddress)(lower_int)
    for function in operator.add, operator.iadd:
        _teach_operator(function, "add", CheckedAddress, types.Integer, ADDRESS_TYPE)
        _teach_operator(function, "add", types.Integer, CheckedAddress, ADDRESS_TYPE)
    for function in operator.sub, operator.isub:
        _teach_operator(function, "sub", CheckedAddress, types.Integer, ADDRESS_TYPE)
    _teach_operator(operator.sub, "sub", CheckedAddress, CheckedAddress, types.int64)


if IS_CHECKED:
    _teach_numba()
