"""A fitted model as the library's own layers see it. Users see it through `Fit`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fastmlr.design.formula import Formula
from fastmlr.model.sandwich import Choice, Sandwich, sandwich
from fastmlr.model.smearing import Smearing
from fastmlr.model.statistics import Statistics, mean_square
from fastmlr.solve import changes
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import OwnRows
from fastmlr.solve.sample import Sample


class Search(NamedTuple):
    """How a model was chosen, so that the choice can be made again on other rows."""

    scope: Formula
    choose: Callable[[Model], Formula]
    is_of_one_size: bool  # whether the size is given, and only the terms are searched for
    reads_rows: bool = False  # whether it screens columns that the scope lacks, and so may choose those


@dataclass(frozen=True, eq=False)
class Model:
    """Some of a scope's terms, solved.

    Attributes:
        sample: The scope's rows, summarised. Its submodels share it.
        formula: This model's terms, which are among the scope's.
        factor: The solution for those terms.
        robust: The covariance that tests and intervals use, if it is not the classical one.
        is_selected: Whether a search on these rows chose the terms.
        search: That search, if it can be repeated and would give just this model.
        smearing: For a transformed response, where it was kept because the rows would not be.
    """

    sample: Sample
    formula: Formula
    factor: Factor
    robust: Sandwich | None = None
    is_selected: bool = False
    smearing: Smearing | None = None
    search: Search | None = None

    @classmethod
    def of(cls, sample: Sample, formula: Formula | None = None) -> Model:
        """The model of a sample's whole scope, or of some of its terms, solved afresh."""
        if formula is None or formula is sample.design.formula:
            return cls(sample, sample.design.formula, sample.factor)
        return cls(sample, formula, Factor.of(sample.framed, sample.coding(formula)))

    def __deepcopy__(self, memo: object) -> Model:
        """It never changes, and a copy made as a pickle is would lack the rows."""
        return self

    @cached_property
    def statistics(self) -> Statistics:
        factor = self.factor
        cross = self.sample.cross
        statistics = Statistics.of_sums(
            rss=factor.rss,
            explained=factor.sequential_squares[self.formula.intercept :].sum(),
            response_floor=factor.response_floor,
            n_observations=cross.n_observations,
            rank=factor.rank,
            intercept=self.formula.intercept,
            log_weights=cross.log_weights,
        )
        absorbed = self.sample.absorbed
        if absorbed is None:
            return statistics
        response = factor.coding.columns[-1]
        between = absorbed.variation(response) - absorbed.within.sums_of_squares[response]
        is_rounding = between <= factor.response_floor
        own_rounding = (sys.float_info.epsilon / 2) ** 2 * absorbed.raw.sums_of_squares[response]
        return statistics._replace(
            absorbed_rank=absorbed.rank,
            absorbed_squares=0.0 if is_rounding else between,
            least_rss=max(statistics.least_rss, own_rounding),  # even where the effects leave nothing
        )

    @property
    def rank(self) -> int:
        """That of the coefficients and any absorbed effects together."""
        return self.factor.rank + self.sample.absorbed_rank

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the coefficients."""
        return self.factor.coding.names

    @property
    def is_perfect(self) -> bool:
        return self.factor.rss == 0

    @property
    def df_resid(self) -> int:
        return self.sample.cross.n_observations - self.rank

    @property
    def sigma(self) -> float:
        """As in `statistics`, whose other sums would add a twentieth to the time of a small fit and its table."""
        return math.sqrt(mean_square(self.factor.rss, self.df_resid))

    @property
    def df_tests(self) -> int:
        """The degrees of freedom of t, and of F's denominator."""
        if self.robust is None:
            return self.df_resid
        return self.robust.df

    @property
    def spans_a_constant(self) -> bool:
        """Whether it has an intercept, or columns that add up to one, as a factor's do in `0 + g`."""
        if self.formula.has_constant:
            return True
        return self.with_intercept().factor.rank == self.factor.rank

    def with_intercept(self) -> Model:
        """The same terms, coded beside an intercept."""
        return Model.of(self.sample, replace(self.formula, intercept=True))

    def own_rows(self, wanted: Wanted, *, ordered: bool, also: tuple[str, ...] = ()) -> OwnRows:
        """A pass over the rows that were fitted. It `also` reads some more columns, as categories."""
        return OwnRows(self.sample, self.formula, self.factor, wanted, also=also, ordered=ordered)

    def as_selected(self, search: Search | None) -> Model:
        return replace(self, is_selected=True, search=search)

    def with_robust_errors(self, choice: Choice) -> Model:
        """This reads the rows again."""
        return replace(self, robust=sandwich(self.sample, self.factor, choice))

    def classical(self, sample: Sample, formula: Formula) -> Model:
        """Other terms or other rows, with classical errors. A term outside the scope reads the rows again."""
        sample = changes.widen(sample, formula)
        if formula is sample.design.formula:
            factor = sample.factor
        elif sample is self.sample:
            factor = self.factor.with_columns(sample.coding(formula))
        else:
            factor = sample.factor.with_columns(sample.coding(formula))
        return Model(sample, formula, factor, is_selected=self.is_selected)

    def with_formula(self, formula: Formula) -> Model:
        """Other terms on the same rows, with the same kind of errors."""
        return self._with_these_errors(self.classical(self.sample, formula))

    def with_sample(self, sample: Sample) -> Model:
        """The same terms on other rows, with the same kind of errors."""
        other = self._with_these_errors(self.classical(sample, self.formula))
        if self.search is not None and set(self.search.scope.terms) <= set(sample.design.formula.terms):
            return other.as_selected(self.search)
        return other

    def _with_these_errors(self, other: Model) -> Model:
        if self.robust is None:
            return other
        return other.with_robust_errors(self.robust.choice)
