"""`robust`."""

from __future__ import annotations

from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit, require_fit
from fastmlr.model.sandwich import KINDS, Choice, sandwich


def robust(fit: Fit, *, kind: str | None = None, cluster: str | None = None, lags: int | None = None) -> Fit:
    """The same model, with tests and intervals that use robust standard errors. Give at most one of these.

    Args:
        kind: "HC0" to "HC3", for unequal variances. The default is "HC3".
        cluster: A column whose groups of rows may have correlated errors.
        lags: For Newey-West errors, the number of rows over which they may be correlated.
    """
    require_fit(fit, "robust")
    if sum(option is not None for option in (kind, cluster, lags)) > 1:
        raise FastmlrError("Give at most one of kind, cluster and lags.")
    if lags is not None:
        require_count("lags", lags, least=0)
    elif cluster is None:
        require_choice("kind", kind := "HC3" if kind is None else kind, KINDS)
    elif not isinstance(cluster, str):
        raise FastmlrError(f"cluster must be the name of a column of the data, not a {type(cluster).__name__}.")
    return fit._marked(_robust=sandwich(fit._sample, fit._factor, Choice(kind, cluster, lags and int(lags))))
