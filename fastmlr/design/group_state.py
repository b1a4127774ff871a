"""Centres, scales, polynomials and knots that each group learns from its own rows, for all the groups at once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.batches import Batch
from fastmlr.design.evaluate import Evaluator, State, orthogonal_polynomials
from fastmlr.design.functions import options, width
from fastmlr.design.group_splines import GroupSplines
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.design.splines import NATURAL_DEGREE
from fastmlr_kernels.jit import Floats, Ints

_SPLINES = ("bs", "ns")


class GroupState:
    """What each group has learnt. It is false where the formula has nothing to learn.

    Attributes:
        parts: As a State, with a row of each part for each group. It is NaN for a group that could not learn it.
    """

    def __init__(self, parts: Mapping[Node, tuple[Floats, ...]]) -> None:
        self.parts = parts

    def __bool__(self) -> bool:
        return bool(self.parts)

    @cached_property
    def splines(self) -> dict[Node, GroupSplines]:
        calls = [call for call in self.parts if call.calls(*_SPLINES)]
        return {call: GroupSplines(self.parts[call][0], options(call).get("degree", NATURAL_DEGREE)) for call in calls}

    def of_group(self, group: int) -> State:
        return {call: tuple(tuple(part[group].tolist()) for part in parts) for call, parts in self.parts.items()}

    def of_groups(self, groups: Ints) -> GroupState:
        return GroupState({call: tuple(part[groups] for part in parts) for call, parts in self.parts.items()})

    def followed_by(self, later: GroupState) -> GroupState:
        """With the groups of another after its own."""
        joined = {}
        for call, parts in self.parts.items():
            joined[call] = tuple(map(np.concatenate, zip(parts, later.parts[call], strict=True)))
        return GroupState(joined)


NO_STATE = GroupState({})


class GroupEvaluator(Evaluator):
    """Rows [start, stop) of a batch, each with the state of its group. `groups` has one for each of these rows."""

    def __init__(self, batch: Batch, start: int, stop: int, design: Design, state: GroupState, groups: Ints) -> None:
        of_each_row = dict(design.state)
        for call, parts in state.parts.items():
            if not call.calls(*_SPLINES):
                of_each_row[call] = tuple(tuple(numbers[groups] for numbers in part.T) for part in parts)
        super().__init__(batch, start, stop, design.kinds, of_each_row)
        self._splines = state.splines
        self._groups = groups

    def _basis(self, variable: Node) -> list[Floats]:
        if variable not in self._splines:
            return super()._basis(variable)
        x = self._values(variable.args[0])
        if variable.calls("bs"):
            return list(self._splines[variable].b_splines(x, self._groups))
        return list(self._splines[variable].natural_splines(x, self._groups))


class Learnt(NamedTuple):
    state: GroupState
    failures: dict[Node, dict[int, str]]  # for each call, the groups that could not learn it, with the reason


class _Values(NamedTuple):
    """The finite values of a call's argument."""

    x: Floats
    groups: Ints
    copies: Floats
    n_groups: int

    def within(self, is_kept: NDArray[np.bool_]) -> _Values:
        return _Values(self.x[is_kept], self.groups[is_kept], self.copies[is_kept], self.n_groups)

    def sums(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values, self.n_groups).astype(np.float64)


def learn_by_group(
    calls: Iterable[Node], batches: Sequence[tuple[Batch, Ints]], n_groups: int, design: Design
) -> Learnt:
    """What `learn_state` gives for each group. Each batch comes with the group of each row, which is -1 for none."""
    learnt = Learnt(NO_STATE, {})
    for call in calls:
        found = []
        for batch, groups in batches:
            rows = GroupEvaluator(batch, 0, batch.n_rows, design, learnt.state, groups)
            (x,) = rows.columns(call.args[0])
            copies = design.rules.copies(rows)
            if copies is None:
                copies = np.ones(batch.n_rows)
            is_kept = np.isfinite(x) & (groups >= 0) & (copies > 0) & (copies < math.inf)
            found.append((x[is_kept], groups[is_kept], copies[is_kept]))
        x, groups, copies = map(np.concatenate, zip(*found, strict=True))
        values = _Values(x, groups, copies, n_groups)

        failures = learnt.failures[call] = {}
        _note(failures, values.sums(copies) == 0, f"{call.text} has no values to learn from.")
        with np.errstate(all="ignore"):
            parts = _knots(call, values, failures) if call.calls(*_SPLINES) else _moments(call, values, failures)
        for part in parts:
            part[list(failures)] = np.nan
        learnt = learnt._replace(state=GroupState({**learnt.state.parts, call: parts}))
    return learnt


def _note(failures: dict[int, str], has_failed: NDArray[np.bool_], reason: str) -> None:
    """A group keeps its first reason."""
    failures.update(dict.fromkeys(np.flatnonzero(has_failed).tolist(), reason) | failures)


def _moments(call: Node, values: _Values, failures: dict[int, str]) -> tuple[Floats, ...]:
    """The recurrence of the orthogonal polynomials."""
    x, groups, copies, n_groups = values
    degree = 0 if call.calls("center") else width(call)
    origins = np.zeros(n_groups)  # any value of each group, so that a large mean costs no digits
    origins[groups] = x
    distances = x - origins[groups]
    centres = np.zeros((n_groups, degree + 1))
    norms = np.zeros((n_groups, degree + 1))
    for k in range(degree + 1):
        polynomials = orthogonal_polynomials(x, tuple(centres[groups, :k].T), tuple(norms[groups, :k].T))
        squares = copies * polynomials[-1] ** 2
        totals = values.sums(squares)
        norms[:, k] = np.sqrt(totals)
        centres[:, k] = origins + np.where(totals == 0, 0.0, values.sums(squares * distances) / totals)
        is_finite = np.isfinite(totals) & np.isfinite(centres[:, k])
        _note(failures, ~is_finite, f"The values in {call.text} are too large. Change their units.")
        rounding = 2e-16 * np.abs(centres[:, 0])
        if k == 1:
            _note(failures, ~(norms[:, 1] > rounding), f"{call.text} needs more than 1 distinct value.")
        if k > 1:
            is_spent = ~(norms[:, k] > 1e-10 * norms[:, 1] + rounding)
            _note(failures, is_spent, f"{call.text} needs more than {k} distinct values.")

    if call.calls("poly"):
        return centres[:, :degree].copy(), norms
    spreads = np.ones(n_groups)
    if call.calls("scale"):
        spreads = norms[:, 1] * norms[:, 0] / np.sqrt(norms[:, 0] ** 2 - 1)  # norms[:, 0]² counts the values
    return (np.column_stack([centres[:, 0], spreads]),)


def _quantiles(values: _Values, shares: Floats) -> Floats:
    """(groups, shares), as R's default, of the values repeated by their copies. NaN for a group that has none."""
    order = np.lexsort((values.x, values.groups))
    x = np.append(values.x[order], np.nan)
    ends = values.copies[order].cumsum()
    counts = values.sums(values.copies)[:, None]
    n_before = counts.cumsum(axis=0) - counts
    places = shares * (counts - 1)
    below = x[ends.searchsorted(n_before + np.floor(places), "right")]
    above = x[ends.searchsorted(n_before + np.ceil(places), "right")]
    return np.where(counts > 0, below + (places % 1) * (above - below), np.nan)


def _knots(call: Node, values: _Values, failures: dict[int, str]) -> tuple[Floats, ...]:
    """The bounds, with the inner knots between them: those given, or else at quantiles."""
    chosen = options(call)
    given = sorted(chosen["knots"] or [])
    n_to_find = width(call) - chosen.get("degree", 1) - len(given)
    lower = np.full(values.n_groups, math.inf)
    upper = np.full(values.n_groups, -math.inf)
    np.minimum.at(lower, values.groups, values.x)
    np.maximum.at(upper, values.groups, values.x)
    if chosen["lower_bound"] is not None:
        lower[:] = chosen["lower_bound"]
    if chosen["upper_bound"] is not None:
        upper[:] = chosen["upper_bound"]

    inner = np.tile(np.array(given, np.float64), (values.n_groups, 1))
    if n_to_find:
        inside = values.within((values.x >= lower[values.groups]) & (values.x <= upper[values.groups]))
        inner = _quantiles(inside, np.linspace(0, 1, n_to_find + 2)[1:-1])
        _note(failures, np.isnan(inner[:, 0]), f"{call.text} has no values between its bounds.")
    knots = np.column_stack([lower, inner, upper])
    _note(failures, ~(lower < upper), f"{call.text} needs more than 1 distinct value, or bounds that are apart.")
    if not n_to_find:  # tied values may put a quantile on a bound
        are_within = (knots[:, 0] < knots[:, 1]) & (knots[:, -2] < knots[:, -1])
        _note(failures, ~are_within, f"The knots of {call.text} must lie strictly between its bounds.")
    return (knots,)
