"""A fit's terms as the choices of a search, and the scores of the models made from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fastmlr.design.formula import Formula, Term, find_terms
from fastmlr.errors import FastmlrError, FormulaError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit, require_plain_fit
from fastmlr.solve.factor import Factor, described
from fastmlr_kernels.cholesky import EPSILON
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.search.scope import Scope
from fastmlr_kernels.search.sweep import Tableau

CRITERIA = ("aic", "aicc", "bic", "cp", "adj_r2")


def _require_stable_coding(fit: Fit) -> None:
    """R codes x:g differently with and without x:z, unless x is there too. A search needs one coding."""
    formula, is_categorical = fit._formula, fit._sample.design.is_categorical
    interactions = [term for term in formula.terms if len(term) > 1]
    for term in interactions:
        for rest in (term - {variable} for variable in filter(is_categorical, term)):
            others = (other for other in interactions if other != term and len(other) <= len(term) and rest < other)
            if rest not in formula.terms and any(not all(map(is_categorical, other - rest)) for other in others):
                raise FormulaError(f"To search over {formula.label(term)!r}, add its margin {formula.label(rest)!r}.")


class Choices:
    """The terms that a search may add or drop, numbered in formula order."""

    def __init__(self, fit: Fit, keep: Iterable[str], max_terms: int | None = None) -> None:
        require_plain_fit(fit, "A search")
        _require_stable_coding(fit)
        self.fit, formula = fit, fit._formula
        self._margins: dict[Term, list[Term]] = {term: [] for term in formula.terms}
        for term in formula.terms:
            for interaction in formula.containing(term):
                self._margins[interaction].append(term)
        self.kept = self.with_margins(find_terms(() if keep is None else keep, formula))
        self.terms = [term for term in formula.terms if term not in self.kept]
        number = {term: k for k, term in enumerate(self.terms)}

        coding = fit._factor.coding
        blocks = [(-1, coding.columns[:1], coding.rounding[:1])] * formula.intercept
        blocks += [(number.get(term, -1), *self._own_columns(term)) for term in formula.terms]
        owners = np.repeat([owner for owner, _, _ in blocks], [len(columns) for _, columns, _ in blocks]).astype(
            np.int64
        )
        columns = np.concatenate([*(columns for _, columns, _ in blocks), coding.columns[-1:]])
        rounding = np.concatenate([*(rounding for _, _, rounding in blocks), coding.rounding[-1:]])
        widths = np.bincount(owners + 1, minlength=len(self.terms) + 1)[1:]
        starts = np.cumsum([0, *(len(columns) for _, columns, _ in blocks)])
        # A margin without columns is in every model at no cost, so it constrains nothing.
        pairs = [
            (number[t], number[m]) for t in self.terms for m in self._margins[t] if m in number and widths[number[m]]
        ]
        self.scope = Scope(
            gram=fit._factor.cross.gram,
            columns=columns,
            notes=described(fit._factor.cross, coding._replace(columns=columns, rounding=rounding)),
            owners=owners,
            firsts=np.array([starts[k] for k, block in enumerate(blocks) if block[0] >= 0], np.int64),
            widths=widths,
            margins=np.array(pairs, np.int64).reshape(-1, 2),
            by_width=np.argsort(widths, kind="stable"),
            intercept=int(formula.intercept),
            n_rows=fit.rank if fit.perfect and fit.rank + 8 < len(columns) else fit.nobs,
            max_terms=len(self.terms) if max_terms is None else max_terms - len(self.kept),
        )

    def with_margins(self, terms: Iterable[Term]) -> set[Term]:
        return {each for term in terms for each in (term, *self._margins[term])}

    def _own_columns(self, term: Term) -> tuple[Ints, Floats]:
        """What a term adds to its margins and the kept terms, whatever else the model has."""
        fit, sample, coding = self.fit, self.fit._sample, self.fit._factor.coding
        is_coded_alike = (fit._formula.intercept and len(term) == 1) or term.isdisjoint(sample.design.categoricals)
        if not is_coded_alike:
            coding = sample.coding(fit._formula.with_terms((*self._margins[term], term)))
        span = slice(coding.spans[term].start, coding.spans[term].stop)
        columns, rounding = coding.columns[span], coding.rounding[span]
        if len(columns) > 1 and (fit.rank < len(fit._factor.coefficients) or not is_coded_alike):
            alone = sample.coding(fit._formula.with_terms((*self._margins[term], term))) if is_coded_alike else coding
            independent = Factor.of(fit._factor.cross, alone).estimable[alone.spans[term]]
            return columns[independent], rounding[independent]
        return columns, rounding

    def formula(self, numbers: Iterable[int]) -> Formula:
        chosen = self.kept | self.with_margins(self.terms[k] for k in numbers)
        return self.fit._formula.with_terms(term for term in self.fit._formula.terms if term in chosen)

    def labels(self, numbers: Iterable[int]) -> list[str]:
        chosen = self.kept | self.with_margins(self.terms[k] for k in numbers)
        return [label for term, label in zip(self.fit._formula.terms, self.fit.terms, strict=True) if term in chosen]

    def new_tableau(self) -> Tableau:
        size = len(self.scope.columns)
        states, status = np.zeros(size, np.int64), np.zeros(len(self.terms), np.int64)
        trial = np.empty((2, size, size)), np.zeros((3, size), np.int64), np.zeros((1, size))
        return Tableau(np.empty((2, size, size)), states, np.zeros(size), status, *trial)

    @property
    def rounding(self) -> float:
        """Residual norms that are this close together tie."""
        factor = self.fit._factor
        return min(16 * EPSILON * float(factor.norms[-1]), math.sqrt(self.fit._least_rss))

    def scoring(self, criterion: str) -> tuple[Floats, Floats]:
        """(times, plus) by size, such that rss * times + plus orders models as the criterion does.

        `times` is infinite where the criterion is not defined.
        """
        fit, n = self.fit, self.fit.nobs
        rank = np.arange(len(self.scope.columns)) + fit._formula.intercept
        times, plus = np.ones(len(rank)), np.zeros(len(rank))
        if criterion == "cp":
            if fit.df_resid == 0:
                raise FastmlrError("Cp needs a scope with residual degrees of freedom. Choose another criterion.")
            plus += 2 * self._variance * rank
        elif criterion == "adj_r2":
            times = statistics.ratio(n, n - rank)
        else:
            with np.errstate(over="ignore"):
                times = np.exp(statistics.penalty(criterion, rank, n) / n)
        return np.where((rank < n) & (times > 0), times, np.inf), plus

    @property
    def _variance(self) -> float:
        return max(self.fit.rss, self.fit._least_rss) / self.fit.df_resid if self.fit.df_resid else math.nan

    def statistics(self, sizes: Sequence[int] | Ints, rss: Sequence[float] | Floats) -> dict[str, Floats]:
        """rss, r2, adj_r2, cp, aic, aicc and bic of models of these sizes."""
        fit, n, intercept = self.fit, self.fit.nobs, self.fit._formula.intercept
        floored, rank = np.maximum(rss, fit._least_rss), np.add(sizes, intercept)
        shown, total = np.where(floored > fit._least_rss, floored, 0.0), fit._explained + fit.rss
        deviance = np.where(rank < n, -2 * statistics.log_likelihood(floored, n, fit._sample.cross.log_weights), np.nan)
        return {
            "rss": shown,
            "r2": np.maximum(1 - shown / total, 0.0),
            "adj_r2": 1 - statistics.mean_square(shown, n - rank) * (n - intercept) / total,
            "cp": floored / self._variance + 2 * rank - n,
            **{name: deviance + statistics.penalty(name, rank, n) for name in ("aic", "aicc", "bic")},
        }
