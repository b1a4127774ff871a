"""Learn centres, scales, polynomials and knots from all the rows, before the fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import CATEGORICAL, Kind
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator, State, orthogonal_polynomials
from fastmlr.design.functions import LEARNING, columns_of, options, walk, width
from fastmlr.design.nodes import Node
from fastmlr.design.rules import RowRules
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats

Result = TypeVar("Result")
Learnt = tuple[tuple[float, ...], ...]

_SLICE_ROWS = 1 << 16
MAX_QUANTILE_ROWS = 20_000_000  # outside memory, knots at quantiles would need the whole column at once


def stateful_parts(variables: Iterable[Node]) -> tuple[Node, ...]:
    """The calls that learn from the data, inner ones first."""
    calls = (part for variable in variables for part in walk(variable))
    learning = (call for call in calls if call.calls(*LEARNING))
    return tuple(dict.fromkeys(call for call in learning if not options(call).get("raw")))


def learnt_lengths(call: Node) -> list[int]:
    """How many numbers are in each part of what a call learns."""
    if call.calls("poly"):
        return [width(call), width(call) + 1]  # the centres, and the norms
    if call.calls("bs", "ns"):
        return [width(call) - options(call).get("degree", 1) + 2]  # the knots, with the bounds
    return [2]  # the centre and the scale


def learn_state(
    calls: Iterable[Node], sources: Sequence[Source], rules: RowRules, kinds: Mapping[str, Kind], known: State
) -> State:
    """Add to `known`. As in R, every value that is present counts, even where its row will be dropped as incomplete."""
    state = dict(known)
    for call in calls:
        if call not in state:
            argument = _Argument(call, tuple(sources), rules._replace(weights=None), kinds, dict(state))
            state[call] = _knots(argument) if call.calls("bs", "ns") else _moments(argument)
    return state


class _Values(NamedTuple):
    x: Floats
    copies: Floats | None

    def within(self, is_kept: np.ndarray) -> _Values:
        return _Values(self.x[is_kept], None if self.copies is None else self.copies[is_kept])


class _Argument(NamedTuple):
    """The first argument of a call, over the rows that count."""

    call: Node
    sources: tuple[Source, ...]
    rules: RowRules
    kinds: Mapping[str, Kind]
    state: State

    def map(self, function: Callable[[_Values], Result]) -> list[Result]:
        """function(the finite values) for each slice that has any, wherever the rows are."""
        if any(source.traits.one_shot for source in self.sources):
            raise DataError(
                f"{self.call.text} needs a pass of its own over the rows, but the data is a stream that can be read "
                "only once. Read it into a table first, or give the constants yourself."
            )
        names = columns_of(self.call, *self.rules.expressions)
        labels = frozenset(name for name in names if self.kinds[name] in CATEGORICAL)
        task = functools.partial(_of_batches, self._replace(sources=()), function)
        found = []
        for source in self.sources:
            for part in self.rules.narrowed(source, self.kinds).map(names, labels, task, None):
                found += part
        if not found:
            raise DataError(f"{self.call.text} has no values to learn from.")
        return found


def _of_batches(
    argument: _Argument, function: Callable[[_Values], Result], batches: Iterable[Batch], threads: int | None
) -> list[Result]:
    results = []
    for batch in batches:
        for start in range(0, batch.n_rows, _SLICE_ROWS):
            rows = Evaluator(batch, start, start + _SLICE_ROWS, argument.kinds, argument.state)
            (x,) = rows.columns(argument.call.args[0])
            copies = argument.rules.copies(rows)
            is_kept = np.isfinite(x)
            if copies is not None:
                is_kept &= (copies > 0) & (copies < math.inf)  # the fit itself refuses a bad frequency
            if is_kept.any():
                with np.errstate(all="ignore"):
                    results.append(function(_Values(x, copies).within(is_kept)))
    return results


def _weighted_mean(centres: tuple[float, ...], norms: tuple[float, ...], values: _Values) -> tuple[float, float]:
    """The total of the last polynomial's squares, and the mean of x that they weight."""
    x = values.x
    squares = orthogonal_polynomials(x, centres, norms)[-1] ** 2
    if values.copies is not None:
        squares *= values.copies
    total = float(squares.sum())
    if total == 0:
        return total, float(x[0])
    return total, float(x[0] + (squares * (x - x[0])).sum() / total)


def _moments(argument: _Argument) -> Learnt:
    """The recurrence of the orthogonal polynomials, one pass for each degree."""
    call = argument.call
    degree = 0 if call.calls("center") else width(call)
    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()
    for k in range(degree + 1):
        totals, means = np.array(argument.map(functools.partial(_weighted_mean, centres, norms))).T
        total = float(totals.sum())
        if not (math.isfinite(total) and np.isfinite(means).all()):
            raise DataError(f"The values in {call.text} are too large. Change their units.")
        norm = math.sqrt(total)
        if k == 1 and not norm > 2e-16 * abs(centres[0]):
            raise DataError(f"{call.text} needs more than 1 distinct value.")
        if k > 1 and not norm > 1e-10 * norms[1] + 2e-16 * abs(centres[0]):
            raise DataError(f"{call.text} needs more than {k} distinct values.")
        centres += (float(means[0] + totals @ (means - means[0]) / total),)
        norms += (norm,)

    if call.calls("poly"):
        return centres[:degree], norms
    if call.calls("center"):
        return ((centres[0], 1.0),)
    standard_deviation = norms[1] * norms[0] / math.sqrt(norms[0] ** 2 - 1)  # norms[0]² counts the values
    return ((centres[0], standard_deviation),)


def _quantiles(parts: list[_Values], shares: Floats) -> list[float]:
    """As R's default, of the values repeated by their copies."""
    x = np.concatenate([part.x for part in parts])
    copies = [part.copies for part in parts if part.copies is not None]
    if not copies:
        return np.quantile(x, shares, overwrite_input=True).tolist()
    order = np.argsort(x)
    ends = np.concatenate(copies)[order].cumsum()
    places = shares * (ends[-1] - 1)
    below = x[order[ends.searchsorted(np.floor(places), "right")]]
    above = x[order[ends.searchsorted(np.ceil(places), "right").clip(max=len(x) - 1)]]
    return (below + (places % 1) * (above - below)).tolist()


def _knots(argument: _Argument) -> Learnt:
    """The bounds, with the inner knots between them: those given, or else at quantiles."""
    call = argument.call
    chosen = options(call)
    inner = chosen["knots"] or []
    lower = chosen["lower_bound"]
    upper = chosen["upper_bound"]
    n_to_find = width(call) - chosen.get("degree", 1) - len(inner)

    if lower is None or upper is None or n_to_find:
        least, most, counts = zip(*argument.map(lambda each: (each.x.min(), each.x.max(), len(each.x))), strict=True)
        if lower is None:
            lower = min(least)
        if upper is None:
            upper = max(most)
        is_in_memory = all(source.traits.in_memory for source in argument.sources)
        if n_to_find and not is_in_memory and sum(counts) > MAX_QUANTILE_ROWS:
            raise DataError(f"On over {MAX_QUANTILE_ROWS:,} rows that are not in memory, {call.text} needs knots=.")
    if n_to_find:
        inside = argument.map(lambda each: each.within((each.x >= lower) & (each.x <= upper)))
        if not any(len(part.x) for part in inside):
            raise DataError(f"{call.text} has no values between its bounds.")
        inner = _quantiles(inside, np.linspace(0, 1, n_to_find + 2)[1:-1])

    knots = (float(lower), *sorted(inner), float(upper))
    if not lower < upper:
        raise DataError(f"{call.text} needs more than 1 distinct value, or bounds that are apart.")
    are_within = knots[0] < knots[1] and knots[-2] < knots[-1]
    if not are_within and not n_to_find:  # tied values may put a quantile on a bound
        raise DataError(
            f"The knots of {call.text}, {list(knots[1:-1])}, must lie strictly between its bounds, "
            f"{lower:g} and {upper:g}."
        )
    return (knots,)
