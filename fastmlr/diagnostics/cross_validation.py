"""`cross_validate`, from one pass that keeps a cross-product for each fold."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastmlr.data.labels import key_column, label_text, sort_key
from fastmlr.design.formula import Formula
from fastmlr.diagnostics import out_of_fold
from fastmlr.diagnostics.fold_errors import FoldError, fold_error, leave_out_unpredictable
from fastmlr.diagnostics.refitted_folds import refitted_folds
from fastmlr.errors import FastmlrError, RowsUnavailableError, printable, require_count
from fastmlr.model.fit import Fit, classical_model_of, model_of
from fastmlr.model.model import Model, Search
from fastmlr.model.phrases import counted, first_few
from fastmlr.model.scales import scale_of
from fastmlr.model.statistics import mean_square
from fastmlr.selection.selection import Selection
from fastmlr.solve.folds import Dealer, FoldColumn, each_fold
from fastmlr.solve.forms import Wanted
from fastmlr.solve.sample import Sample
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Floats

MOST_FOLDS = 10_000

Select = Callable[[Fit], Selection]


class _Folds(NamedTuple):
    """Each list has an item for each fold, by its number."""

    formulas: list[Formula]
    squares: list[float]
    n_scored: list[int]
    cause: str  # of any observations that were not scored
    predictions: Callable[[], Floats]


class _Rows(NamedTuple):
    model: Model
    predictions: Callable[[], Floats]


class CrossValidation(Table):
    """What `cross_validate` returns: `fold nobs mse rmse` for each fold, and after a search its `terms`.

    `nobs` counts the observations that were scored.

    Attributes:
        mse: The weighted mean squared error of all the observations that were scored.
        rmse: Its root.
        n_unscored: How many observations the other folds could not predict.
        cause: Why not; empty if there are none.
        chosen: `term folds share`: how often the search chose each term.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.cross_validate(fm.lm("log(claim_cost) ~ power", "examples/motor.csv"), folds=4)
        >>> found["nobs"].tolist(), found.n_unscored
        ([500, 500, 500, 500], 0)
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        mse: float,
        n_unscored: int,
        cause: str,
        chosen: Table,
        notes: Sequence[str],
        rows: _Rows,
    ) -> None:
        self._rows: _Rows | None = rows
        self.mse = mse
        self.rmse = math.sqrt(mse)
        self.n_unscored = n_unscored
        self.cause = cause
        self.chosen = chosen
        verdict = [f"Over all folds: mse {format_number(mse)}, rmse {format_number(self.rmse)}."]
        if n_unscored:
            verdict.append(f"{counted(n_unscored, 'observation')} could not be scored. {cause}")
        super().__init__(columns, [*verdict, *notes])

    def predictions(self, *, scale: str | None = None) -> Floats:
        """Give each row's prediction by the model that was trained without its fold. This reads the rows again.

        Args:
            scale: As for `predict`. The smearing of "mean" is that of the fit on all the folds.

        Returns:
            A value for each row of the source; NaN where it was not used or not scored. A row whose copies were
            dealt to several folds has their mean, on the model's scale.

        Raises:
            RowsUnavailableError: If the rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> found = fm.cross_validate(fm.lm("log(claim_cost) ~ power", "examples/motor.csv"), folds="doors")
            >>> found.predictions(scale="median")[:2].round().tolist()
            [511.0, 476.0]
        """
        if self._rows is None:
            raise RowsUnavailableError("This needs the rows of the fit, which are not kept in a pickle or a copy.")
        model, predictions = self._rows
        units = scale_of(model, scale)
        if units.depends_on_weight:
            rows = model.own_rows(Wanted(), ordered=True)
            (weights,) = rows.gather(1, lambda used, out: np.square(used.root_weights, out=out[0]), align=True)
            units = units.at(weights)
        return units.values(predictions())

    def __getstate__(self) -> Any:
        """Pickle without the rows."""
        attributes, slots = cast(tuple[dict[str, Any], Any], super().__getstate__())
        return attributes | {"_rows": None}, slots

    def __repr__(self) -> str:
        if "terms" in self.columns:
            return f"{super().__repr__()}\n\n{self.chosen!r}"
        return super().__repr__()

    def _repr_html_(self) -> str:
        if "terms" in self.columns:
            return super()._repr_html_() + self.chosen.to_html()
        return super()._repr_html_()


def validated_model(validation: CrossValidation) -> Model | None:
    """None once it has been pickled."""
    rows = validation._rows  # noqa: SLF001, RUF100  # the one way behind the public face
    return None if rows is None else rows.model


def _folding(model: Model, folds: int | str, seed: int) -> Dealer | FoldColumn:
    require_count("seed", seed, least=0)
    if isinstance(folds, str):
        return FoldColumn(model.sample, folds, MOST_FOLDS)
    require_count("folds", folds, least=2)
    n = model.sample.cross.n_observations
    if folds > n:
        raise FastmlrError(f"There are {folds:,} folds, but only {n:,} rows.")
    if folds > MOST_FOLDS:
        raise FastmlrError(
            f"There are {folds:,} folds, and the limit is {MOST_FOLDS:,}. To leave out one row at a time, use press()."
        )
    return Dealer(n, int(folds), int(seed))


def _searched(select: Select, scope: Model) -> Formula:
    found = select(Fit(scope))
    if not isinstance(found, Selection):
        raise FastmlrError(f"select must return the result of a search, not a {type(found).__name__}.")
    best = model_of(found.best, "select", takes_effects=True)
    if best.sample is not scope.sample:
        raise FastmlrError("select must search the fit that it is given, not another.")
    return best.formula


def _what_is_lacking(error: FoldError, training: Sample) -> list[str]:
    """The levels that only the held-out fold has, or failing those the coefficients that only it determines."""
    whole = error.whole
    lacking = []
    for variable in whole.formula.predictors:
        trained_on = set(training.levels.get(variable, ()))
        for level in whole.sample.levels.get(variable, ()):
            if level not in trained_on:
                lacking.append(f"{variable.label} = {label_text(level)}")
    if lacking:
        return lacking
    return [f"the coefficient {name}" for name in error.undetermined]


def _by_cross_products(model: Model, folding: Dealer | FoldColumn, choose: Callable[[Sample], Formula]) -> _Folds:
    wholes = {model.formula.terms: model}
    errors = []
    lacking: list[str] = []
    for fold in each_fold(model.sample, folding):
        formula = choose(fold.training)
        if formula.terms not in wholes:
            wholes[formula.terms] = model.classical(model.sample, formula)
        error = fold_error(wholes[formula.terms], fold)
        errors.append(error)
        if error.undetermined:
            lacking += _what_is_lacking(error, fold.training)
    leave_out_unpredictable(errors)
    return _Folds(
        formulas=[error.whole.formula for error in errors],
        squares=[error.sum_of_squares for error in errors],
        n_scored=[error.n_scored for error in errors],
        cause=printable(f"They rest on what no other fold has rows for: {first_few(lacking)}."),
        predictions=functools.partial(out_of_fold.predictions, errors, folding),
    )


def _by_refitting(model: Model, folding: Dealer | FoldColumn, choose: Callable[[Sample], Formula]) -> _Folds:
    folds, predictions = refitted_folds(model, folding, choose)
    return _Folds(
        formulas=[fold.formula for fold in folds],
        squares=[fold.sum_of_squares for fold in folds],
        n_scored=[fold.n_scored for fold in folds],
        cause="The other folds lack one of their levels, or do not connect them.",
        predictions=predictions.copy,
    )


def _chosen(scope: Formula, formulas: list[Formula]) -> Table:
    for formula in formulas:  # screening chooses from more
        scope = scope.with_terms((*scope.terms, *formula.terms), formula.order)
    counts = Counter(term for formula in formulas for term in formula.terms)
    times = np.array([counts[term] for term in scope.terms], np.int64)
    return Table({"term": list(scope.labels), "folds": times, "share": times / len(formulas)})


def _names_in_order(folding: Dealer | FoldColumn) -> tuple[Any, Sequence[int]]:
    """The folds as a table lists them, and the number of each."""
    if isinstance(folding, Dealer):
        return np.arange(folding.n_folds), range(folding.n_folds)
    labels = sorted(folding.numbers, key=sort_key)
    return key_column(labels), [folding.numbers[label] for label in labels]


def cross_validate(fit: Fit, *, folds: int | str = 10, select: Select | None = None, seed: int = 0) -> CrossValidation:
    """Measure the error of predicting each fold of the rows from the others.

    A row that the other folds cannot predict, such as one whose level they lack, is counted and not scored.

    Args:
        fit: The model, or with `select` the scope. Its rows are read once, in any order, and once more if some
            cannot be scored. The copies of a row with a frequency are dealt as separate rows would be. With
            absorbed effects or a screened scope each fold is refitted, which reads the rows in their order.
        folds: How many, up to 10,000; or the name of a column, whose values are then the folds.
        select: A search, such as `stepwise`, to rerun without each fold. The error is then an honest one for the
            model that the search would choose. By default it is the search that chose `fit`, if one did, and
            `best_subsets` then has 5 seconds for each fold.
        seed: Decides which rows go in which fold.

    Returns:
        A `CrossValidation`: a table of the folds, with `mse`, `rmse`, `n_unscored`, `cause`, `chosen` and
        `predictions()`.

    Raises:
        FastmlrError: If there are too many folds, a row has no value of their column, or
            `select` does not search the fit that it is given.
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> scope = fm.lm("log(claim_cost) ~ power + region + colour", "examples/motor.csv")
        >>> found = fm.cross_validate(scope, folds=5, select=lambda fit: fm.stepwise(fit, criterion="bic"))
        >>> round(found.rmse, 2), found.chosen["folds"].tolist()
        (0.43, [5, 5, 0])
    """
    model = model_of(fit, "cross_validate", takes_effects=True)
    search = model.search
    if select is not None:
        classical_model_of(fit, "cross_validate", takes_effects=True)
        if not callable(select):
            raise FastmlrError(f"select must be a function from a fit to a search, such as stepwise, not {select!r}.")
        search = Search(model.formula, functools.partial(_searched, select), is_of_one_size=False)
    scope = model.formula if search is None else search.scope
    folding = _folding(model, folds, seed)

    def choose(training: Sample) -> Formula:
        return scope if search is None else search.choose(Model.of(training, scope))

    is_screened = search is not None and search.reads_rows
    if model.formula.absorbed or is_screened:
        found = _by_refitting(model.classical(model.sample, scope), folding, choose)
    else:
        found = _by_cross_products(model, folding, choose)

    names, order = _names_in_order(folding)
    n_scored = np.array([found.n_scored[k] for k in order])
    squares = np.array([found.squares[k] for k in order])
    mse = mean_square(squares, n_scored)
    columns: dict[str, Any] = {"fold": names, "nobs": n_scored, "mse": mse, "rmse": np.sqrt(mse)}
    if search is not None:
        columns["terms"] = [list(found.formulas[k].labels) for k in order]

    n_unscored = model.sample.cross.n_observations - int(n_scored.sum())
    notes = []
    if model.is_selected and search is None:
        notes.append("A search chose this model on all the folds, so the error is too low. Pass its scope and select=.")
    return CrossValidation(
        columns,
        mse=float(mean_square(squares.sum(), n_scored.sum())),
        n_unscored=n_unscored,
        cause=found.cause if n_unscored else "",
        chosen=_chosen(model.formula if is_screened else scope, found.formulas),
        notes=notes,
        rows=_Rows(model, found.predictions),
    )
