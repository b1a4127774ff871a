"""The result of `lm_many`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from fastmlr.data.opening import open_source
from fastmlr.errors import DataError, FastmlrError
from fastmlr.many import document, prediction, tables
from fastmlr.many.collection import Collection
from fastmlr.many.reading import with_more_rows
from fastmlr.many.robust import with_robust_errors
from fastmlr.many.scales import with_smearing
from fastmlr.many.tables import OK
from fastmlr.model import saving
from fastmlr.model.fit import Fit
from fastmlr.table import MOST_ROWS_SHOWN, Table
from fastmlr_kernels.jit import Floats

_FITS_KEPT = 64


class NotFittedError(DataError, KeyError):
    """The key is that of a group, but not of the mapping: its model could not be fitted."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class Fits(Mapping[Any, Fit]):
    """A mapping from keys to the models that could be fitted, in the order of the keys. It comes from `lm_many`.

    A key is a group's value, or a tuple of them. With `cbind`, the response's name comes last, or alone.
    It is immutable, and pickles without its rows. `robust`, `stepwise` and `best_subsets` take it, and give another.

    Example:
        >>> import fastmlr as fm
        >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
        >>> list(fits), fits["Third party"].terms
        (['Comprehensive', 'Fire and theft', 'Third party'], ('power',))
    """

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._recent: dict[int, Fit] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the rows."""
        is_quick = all(source.rows.is_quick_to_read for source in self._collection.sources)
        return restored, (document.to_document(with_smearing(self._collection, may_read=is_quick)),)

    def __copy__(self) -> Fits:
        return self

    def __deepcopy__(self, memo: object) -> Fits:
        return self

    def __len__(self) -> int:
        return len(self._collection.keys) - len(self._collection.failures)

    def __iter__(self) -> Iterator[Any]:
        failures = self._collection.failures
        return (key for key, number in self._collection.keys.places.items() if number not in failures)

    def __contains__(self, key: object) -> bool:
        number = self._collection.keys.find(key)
        return number is not None and number not in self._collection.failures

    def __getitem__(self, key: Any) -> Fit:
        number = self._collection.keys.find(key)
        if number is None:
            raise KeyError(f"{key!r} is not among the keys, which are of {list(self._collection.keys.columns)}")
        if number in self._collection.failures:
            raise NotFittedError(f"The model for {key!r} could not be fitted. {self._collection.failures[number]}")
        fit = self._recent.get(number)
        if fit is None:
            fit = Fit(self._collection.model(number))
            kept = list(self._recent.items())[1 - _FITS_KEPT :]
            self._recent = dict([*kept, (number, fit)])  # a new dict, since another thread may be reading this one
        return fit

    def __eq__(self, other: object) -> bool:
        return self is other  # as for a Fit

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return repr(self.glance())

    def _repr_html_(self) -> str:
        return self.glance().to_html(MOST_ROWS_SHOWN)

    @property
    def status(self) -> dict[Any, str]:
        """For each key, fitted or not: "ok", or why it has no model."""
        return {key: self._collection.failures.get(number, OK) for key, number in self._collection.keys.places.items()}

    @property
    def failed(self) -> dict[Any, str]:
        """The keys that have no model, each with the reason."""
        return {key: reason for key, reason in self.status.items() if reason != OK}

    def tidy(self, level: float = 0.95) -> Table:
        """Each coefficient of each model that was fitted.

        Args:
            level: That of the intervals.

        Returns:
            The key's columns, then `name estimate se t p lower upper estimable`.

        Raises:
            FastmlrError: The level is not between 0 and 1.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.tidy()["name"].tolist()
            ['Intercept', 'power', 'Intercept', 'power', 'Intercept', 'power']
        """
        return tables.tidy(self._collection, level)

    def glance(self) -> Table:
        """A row for each key, fitted or not.

        Returns:
            The key's columns, then `nobs rank df_resid rss sigma r2 adj_r2 f_statistic f_pvalue aic bic status`.
            After a search it also has `terms`.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.glance()["status"].tolist()
            ['ok', 'ok', 'ok']
        """
        return tables.glance(self._collection)

    def fitted(self) -> Floats:
        """Each row's fitted mean in its own group's model, from one pass for each response.

        Returns:
            A value for each row of the data, in its order, and with `cbind` a column for each response. It is NaN
            where the row was not used, or its group has no model.

        Raises:
            RowsUnavailableError: The rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover").fitted().shape
            (2000,)
        """
        return prediction.of_own_rows(self._collection, as_fitted=True)

    def residuals(self) -> Floats:
        """Each row's response less its fitted mean.

        Returns:
            An array like that of `fitted`.

        Raises:
            RowsUnavailableError: The rows are gone, have changed, or come back in another order.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm_many("cbind(claim_cost, mileage) ~ power", "examples/motor.csv", by="cover").residuals().shape
            (2000, 2)
        """
        return prediction.of_own_rows(self._collection, as_fitted=False)

    def predict(self, new: Any, *, scale: str | None = None, unseen: str = "null") -> Floats:
        """Give the mean for each new row, from the model of its own group, in one pass.

        Args:
            new: Any data that `lm` takes, or a list of dicts, with the columns that name the groups.
            scale: As for `Fit.predict`. Each group has its own smearing.
            unseen: A level that the row's group has not seen gives NaN, or with "raise" is an error. With "other"
                it counts as that group's level Other, if there is one.

        Returns:
            A value for each row, and with `cbind` a column for each response. It is NaN where the group has no
            model, an input that its model needs is missing, or the mean is not estimable.

        Raises:
            DataError: A column is absent or of the wrong kind, or a value that a model needs is not finite.
            FastmlrError: `scale` cannot undo the response's transform, or needs rows that are gone.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.predict({"power": 90, "cover": ["Third party", "Fire"]}).round(1).tolist()
            [6.0, nan]
        """
        return prediction.predict(self._collection, new, scale, unseen)

    def predict_interval(
        self,
        new: Any,
        *,
        kind: str = "prediction",
        level: float = 0.95,
        weights: Any = None,
        scale: str | None = None,
        unseen: str = "null",
    ) -> Table:
        """Give the mean for each new row, with an interval, from the model of its own group, in one pass.

        Args:
            new, scale, unseen: As for `predict`.
            kind, level, weights: As for `Fit.predict_interval`.

        Returns:
            `fit se lower upper outside`, where `outside` is by the group's own ranges. With `cbind` there are
            those for each response, called `fit[y]` and so on.

        Raises:
            DataError: As for `predict`, or the new rows' weights are needed and absent.
            FastmlrError: An option is not valid.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> fits.predict_interval({"power": [90, 900], "cover": "Third party"})["outside"].tolist()
            [False, True]
        """
        return prediction.predict_interval(self._collection, new, kind, level, weights, scale, unseen)

    def add_rows(self, data: Any) -> Fits:
        """Fit each group's terms with more rows, in one pass over those. Its centres, knots and rare levels stay.

        Args:
            data: Any data that `lm_many` takes, with the same columns. It may have new groups and new levels.
                After a search, a new group has all the terms of the formula.

        Returns:
            The models of all the rows, with the same kind of errors.

        Raises:
            DataError: A column is absent or of the wrong kind.
            RowsUnavailableError: The errors are robust, and the earlier rows are gone or have changed.

        Example:
            >>> import fastmlr as fm
            >>> fits = fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover")
            >>> list(fits.add_rows({"claim_cost": [900, 700], "power": [75, 60], "cover": ["Fire", "Fire"]}))
            ['Comprehensive', 'Fire', 'Fire and theft', 'Third party']
        """
        robust = self._collection.models[0].robust
        if robust is None:
            return Fits(with_more_rows(self._collection, open_source(data)))
        self._collection.all_rows.require_readable()  # before a stream is used up
        return Fits(with_robust_errors(with_more_rows(self._collection, open_source(data)), robust.choice))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every model to one file of JSON, with no rows and no code. `fastmlr.load` reads it.

        For a log response this reads the rows again, if it can, to keep the smearing that `scale="mean"` needs.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            FastmlrError: If it cannot be written.

        Example:
            >>> import tempfile
            >>> import fastmlr as fm
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     fm.lm_many("log(claim_cost) ~ power", "examples/motor.csv", by="cover").save(f"{folder}/fits.json")
            ...     list(fm.load(f"{folder}/fits.json"))
            ['Comprehensive', 'Fire and theft', 'Third party']
        """
        saving.write(document.to_document(with_smearing(self._collection, may_read=True)), path)


def restored(saved: dict[str, Any]) -> Fits:
    """Pickles refer to this by name."""
    return Fits(document.from_document(saved))


def collection_of(fits: object, purpose: str) -> Collection:
    """The models behind the public face. `purpose` names the caller, for the message if it is something else."""
    if not isinstance(fits, Fits):
        raise FastmlrError(f"{purpose} takes a Fit, or Fits from lm_many, not a {type(fits).__name__}.")
    return fits._collection  # noqa: SLF001, RUF100  # the one way behind the public face
