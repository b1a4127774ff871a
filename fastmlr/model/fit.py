"""A fitted model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fastmlr.data.opening import open_source
from fastmlr.design.formula import Formula, find_terms, parse_terms, require_response_apart
from fastmlr.errors import FastmlrError, FormulaError, listing
from fastmlr.model import anova, hypothesis, prediction, saving
from fastmlr.model.estimates import Estimates
from fastmlr.model.model import Model
from fastmlr.model.sandwich import sandwich
from fastmlr.model.summary import Summary, summarise
from fastmlr.solve import changes
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Floats


class Fit(Estimates):
    """A linear model, from `lm` or `lm_fit`. It is immutable: each change gives a new one."""

    def __repr__(self) -> str:
        formula = self.formula if len(self.formula) <= 100 else f"{self.formula[:97]}..."
        return f"<Fit {formula}: {self.nobs:,} rows, R-squared {format_number(self.r2, 4)}>"

    def summary(self) -> Summary:
        """The rows used, coefficients, overall statistics and notes, as text."""
        return summarise(self)

    def anova(self, type: int = 1) -> Table:
        """`term df sum_sq mean_sq f p`, ending with the residuals.

        Type 1 adds the terms in order. Type 2 tests each beside all that do not contain it. Type 3 tests
        each beside all others, with sum-to-zero coding.
        """
        require_plain_fit(self, "anova")
        return anova.anova(self, type)

    def test(self, hypothesis_text: str, /) -> Table:
        """`df f p` for linear equations in the coefficients, such as "a = b, c = 0"."""
        return hypothesis.test(self, hypothesis_text)

    def fitted(self) -> Floats:
        """The fitted mean of each row used. Reads the rows again."""
        return prediction.fitted(self)

    def residuals(self) -> Floats:
        """The response less the fitted mean, for each row used. Reads the rows again."""
        return prediction.residuals(self)

    def simulate(self, seed: Any = None) -> Floats:
        """A new response for each row used: its fitted mean plus normal noise of sd sigma / sqrt(w)."""
        return prediction.simulate(self, seed)

    def predict(self, new: Any, *, unseen: str = "raise") -> Floats:
        """The mean for each new row; NaN where an input is missing or the mean is not estimable.

        A level that the fit has not seen is an error, or with `unseen="null"` gives NaN.
        """
        return prediction.predict(self, new, unseen)

    def predict_interval(
        self, new: Any, *, kind: str = "prediction", level: float = 0.95, weights: Any = None, unseen: str = "raise"
    ) -> Table:
        """`fit se lower upper` for a new observation, or with `kind="confidence"` for its mean.

        `se` is always that of the mean. `weights` is a number, an array or a column's name; by default
        it is the fit's weight column, read from `new`.
        """
        return prediction.predict_interval(self, new, kind, level, weights, unseen)

    def _marked(self, **marks: Any) -> Fit:
        """The same model, marked as selected or robust, or as not."""
        return Fit(replace(self._model, **{name[1:]: mark for name, mark in marks.items()}))  # SHIM

    def _descendant(self, sample: Sample, formula: Formula | None = None) -> Fit:
        """The fit of another formula, or on other rows, with the same kind of errors."""
        fit = self._classical(sample, formula or self._formula)
        return (
            fit
            if self._robust is None
            else fit._marked(_robust=sandwich(fit._sample, fit._factor, self._robust.choice))
        )

    def _classical(self, sample: Sample, formula: Formula) -> Fit:
        sample = changes.widen(sample, formula)
        nearest = self._factor if sample is self._sample else sample.factor
        factor = sample.factor if formula is sample.design.formula else nearest.with_columns(sample.coding(formula))
        return Fit(sample, formula, factor)._marked(_is_selected=self._is_selected)

    def _with_formula(self, formula: Formula) -> Fit:
        return self._descendant(self._sample, formula)

    def _new_terms(self, texts: Iterable[str]) -> Formula:
        scope, sources = self._sample.design.formula, self._sample.rows.sources
        known = self._formula.with_terms(scope.terms, scope.order)
        return require_response_apart(parse_terms(texts, known, sources[0].names if sources else ()))

    def add(self, *terms: str) -> Fit:
        """The fit with more terms, on the same rows. Only a term outside the first formula reads them again."""
        new = self._new_terms(terms)
        return self._with_formula(new.with_terms((*self._formula.terms, *new.terms)))

    def drop(self, *terms: str) -> Fit:
        """The fit without these terms, on the same rows. An interaction must go before its margins."""
        dropped = find_terms(terms, self._formula)
        formula = self._formula.without(*dropped)
        for term in dropped:
            if above := formula.containing(term):
                names = listing(map(formula.label, above))
                raise FormulaError(f"{formula.label(term)!r} is a margin of {names}, which must be dropped too.")
        return self._with_formula(formula)

    def add1(self, terms: str | Iterable[str]) -> Table:
        """`term df sum_sq rss aic f p` for adding each of the terms alone."""
        require_plain_fit(self, "add1")
        new = self._new_terms(terms)
        if present := [new.label(term) for term in new.terms if term in self._formula.terms]:
            raise FormulaError(f"The model already has {listing(present)}.")
        sample = changes.widen(self._sample, new)
        fit = self if sample is self._sample else self._descendant(sample)
        larger = [new.with_terms((*self._formula.terms, term)) for term in new.terms]
        return anova.single_changes(fit, new.terms, larger)

    def drop1(self) -> Table:
        """`term df sum_sq rss aic f p` for dropping each term that is not a margin of another."""
        terms = [term for term in self._formula.terms if not self._formula.containing(term)]
        return anova.single_changes(self, terms, [self._formula.without(term) for term in terms])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `fastmlr.load` reads it."""
        saving.write(saving.to_document(self._saved()), path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the rows."""
        return _restore, (saving.to_document(self._saved()),)

    def _saved(self) -> Any:  # SHIM
        return self._model if "Model" in vars(saving) else self

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: object) -> Fit:
        return self

    def add_rows(self, data: Any) -> Fit:
        """The fit with more rows, whose positions continue the count. Knots and centres stay."""
        return self._descendant(changes.add_rows(self._sample, open_source(data)))

    def drop_rows(self, positions: Any) -> Fit:
        """The fit without the rows at these positions of the source, counted from 0."""
        return self._descendant(changes.drop_rows(self._sample, positions))


def _restore(document: dict[str, Any]) -> Fit:
    restored: Any = saving.from_document(document)
    if isinstance(restored, Model):
        return Fit(restored)
    sample, formula, marks = restored  # SHIM
    return Fit(sample, formula, Factor.of(sample.framed, sample.coding(formula)))._marked(**marks)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model that `Fit.save` wrote. It does everything that needs no rows."""
    with saving.read(path) as document:
        return _restore(document)


def require_fit(fit: object, purpose: str) -> None:
    if not isinstance(fit, Fit):
        raise FastmlrError(f"{purpose} takes a Fit, as from lm or a search's .best, not a {type(fit).__name__}.")


def require_plain_fit(fit: Fit, purpose: str) -> None:
    require_fit(fit, purpose)
    if fit._robust is not None:
        raise FastmlrError(
            f"{purpose} compares sums of squares, which ignore this fit's robust errors. Use the fit from before "
            "robust(), and make the result robust; or test with drop1() or test(), which use them."
        )


def model_of(fit: object, purpose: str) -> Model:
    require_fit(fit, purpose)
    assert isinstance(fit, Fit)
    return fit._model


def classical_model_of(fit: Fit, purpose: str) -> Model:
    require_plain_fit(fit, purpose)
    return fit._model
