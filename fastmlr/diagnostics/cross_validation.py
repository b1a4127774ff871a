"""Cross-validation from one pass, which keeps a cross-product for each fold."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.errors import DataError, FastmlrError, RowsUnavailableError, require_count
from fastmlr.model.fit import Fit, require_fit, require_plain_fit
from fastmlr.selection.selection import Selection
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.factor import Factor
from fastmlr.solve.groups import of_groups
from fastmlr.solve.per_row import DATA_CHANGED, Used, map_own_rows, own_forms
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Ints

_SHUFFLED_AT_ONCE = 1 << 16


class CrossValidation(Table):
    """`fold nobs mse rmse` for each fold, and after a search its `terms`.

    Attributes:
        mse, rmse: The weighted mean squared error over all the folds, and its root.
        chosen: `term folds share`: how often the search chose each term.
    """

    def __init__(self, table: dict[str, object], chosen: Table) -> None:
        super().__init__(table)
        self.chosen, self.mse = chosen, float(np.average(self["mse"], weights=self["nobs"]))
        self.rmse = math.sqrt(self.mse)

    def _verdict(self) -> str:
        reason = " A fold with NaN has a level, or a column, that no other fold has." * math.isnan(self.mse)
        return f"Over all folds: mse {format_number(self.mse)}, rmse {format_number(self.rmse)}.{reason}"

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), self._verdict(), *[repr(self.chosen)] * ("terms" in self.columns)])

    def _repr_html_(self) -> str:
        chosen = self.chosen._repr_html_() * ("terms" in self.columns)
        return f"{super()._repr_html_()}<p>{html.escape(self._verdict())}</p>{chosen}"


class _Folds:
    """Deals the rows used into folds of equal size, shuffled in runs so that memory stays bounded."""

    def __init__(self, fit: Fit, count: int, seed: int) -> None:
        self._count, self._seed, self._n_used = count, seed, fit.nobs
        self._run, self._unused = count * -(-_SHUFFLED_AT_ONCE // count), np.empty(0, np.int64)
        if fit.nobs < fit._sample.cross.n_rows:
            self._unused = np.concatenate(list(map_own_rows(fit._sample, fit._factor, own_forms(fit._factor), _unused)))

    def _of_run(self, number: int) -> Ints:
        size = min(self._run, max(self._n_used - number * self._run, 0))
        return np.random.default_rng([self._seed, number]).permutation(size) % self._count

    def __call__(self, batch: Batch, start: int, stop: int, origin: int) -> tuple[Ints, Sequence[int]]:
        codes, (low, high) = (
            np.zeros(stop - start, np.int64),
            self._unused.searchsorted([origin, origin + stop - start]),
        )
        codes[self._unused[low:high] - origin] = -1
        first, count = origin - low, stop - start - (high - low)
        runs = np.concatenate([self._of_run(k) for k in range(first // self._run, (first + count) // self._run + 1)])
        if len(dealt := runs[first % self._run :][:count]) < count:
            raise RowsUnavailableError(DATA_CHANGED)
        codes[codes == 0] = dealt
        return codes, range(self._count)


def _unused(used: Used) -> Ints:
    feed, start, stop = used.rows
    return np.delete(np.arange(start, stop), used.offsets) + feed.origin


def _fold_products(fit: Fit, count: int, seed: int) -> list[CrossProduct]:
    """Each fold's rows, in the fit's own shift and layout."""
    sample, whole, threads = fit._sample, fit._factor.cross, fit._sample.settings.threads
    sample.rows.require_readable()
    try:
        groups = of_groups(
            [sample.wiring], sample.rows.batches(sample.design, threads), _Folds(fit, count, seed), True, threads
        )
    except DataError as error:
        raise RowsUnavailableError(f"The data is gone or has changed since the fit. {error}") from None
    folds, products = [whole.emptied() for _ in range(count)], groups.products[0]
    for key, number in groups.numbers.items() if products and not products.faults else ():
        folds[int(key)].absorb(products.cross(number, int(groups.sizes[number]), True), sample.design)  # type: ignore[call-overload, union-attr]
    sizes = np.sqrt(np.abs(whole.gram[0].diagonal()) * 1e-12 + 1e3 * whole.noise)
    if (
        groups.n_rows != whole.n_rows
        or any(fold.gram.shape != whole.gram.shape for fold in folds)
        or not (np.abs(sum(fold.gram[0] for fold in folds) - whole.gram[0]) <= np.outer(sizes, sizes)).all()
    ):
        raise RowsUnavailableError(DATA_CHANGED)
    return folds


def _all_but_each(folds: list[CrossProduct], outside: CrossProduct, sample: Sample) -> Iterator[CrossProduct]:
    """`outside` plus all the folds but one, for each in turn. Nothing is subtracted, so nothing cancels."""
    if len(folds) == 1:
        yield outside
        return
    halves = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, other in halves, halves[::-1]:
        total = outside.copy()
        for fold in other:
            total.absorb(fold, sample.design)
        yield from _all_but_each(own, total, sample)


def _squared_error(model: Fit, fold: CrossProduct, whole: Fit) -> float:
    """Of the model's predictions of the fold, or NaN if the other folds leave some of them undetermined."""
    factor = model._factor
    if model.rank < whole._classical(whole._sample, model._formula).rank:
        return math.nan
    held_out = Factor.of(fold, factor.coding._replace(rounding=np.zeros_like(factor.coding.rounding)))
    return float(((held_out.root() @ factor.residualisers()[-1]) ** 2).sum()) + held_out.rss


def cross_validate(
    fit: Fit, *, folds: int = 10, select: Callable[[Fit], Selection] | None = None, seed: int = 0
) -> CrossValidation:
    """The error of predicting each fold of the rows from the others. The rows are read once.

    Args:
        select: A search, such as `stepwise`, to rerun without each fold. The error is then an honest one
            for the model that the search would choose.
        seed: Decides which rows go in which fold.
    """
    (require_fit if select is None else require_plain_fit)(fit, "cross_validate")
    if not (select is None or callable(select)):
        raise FastmlrError(f"select must be a function from a fit to a search, such as stepwise, not {select!r}.")
    require_count("folds", folds, least=2)
    require_count("seed", seed, least=0)
    if folds > fit.nobs:
        raise FastmlrError(f"There are {folds:,} folds, but only {fit.nobs:,} rows.")
    sample, held_out = fit._sample, _fold_products(fit, folds, seed)
    errors, terms = [], list[list[str]]()
    for fold, others in zip(held_out, _all_but_each(held_out, held_out[0].emptied(), sample), strict=True):
        training = Sample(sample.wiring, others, Rows(()), sample.settings)
        model = Fit(training, fit._formula, Factor.of(training.framed, training.coding(fit._formula)))
        if select is not None:
            if not isinstance(found := select(model), Selection):
                raise FastmlrError(f"select must return the result of a search, not a {type(found).__name__}.")
            model = found.best
            if model._sample is not training:
                raise FastmlrError("select must search the fit that it is given, not another.")
        errors.append(_squared_error(model, fold, fit))
        terms.append(list(model.terms))
    nobs, counts = np.array([fold.n_used for fold in held_out]), Counter(term for each in terms for term in each)
    times, mse = np.array([counts[term] for term in fit.terms], np.int64), np.array(errors) / nobs
    table = {"fold": np.arange(folds), "nobs": nobs, "mse": mse, "rmse": np.sqrt(mse)} | (
        {"terms": terms} if select else {}
    )
    return CrossValidation(table, Table({"term": list(fit.terms), "folds": times, "share": times / folds}))
