"""Every group's terms as the choices of a search. What `Choices` is for one model, this is for them all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastmlr.design.coding import contrasted_in
from fastmlr.design.formula import Term, find_terms
from fastmlr.design.nodes import Node
from fastmlr.errors import FastmlrError
from fastmlr.many.models import Chosen, GroupModels
from fastmlr.model.statistics import Statistics
from fastmlr.selection.choices import FEW_ALIASED, Flags, count_distinct_rows
from fastmlr.selection.criteria import NO_CP, perfect_rss, score_parts, tie_bits
from fastmlr.selection.hierarchy import find_margins
from fastmlr.solve.group_coding import code_groups
from fastmlr_kernels.group_search import Candidates, Scorings
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search.scope import EVERY_MODEL, IN


class GroupChoices:
    """The terms that a search may add or drop, numbered in formula order.

    Attributes:
        terms: Those that are not kept.
        candidates: The same, for the kernels. A term that a group's model lacks has no columns there.
        has_choice: (groups, choices): which of them each group's model has.
        is_open: For each group, whether it has a model and has not been refused.
        n_distinct_rows, is_saturated: For each group, as for one scope.
    """

    def __init__(self, models: GroupModels, keep: Iterable[str] | None, hierarchy: str, max_terms: int | None) -> None:
        if models.robust is not None:
            raise FastmlrError(
                "A search compares sums of squares, which ignore these fits' robust errors. Search the fits from "
                "before robust(), and make the result robust."
            )
        self.models = models
        self.formula = models.layout.formula
        self._margins = find_margins(self.formula, models.layout, hierarchy)
        kept = self.with_margins(find_terms(() if keep is None else keep, self.formula))
        self.terms = [term for term in self.formula.terms if term not in kept]
        self._is_choice = np.array([term not in kept for term in self.formula.terms], bool)
        self._has_term = models.has_term
        if self._has_term is None:
            self._has_term = np.ones((len(models.cross), len(self._is_choice)), bool)
        self.has_choice = self._has_term[:, self._is_choice]
        self.is_open = models.solution.is_fitted.copy()
        self.n_distinct_rows = count_distinct_rows(models.statistics, models.solution.coding.sizes)
        self.is_saturated = models.statistics.rank >= self.n_distinct_rows
        self._refusals = {} if models.chosen is None else dict(models.chosen.refusals)
        n_kept = self._has_term[:, ~self._is_choice].sum(axis=1)
        most_terms = len(self.formula.terms) if max_terms is None else min(max_terms, len(self.formula.terms))
        self.candidates = self._candidates(most_terms - n_kept)

    def with_margins(self, terms: Iterable[Term]) -> set[Term]:
        return {each for term in terms for each in (term, *self._margins[term])}

    def _candidates(self, max_terms: Ints) -> Candidates:
        models = self.models
        design = models.layout
        solution = models.solution
        terms = self.formula.terms
        contrasts: dict[tuple[Term, Node], bool] = {}
        for term in terms:
            if not term.isdisjoint(design.categoricals):
                beside_margins = contrasted_in(self.formula.with_terms((*self._margins[term], term)), design)
                contrasts |= {pair: True for pair in beside_margins if pair[0] == term}
        coding = code_groups(design, models.cross, models.level_order, solution.is_fitted, models.has_term, contrasts)
        needs = [[other in self._margins[term] for other in terms] for term in terms]
        return Candidates(
            starts=coding.starts,
            columns=coding.columns,
            inputs=coding.inputs,
            terms=coding.terms,
            target=solution.target,
            rounding=solution.rounding,
            most=int(coding.sizes.max()),
            needs=np.array(needs, np.int64).reshape(len(terms), len(terms)),
            choices=np.where(self._is_choice, self._is_choice.cumsum() - 1, EVERY_MODEL),
            n_choices=len(self.terms),
            n_used=models.cross.tally.n_used.copy(),
            perfect_ranks=np.where(solution.found.rss == 0, solution.found.rank, -1),
            few_aliased=FEW_ALIASED,
            max_terms=max_terms,
        )

    def refuse(self, groups: Ints, reason: str) -> None:
        groups = groups[self.is_open[groups]]
        self._refusals |= dict.fromkeys(groups.tolist(), reason)
        self.is_open[groups] = False

    def refuse_for(self, criterion: str | None) -> None:
        if criterion == "cp":
            self.refuse(np.flatnonzero(self.models.statistics.df_resid == 0), NO_CP)

    def scorings(self, criterion: str, groups: Ints) -> Scorings:
        solution = self.models.solution
        each = self.models.statistics
        whole = Statistics._make(field[groups, None] if isinstance(field, np.ndarray) else field for field in each)
        ranks = np.arange(self.candidates.most + 1)
        times, plus = score_parts(criterion, whole, solution.coding.sizes[groups, None], ranks)
        perfect = perfect_rss(whole, solution.found.floor[groups, None])
        least_rss = np.array([whole.least_rss.ravel(), perfect.ravel()])
        return Scorings(times, plus, tie_bits(whole.n_observations).ravel(), least_rss)

    def chosen(self, status: Ints) -> GroupModels:
        """The models that have the choices which are IN, with their margins and the kept terms."""
        assert self._has_term is not None
        has_term: Flags = self._has_term.copy()
        has_term[:, self._is_choice] = np.where(self.is_open[:, None], status == IN, self.has_choice)
        has_term |= (has_term @ (self.candidates.needs > 0)) & self._has_term
        return replace(self.models, chosen=Chosen(has_term, self.is_open, self._refusals), smearing=None)
