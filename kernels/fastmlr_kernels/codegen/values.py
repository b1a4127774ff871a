"""Values in registers. An operator means what it does in NumPy, or else it raises at compile time."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from llvmlite import ir

from .emitting import Block, RoutineError, emitting
from .kinds import (
    DOUBLE,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    MASK,
    MASKS,
    described,
    element_bits,
    element_type,
    family,
    lanes_of,
    shaped_like,
)

# For each cast: the families that it takes, those that it gives, and the sign of its change in width, if that is fixed.
_CASTS = {
    "sitofp": ((INTEGERS,), (FLOATS,), None),
    "uitofp": ((INTEGERS, MASKS), (FLOATS,), None),
    "fptosi": ((FLOATS,), (INTEGERS,), None),
    "fpext": ((FLOATS,), (FLOATS,), 1),
    "fptrunc": ((FLOATS,), (FLOATS,), -1),
    "sext": ((INTEGERS, MASKS), (INTEGERS,), 1),
    "zext": ((INTEGERS, MASKS), (INTEGERS,), 1),
    "trunc": ((INTEGERS,), (INTEGERS,), -1),
    "bitcast": ((INTEGERS, FLOATS), (INTEGERS, FLOATS), 0),
}
_ADVICE = {
    FLOATS: 'For a float\'s bits, write x.convert("bitcast", INT64).',
    INTEGERS: "To make a float of an integer, write x.to_float().",
    MASKS: "To make a number of a mask, write where(mask, 1, 0).",
}


class Extent(NamedTuple):
    """The C-ordered array that an address came from, as LLVM integers."""

    start: Any
    stop: Any
    row_bytes: Any


def _operator(symbol: str, instructions: dict[str, str], is_reflected: bool = False) -> Callable[..., Value]:
    """A method that emits the builder's instruction for its operands' family."""

    def emit(self: Value, other: Value | float) -> Value:
        left, right = matched(other, self) if is_reflected else matched(self, other)
        name = instructions[require_family(symbol, left.type, *instructions)]
        return Value(getattr(emitting.builder, name)(left, right))

    return emit


def _comparison(symbol: str, *families: str) -> Callable[..., Value]:
    """A method that gives a mask. As in NumPy, of all the comparisons only != is true of NaN."""

    def emit(self: Value, other: Value | float) -> Value:
        left, right = matched(self, other)
        if require_family(symbol, left.type, *families) != FLOATS:
            return Value(emitting.builder.icmp_signed(symbol, left, right))
        if symbol == "!=":
            return Value(emitting.builder.fcmp_unordered(symbol, left, right))
        return Value(emitting.builder.fcmp_ordered(symbol, left, right))

    return emit


def _refused(message: str) -> Callable[..., Any]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise RoutineError(message)

    return refuse


class Value:
    """A scalar or vector in a register. Scalars and Python numbers broadcast, and integers are signed.

    In the checked build an address has an `extent`, which it keeps when bytes are added or subtracted.
    """

    def __init__(self, llvm: Any, extent: Extent | None = None) -> None:
        self._llvm = llvm
        self.kind = llvm.type
        self.extent = extent
        self.made_in = None if isinstance(llvm, ir.Constant) else emitting.block
        self.last_used_in: Block | None = None

    @property
    def llvm(self) -> Any:
        """llvmlite's value, to be used in an instruction here."""
        if self.made_in is not None and not self.made_in.is_open:
            raise RoutineError(
                "This value was made inside a `loop`, a `when` or a loop over steps that has ended. "
                "To carry it out, make a Variable before the block, and set its .value inside."
            )
        self.last_used_in = emitting.block
        return self._llvm

    def __repr__(self) -> str:
        return f"<Value: {described(self.kind)}>"

    _plus = _operator("+", {FLOATS: "fadd", INTEGERS: "add"})
    _minus = _operator("-", {FLOATS: "fsub", INTEGERS: "sub"})

    def __add__(self, other: Value | float) -> Value:
        total = self._plus(other)
        total.extent = self.extent
        if self.extent is None and isinstance(other, Value):
            total.extent = other.extent
        return total

    def __sub__(self, other: Value | float) -> Value:
        difference = self._minus(other)
        is_between_addresses = isinstance(other, Value) and other.extent is not None
        if not is_between_addresses:
            difference.extent = self.extent
        return difference

    __radd__ = __add__
    __rsub__ = _operator("-", {FLOATS: "fsub", INTEGERS: "sub"}, is_reflected=True)
    __mul__ = __rmul__ = _operator("*", {FLOATS: "fmul", INTEGERS: "mul"})
    __truediv__ = _operator("/", {FLOATS: "fdiv"})
    __rtruediv__ = _operator("/", {FLOATS: "fdiv"}, is_reflected=True)
    __and__ = __rand__ = _operator("&", {INTEGERS: "and_", MASKS: "and_"})
    __or__ = __ror__ = _operator("|", {INTEGERS: "or_", MASKS: "or_"})
    __xor__ = __rxor__ = _operator("^", {INTEGERS: "xor", MASKS: "xor"})
    __rlshift__ = _operator("<<", {INTEGERS: "shl"}, is_reflected=True)

    __lt__ = _comparison("<", FLOATS, INTEGERS)
    __le__ = _comparison("<=", FLOATS, INTEGERS)
    __gt__ = _comparison(">", FLOATS, INTEGERS)
    __ge__ = _comparison(">=", FLOATS, INTEGERS)
    equals = _comparison("==", FLOATS, INTEGERS, MASKS)
    differs = _comparison("!=", FLOATS, INTEGERS, MASKS)

    def _shift(self, instruction: str, places: Value | int) -> Value:
        require_family("A shift", self.kind, INTEGERS)
        if isinstance(places, int) and not 0 <= places < element_bits(self.kind):
            raise RoutineError(f"{described(self.kind)} cannot be shifted by {places} places.")
        return Value(getattr(emitting.builder, instruction)(*matched(self, places)))

    def __lshift__(self, places: Value | int) -> Value:
        return self._shift("shl", places)

    def __rshift__(self, places: Value | int) -> Value:
        return self._shift("ashr", places)

    def shift_in_zeros(self, places: Value | int) -> Value:
        """>> of the bits as an unsigned number. On vectors it is faster than >>, which copies the sign."""
        return self._shift("lshr", places)

    def __floordiv__(self, divisor: int) -> Value:
        require_family("//", self.kind, INTEGERS)
        if not isinstance(divisor, int) or divisor < 1:
            raise RoutineError("// and % need a positive Python int on the right. Divide in the calling kernel.")
        if divisor.bit_count() == 1:
            return self >> (divisor.bit_length() - 1)
        # LLVM rounds towards zero. A negative x has floor(x / d) = ~(~x / d), and ~x is not negative.
        sign = self >> (element_bits(self.kind) - 1)
        return sign ^ Value(emitting.builder.udiv(*matched(self ^ sign, divisor)))

    def __mod__(self, divisor: int) -> Value:
        return self - self // divisor * divisor

    def __neg__(self) -> Value:
        if require_family("-", self.kind, FLOATS, INTEGERS) == FLOATS:
            return Value(emitting.builder.fneg(self.llvm))
        return 0 - self

    def __invert__(self) -> Value:
        if require_family("~", self.kind, INTEGERS, MASKS) == MASKS:
            return self ^ True
        return self ^ -1

    __bool__ = _refused(
        "A Value is not known at compile time, so Python's if, while, and, or, not, max and min cannot test it. "
        "Write `with when(mask):`, where(mask, a, b), larger(a, b) or smaller(a, b), and join masks with &, | and ~."
    )
    __eq__ = _refused("== would compare the Python objects. Write a.equals(b).")
    __ne__ = _refused("!= would compare the Python objects. Write a.differs(b).")
    __index__ = __int__ = _refused(
        "A Value is not known at compile time, so it cannot be a Python int. For range(n), write `with loop(n) as i:`. "
        "To choose from a list, use where() or an array."
    )
    __float__ = _refused("A Value cannot be a Python float. Use tracing's sqrt, log and absolute, or x.to_float().")
    __abs__ = _refused("For abs(x), write absolute(x).")
    __pow__ = __rpow__ = _refused("A Value has no **. Write x * x, or sqrt(x).")
    __rfloordiv__ = __rmod__ = _refused("// and % need a positive Python int on the right.")
    __iter__ = __getitem__ = __len__ = _refused("A Value is not a sequence. For a lane of a vector, write x.lane(k).")
    __array_ufunc__ = None  # so that a NumPy scalar on the left of an operator leaves it to this class

    def convert(self, instruction: str, element: Any) -> Value:
        """Apply one of LLVM's casts to every lane."""
        if instruction not in _CASTS:
            raise RoutineError(f"The casts are {', '.join(_CASTS)}, not {instruction!r}.")
        takes, gives, direction = _CASTS[instruction]
        growth = element_bits(element) - element_bits(self.kind)
        fits = direction is None or growth == 0 or growth * direction > 0
        if family(self.kind) not in takes or family(element) not in gives or not fits:
            raise RoutineError(f"{instruction} cannot make {described(element)} of {described(self.kind)}.")
        return Value(getattr(emitting.builder, instruction)(self.llvm, shaped_like(self.kind, element)))

    def to_float(self) -> Value:
        """Each integer as a float64."""
        return self.convert("sitofp", DOUBLE)

    def broadcast(self, lanes: int) -> Value:
        """A vector with this scalar in every lane."""
        if lanes_of(self.kind):
            raise RoutineError(f"broadcast() takes a scalar, but this is already {described(self.kind)}.")
        undefined = ir.Constant(ir.VectorType(self.kind, lanes), ir.Undefined)
        first = emitting.builder.insert_element(undefined, self.llvm, INT64(0))
        return Value(first).shuffle([0] * lanes)

    def lane(self, k: int) -> Value:
        if not isinstance(k, int) or not 0 <= k < lanes_of(self.kind):
            raise RoutineError(f"{described(self.kind)} has no lane {k}. A lane's number is a Python int, from 0.")
        return Value(emitting.builder.extract_element(self.llvm, INT64(k)))

    def shuffle(self, picks: list[int], following: Value | None = None) -> Value:
        """np.concatenate([self, following])[picks]."""
        available = lanes_of(self.kind)
        if following is None:
            following = self
        else:
            require_type("shuffle()'s second vector", following, self.kind)
            available *= 2
        if not all(0 <= pick < available for pick in picks):
            raise RoutineError(f"shuffle() has {available} lanes to pick from, so it cannot pick {picks}.")
        places = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
        return Value(emitting.builder.shuffle_vector(self.llvm, following.llvm, places))


def require_family(operation: str, kind: Any, *families: str) -> str:
    """The family of the type, which must be one of these."""
    found = family(kind)
    if found is None or found not in families:
        advice = _ADVICE.get(str(found), "")
        raise RoutineError(f"{operation} takes {' or '.join(families)}, not {described(kind)}. {advice}")
    return found


def require_type(role: str, operand: object, kind: Any) -> Value:
    """The operand as a Value of just this type. A Python number may stand for a scalar."""
    value = as_value(operand, element_type(kind))
    if value.kind != kind:
        raise RoutineError(f"{role} must be {described(kind)}, not {described(value.kind)}.")
    return value


def _type_of_number(number: object) -> Any:
    if isinstance(number, bool):
        return MASK
    return INT64 if isinstance(number, numbers.Integral) else DOUBLE


def as_value(operand: object, element: Any = None) -> Value:
    """A Value as it is, or a Python number as a constant: of this type if one is given, and otherwise of its own."""
    if isinstance(operand, Value):
        return operand
    if not isinstance(operand, numbers.Real):
        raise RoutineError(
            f"A Value or a number is needed, not a {type(operand).__name__}. "
            "For what a Variable holds, write its .value, and for an Array's address, its .at(...)."
        )
    if element is None:
        element = _type_of_number(operand)
    if family(element) == FLOATS:
        return Value(element(float(operand)))
    if not isinstance(operand, numbers.Integral):
        raise RoutineError(f"{operand!r} is a float, but {described(element)} is needed. {_ADVICE[INTEGERS]}")
    if family(element) == MASKS:
        fits = int(operand) in (0, 1)
    else:
        limit = 2 ** (element_bits(element) - 1)
        fits = -limit <= int(operand) < limit
    if not fits:
        raise RoutineError(f"{operand} does not fit in {described(element)}.")
    return Value(element(int(operand)))


def matched(*operands: Value | float, lanes: int = 0) -> list[Any]:
    """The operands as LLVM values of one type, with at least this many lanes."""
    kinds = [operand.kind for operand in operands if isinstance(operand, Value)]
    if not kinds:
        kinds = [as_value(operand).kind for operand in operands]
    widths = {lanes, *map(lanes_of, kinds)} - {0}
    element = element_type(kinds[0])
    listed = " and ".join(map(described, kinds))
    if len(widths) > 1:
        raise RoutineError(f"Vectors of {' and '.join(map(str, sorted(widths)))} lanes cannot be mixed.")
    if any(element_type(kind) != element for kind in kinds):
        raise RoutineError(f"{listed} cannot be mixed. Convert one, with .to_float(), .convert() or where().")
    values = []
    for operand in operands:
        value = as_value(operand, element)
        if widths and not lanes_of(value.kind):
            value = value.broadcast(max(widths))
        values.append(value.llvm)
    return values
