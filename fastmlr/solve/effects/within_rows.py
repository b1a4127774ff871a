"""Per-row results of a model with absorbed effects: forms of each row less the effects of its levels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastmlr.data.identifiers import EVERY_ROW
from fastmlr.data.labels import label_text
from fastmlr.design.spec import Design
from fastmlr.errors import DataError
from fastmlr.solve.effects.absorbed import Absorbed
from fastmlr.solve.effects.grouping import keys_in
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import FITTED, ROOT_WEIGHTS, Evaluated, Forms, evaluate, spread
from fastmlr.solve.slices import Slice
from fastmlr_kernels.effects.sums import subtract_effects
from fastmlr_kernels.identifiers import ABSENT, Codes
from fastmlr_kernels.jit import Floats


class WithinValues(NamedTuple):
    evaluated: Evaluated
    codes: list[Codes]  # each row's level of each factor, or ABSENT


class WithinForms:
    """As `Forms`, for unshifted rows. A level that the fit has not seen is an error, or else leaves its row out.

    Args:
        linear, quadratic: On the layout that the rows are read in.
        on_model: By name, what a form is on the model's columns. Their effects are taken out of it, and those of
            the residual are added to the fitted mean. Any other form is left as it is.
    """

    def __init__(
        self,
        absorbed: Absorbed,
        design: Design,
        factor: Factor,
        linear: Mapping[str, Floats],
        quadratic: Mapping[str, Floats],
        on_model: Mapping[str, Floats],
        refuse_unseen: bool = True,
    ) -> None:
        shift = np.zeros(len(design.dense))
        self._inner = Forms(shift, {**linear, **quadratic}, {})
        self._squared = tuple(quadratic)
        self.n_results = self._inner.n_results // 3 + 1  # for cutting: each slice makes many calls, so is the longer
        self._n_linear = self._inner.n_results - sum(map(len, quadratic.values()))
        self._design = design
        self.absorbed = absorbed
        self._refuse_unseen = refuse_unseen

        combinations = np.zeros((self._inner.n_results, absorbed.raw.width))
        for name, weights in {**on_model, FITTED: -factor.residual_weights}.items():
            if name in self._inner.places:
                combinations[self._inner.places[name]] = spread(weights, factor.coding.columns, absorbed.raw.width)
        self._effects = absorbed.effects(combinations[1:])

    def evaluate(self, rows: Slice) -> WithinValues:
        values, copies, tally = evaluate(rows, self._inner)
        roots = values[self._inner.places[ROOT_WEIGHTS]]
        is_used = EVERY_ROW if tally.n_used == rows.n_rows else roots > 0
        all_codes = []
        for factor, variables in enumerate(self._design.formula.absorbed):
            keys = [keys_in(rows, variable, self._design, is_used) for variable in variables]
            codes = self.absorbed.groupings[factor].find(keys, is_used)
            if codes.min() == ABSENT:
                unseen = np.flatnonzero((codes == ABSENT) & (roots > 0))
                if len(unseen) and self._refuse_unseen:
                    level = ":".join(label_text(each.label_of_row(unseen[0])) for each in keys)
                    raise DataError(
                        f"{self._design.formula.absorbed_labels[factor]!r} has the level {level!r} in row "
                        f"{rows.first_position + unseen[0]} (counting from 0), which the model has not seen. "
                        "Use unseen='null' to get NaN for such rows."
                    )
                roots[unseen] = 0
            subtract_effects(values, codes, self._effects[factor])
            all_codes.append(codes)
        return WithinValues(Evaluated(self._with_squares_summed(values), copies, tally), all_codes)

    def _with_squares_summed(self, values: Floats) -> Floats:
        if not self._squared:
            return values
        parts = [values[self._inner.places[name]] for name in self._squared]
        sums = [np.einsum("ji,ji->i", part, part) for part in parts]
        return np.vstack([values[: self._n_linear], *sums])
