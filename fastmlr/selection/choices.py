"""A model's terms as the choices of a search."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.formula import Formula, Term, find_terms
from fastmlr.model.model import Model
from fastmlr.model.statistics import Statistics
from fastmlr.selection.hierarchy import find_margins
from fastmlr.selection.watch import Watch
from fastmlr.solve.factor import Factor, described
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.search.projection import own_gram, project_rows, projected
from fastmlr_kernels.search.scope import EVERY_MODEL, Scope

Flags = NDArray[np.bool_]

MANY_KEPT = 32  # with more kept columns than this, projecting them out is quicker than carrying them
FEW_ALIASED = 8  # a perfect fit with more aliased columns than this is taken to have run out of distinct rows


class _Block(NamedTuple):
    """The columns of one term, or of the intercept."""

    owner: int
    columns: Ints
    rounding: Floats


def formula_with(whole: Formula, has_term: Flags) -> Formula:
    return whole.with_terms(itertools.compress(whole.terms, has_term))


def count_distinct_rows(whole: Statistics, n_columns: Any, n_outside: int = 0) -> Any:
    """A scope's observations; or its rank, if it fits perfectly with many columns to spare, as repeated rows make it.

    `whole` and `n_columns` are those of one scope, or arrays over many.
    """
    rank = whole.rank + whole.absorbed_rank
    n_aliased = n_columns - whole.rank
    has_many_to_spare = (n_aliased > 0) & (n_aliased + n_outside > np.maximum(FEW_ALIASED, rank // 2))
    return np.where((whole.rss == 0) & has_many_to_spare, rank, whole.n_observations)


def n_distinct_rows(scope: Model, n_outside: int) -> int:
    return int(count_distinct_rows(scope.statistics, len(scope.names), n_outside))


def is_saturated(scope: Model, n_outside: int) -> bool:
    """Whether the scope has as many columns as rows, with those that screening has left out of it."""
    return scope.rank + n_outside >= n_distinct_rows(scope, n_outside)


class Choices:
    """The terms that a search may add or drop, numbered in formula order.

    Attributes:
        model: The scope, with every term.
        n_outside: The candidates that screening has left out of it.
        terms: Those that are not kept.
        scope: The same, for the kernels.
        rank_offset: The rank of the columns that were projected out, which the kernels' sizes do not count.
    """

    def __init__(
        self,
        model: Model,
        keep: Iterable[str] | None,
        watch: Watch,
        max_terms: int | None = None,
        hierarchy: str = "interactions",
        n_outside: int = 0,
    ) -> None:
        formula = model.formula
        self.model = model
        self.n_outside = n_outside
        self._watch = watch
        self._margins = find_margins(formula, model.sample.design, hierarchy)
        self._kept = self.with_margins(find_terms(() if keep is None else keep, formula))
        self.terms = [term for term in formula.terms if term not in self._kept]
        self._numbers = {term: number for number, term in enumerate(self.terms)}

        spans = model.factor.coding.spans
        self._projects = sum(len(spans[term]) for term in self._kept) > MANY_KEPT
        blocks = self._blocks()
        self.scope = self._whole_scope(blocks, len(self.terms) if max_terms is None else max_terms - len(self._kept))
        self.rank_offset = 0
        if self._projects:
            self._project_kept(blocks)

    def with_margins(self, terms: Iterable[Term]) -> set[Term]:
        found = set()
        for term in terms:
            found.add(term)
            found.update(self._margins[term])
        return found

    def _blocks(self) -> list[_Block]:
        coding = self.model.factor.coding
        blocks = []
        if self.model.formula.intercept:
            blocks.append(_Block(EVERY_MODEL, coding.columns[:1], coding.rounding[:1]))
        for term in self.model.formula.terms:
            blocks.append(self._block_of(term))
        return blocks

    def _is_coded_alike(self, term: Term) -> bool:
        """Whether a term has the same columns in the scope as beside its margins alone."""
        design = self.model.sample.design
        if term.isdisjoint(design.categoricals):
            return True
        if not self.model.formula.has_constant:
            return False
        return len(term) == 1 or all(term - {variable} in self._margins for variable in term)

    def _block_of(self, term: Term) -> _Block:
        """What a term adds to its margins and the kept terms, whatever else the model has."""
        factor = self.model.factor
        owner = self._numbers.get(term, EVERY_MODEL)
        span = factor.coding.spans[term]
        own = slice(span.start, span.stop)
        will_be_projected = self._projects and owner == EVERY_MODEL
        if self._is_coded_alike(term) and (len(span) <= 1 or will_be_projected or factor.estimable[own].all()):
            return _Block(owner, factor.coding.columns[own], factor.coding.rounding[own])

        self._watch.require_grace()
        coding = self.model.sample.coding(self.model.formula.with_terms((*self._margins[term], term)))
        places = np.array(coding.spans[term], np.int64)
        if len(places) > 1 and not will_be_projected:
            places = places[Factor.of(factor.cross, coding).estimable[places]]
        return _Block(owner, coding.columns[places], coding.rounding[places])

    def _whole_scope(self, blocks: list[_Block], max_terms: int) -> Scope:
        factor = self.model.factor
        coding = factor.coding
        columns = np.concatenate([*(block.columns for block in blocks), coding.columns[-1:]])
        rounding = np.concatenate([*(block.rounding for block in blocks), coding.rounding[-1:]])
        block_owners = np.array([block.owner for block in blocks], np.int64)
        block_widths = np.array([len(block.columns) for block in blocks], np.int64)
        block_starts = np.cumsum(block_widths) - block_widths
        is_choice = block_owners != EVERY_MODEL
        widths = block_widths[is_choice]

        most_rank = factor.cross.n_used - self.model.statistics.absorbed_rank
        if self.model.is_perfect and factor.rank + FEW_ALIASED < len(columns):
            most_rank = factor.rank
        return Scope(
            gram=factor.cross.gram,
            columns=columns,
            facts=described(factor.cross, coding._replace(columns=columns, rounding=rounding)),
            owners=np.repeat(block_owners, block_widths),
            firsts=block_starts[is_choice],
            widths=widths,
            margins=self._margin_pairs(widths),
            by_width=np.argsort(widths, kind="stable"),
            most_rank=most_rank,
            max_terms=max_terms,
        )

    def _margin_pairs(self, widths: Ints) -> Ints:
        """Rows of (interaction, margin). A margin without columns is in every model at no cost, so it has none."""
        pairs = []
        for number, term in enumerate(self.terms):
            for margin in self._margins[term]:
                if margin in self._numbers and widths[self._numbers[margin]] > 0:
                    pairs.append((number, self._numbers[margin]))
        return np.array(pairs, np.int64).reshape(-1, 2)

    def _project_kept(self, blocks: list[_Block]) -> None:
        """The widest term goes first: a factor's columns are orthogonal, which makes taking them out quick."""
        block_widths = [len(block.columns) for block in blocks]
        term_widths = np.repeat(block_widths, block_widths)
        kept = np.flatnonzero(self.scope.owners == EVERY_MODEL)
        widest_first = kept[np.argsort(-term_widths[kept], kind="stable")]
        others = np.flatnonzero(self.scope.owners != EVERY_MODEL)
        self._watch.load(project_rows)
        smaller, self.rank_offset = projected(self.scope, widest_first, others, self._watch.require_grace)
        self.scope = smaller._replace(gram=own_gram(smaller).copy(), columns=np.arange(len(smaller.columns)))

    def df_resid(self, sizes: Any) -> Any:
        """Those of models with these sizes in the kernels."""
        whole = self.model.statistics
        return whole.n_observations - whole.absorbed_rank - self.rank_offset - sizes

    @property
    def size_offset(self) -> int:
        """What turns the kernels' size of a model into the user's, which does not count the intercept."""
        return self.rank_offset - self.model.formula.intercept

    def with_all_terms(self, has_choice: Flags) -> Flags:
        """For models given by their choices, whether each has each term of the formula, kept ones and margins too."""
        places = {term: place for place, term in enumerate(self.model.formula.terms)}
        has_term = np.ones((len(has_choice), len(places)), bool)
        has_term[:, [places[term] for term in self.terms]] = has_choice
        for term in self.terms:
            for margin in self._margins[term]:
                has_term[:, places[margin]] |= has_term[:, places[term]]
        return has_term
