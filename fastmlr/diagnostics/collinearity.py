"""How the predictors stand in for each other. No row is read."""

from __future__ import annotations

import numpy as np

from fastmlr.model.fit import Fit, require_fit
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


def _log_volume(columns: Floats) -> float:
    """log det(columns' columns)."""
    return 2 * float(np.log(np.abs(np.linalg.qr(columns, mode="r").diagonal())).sum())  # type: ignore[attr-defined]


def vif(fit: Fit) -> Table:
    """`term df gvif`: Fox and Monette's generalised variance inflation factor, which for one column is the VIF.

    It is infinite for terms that an exact dependency ties together. An interaction's empty cells are left out.
    """
    require_fit(fit, "vif")
    factor, first = fit._factor, int(fit._formula.intercept)
    root, inverse_root = factor.root()[first:], factor.inverse_root()[first:]
    kept = [[j for j in span if factor.estimable[j]] for span in factor.coding.spans.values()]
    logs = [_log_volume(root[:, own]) + _log_volume(inverse_root[:, own]) if own else np.inf for own in kept]
    places = {j: k for k, span in enumerate(factor.coding.spans.values()) for j in span}
    for j, partners in factor.partners().items():
        terms = fit._formula.terms
        if tied := [places[k] for k in partners if k in places and not terms[places[k]] <= terms[places[j]]]:
            for k in (places[j], *tied):
                logs[k] = np.inf
    return Table({"term": list(fit.terms), "df": np.array(list(map(len, kept)), np.int64), "gvif": np.exp(logs)})


def marginal(fit: Fit) -> Table:
    """`name marginal marginal_se partial partial_se`: each slope with its term alone, and in the whole model.

    An interaction keeps its margins beside it. Both fits use the same rows.
    """
    require_fit(fit, "marginal")
    formula, coef, se, rows = fit._formula, fit.coef, fit.se, []
    for term, span in fit._factor.coding.spans.items():
        alone = fit._with_formula(formula.with_terms(other for other in formula.terms if other <= term))
        own_coef, own_se = alone.coef, alone.se
        rows += [
            (own_coef[name], own_se[name], coef[name], se[name])
            for name in fit._factor.coding.names[span.start : span.stop]
        ]
    columns = dict(zip(("marginal", "marginal_se", "partial", "partial_se"), np.reshape(rows, (-1, 4)).T, strict=True))
    return Table({"name": fit._factor.coding.names[formula.intercept :], **columns})
