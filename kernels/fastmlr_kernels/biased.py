"""A dot product to 31 digits in four operations a term, given a bound on its partial sums."""

from .codegen.simd import constant
from .codegen.tracing import Value, Variable, fma, multiply_add
from .doubled import Pair


class BiasedSum:
    """One in each lane.

    The high part starts from a bias that is larger than any partial sum. Every step of it is then
    exactly representable, so one more FMA recovers what that step rounded away.
    """

    def __init__(self, bound: Value) -> None:
        self._bias = bound * 2.5
        self._high = Variable(self._bias)
        self._low = Variable(constant(0.0))

    def _lost_in_adding(self, a: Value, b: Value) -> Value:
        before = self._high.value
        after = fma(a, b, before)
        self._high.value = after
        return fma(a, b, before - after)

    def add_product(self, a: Value, b: Value) -> None:
        self._low.value += self._lost_in_adding(a, b)

    def add_doubled_product(self, a: Pair, b: Pair) -> None:
        """Less the product of the low parts."""
        lost = self._lost_in_adding(a[0], b[0])
        self._low.value += multiply_add(a[0], b[1], multiply_add(a[1], b[0], lost))

    @property
    def value(self) -> Pair:
        """Its low part may be larger than the rounding of its high part."""
        return self._high.value - self._bias, self._low.value
