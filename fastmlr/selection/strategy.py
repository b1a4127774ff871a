"""Which bound a search uses. None wins everywhere, so each that suits the scope gets a short trial.

If no trial finishes, the search goes on with the bound that is closest to the best model at the root. Trials are
measured in effort, never by the clock, and a bound is compiled only when its turn comes.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastmlr import progress
from fastmlr.errors import FastmlrError
from fastmlr.selection.choices import Choices
from fastmlr.selection.cluster import run_on_cluster
from fastmlr.selection.local import LocalSearch
from fastmlr.selection.proof import best_value, describe_doubt, lower_bound
from fastmlr.selection.relaxing import BYTES_AN_ENTRY, Parts, by_size, relax_all
from fastmlr.selection.turns import TeamBySize
from fastmlr.selection.watch import OutOfTime, Watch
from fastmlr.selection.workers import SLICE, Bound, Team, Worker, record_unexplored
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.search.dropping.stack import shape_for
from fastmlr_kernels.search.dropping.traversal import DroppingExplorer
from fastmlr_kernels.search.exact import new_fit_space
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.greedy import greedy_start, new_best_met
from fastmlr_kernels.search.perspective.fixed import FixedExplorer
from fastmlr_kernels.search.perspective.tuned import TunedExplorer, step_effort
from fastmlr_kernels.search.results import Scoring, leaders, new_results, results_bytes
from fastmlr_kernels.search.tableau import new_tableau

MAX_BYTES = 1 << 31  # for each thread's stack, again for its lists, and again for the relaxations

# These decide only the speed. They come from races of the bounds on some thirty real and simulated scopes.
_FEW_TERMS = 50  # up to this many, the dropping bound is the only one
_MANY_TERMS = 128  # past this many, it is tried last
_MOST_RIVALLED = 300  # terms; with more, it is no rival to a search of each size by itself
_MOST_SIZES = 100  # that are searched one by one
_SETTLED_SIZES = 4  # it settles sizes up to this with hardly any branching
_MOST_ALIASED = 8  # columns, for the perspective bound to be tried
_MOST_PARTS = 16  # into which dependent terms may divide a search
_FIXED_FIRST = 128  # past this many columns, a Newton step is so dear that a fixed diagonal is tried first
_MOST_TUNED = 600  # columns
_DROPPING_TRIAL = 40 * SLICE  # long enough that weighing the other bound adds little to it
_FIXED_TRIAL, _TUNED_TRIAL = 500, 200  # Newton steps' worth
# A tuned node costs as much as some hundred of the dropping bound's. That pays if it leaves under half of their
# gap, or a gap that is smaller by this many times the price of a column.
_WORTHWHILE_GAP = 12


class _Candidate(NamedTuple):
    """A bound, and its search so far."""

    team: Team
    roots: list[Subtree]


class Search:
    """One search for the best models of a root. It refuses what is too large before it allocates anything."""

    def __init__(
        self,
        choices: Choices,
        root: Subtree,
        scoring: Scoring,
        n_best: int,
        tolerance: float,
        watch: Watch,
        threads: int,
    ) -> None:
        self._choices = choices
        self._scope = choices.scope
        self._root = root
        self._watch = watch
        self._threads = threads
        self._has_one_list = not scoring.is_by_size or root.lowest == root.highest
        self._shape = shape_for(self._scope, root)
        self._teams: list[Team] = []
        self._root_bounds = np.where(np.isfinite(scoring.times), 0.0, math.inf)  # by size, for progress
        if results_bytes(scoring, len(choices.terms), n_best) > MAX_BYTES:
            raise FastmlrError(f"The {n_best:,} best models of every size are too many. Lower n_best or max_size.")
        self._new_results = partial(new_results, scoring, len(choices.terms), n_best, tolerance)

        # Dependent columns and long lists can take many exact fits to a node.
        is_plain = n_best <= 100 and choices.model.factor.estimable.all()
        watch.is_quick = len(self._scope.columns) <= (128 if is_plain else 48)

    def run(self, criterion: str, is_exact: bool, client: Any) -> None:
        """Fill `results`. The criterion is the one that progress shows."""
        if is_exact and not (self._can_drop or self._can_relax):
            raise self._too_large()
        self.results = self._new_results()
        with progress.Progress("Searching", "nodes", describe=partial(self._describe, criterion)) as display:
            self._watch.report = partial(self._report, display)
            team = None
            if is_exact:
                team = self.choose_team()
            else:
                self._watch.run(partial(self._local.run_alone, self.results, self._choices.n_outside > 0))

            if team is None:
                record_unexplored(self.results, [self._root])
                return
            if client is None:
                team.run()
            elif not team.is_finished:
                run_on_cluster(team, client, self._watch)
            team.abandon()

    def _report(self, display: progress.Progress) -> None:
        if self._watch.elapsed >= progress.PATIENCE:  # compiling does not make a search a long one
            display.update(sum(team.n_visited for team in self._teams))

    def _describe(self, criterion: str) -> str:
        best = best_value(self._choices, criterion, *leaders(self.results))
        if math.isnan(best):
            return "no model yet"
        return describe_doubt(criterion, best, lower_bound(self._choices, self.results, criterion, self._root_bounds))

    def _too_large(self) -> FastmlrError:
        return FastmlrError(
            f"An exact search over {self._shape.n_free:,} columns is too large. Set max_size, or exact=False."
        )

    @property
    def _can_drop(self) -> bool:
        return self._shape.n_bytes <= MAX_BYTES

    @property
    def _most_parts(self) -> float:
        """Each keeps an eighth of what it takes to make one."""
        spare_bytes = MAX_BYTES / max(self._shape.n_free, 1) ** 2 - BYTES_AN_ENTRY
        return min(spare_bytes / 8, _MOST_PARTS)

    @property
    def _suits_turns(self) -> bool:
        """A size that `max_terms` and the terms' widths rule out has no model to cut at, and would be enumerated."""
        scope = self._scope
        may_lack_sizes = scope.max_terms < min(self._root.highest, len(scope.widths)) and scope.widths.max() > 1
        return self._root.highest - self._root.lowest < _MOST_SIZES and not may_lack_sizes

    @property
    def _can_relax(self) -> bool:
        """Whether the perspective bound may suit."""
        model = self._choices.model
        n_aliased = len(self._scope.owners) + self._choices.rank_offset - model.factor.rank
        if not self._has_one_list and not self._suits_turns:
            return False
        return not model.is_perfect and n_aliased <= _MOST_ALIASED and self._most_parts >= 1

    @cached_property
    def _local(self) -> LocalSearch:
        return LocalSearch(self._scope, self._root, self._watch)

    def new_team(self, bound: Bound, subtrees: list[Subtree]) -> Team:
        team = Team(self._scope, bound, subtrees, self.results, self._threads, self._watch)
        self._teams.append(team)
        return team

    def choose_team(self) -> Team | None:
        """Run the trials. Returns the team that is to go on, which may have finished; or None if time ran out first."""
        n_terms = len(self._scope.widths)
        has_few_sizes = self._root.highest <= _SETTLED_SIZES
        if not self._has_one_list and n_terms > _MANY_TERMS and self._can_relax and not has_few_sizes:
            return self._team_by_size()
        drops_first = self._can_drop and (n_terms <= _MANY_TERMS or has_few_sizes or not self._can_relax)
        dropping = None
        if drops_first:
            self._start_greedily()
            dropping = self._try_dropping()
            if n_terms <= _FEW_TERMS or not self._has_one_list or self._is_over(dropping):
                return dropping.team

        self._watch.run(partial(self._local.find_first_models, self.results))
        perspective = self._try_perspective() if self._can_relax else None
        if perspective is not None and self._is_over(perspective):
            return perspective.team
        return self._go_on_with(dropping, perspective)

    def _team_by_size(self) -> Team | None:
        """The perspective bound prices columns, so it serves one list at a time."""
        self._watch.run(partial(self._local.find_first_models, self.results))
        rival = None
        if self._can_drop and len(self._scope.widths) <= _MOST_RIVALLED:
            rival = self._try_dropping()
            if self._is_over(rival):
                return rival.team
        parts = self._relaxed()
        if parts is None:
            return self._go_on_with(rival, None)

        parts = by_size(parts, self.results)
        bound = partial(FixedExplorer, parts.relaxations)
        team = TeamBySize(self._scope, bound, parts.subtrees, self.results, self._threads, self._watch)
        team.rival = None if rival is None else rival.team
        team.chore_by_size = self._local.go_on_at
        self._teams.append(team)
        return team

    def _go_on_with(self, dropping: _Candidate | None, perspective: _Candidate | None) -> Team | None:
        """The better of the two, once the dropping bound has had its trial."""
        if dropping is None and self._watch.hurry[0]:
            return None
        if dropping is None and self._can_drop:
            dropping = self._try_dropping()
        team = self._closer(dropping, perspective).team
        team.chore = self._local.go_on
        return team

    def _is_over(self, candidate: _Candidate) -> bool:
        return candidate.team.is_finished or self._watch.is_late

    def _start_greedily(self) -> None:
        scope = self._scope
        self._watch.load(greedy_start)
        tableau = new_tableau(scope, self._watch.hurry)
        space = new_fit_space(scope, self._watch.halt)
        best = new_best_met(scope)
        self._watch.run(partial(greedy_start, scope, tableau, self.results, space, best, self._root.highest))

    def _try(self, bound: Bound, roots: list[Subtree], budget: float, may_be_long: bool = False) -> _Candidate:
        team = self.new_team(bound, roots)
        if may_be_long:
            team.chore = self._local.go_on
        team.begin()
        team.run(budget)
        return _Candidate(team, roots)

    def _try_dropping(self) -> _Candidate:
        return self._try(DroppingExplorer, [self._root], _DROPPING_TRIAL)

    def _relaxed(self) -> Parts | None:
        """None if the columns are too dependent, or time runs out."""
        try:
            return relax_all(self._scope, self._root, self.results, self._most_parts, self._watch)
        except OutOfTime:
            return None

    def _try_perspective(self) -> _Candidate | None:
        parts = self._relaxed()
        if parts is None:
            return None

        m = self._shape.n_free
        if m > _FIXED_FIRST:
            fixed = self._try_diagonal(FixedExplorer, parts, _FIXED_TRIAL * step_effort(min(m, _MOST_TUNED)))
            if m > _MOST_TUNED or self._is_over(fixed):
                return fixed
        is_second = any(team.bound is DroppingExplorer for team in self._teams)
        return self._try_diagonal(TunedExplorer, parts, 0 if is_second else _TUNED_TRIAL * step_effort(m))

    def _try_diagonal(self, kind: type[FixedExplorer | TunedExplorer], parts: Parts, budget: int) -> _Candidate:
        return self._try(partial(kind, parts.relaxations), parts.subtrees, budget, may_be_long=True)

    def _bounds_at_roots(self, bound: Bound, roots: list[Subtree]) -> Floats:
        """By size, the least RSS that a bound allows after one branch."""
        bounds = np.full(len(self.results.tie), math.inf)

        def probe() -> None:
            for root in roots:
                worker = Worker(self._scope, bound, self.results, self._watch)
                worker.explorer.take(root)
                worker.run(1)
                worker.abandon([])
                np.minimum(bounds, worker.results.least_cut, out=bounds)

        self._watch.run(probe)
        self._root_bounds = np.maximum(self._root_bounds, bounds)
        return bounds

    def _gap_at_roots(self, bound: Bound, roots: list[Subtree]) -> float:
        bounds = self._bounds_at_roots(bound, roots)
        is_open = bounds < self.results.tie
        return float((self.results.tie[is_open] - bounds[is_open]).max(initial=0.0))

    def _closer(self, dropping: _Candidate | None, perspective: _Candidate | None) -> _Candidate:
        """The one to go on with."""
        if dropping is not None and self._is_over(dropping):
            return dropping
        if dropping is None or perspective is None:
            only = dropping or perspective
            if only is None:
                raise self._too_large()
            self._bounds_at_roots(only.team.bound, only.roots)
            return only

        roots = perspective.roots  # their columns are independent, which is fair to both
        dropping_gap = self._gap_at_roots(DroppingExplorer, roots)
        perspective_gap = self._gap_at_roots(perspective.team.bound, roots)
        price = roots[-1].start.price
        if perspective_gap < max(dropping_gap / 2, dropping_gap - _WORTHWHILE_GAP * price):
            return perspective
        return dropping
