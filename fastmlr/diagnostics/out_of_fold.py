"""Each row's prediction by the model that was trained without its fold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.diagnostics.fold_errors import FoldError
from fastmlr.errors import RowsUnavailableError
from fastmlr.model.model import Model
from fastmlr.solve.folds import Dealer, Dealt, FoldColumn
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats, Ints

_SAME_SQUARES = 1e-6


class _Forms(NamedTuple):
    """The folds that chose the same terms. A fold's error in a row z is mixtures[its place] @ basis @ z."""

    whole: Model
    place_of_fold: Ints  # -1 for the other folds
    basis: Floats
    mixtures: Floats
    breaching: dict[int, FoldError]

    def wanted(self) -> Wanted:
        breaches = {f"breach {k}": error.breaches.dependencies for k, error in self.breaching.items() if error.breaches}
        return Wanted(linear={"basis": self.basis}, quadratic=breaches, fitted=True)

    def errors(self, used: UsedRows, rows: Ints, folds: Ints) -> Floats:
        """Weighted. NaN where the other folds cannot predict the row."""
        errors = np.einsum("ij,ji->i", self.mixtures[self.place_of_fold[folds]], used["basis"][:, rows])
        copies = 1.0 if used.copies is None else used.copies[rows]
        for k, error in self.breaching.items():
            assert error.breaches is not None
            errors[(folds == k) & (copies * used[f"breach {k}"][rows] > error.breaches.threshold)] = np.nan
        return errors


def _forms(errors: Sequence[FoldError]) -> Iterator[_Forms]:
    for whole in dict.fromkeys(error.whole for error in errors):
        own = [k for k, error in enumerate(errors) if error.whole is whole]
        place_of_fold = np.full(len(errors), -1)
        place_of_fold[own] = range(len(own))
        residuals = np.array([errors[k].residual for k in own])
        breaching = {k: errors[k] for k in own if errors[k].breaches is not None}
        n_folds, width = residuals.shape
        if n_folds <= width:
            yield _Forms(whole, place_of_fold, residuals, np.eye(n_folds), breaching)
        else:  # it is cheaper to take the row itself
            yield _Forms(whole, place_of_fold, np.eye(width), residuals, breaching)


def dealt_slices(model: Model, wanted: Wanted, folding: Dealer | FoldColumn) -> Iterator[tuple[UsedRows, Dealt]]:
    also = (folding.name,) if isinstance(folding, FoldColumn) else ()
    n_dealt = 0
    for used in model.own_rows(wanted, ordered=True, also=also).map(lambda used: used):
        if isinstance(folding, FoldColumn):
            folds = folding.folds_of(used.column(folding.name), used.kept, used.first_position)
            yield used, Dealt(np.arange(len(used)), folds, used.copies)
        else:
            yield used, folding.deal(n_dealt, len(used), used.copies)
            n_dealt += len(used) if used.copies is None else int(used.copies.sum())


def predictions(errors: Sequence[FoldError], folding: Dealer | FoldColumn) -> Floats:
    """Aligned to the source. A row whose copies are in several folds has their mean."""
    n_rows = errors[0].whole.sample.cross.n_rows
    totals = np.zeros(n_rows)
    counts = np.zeros(n_rows)
    sum_of_squares = 0.0
    for forms in _forms(errors):
        for used, dealt in dealt_slices(forms.whole, forms.wanted(), folding):
            is_own = forms.place_of_fold[dealt.folds] >= 0
            rows = dealt.rows[is_own]
            copies = np.ones(len(rows)) if dealt.copies is None else dealt.copies[is_own]
            weighted = forms.errors(used, rows, dealt.folds[is_own])
            sum_of_squares += np.nansum(copies * weighted**2)
            predicted = ((used.weighted_fitted + used.weighted_residuals)[rows] - weighted) / used.root_weights[rows]
            positions = used.positions
            if positions.max(initial=-1) < n_rows:  # if not, the pass will say that the rows have changed
                totals[positions] += np.bincount(rows, copies * predicted, len(used))
                counts[positions] += np.bincount(rows, copies, len(used))

    expected = sum(error.sum_of_squares for error in errors)
    rounding = _SAME_SQUARES**2 * np.nan_to_num(errors[0].whole.statistics.total) + errors[0].whole.factor.floors[-1]
    if abs(sum_of_squares - expected) > _SAME_SQUARES * expected + len(errors) * rounding:
        raise RowsUnavailableError("The rows are no longer in the folds that they were scored in. Validate again.")
    return np.divide(totals, counts, out=np.full(n_rows, np.nan), where=counts > 0)
