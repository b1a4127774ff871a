"""`boxcox`: the power of the response that suits the model best.

One pass gives the RSS of (y^power - 1) / power on a fine grid of powers. That is an entire function of the power,
so a local polynomial through the grid finds the peak and the interval's ends without reading the rows again.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmlr.design.nodes import Node
from fastmlr.design.spec import alone
from fastmlr.errors import DataError, FastmlrError, require_probability
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.within import within_products
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.powers import BLOCK, add_power_products

_STEPS_A_SIDE = 40
_NODES = 16  # of a local polynomial
_TAME = 1e4  # the most that the RSS may exceed its median there, for it rather than its log to be interpolated
_CANCELLED = 1e-14  # of a sum of squares, below which what is left is rounding
_HALVINGS = 45
_WIDENING = 3
_MOST_POWER = 100.0


class BoxCox(Table):
    """What `boxcox` returns: the profile `power loglik`, at 41 powers.

    Attributes:
        power: That of the greatest likelihood.
        lower, upper: Its confidence interval. An end is infinite if no power that can be tried is beyond it.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.boxcox(fm.lm("claim_cost ~ power + region", "examples/motor.csv"))
        >>> found["power"][:3].round(1).tolist()
        [-2.0, -1.9, -1.8]
    """

    def __init__(self, powers: Floats, loglik: Floats, power: float, bounds: Sequence[float], notes: list[str]) -> None:
        self.power = power
        self.lower, self.upper = bounds
        super().__init__({"power": powers, "loglik": loglik}, notes)


class _Sums(NamedTuple):
    """They add up over slices."""

    products: Floats  # (rank + 1, powers): each power's whitened coefficients, then its sum of squares
    logs: float

    def __add__(self, other: _Sums) -> _Sums:  # type: ignore[override]
        return _Sums(self.products + other.products, self.logs + other.logs)


def _sums_of_slice(response: Node, centre: float, step: float, used: UsedRows) -> _Sums:
    y = used.evaluator().columns(response)[0][used.kept]
    if len(y) and y.min() <= 0:
        raise _not_positive(response)
    logs = np.log(y / centre)
    growths = np.expm1(np.multiply.outer([-step, step], logs))
    roots = used.root_weights
    whitened = used["whitened"]
    if used.copies is not None:
        roots = roots * np.sqrt(used.copies)
        whitened = whitened * np.sqrt(used.copies)
    products = np.zeros((len(whitened) + 1, 2 * _STEPS_A_SIDE + 1))
    scratch = np.empty((BLOCK, products.shape[1]))
    add_power_products(logs, growths, roots, np.ascontiguousarray(whitened), scratch, products)
    return _Sums(products, float(np.sum(logs if used.copies is None else logs * used.copies)))


def _transforms(response: Node, centre: float, powers: Floats, used: UsedRows) -> Floats:
    """As the kernel has them: (y / centre)^power - 1, or at 0 the log."""
    logs = np.log(used.evaluator().columns(response)[0][used.kept] / centre)
    transforms = np.expm1(np.multiply.outer(powers, logs))
    transforms[powers == 0] = logs
    return transforms


class _NotPositive(FastmlrError):
    """Not a DataError, which a pass would take for a change in the rows."""


def _not_positive(response: Node) -> FastmlrError:
    return _NotPositive(
        f"boxcox needs a positive response, but {response.label} is 0 or less in some rows. Leave them out with "
        f"where=, or add a constant, as in I({response.text} + 1)."
    )


def _residual_squares(model: Model, powers: Floats) -> Floats:
    """Of the transforms of y over its geometric mean, whose Jacobian is 1."""
    sample = model.sample
    response = model.formula.response
    centre = sample.cross.means()[sample.design.dense[alone(response)]]
    if not centre > 0:
        raise _not_positive(response)
    rows = model.own_rows(Wanted(linear={"whitened": model.factor.inverse_root()}), ordered=False)
    task = functools.partial(_sums_of_slice, response, float(centre), float(powers[_STEPS_A_SIDE + 1]))
    products, logs = functools.reduce(operator.add, [part.result for part in rows.reduce(task, operator.add)])

    total = products[-1]
    if model.formula.absorbed:
        transforms = functools.partial(_transforms, response, float(centre), powers)
        total = within_products(model, Wanted(), transforms, len(powers)).diagonal()
    with np.errstate(all="ignore"):
        left = np.maximum(total - np.sum(products[:-1] ** 2, axis=0), _CANCELLED * total)
        rss = left / np.where(powers == 0, 1.0, powers**2) * np.exp(-2 * powers * logs / sample.cross.n_observations)
    if not (np.isfinite(rss) & (rss > 0)).all():
        raise DataError(f"{response.label} is constant, or spans too much for its powers to be taken. Lower limit=.")
    return rss


class _Local:
    """The polynomial through the grid's points near one of them. Places count steps of the grid."""

    def __init__(self, rss: Floats, near: int) -> None:
        first = min(max(near - _NODES // 2, 0), len(rss) - _NODES)
        values = rss[first : first + _NODES]
        self._is_of_logs = values.max() > _TAME * sorted(values)[_NODES // 2]
        self._near = near
        nodes = np.arange(first, first + _NODES) - near
        terms = np.vander(nodes / _NODES)
        self._coefficients = np.linalg.solve(terms, np.log(values) if self._is_of_logs else values).tolist()

    def _at(self, place: float) -> tuple[float, float]:
        """Its value and slope, by Horner's rule."""
        x = (place - self._near) / _NODES
        value = slope = 0.0
        for coefficient in self._coefficients:
            slope = slope * x + value
            value = value * x + coefficient
        return value, slope

    def rss(self, place: float) -> float:
        value, _ = self._at(place)
        return math.exp(value) if self._is_of_logs else value

    def is_rising(self, place: float) -> bool:
        _, slope = self._at(place)
        return slope > 0


def _boundary(holds: Callable[[float], bool], false_at: float, true_at: float) -> float:
    for _ in range(_HALVINGS):
        middle = (false_at + true_at) / 2
        if holds(middle):
            true_at = middle
        else:
            false_at = middle
    return (false_at + true_at) / 2


def _crossing(rss: Floats, peak: float, most: float, direction: int) -> float:
    """The place, on one side of the peak, where the RSS first exceeds `most`."""
    beyond = np.flatnonzero((direction * (np.arange(len(rss)) - peak) > 0) & (rss > most))
    if len(beyond) == 0:
        return direction * math.inf
    outer = int(beyond[0] if direction > 0 else beyond[-1])
    inner = peak if abs(outer - peak) < 1 else outer - direction
    curve = _Local(rss, outer)
    return _boundary(lambda place: curve.rss(place) > most, inner, outer)


class _Profile(NamedTuple):
    powers: Floats
    rss: Floats
    best: float
    lower: float  # infinite if it is beyond the powers, as is the upper
    upper: float

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.upper - self.lower)


def _profile(model: Model, limit: float, level: float) -> _Profile:
    powers = np.arange(-_STEPS_A_SIDE, _STEPS_A_SIDE + 1) * limit / _STEPS_A_SIDE
    rss = _residual_squares(model, powers)
    best = int(np.argmin(rss))
    curve = _Local(rss, best)
    peak = _boundary(curve.is_rising, max(best - 1, 0), min(best + 1, len(rss) - 1))
    allowed = math.exp(special.chdtri(1, 1 - level) / model.sample.cross.n_observations)
    most = max(curve.rss(peak), _CANCELLED * rss[best]) * allowed
    places = [peak, _crossing(rss, peak, most, -1), _crossing(rss, peak, most, 1)]
    return _Profile(powers, rss, *((place - _STEPS_A_SIDE) * limit / _STEPS_A_SIDE for place in places))


def _widened(model: Model, profile: _Profile, level: float) -> _Profile:
    """Until it has both ends of the interval, or the powers are too large to take."""
    limit = profile.powers[-1]
    while not profile.is_bounded and limit < _MOST_POWER:
        limit = min(_WIDENING * limit, _MOST_POWER)
        try:
            profile = _profile(model, limit, level)
        except DataError:
            break
    return profile


def _require_suitable(model: Model) -> None:
    if model.formula.offsets:
        raise FastmlrError("boxcox cannot take an offset, which is on the scale of just one power.")
    if not model.spans_a_constant:
        raise FastmlrError("boxcox needs an intercept, or the best power would depend on the response's unit.")
    if model.df_resid == 0:
        raise DataError("boxcox needs more rows than coefficients.")


def boxcox(fit: Fit, *, level: float = 0.95, limit: float = 2.0) -> BoxCox:
    """Find the power of the response for which this model's errors are likeliest to be normal. 0 means the log.

    Args:
        fit: A model of a positive response, with an intercept and no offset. Its rows are read once.
        level: The confidence of the interval. It rests on the normal likelihood, whatever errors the fit has.
        limit: The profile is from minus this to this. Where the interval goes further, wider ranges are tried, up
            to 100, and each reads the rows again.

    Returns:
        A `BoxCox`: the profile `power loglik`, with `.power`, `.lower` and `.upper`. `loglik` is -n/2 log RSS for
        the response over its geometric mean.

    Raises:
        FastmlrError: If the model or its response is not as above.
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.boxcox(fm.lm("claim_cost ~ power + region", "examples/motor.csv"))
        >>> round(found.lower, 2), round(found.power, 2), round(found.upper, 2)
        (-0.09, -0.03, 0.04)
    """
    model = model_of(fit, "boxcox", takes_effects=True)
    require_probability("level", level)
    if not (isinstance(limit, int | float) and 0 < limit <= 10):
        raise FastmlrError(f"limit must be above 0 and at most 10, not {limit!r}.")
    _require_suitable(model)
    shown = _profile(model, limit, level)
    found = _widened(model, shown, level)

    interval = f"{100 * level:g}% interval {format_number(found.lower, 3)} to {format_number(found.upper, 3)}"
    notes = [f"The best power of {model.formula.response.label} is {format_number(found.best, 3)} ({interval})."]
    if not found.is_bounded:
        notes.append(f"That is among those from {found.powers[0]:g} to {found.powers[-1]:g}, which do not bound it.")
    if model.robust is not None:
        notes.append("The interval rests on the normal likelihood, and not on the fit's robust errors.")
    loglik = -model.sample.cross.n_observations / 2 * np.log(shown.rss[::2])
    return BoxCox(shown.powers[::2], loglik, found.best, (found.lower, found.upper), notes)
