"""Learn centres, scales, polynomials and knots from all the rows, before the fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator, State, orthogonal_polynomials
from fastmlr.design.functions import columns_of, options, walk, width
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats

_SLICE_ROWS = 1 << 16
Values = Callable[[], Iterator[Floats]]


def stateful_parts(variables: Iterable[Node]) -> tuple[Node, ...]:
    """The calls that learn from the data, inner ones first."""
    calls = (part for variable in variables for part in walk(variable))
    learning = (call for call in calls if call.calls("center", "scale", "poly", "bs"))
    return tuple(dict.fromkeys(call for call in learning if not options(call).get("raw")))


def learn_state(calls: Iterable[Node], sources: Iterable[Source], kinds: Mapping[str, Kind], known: State) -> State:
    """Add to `known`. As in R, every value that is present counts, even where its row will be dropped."""
    state = dict(known)
    for call in calls:
        if call not in state:
            values = _finite_values(call, tuple(sources), kinds, state)
            state[call] = _knots(call, values) if call.calls("bs") else _moments(call, values)
    return state


def _finite_values(call: Node, sources: tuple[Source, ...], kinds: Mapping[str, Kind], state: State) -> Values:
    def values() -> Iterator[Floats]:
        count = 0
        for source in sources:
            if source.one_shot:
                raise DataError(
                    f"{call.text} needs a pass of its own over the rows, but the data is a stream that can be "
                    "read only once. Read it into a table first, or give the constants yourself."
                )
            for batch in source.scan(columns_of(call))[1]:
                for start in range(0, batch.n_rows, _SLICE_ROWS):
                    rows = Evaluator(batch, start, start + _SLICE_ROWS, kinds, state)
                    x = np.atleast_1d(rows.columns(call.args[0])[0])
                    x = x[np.isfinite(x)]
                    count += len(x)
                    yield x
        if not count:
            raise DataError(f"{call.text} has no values to learn from.")

    return values


def _moments(call: Node, values: Values) -> tuple[tuple[float, ...], ...]:
    """The recurrence of the orthogonal polynomials, one pass for each degree."""
    degree = width(call)
    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()
    for k in range(1 if call.calls("center") else degree + 1):
        sums, anchor = [], centres[0] if centres else None
        for x in values():
            if len(x):
                anchor = float(x[0]) if anchor is None else anchor
                squares = orthogonal_polynomials(x, centres, norms)[k] ** 2
                sums.append((squares.sum(), (squares * (x - anchor)).sum()))
        total, moment = map(math.fsum, zip(*sums, strict=True))
        if k and not math.sqrt(total) > 1e-10 * (norms[1] if k > 1 else 0) + 2e-16 * abs(centres[0]):
            raise DataError(f"{call.text} needs more than {k} distinct value{'s' * (k > 1)}.")
        centres, norms = (*centres, (anchor or 0.0) + moment / total), (*norms, math.sqrt(total))
    if call.calls("poly"):
        return centres[:degree], norms
    return ((centres[0], norms[1] * norms[0] / math.sqrt(norms[0] ** 2 - 1) if call.calls("scale") else 1.0),)


def _knots(call: Node, values: Values) -> tuple[tuple[float, ...], ...]:
    """The bounds, with the inner knots between them: those given, or else at quantiles."""
    chosen = options(call)
    inner, lower, upper = chosen["knots"], chosen["lower_bound"], chosen["upper_bound"]
    if lower is None or upper is None:
        ends = [end for x in values() if len(x) for end in (x.min(), x.max())]
        lower, upper = min(ends) if lower is None else lower, max(ends) if upper is None else upper
    if inner is None and (n_inner := width(call) - chosen["degree"]):
        inside = np.concatenate([x[(x >= lower) & (x <= upper)] for x in values()])
        shares = np.linspace(0, 1, n_inner + 2)[1:-1]
        inner = np.quantile(inside, shares, overwrite_input=True).tolist() if len(inside) else [lower]
    knots = (float(lower), *sorted(inner or ()), float(upper))
    if not (knots[0] < knots[1] and knots[-2] < knots[-1]):
        raise DataError(
            f"The knots of {call.text}, {list(knots[1:-1])}, must lie strictly between its bounds, "
            f"{lower:g} and {upper:g}. Lower df, or give knots=."
        )
    return (knots,)
