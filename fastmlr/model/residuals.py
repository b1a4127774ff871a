"""Values for the rows that were fitted: their means, residuals and simulated responses."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.model.isolated import IsolatedRows, full_leverage
from fastmlr.model.limits import require_room_for
from fastmlr.model.model import Model
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

_QUARTILES = np.linspace(0, 1, 5)
_CHEAP_LEVERAGES = 2e9  # rows x rank², up to which they add less than a tenth of a second


def fitted(model: Model, align: bool) -> Floats:
    def fill(used: UsedRows, out: Floats) -> None:
        np.divide(used.weighted_fitted, used.root_weights, out=out[0])

    return model.own_rows(Wanted(fitted=True), ordered=True).gather(1, fill, align)[0]


def residuals(model: Model, align: bool) -> Floats:
    def fill(used: UsedRows, out: Floats) -> None:
        np.divide(used.weighted_residuals, used.root_weights, out=out[0])

    return model.own_rows(Wanted(), ordered=True).gather(1, fill, align)[0]


def simulate(model: Model, seed: Any) -> Floats:
    """Each copy of a row has noise of its own."""
    try:
        generator = np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise FastmlrError(f"seed must be a whole number of at least 0, or a NumPy Generator, not {seed!r}.") from None
    n = model.sample.cross.n_observations
    has_copies = n > model.sample.cross.n_used
    if has_copies:
        require_room_for(3 * n, f"Simulating {n:,} observations", "Draw from fitted() and sigma, a part at a time.")

    def fill(used: UsedRows, out: Floats) -> None:
        out[0] = used.fitted
        out[1] = model.sigma / used.root_weights
        out[2] = 1 if used.copies is None else used.copies

    means, spreads, copies = model.own_rows(Wanted(fitted=True), ordered=True).gather(3, fill)
    if has_copies:
        means = np.repeat(means, copies.astype(np.int64))
        spreads = np.repeat(spreads, copies.astype(np.int64))
    return generator.normal(means, spreads)


class Overview(NamedTuple):
    """What a summary says of the rows."""

    quartiles: Floats  # of the weighted residuals, from the least to the greatest
    isolated: IsolatedRows  # none, where the leverages would be slow to find


def overview(model: Model) -> Overview:
    factor = model.factor
    cross = model.sample.cross
    has_copies = cross.n_observations > cross.n_used
    finds_leverage = 0 < cross.n_used * factor.rank**2 <= _CHEAP_LEVERAGES and not model.formula.absorbed
    wanted = Wanted(quadratic={"leverage": factor.inverse_root()}) if finds_leverage else Wanted()
    full = full_leverage(factor) if finds_leverage else 1.0
    isolated: list[int] = []

    def fill(used: UsedRows, out: Floats) -> None:
        out[0] = used.weighted_residuals
        if has_copies:
            out[1] = used.copies
        if finds_leverage:
            isolated.extend(used.positions[used["leverage"] > full])

    gathered = model.own_rows(wanted, ordered=False).gather(2 if has_copies else 1, fill)
    if has_copies:
        quartiles = _quartiles_of_copies(*gathered)
    else:
        quartiles = _quartiles(gathered[0])
    return Overview(quartiles, IsolatedRows.at(isolated, model.sample))


def _quartiles(values: Floats) -> Floats:
    """np.quantile(values, _QUARTILES), whose generality takes a tenth of a small summary. It reorders the values."""
    places = _QUARTILES * (len(values) - 1)
    below = np.floor(places).astype(np.int64)
    above = np.ceil(places).astype(np.int64)
    values.partition(np.concatenate([below, above]))
    return values[below] + (places % 1) * (values[above] - values[below])


def _quartiles_of_copies(values: Floats, copies: Floats) -> Floats:
    """np.quantile(np.repeat(values, copies), _QUARTILES), without the repeating."""
    order = np.argsort(values)
    ends = copies[order].cumsum()
    places = _QUARTILES * (ends[-1] - 1)
    below = values[order[ends.searchsorted(np.floor(places), side="right")]]
    above = values[order[ends.searchsorted(np.ceil(places), side="right")]]
    return below + (places % 1) * (above - below)
