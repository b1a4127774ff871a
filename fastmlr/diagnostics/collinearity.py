"""How the predictors stand in for each other."""

from __future__ import annotations

import math

import numpy as np

from fastmlr.design.formula import Term
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


def _log_volume(columns: Floats) -> float:
    """log det(columns' columns)."""
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    return 2 * float(np.log(np.abs(triangle.diagonal())).sum())


def _tied_terms(model: Model) -> set[Term]:
    """Those that an exact dependency ties together. One within a term and its margins is only an empty cell."""
    term_of = {j: term for term, span in model.factor.coding.spans.items() for j in span}
    tied: set[Term] = set()
    for aliased, partners in model.factor.partners().items():
        own = term_of[aliased]
        others = {term_of[j] for j in partners if j in term_of and not term_of[j] <= own}
        if others:
            tied |= {own, *others}
    return tied


def vif(fit: Fit) -> Table:
    """Give Fox and Monette's generalised variance inflation factor, which for one column is the VIF.

    Columns are centred if the model has a constant, even one that a factor supplies, as in `0 + g + x`.
    With absorbed effects, it is of what those leave of the columns.

    Args:
        fit: The model. No row is read.

    Returns:
        `term df gvif adjusted`. `adjusted` is gvif^(1 / 2df), which compares terms of different df as the factor
        by which their intervals widen. Both are infinite for terms that an exact dependency ties together. An
        interaction's empty cells are left out.

    Raises:
        FastmlrError: If it is not given a `Fit`.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + engine_cc + region", "examples/motor.csv")
        >>> fm.vif(fit)["gvif"].round().tolist()
        [380.0, 380.0, 1.0]
    """
    model = model_of(fit, "vif", takes_effects=True)
    if not model.formula.has_constant and model.spans_a_constant:
        model = model.with_intercept()
    factor = model.factor
    beyond_intercept = slice(int(model.formula.intercept), None)
    root = factor.root()[beyond_intercept]
    inverse_root = factor.inverse_root()[beyond_intercept]
    tied = _tied_terms(model)

    df = []
    log_gvif = []
    for term, span in factor.coding.spans.items():
        own = [j for j in span if factor.estimable[j]]
        df.append(len(own))
        if term in tied or not own:
            log_gvif.append(math.inf)
        else:
            log_gvif.append(_log_volume(root[:, own]) + _log_volume(inverse_root[:, own]))
    counts = np.array(df, np.int64)
    gvif = np.exp(log_gvif)
    adjusted = np.exp(np.array(log_gvif) / (2 * np.maximum(counts, 1)))
    return Table({"term": list(model.formula.labels), "df": counts, "gvif": gvif, "adjusted": adjusted})


def marginal(fit: Fit) -> Table:
    """Set each slope with its term alone beside the slope in the whole model, on the same rows.

    Args:
        fit: The model. Its rows are read again only if it has robust errors.

    Returns:
        `name marginal marginal_se partial partial_se`. An interaction keeps its margins beside it, and every term
        keeps any absorbed effects.

    Raises:
        RowsUnavailableError: If the rows are needed, and are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> table = fm.marginal(fm.lm("log(claim_cost) ~ power + engine_cc", "examples/motor.csv"))
        >>> (table["partial_se"] / table["marginal_se"]).round().tolist()
        [19.0, 19.0]
    """
    model = model_of(fit, "marginal", takes_effects=True)
    formula = model.formula
    whole = combinations.coefficients(model)
    estimate, se = np.full((2, len(model.names)), np.nan)
    for term, span in model.factor.coding.spans.items():
        alone = model.classical(model.sample, formula.with_terms(other for other in formula.terms if other <= term))
        if model.robust is not None and alone.factor.rank:  # absorbed effects may span the whole term
            alone = alone.with_robust_errors(model.robust.choice)
        own = combinations.coefficients(alone)
        place_of = {name: place for place, name in enumerate(alone.names)}
        places = [place_of[model.names[j]] for j in span]
        estimate[span] = own.estimate[places]
        se[span] = own.se[places]
    slopes = slice(int(formula.intercept), None)
    columns = {
        "name": model.names[slopes],
        "marginal": estimate[slopes],
        "marginal_se": se[slopes],
        "partial": whole.estimate[slopes],
        "partial_se": whole.se[slopes],
    }
    return Table(columns, doubts.coefficient_notes(model))
