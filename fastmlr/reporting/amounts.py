"""A change in a model's mean, in words and in the response's own units."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastmlr.design.spec import alone
from fastmlr.model.model import Model
from fastmlr.model.scales import Scale, Transform, transform_of

_DIGITS = 3
_MOST_DIGITS = 8
_LEAST_PERCENT = 0.01
_PLAIN = (1e-5, 1e12)  # the sizes that are written without an exponent


class Change(NamedTuple):
    """On the model's scale. `lower` and `upper` are NaN where it has no interval to trust."""

    estimate: float
    lower: float
    upper: float

    @property
    def is_settled(self) -> bool:
        return self.lower > 0 or self.upper < 0


def rounded(value: float, digits: int = _DIGITS) -> str:
    """To some significant digits, as a client would write it: 12,300 or 0.0456."""
    if not _PLAIN[0] <= abs(value) < _PLAIN[1]:
        return f"{value:.{digits}g}"
    short = float(f"{value:.{digits}g}")
    decimals = max(digits - 1 - math.floor(math.log10(abs(short))), 0)
    return f"{short:,.{decimals}f}"


def _direction(value: float) -> str:
    return "lower" if value < 0 else "higher"


def _digits(change: Change) -> int:
    """Enough to tell the estimate from the ends of its interval."""
    width = change.upper - change.lower
    if not width > 0:
        return _DIGITS
    return min(max(_DIGITS, 2 + int(math.log10(1 + abs(change.estimate) / width))), _MOST_DIGITS)


class Units:
    """A log's change is a percentage. Any other transform's depends on where it starts, which is a typical value.

    Attributes:
        name: What changes.
        scale: That of `name`.
        typical: The mean of the fitted response, in those units.
    """

    def __init__(self, model: Model) -> None:
        response = model.formula.response
        transform = transform_of(response) or Transform(response)
        self.name = transform.original.label
        self.scale = Scale(transform)
        self.is_relative = transform.is_log and transform.offset == 0
        self.is_transformed = transform.function is not None
        self._start = float(model.sample.cross.means()[model.sample.design.dense[alone(response)]])
        self.typical = float(self.scale.values(self._start))

    def difference(self, change: float) -> float:
        if not self.is_transformed:
            return change / self.scale.transform.slope
        return float(self.scale.values(self._start + change)) - self.typical

    def size(self, change: float, digits: int = _DIGITS) -> str:
        """Without its sign."""
        if not self.is_relative:
            return rounded(abs(self.difference(change)), digits)
        percent = 100 * abs(self.difference(change) / self.typical)
        if percent < _LEAST_PERCENT:
            return f"under {_LEAST_PERCENT}%"
        if percent < 10:  # a hundredth of a percent means little to a reader
            digits -= 1
        return f"{rounded(percent, digits)}%"

    def amount(self, change: Change) -> str:
        """Such as "12.5% higher"."""
        return f"{self.size(change.estimate, _digits(change))} {_direction(change.estimate)}"

    def interval(self, change: Change) -> str:
        """Such as "10.1% to 14.9% higher", or "2.0% lower to 3.1% higher". Empty where there is none."""
        if math.isnan(change.lower):
            return ""
        lower = self.size(change.lower, _digits(change))
        upper = self.size(change.upper, _digits(change))
        if change.upper < 0:
            return f"{upper} to {lower} lower"
        if change.lower >= 0:
            return f"{lower} to {upper} higher"
        return f"{lower} lower to {upper} higher"

    def clause(self, change: Change) -> str:
        """Such as "cost is 12.5% higher (95% interval ...), or about 62 on a typical 500"."""
        text = f"{self.name} is {self.amount(change)}"
        if not math.isnan(change.lower):
            text += f" (95% interval {self.interval(change)})"
        if self.is_relative:
            text += (
                f", or about {rounded(abs(self.difference(change.estimate)), 2)} on a typical {rounded(self.typical)}"
            )
        elif self.is_transformed:
            text += f", starting from a typical {rounded(self.typical)}"
        return text
