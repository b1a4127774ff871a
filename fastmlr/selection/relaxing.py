"""Divide a search into subtrees whose free columns are independent, as the perspective bound needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastmlr.selection.watch import Watch
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.plain.inverting import factor_square, invert_square
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.perspective.explorer import Start
from fastmlr_kernels.search.perspective.margins import add_columns
from fastmlr_kernels.search.perspective.relaxation import (
    Dependent,
    Relaxation,
    Residuals,
    relax,
    residuals_of,
    spanned_terms,
)
from fastmlr_kernels.search.projection import project_rows, projected
from fastmlr_kernels.search.results import Results, leaders
from fastmlr_kernels.search.scope import EVERY_MODEL, FREE, IN, OUT, Scope

BYTES_AN_ENTRY = 64  # of the free columns' cross-product, at the most, while a relaxation is made
_FIRST_PRICE = 0.01  # as a share of the RSS, where no criterion sets it


class Parts(NamedTuple):
    relaxations: list[Relaxation]
    subtrees: list[Subtree]


def _residuals(scope: Scope, status: Ints, watch: Watch) -> Residuals:
    of_columns = np.where(scope.owners == EVERY_MODEL, IN, status[scope.owners])
    fixed = np.flatnonzero(of_columns == IN)
    free = np.flatnonzero(of_columns == FREE)
    return residuals_of(*projected(scope, fixed, free, watch.require_time))


def _idle_terms(scope: Scope, status: Ints, residuals: Residuals) -> Ints:
    """Those that the fixed model spans, and no interaction needs."""
    interactions, margins = scope.margins.T
    return np.setdiff1d(spanned_terms(residuals), margins[status[interactions] != OUT])


def _first_price(results: Results, squares: float) -> float:
    """What the criterion charges for a column beside the best model; or else any price of the right order."""
    sizes, rss = leaders(results)
    if len(sizes) == 0:
        return _FIRST_PRICE * max(squares, results.least_rss)
    nearby = results.tie[max(sizes[0] - 1, 0) : sizes[0] + 2]
    nearby = nearby[np.isfinite(nearby)]
    if len(nearby) > 1 and nearby[-2] > nearby[-1]:
        return float(nearby[-2] - nearby[-1])
    return _FIRST_PRICE * float(rss[0])


def relax_all(scope: Scope, root: Subtree, results: Results, most_parts: float, watch: Watch) -> Parts | None:
    """Branch on each dependent term until none is left; or None, if that makes too many parts. O(m³) a part."""
    watch.load(project_rows, factor_square, invert_square)
    if len(scope.margins) > 0:
        watch.load(add_columns)
    found = Parts([], [])
    pending = [root.status.copy()]
    while pending:
        if len(pending) + len(found.relaxations) > most_parts:
            return None
        status = pending.pop()
        residuals = _residuals(scope, status, watch)
        idle = _idle_terms(scope, status, residuals)
        if len(idle) > 0:
            status[idle] = OUT
            pending.append(status)
            continue

        outcome = relax(residuals, watch.require_time)
        if isinstance(outcome, Dependent):
            for decision in OUT, IN:
                part = status.copy()
                part[outcome.term] = decision
                pending.append(part)
        else:
            start = Start(len(found.relaxations), _first_price(results, outcome.relaxation.squares))
            found.subtrees.append(Subtree(status, root.lowest, root.highest, outcome.least_rss, start))
            found.relaxations.append(outcome.relaxation)
    return found


def by_size(parts: Parts, results: Results) -> Parts:
    """The same models, with a subtree for each part and size."""
    subtrees = []
    for part in parts.subtrees:
        for size in np.flatnonzero(np.isfinite(results.times)).tolist():
            rss = min(results.tie[size], parts.relaxations[part.start.number].squares)
            start = part.start._replace(price=_FIRST_PRICE * max(rss, results.least_rss))
            subtrees.append(part._replace(lowest=size, highest=size, start=start))
    return parts._replace(subtrees=subtrees)
