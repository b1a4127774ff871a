"""From the scale on which the groups were fitted back to the response's own units, with each group's own smearing."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmlr.errors import RowsUnavailableError
from fastmlr.many.collection import Collection
from fastmlr.many.models import GroupModels
from fastmlr.model.scales import Scale, Transform, require_transform, transform_of
from fastmlr.model.statistics import ratio
from fastmlr.solve.group_rows import NO_GROUP
from fastmlr.solve.own_group_rows import OwnSlice
from fastmlr_kernels.jit import Floats, Ints

_SMEARINGS: weakref.WeakKeyDictionary[GroupModels, Floats] = weakref.WeakKeyDictionary()


class GroupScales(NamedTuple):
    transform: Transform
    constants: dict[str, Floats]  # fields of a Scale, for each group

    def of_rows(self, groups: Ints) -> Scale:
        return Scale(self.transform, **{name: values[groups] for name, values in self.constants.items()})  # type: ignore[arg-type]


def _smearing(collection: Collection, models: GroupModels, rate: float) -> Floats:
    """Duan's factors, weighted as the fit is. The rows are read only the first time."""
    if models.smearing is not None:
        return models.smearing
    if models in _SMEARINGS:
        return _SMEARINGS[models]
    if not collection.all_rows.can_be_read_again:
        raise RowsUnavailableError(
            'scale="mean" needs the residuals of these very models, but their rows were a stream, or were gone when '
            'they were saved or changed. Fit them again from a table or file, or use scale="median".'
        )

    def antilogs_of(own: OwnSlice) -> tuple[Ints, Floats]:
        antilogs = np.exp(rate * own.residuals)
        for amounts in own.weights, own.copies:
            if amounts is not None:
                antilogs *= amounts
        is_used = own.rows.groups != NO_GROUP
        return own.rows.groups[is_used], antilogs[is_used]

    totals = np.zeros(len(models.cross))
    for groups, antilogs in collection.own_rows(models, ordered=False, n_kept=2).map(antilogs_of):
        np.add.at(totals, groups, antilogs)
    _SMEARINGS[models] = ratio(totals, models.cross.total_weight)
    return _SMEARINGS[models]


def with_smearing(collection: Collection, may_read: bool) -> Collection:
    """The models as they are to be saved: with their smearing factors, if those are known or can be read."""
    saved = []
    for models in collection.models:
        transform = transform_of(models.response)
        if transform is not None and transform.is_log and (may_read or models in _SMEARINGS):
            with contextlib.suppress(RowsUnavailableError):  # all else about the models can still be saved
                models = replace(models, smearing=_smearing(collection, models, transform.rate))
        saved.append(models)
    return collection.with_models(saved)


def _mean_residuals(models: GroupModels) -> Floats:
    cross = models.cross
    if models.responses.formula.intercept:
        return np.zeros(len(cross))
    totals = cross.column_totals()
    starts = cross.column_starts[:-1]
    fitted = np.add.reduceat(totals * models.solution.found.weights, starts)
    return ratio(totals[starts + models.solution.target] - fitted, cross.total_weight)


def scales_of(collection: Collection, models: GroupModels, name: str | None) -> GroupScales:
    """`name` is the user's scale=."""
    if name is None:
        return GroupScales(Transform(models.response), {})
    transform = require_transform(models.response, name)
    if name == "median" or transform.function is None:
        return GroupScales(transform, {})
    if transform.is_log:
        return GroupScales(transform, {"smearing": _smearing(collection, models, transform.rate)})
    mean_squares = ratio(models.solution.found.rss, models.cross.total_weight)
    return GroupScales(transform, {"residual_mean": _mean_residuals(models), "residual_square": mean_squares})
