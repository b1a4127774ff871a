"""`robust`."""

from __future__ import annotations

from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.sandwich import KINDS, Choice


def _choice(kind: str | None, cluster: str | None, lags: int | None) -> Choice:
    if sum(option is not None for option in (kind, cluster, lags)) > 1:
        raise FastmlrError("Give at most one of kind, cluster and lags.")
    if lags is not None:
        require_count("lags", lags, least=0)
        return Choice(kind=None, cluster=None, lags=int(lags))
    if cluster is not None:
        if not isinstance(cluster, str):
            raise FastmlrError(f"cluster must be the name of a column of the data, not a {type(cluster).__name__}.")
        return Choice(kind=None, cluster=cluster, lags=None)
    if kind is None:
        kind = "HC3"
    require_choice("kind", kind, KINDS)
    return Choice(kind=kind, cluster=None, lags=None)


def robust(fit: Fit, *, kind: str | None = None, cluster: str | None = None, lags: int | None = None) -> Fit:
    """Give a model robust standard errors, which its tests and intervals then use. Pass at most one option.

    Args:
        fit: The model, whose rows are read again. Only `lags` needs them in their order.
        kind: "HC0" to "HC3", for unequal variances. The default is "HC3".
        cluster: A column whose groups of rows may have correlated errors.
        lags: For Newey-West errors, the number of rows over which they may be correlated.

    Returns:
        The same model. An error is NaN where a row of leverage 1 decides the estimate, or its robust variance is
        zero. The summary and the `notes` of `tidy()` give the reason.

    Raises:
        DataError: If a row that the fit uses has no cluster, or there is only one cluster, or `lags` is not
            fewer than the rows.
        RowsUnavailableError: If the rows are gone or have changed.
        FastmlrError: If there are so many lags that they would take over 4 GB.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("claim_cost ~ power", "examples/motor.csv")
        >>> round(fit.se["power"], 2), round(fm.robust(fit).se["power"], 2)
        (0.23, 0.37)
    """
    model = model_of(fit, "robust")
    return Fit(model.with_robust_errors(_choice(kind, cluster, lags)))
