"""Stepwise selection in each group. All the groups take a step together, by the rules of `stepwise`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastmlr.design.formula import find_terms
from fastmlr.many.fits import Fits, collection_of
from fastmlr.many.models import GroupModels
from fastmlr.selection.choices import Flags
from fastmlr.selection.group_choices import GroupChoices
from fastmlr.selection.stepwise import NO_FIRST_MODEL, NO_SMALL_MODEL, P_TIE_BITS, has_used_up_rows, move_p_values
from fastmlr.solve.group_solution import cut_by_work
from fastmlr.threads import ordered_map
from fastmlr_kernels.group_search import Outlook, best_moves, look_at_moves
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search.results import grade
from fastmlr_kernels.search.scope import IN, NONE, OUT

_WORK_A_TASK = 1 << 22  # of groups x columns³, for each step


class StepRequest(NamedTuple):
    """The options of `stepwise`, checked."""

    direction: str
    criterion: str
    enter: float
    remove: float
    keep: Iterable[str] | None
    start: Iterable[str] | None
    max_size: int | None
    hierarchy: str


class _Walks:
    """Some groups' models, which each change one term at a time.

    Attributes:
        status: (groups, choices): where each has got to.
        refusals: Each reason, with the groups that it is for.
    """

    def __init__(self, choices: GroupChoices, request: StepRequest, groups: Ints, status: Ints) -> None:
        self._choices = choices
        self._request = request
        self._groups = groups
        self._n = choices.models.statistics.n_observations[groups]
        self._most_size = math.inf if request.max_size is None else request.max_size + choices.formula.intercept
        self._visited: list[Ints] = []
        self.status = status
        self.refusals: list[tuple[Ints, str]] = []

    def _look(self, active: Ints) -> Outlook:
        status = self.status[active]
        rss = np.empty((len(active), 1 + status.shape[1]))
        outlook = Outlook(status, np.empty(len(active), np.int64), rss, np.empty_like(status))
        look_at_moves(self._choices.models.cross.for_kernels(), self._choices.candidates, self._groups[active], outlook)
        is_barred = outlook.size_changes > np.maximum(self._most_size - outlook.size, 0)[:, None]
        if self._request.direction != "both":
            is_barred |= status == (IN if self._request.direction == "forward" else OUT)
        rss[:, 1:][is_barred] = np.nan
        return outlook

    def _leads_back(self, active: Ints) -> Flags:
        """(active, choices)."""
        status = self.status[active]
        found = np.zeros(status.shape, bool)
        for earlier in self._visited:
            differs = earlier[active] != status
            found |= differs & (differs.sum(axis=1) == 1)[:, None]
        return found

    def _next_by_score(self, active: Ints, outlook: Outlook) -> Ints:
        scorings = self._choices.scorings(self._request.criterion, self._groups[active])
        moves = np.empty(len(active), np.int64)
        best_moves(scorings, outlook, np.where(outlook.size > self._most_size, math.inf, outlook.rss[:, 0]), moves)
        return np.where(self._leads_back(active)[np.arange(len(active)), moves], NONE, moves)

    def _next_by_p(self, active: Ints, outlook: Outlook) -> Ints:
        """The least significant term that should leave, or else the most significant that should enter."""
        rss_after = outlook.rss[:, 1:]
        p = move_p_values(
            outlook.rss[:, :1], rss_after, outlook.size_changes, (self._n[active] - outlook.size)[:, None]
        )
        remove = np.where(outlook.size > self._most_size, -math.inf, self._request.remove)
        is_new = ~self._leads_back(active)
        is_leaving = is_new & (outlook.size_changes < 0) & (p > remove[:, None])
        is_entering = is_new & (outlook.size_changes > 0) & (p < self._request.enter)
        grades = grade(p, P_TIE_BITS)
        leaving = np.lexsort((grades, is_leaving))[:, -1]
        entering = np.lexsort((grade(rss_after.copy(), P_TIE_BITS), grades, ~is_entering))[:, 0]
        return np.select([is_leaving.any(axis=1), is_entering.any(axis=1)], [leaving, entering], NONE)

    def _next(self, active: Ints, outlook: Outlook) -> Ints:
        """As in R, the last term that adds no rank goes before any other."""
        if outlook.status.shape[1] == 0:
            return np.full(len(active), NONE)
        choose = self._next_by_p if self._request.criterion == "p" else self._next_by_score
        is_idle = (outlook.size_changes == 0) & (outlook.status == IN) & (outlook.rss[:, 1:] >= 0)
        last_idle = is_idle.shape[1] - 1 - is_idle[:, ::-1].argmax(axis=1)
        return np.where(is_idle.any(axis=1), last_idle, choose(active, outlook))

    def _refuse(self, active: Ints, reason: str) -> None:
        self.refusals.append((self._groups[active], reason))

    def go(self) -> _Walks:
        active = np.arange(len(self._groups))
        outlook = self._look(active)
        first_sizes = outlook.size
        is_spent = self._n <= first_sizes
        self._refuse(active[is_spent], NO_FIRST_MODEL)
        n_distinct = self._choices.n_distinct_rows[self._groups]
        is_saturated = self._choices.is_saturated[self._groups]
        while len(active):
            moves = np.where(is_spent[active], NONE, self._next(active, outlook))
            has_ended = moves == NONE
            self._refuse(active[has_ended & (outlook.size > self._most_size)], NO_SMALL_MODEL)
            if self._request.max_size is None:
                n = n_distinct[active]
                is_used_up = has_used_up_rows(n, n - outlook.size, outlook.rss[:, 0]) & is_saturated[active]
                is_used_up &= has_ended & (outlook.size > first_sizes[active])
                self._refuse(active[is_used_up], "The search used up the rows. Use criterion='ebic', or set max_size.")
            self._visited.append(self.status.copy())
            active = active[~has_ended]
            moves = moves[~has_ended]
            self.status[active, moves] = np.where(self.status[active, moves] == IN, OUT, IN)
            outlook = self._look(active)
        return self


def _searched(models: GroupModels, request: StepRequest) -> GroupModels:
    choices = GroupChoices(models, request.keep, request.hierarchy, None)
    choices.refuse_for(request.criterion)
    first = set() if request.direction == "forward" else set(choices.terms)
    if request.start is not None:
        first = choices.with_margins(find_terms(request.start, choices.formula))
    status = np.where(choices.has_choice & np.array([term in first for term in choices.terms], bool), IN, OUT)

    groups = np.flatnonzero(choices.is_open)
    work = (np.diff(choices.candidates.starts)[groups] + 8) ** 3
    tasks = [groups[part.start : part.stop] for part in cut_by_work(work, _WORK_A_TASK)] if len(groups) else []
    threads = models.responses.settings.threads
    all_walks = list(ordered_map(lambda own: _Walks(choices, request, own, status[own]).go(), tasks, threads))
    for own, walks in zip(tasks, all_walks, strict=True):
        status[own] = walks.status
        for refused, reason in walks.refusals:
            choices.refuse(refused, reason)
    return choices.chosen(status)


def stepwise_by_group(fits: object, request: StepRequest) -> Fits:
    collection = collection_of(fits, "A search")
    return Fits(collection.with_models(_searched(models, request) for models in collection.models))
