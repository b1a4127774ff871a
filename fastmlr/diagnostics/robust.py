"""`robust`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from fastmlr.design.nodes import quoted
from fastmlr.errors import FastmlrError, require_choice, require_count
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.sandwich import KINDS, Choice

if TYPE_CHECKING:
    from fastmlr.many.fits import Fits


def _cluster_text(cluster: Any, names: tuple[str, ...]) -> str:
    """Several ways of clustering, as in a formula. `names` are the data's columns."""
    ways = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if not ways or not all(isinstance(way, str) for way in ways):
        raise FastmlrError(
            f"cluster must be the name of a column of the data, or a list of them, not a {type(cluster).__name__}."
        )
    if len(ways) == 1:
        return ways[0]
    return " + ".join(quoted(way) if way in names else way for way in ways)


def choice_of(kind: str | None, cluster: Any, lags: Any, names: tuple[str, ...] = ()) -> Choice:
    if sum(option is not None for option in (kind, cluster, lags)) > 1:
        raise FastmlrError("Give at most one of kind, cluster and lags.")
    if isinstance(lags, str):
        require_choice("lags, if not a number,", lags, ("auto",))
        return Choice(kind=None, cluster=None, lags="auto")
    if lags is not None:
        require_count("lags", lags, least=0)
        return Choice(kind=None, cluster=None, lags=int(lags))
    if cluster is not None:
        return Choice(kind=None, cluster=_cluster_text(cluster, names), lags=None)
    if kind is None:
        kind = "HC3"
    require_choice("kind", kind, KINDS)
    return Choice(kind=kind, cluster=None, lags=None)


@overload
def robust(
    fit: Fit, *, kind: str | None = None, cluster: str | Sequence[str] | None = None, lags: int | str | None = None
) -> Fit: ...
@overload
def robust(
    fit: Fits, *, kind: str | None = None, cluster: str | Sequence[str] | None = None, lags: int | str | None = None
) -> Fits: ...
def robust(
    fit: Fit | Fits,
    *,
    kind: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | str | None = None,
) -> Fit | Fits:
    """Give a model robust standard errors, which its tests and intervals then use. Pass at most one option.

    Args:
        fit: The model, whose rows are read again. Only `lags` needs them in their order. Given Fits, one pass
            gives each group its own errors; a group that cannot have them joins `failed`.
        kind: "HC0" to "HC3", for unequal variances. The default is "HC3".
        cluster: A column whose groups of rows may have correlated errors; "a:b" for the combinations of two; or a
            list of those, for multi-way clusters. Tests have one degree of freedom fewer than the fewest clusters.
        lags: For Newey-West errors, the number of rows over which they may be correlated. "auto" is
            floor(4 (n / 100)^(2/9)).

    Returns:
        The same model. An error is NaN where a row of leverage 1 decides the estimate, or its robust variance is
        zero. The summary and the `notes` of `tidy()` give the reason.

    Raises:
        DataError: If a row that the fit uses has no cluster, or there is only one cluster, or `lags` is not
            fewer than the rows.
        RowsUnavailableError: If the rows are gone or have changed.
        FastmlrError: If there are so many lags that they would take over 4 GB; or for HC2 and HC3, if the
            absorbed effects put leverages out of reach; or for multi-way clusters of Fits.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("claim_cost ~ power", "examples/motor.csv")
        >>> round(fit.se["power"], 2), round(fm.robust(fit).se["power"], 2)
        (0.23, 0.37)
    """
    if isinstance(fit, Mapping):
        from fastmlr.many.fits import Fits, collection_of
        from fastmlr.many.robust import with_robust_errors

        collection = collection_of(fit, "robust")
        collection.all_rows.require_readable()
        return Fits(
            with_robust_errors(collection, choice_of(kind, cluster, lags, collection.all_rows.sources[0].names))
        )
    model = model_of(fit, "robust", takes_effects=True)
    sources = model.sample.rows.sources
    names = sources[0].names if sources and cluster is not None else ()
    return Fit(model.with_robust_errors(choice_of(kind, cluster, lags, names)))
