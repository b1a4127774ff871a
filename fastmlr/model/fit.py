"""A fitted model, as users see it."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Iterable
from typing import Any

from fastmlr.data.opening import open_source
from fastmlr.design.formula import Formula, find_terms, parse_terms, require_response_apart
from fastmlr.errors import FastmlrError, FormulaError, listing, printable
from fastmlr.model import anova, saving, scales
from fastmlr.model.model import Model
from fastmlr.model.row_values import RowValues
from fastmlr.solve import changes
from fastmlr.table import Table, format_number

_LONGEST_FORMULA_SHOWN = 100


class Fit(RowValues):
    """A linear model, from `lm` or `lm_fit`. It is immutable: each change gives a new one.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv")
        >>> fit.terms, fit.nobs, round(fit.r2, 3)
        (('power', 'region'), 1992, 0.224)
    """

    def __repr__(self) -> str:
        formula = printable(self.formula)
        if len(formula) > _LONGEST_FORMULA_SHOWN:
            formula = formula[: _LONGEST_FORMULA_SHOWN - 3] + "..."
        unit = "rows" if self._model.sample.design.rules.frequencies is None else "observations"
        return f"<Fit {formula}: {self.nobs:,} {unit}, R-squared {format_number(self.r2, 4)}>"

    def anova(self, type: int = 1) -> Table:
        """Test each term by its sum of squares.

        Args:
            type: 1 adds the terms in order. 2 tests each beside all that do not contain it. 3 tests each beside
                all the others, with sum-to-zero coding.

        Returns:
            `term df sum_sq mean_sq f p`, ending with the residuals.

        Raises:
            DataError: For type 3, if an interaction of factors has an empty cell.
            FastmlrError: If the fit has robust errors, which sums of squares would ignore.

        Example:
            >>> import fastmlr as fm
            >>> table = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv").anova(type=2)
            >>> table["term"].tolist(), table["df"].tolist()
            (['power', 'region', 'Residuals'], [1, 4, 1986])
        """
        return anova.anova(classical_model_of(self, "anova", takes_effects=True), type)

    def _parsed_terms(self, texts: Iterable[str]) -> Formula:
        sample = self._model.sample
        scope = sample.design.formula
        known = self._model.formula.with_terms(scope.terms, scope.order)
        columns = sample.rows.sources[0].names if sample.rows.sources else ()
        return require_response_apart(parse_terms(texts, known, columns))

    def add(self, *terms: str) -> Fit:
        """Fit more terms, on the same rows. Only a term outside the first formula reads them again.

        Args:
            terms: In formula syntax, such as "region" or "power:cover".

        Returns:
            The larger fit.

        Raises:
            FormulaError: If a term cannot be read.
            DataError: If a new term is missing in a row that the fit uses, or the rows are needed and gone.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").add("cover", "I(power^2)").formula
            'log(claim_cost) ~ power + cover + I(power^2)'
        """
        model = self._model
        new = self._parsed_terms(terms)
        return Fit(model.with_formula(new.with_terms((*model.formula.terms, *new.terms))))

    def drop(self, *terms: str) -> Fit:
        """Fit without some terms, on the same rows.

        Args:
            terms: As they are named in `terms`.

        Returns:
            The smaller fit.

        Raises:
            FormulaError: If the model lacks a term, or would keep an interaction without its margin.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power * cover", "examples/motor.csv").drop("power:cover").terms
            ('power', 'cover')
        """
        model = self._model
        dropped = find_terms(terms, model.formula)
        formula = model.formula.without(*dropped)
        for term in dropped:
            interactions = formula.containing(term)
            if interactions:
                names = listing(map(formula.label, interactions))
                raise FormulaError(f"{formula.label(term)!r} is a margin of {names}, which must be dropped too.")
        return Fit(model.with_formula(formula))

    def add1(self, terms: str | Iterable[str]) -> Table:
        """Test the adding of each of some terms alone.

        Args:
            terms: As for `add`.

        Returns:
            `term df sum_sq rss aic f p`, where `rss` and `aic` are those of the larger model.

        Raises:
            FormulaError: If a term cannot be read, or the model has it already.
            FastmlrError: If the fit has robust errors, or as for `add`.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power", "examples/motor.csv")
            >>> fit.add1(["cover", "colour"])["p"].round(2).tolist()
            [0.0, 0.18]
        """
        model = classical_model_of(self, "add1", takes_effects=True)
        new = self._parsed_terms(terms)
        present = [new.label(term) for term in new.terms if term in model.formula.terms]
        if present:
            raise FormulaError(f"The model already has {listing(present)}.")
        sample = changes.widen(model.sample, new)
        if sample is not model.sample:
            model = model.with_sample(sample)
        larger = [new.with_terms((*model.formula.terms, term)) for term in new.terms]
        return anova.single_changes(model, new.terms, larger)

    def drop1(self) -> Table:
        """Test the dropping of each term that is not a margin of another, with robust errors if the fit has them.

        Returns:
            `term df sum_sq rss aic f p`, where `rss` and `aic` are those of the smaller model.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power * cover + region", "examples/motor.csv").drop1()["term"].tolist()
            ['region', 'power:cover']
        """
        formula = self._model.formula
        terms = [term for term in formula.terms if not formula.containing(term)]
        return anova.single_changes(self._model, terms, [formula.without(term) for term in terms])

    def refit(self) -> Fit:
        """Fit this model to every row that is complete for its own terms.

        A submodel keeps the rows of its scope, and so lacks those where only a dropped term is missing. `where`,
        the weights, rows taken out by `drop_rows`, centres and knots all stay.

        Returns:
            The fit on those rows, with the same kind of errors.

        Raises:
            RowsUnavailableError: If the rows are gone or have changed.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power + mileage", "examples/motor.csv").drop("mileage")
            >>> fit.nobs, fit.refit().nobs
            (1977, 2000)
        """
        model = self._model
        return Fit(model.with_sample(changes.refit(model.sample, model.formula)))

    def add_rows(self, data: Any) -> Fit:
        """Fit the same terms with more rows. Knots and centres stay.

        Args:
            data: Any data that `lm` takes, with the columns of the first formula. Its positions continue the count.

        Returns:
            The fit on all the rows.

        Raises:
            DataError: If a column is absent or of the wrong kind.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power", "examples/motor.csv")
            >>> fit.add_rows({"claim_cost": [900.0], "power": [75]}).nobs
            2001
        """
        model = self._model
        return Fit(model.with_sample(changes.add_rows(model.sample, open_source(data))))

    def drop_rows(self, positions: Any) -> Fit:
        """Fit the same terms without some rows. A row with a frequency goes with all its copies.

        Args:
            positions: Those of the rows in the source, counted from 0, as `influence` gives them.

        Returns:
            The fit on the other rows.

        Raises:
            DataError: If there is no such row.
            RowsUnavailableError: If the rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").drop_rows([0, 7]).nobs
            1998
        """
        model = self._model
        return Fit(model.with_sample(changes.drop_rows(model.sample, positions)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `fastmlr.load` reads it.

        For a log response this reads the rows again, if it can, to keep the smearing that `scale="mean"` needs.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            FastmlrError: If it cannot be written.

        Example:
            >>> import pathlib, tempfile
            >>> import fastmlr as fm
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     fm.lm("log(claim_cost) ~ power", "examples/motor.csv").save(f"{folder}/model.json")
            ...     [path.name for path in pathlib.Path(folder).iterdir()]
            ['model.json']
        """
        saving.write(saving.to_document(scales.with_smearing(self._model, may_read=True)), path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the rows."""
        return _restore, (_document_to_pickle(self._model),)

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: object) -> Fit:
        return self


def _document_to_pickle(model: Model) -> dict[str, Any]:
    return saving.to_document(scales.with_smearing(model, may_read=model.sample.rows.is_quick_to_read))


# Any result that holds a model is then pickled without the rows too.
copyreg.pickle(Model, lambda model: (saving.from_document, (_document_to_pickle(model),)))


def _restore(document: dict[str, Any]) -> Fit:
    """Pickles refer to this by name."""
    return Fit(saving.from_document(document))


def model_of(fit: object, purpose: str, *, takes_effects: bool = False) -> Model:
    """The model behind a fit. `purpose` names the caller, which must say if it can take absorbed effects."""
    if not isinstance(fit, Fit):
        raise FastmlrError(f"{purpose} takes a Fit, as from lm or a search's .best, not a {type(fit).__name__}.")
    model = fit._model  # noqa: SLF001, RUF100  # the one way behind the public face
    if model.formula.absorbed and not takes_effects:
        raise FastmlrError(
            f"{purpose} is not available with absorbed effects. If the factors have few levels, "
            "write them as terms, with factor(), in place of the |."
        )
    return model


def classical_model_of(fit: object, purpose: str, *, takes_effects: bool = False) -> Model:
    """As `model_of`, for what compares sums of squares."""
    model = model_of(fit, purpose, takes_effects=takes_effects)
    if model.robust is not None:
        raise FastmlrError(
            f"{purpose} compares sums of squares, which ignore this fit's robust errors. Use the fit from before "
            "robust(), and make the result robust; or test with drop1() or test(), which use them."
        )
    return model
