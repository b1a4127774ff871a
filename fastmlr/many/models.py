"""One response's model in every group. What `Model` is for one fit, this is for them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.design.group_state import GroupState
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.errors import FastmlrError
from fastmlr.many.responses import Responses
from fastmlr.many.sandwiches import Sandwiches
from fastmlr.model.combinations import silent_directions
from fastmlr.model.model import Model
from fastmlr.model.smearing import Smearing
from fastmlr.model.statistics import Statistics
from fastmlr.solve.factor import TRUSTED_ERROR
from fastmlr.solve.group_coding import Flags, code_groups, contrasts_for, with_chosen_terms
from fastmlr.solve.group_cross import GroupedCross
from fastmlr.solve.group_levels import LevelOrder, SettledLevels, order_each_groups_levels
from fastmlr.solve.group_rows import Scorer
from fastmlr.solve.group_solution import GroupSolution
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import NO_ROWS, Rows
from fastmlr.solve.sample import Sample
from fastmlr.solve.sampling import trusted
from fastmlr_kernels.jit import Ints


class Chosen(NamedTuple):
    """The terms that searches have left in each group's model."""

    has_term: Flags  # (groups, the formula's terms)
    is_selected: Flags  # false for a group that came after the search, and has every term
    refusals: Mapping[int, str]  # the groups that could not be searched


class _Solved(NamedTuple):
    solution: GroupSolution
    failures: dict[int, str]


@dataclass(frozen=True, eq=False)
class GroupModels:
    """Groups are numbered as they first appeared.

    Attributes:
        cross: Unshifted, if there is no intercept.
        faults: The groups that have a bad value, or could not learn a centre or knots. More rows cannot mend them.
        smearing: That of each group, where it was saved in place of the rows.
    """

    responses: Responses
    response: Node
    cross: GroupedCross
    state: GroupState
    settled: SettledLevels
    faults: Mapping[int, str] = field(default_factory=dict)
    chosen: Chosen | None = None
    robust: Sandwiches | None = None
    smearing: Smearing | None = None

    @property
    def plan(self) -> ReadingPlan:
        return self.responses.plan(self.response)

    @property
    def layout(self) -> Design:
        """The design of this response, or of one that is laid out alike."""
        return self.responses.plan_like(self.response).design

    @property
    def has_term(self) -> Flags | None:
        return None if self.chosen is None else self.chosen.has_term

    @cached_property
    def level_order(self) -> LevelOrder:
        return order_each_groups_levels(self.layout, self.cross, self.settled)

    @property
    def solution(self) -> GroupSolution:
        return self._solved.solution

    @property
    def failures(self) -> Mapping[int, str]:
        """The groups that have no model, each with the reason."""
        return self._solved.failures

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.plan, self.state, self.solution, self.settled)

    @cached_property
    def statistics(self) -> Statistics:
        """Of every group. One that has no model has no observations."""
        found = self.solution.found
        is_fitted = self.solution.is_fitted
        return Statistics.of_sums(
            rss=np.where(is_fitted, found.rss, np.nan),
            explained=found.explained,
            response_floor=found.response_floor,
            n_observations=np.where(is_fitted, self.cross.tally.n_observations, 0),
            rank=found.rank,
            intercept=self.responses.formula.intercept,
            log_weights=self.cross.tally.log_weights,
        )

    def with_robust(self, robust: Sandwiches) -> GroupModels:
        """These classical models with such errors. Unless some group is refused them, nothing is solved again."""
        models = replace(self, robust=robust)
        if not robust.refusals:
            vars(models)["_solved"] = self._solved
        return models

    @property
    def df_tests(self) -> Ints:
        return self.statistics.df_resid if self.robust is None else self.robust.df

    @cached_property
    def measuring(self) -> Sandwiches:
        """`robust`, without the errors that a single fit would not give. Few groups need to be asked."""
        assert self.robust is not None
        doubtful = self.robust.doubtful_groups(self.statistics.variance).tolist()
        if not doubtful:
            return self.robust
        models = {group: self.model(group, NO_ROWS) for group in doubtful if self.solution.is_fitted[group]}
        return self.robust.also_blind_along({group: silent_directions(model) for group, model in models.items()})

    def formula_of(self, group: int) -> Formula:
        formula = self.plan.design.formula
        return formula if self.has_term is None else with_chosen_terms(formula, self.has_term[group])

    def _classical(self, group: int, rows: Rows) -> Model:
        plan = self.plan
        design = plan.design
        state = {**self.state.of_group(group), **self.settled.state_of_group(group, design, self.cross)}
        if state:
            plan = ReadingPlan(Design(design.formula, design.rules, design.kinds, state), plan.drop_missing)
        sample = trusted(Sample(plan, self.cross.of_set(group), rows, self.responses.settings))
        return Model.of(sample, self.formula_of(group))

    def model(self, group: int, rows: Rows) -> Model:
        """Of a group that is fitted, whose own rows these are."""
        model = self._classical(group, rows)
        robust = None if self.robust is None else self.robust.of_group(group)
        is_selected = self.chosen is not None and bool(self.chosen.is_selected[group])
        smearing = None
        if self.smearing is not None and np.isfinite(self.smearing.average[group]):
            smearing = Smearing._make(each.item(group) for each in self.smearing)
        return replace(model, robust=robust, is_selected=is_selected, smearing=smearing)

    def _reason(self, group: int) -> str | None:
        try:
            self._classical(group, NO_ROWS)
        except FastmlrError as error:
            return str(error)
        return None

    def _note_failures(self, failures: dict[int, str], is_suspect: Flags) -> bool:
        """Ask `lm`'s own code what is wrong with each of these groups. Returns whether anything was."""
        n_before = len(failures)
        for group in is_suspect.nonzero()[0].tolist():
            reason = None if group in failures else self._reason(group)
            if reason is not None:
                failures[group] = reason
        return len(failures) > n_before

    def _without_rows(self) -> dict[int, str]:
        """The reason follows from the counts, which many such groups share."""
        tally = self.cross.tally
        (groups,) = (tally.n_used == 0).nonzero()
        if len(groups) == 0:
            return {}
        counts = np.column_stack([self.cross.n_rows, tally.n_chosen, tally.n_zero_weight, tally.n_missing])[groups]
        _, firsts, numbers = np.unique(counts, axis=0, return_index=True, return_inverse=True)
        reasons = [str(self._reason(group)) for group in groups[firsts].tolist()]
        return dict(zip(groups.tolist(), map(reasons.__getitem__, numbers.ravel().tolist()), strict=True))

    def _solve(self, failures: Mapping[int, str]) -> GroupSolution:
        plan = self.responses.plan_like(self.response)
        is_fitted = np.ones(len(self.cross), bool)
        is_fitted[list(failures)] = False
        contrasts = contrasts_for(plan.design, self.has_term)
        coding = code_groups(plan.design, self.cross, self.level_order, is_fitted, self.has_term, contrasts)
        return GroupSolution(plan, self.cross, coding, is_fitted, self.responses.settings.threads)

    @cached_property
    def _solved(self) -> _Solved:
        failures = self._without_rows()
        for later in self.robust, self.chosen:
            if later is not None:
                failures.update(later.refusals)
        failures.update(self.faults)
        self._note_failures(failures, (self.cross.tally.outcome != 0) | self.level_order.is_refused)
        solution = self._solve(failures)

        is_suspect = _has_a_repeated_name(solution)
        if not self.cross.doubled:
            is_suspect |= solution.found.error > TRUSTED_ERROR
        if self._note_failures(failures, is_suspect):
            solution = self._solve(failures)
        return _Solved(solution, failures)


def _has_a_repeated_name(solution: GroupSolution) -> Flags:
    """For each group, whether it has a coefficient whose name is that of another, there or in another group."""
    coding = solution.coding
    found = np.zeros(len(solution.cross), bool)
    if len(set(coding.names)) < len(coding.names):
        counts = Counter(coding.names)
        is_repeated = np.array([counts[name] > 1 for name in coding.names])[coding.name_codes]
        found[np.repeat(np.arange(len(found)), coding.sizes)[is_repeated]] = True
    return found
