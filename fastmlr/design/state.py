"""Learn centres, scales, polynomials and knots from all the rows, before the fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import CATEGORICAL, Kind
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator, State, orthogonal_polynomials
from fastmlr.design.functions import columns_of, options, walk, width
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats

_SLICE_ROWS = 1 << 16
MAX_QUANTILE_ROWS = 20_000_000  # outside memory, knots at quantiles would need the whole column at once

# Applies a function to the finite values of each slice, wherever the rows are, and lists the results.
MapValues = Callable[[Callable[[Floats], Any]], list[Any]]


def stateful_parts(variables: Iterable[Node]) -> tuple[Node, ...]:
    """The calls that learn from the data, inner ones first."""
    calls = (part for variable in variables for part in walk(variable))
    learning = (call for call in calls if call.calls("center", "scale", "poly", "bs"))
    return tuple(dict.fromkeys(call for call in learning if not options(call).get("raw")))


def learn_state(calls: Iterable[Node], sources: Sequence[Source], kinds: Mapping[str, Kind], known: State) -> State:
    """Add to `known`. As in R, every value that is present counts, even where its row will be dropped."""
    state = dict(known)
    for call in calls:
        if call not in state:
            each = functools.partial(_map_values, call, tuple(sources), kinds, state)
            in_memory = all(source.in_memory for source in sources)
            state[call] = _knots(call, each, in_memory) if call.calls("bs") else _moments(call, each)
    return state


def _map_values(
    call: Node, sources: tuple[Source, ...], kinds: Mapping[str, Kind], state: State, function: Callable[[Floats], Any]
) -> list[Any]:
    def task(batches: Iterable[Batch], threads: int | None) -> list[Any]:
        slices = (
            Evaluator(batch, k, k + _SLICE_ROWS, kinds, state)
            for batch in batches
            for k in range(0, batch.n_rows, _SLICE_ROWS)
        )
        values = (np.atleast_1d(rows.columns(call.args[0])[0]) for rows in slices)
        with np.errstate(all="ignore"):
            return [function(finite) for x in values if len(finite := x[np.isfinite(x)])]

    if any(source.one_shot for source in sources):
        raise DataError(
            f"{call.text} needs a pass of its own over the rows, but the data is a stream that can be read only "
            "once. Read it into a table first, or give the constants yourself."
        )
    names = columns_of(call)
    labels = frozenset(name for name in names if kinds[name] in CATEGORICAL)
    if not (
        found := [result for source in sources for part in source.map(names, labels, task, None) for result in part]
    ):
        raise DataError(f"{call.text} has no values to learn from.")
    return found


def _weighted_mean(centres: tuple[float, ...], norms: tuple[float, ...], x: Floats) -> tuple[float, float]:
    """The total of the last polynomial's squares, and the mean of x that they weight."""
    squares = orthogonal_polynomials(x, centres, norms)[-1] ** 2
    total = float(squares.sum())
    return total, float(x[0] + (squares * (x - x[0])).sum() / total) if total else float(x[0])


def _moments(call: Node, each: MapValues) -> tuple[tuple[float, ...], ...]:
    """The recurrence of the orthogonal polynomials, one pass for each degree."""
    degree = width(call)
    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()
    for k in range(1 if call.calls("center") else degree + 1):
        totals, means = np.array(each(functools.partial(_weighted_mean, centres, norms))).T
        if not np.isfinite(total := float(totals.sum())) or not np.isfinite(means).all():
            raise DataError(f"The values in {call.text} are too large. Change their units.")
        if k and not math.sqrt(total) > 1e-10 * (norms[1] if k > 1 else 0) + 2e-16 * abs(centres[0]):
            raise DataError(f"{call.text} needs more than {k} distinct value{'s' * (k > 1)}.")
        centres, norms = (*centres, float(means[0] + totals @ (means - means[0]) / total)), (*norms, math.sqrt(total))
    if call.calls("poly"):
        return centres[:degree], norms
    return ((centres[0], norms[1] * norms[0] / math.sqrt(norms[0] ** 2 - 1) if call.calls("scale") else 1.0),)


def _knots(call: Node, each: MapValues, in_memory: bool) -> tuple[tuple[float, ...], ...]:
    """The bounds, with the inner knots between them: those given, or else at quantiles."""
    chosen = options(call)
    inner, lower, upper = chosen["knots"], chosen["lower_bound"], chosen["upper_bound"]
    n_inner = 0 if inner else width(call) - chosen["degree"]
    if lower is None or upper is None or n_inner:
        least, most, counts = zip(*each(lambda x: (x.min(), x.max(), len(x))), strict=True)
        lower, upper = min(least) if lower is None else lower, max(most) if upper is None else upper
        if n_inner and not in_memory and sum(counts) > MAX_QUANTILE_ROWS:
            raise DataError(f"On over {MAX_QUANTILE_ROWS:,} rows that are not in memory, {call.text} needs knots=.")
    if n_inner:
        inside = np.concatenate(each(lambda x: x[(x >= lower) & (x <= upper)]))
        shares = np.linspace(0, 1, n_inner + 2)[1:-1]
        inner = np.quantile(inside, shares, overwrite_input=True).tolist() if len(inside) else [lower]
    knots = (float(lower), *sorted(inner or ()), float(upper))
    if not (knots[0] < knots[1] and knots[-2] < knots[-1]):
        raise DataError(
            f"The knots of {call.text}, {list(knots[1:-1])}, must lie strictly between its bounds, "
            f"{lower:g} and {upper:g}. Lower df, or give knots=."
        )
    return (knots,)
