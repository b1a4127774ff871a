"""From the scale on which the groups were fitted back to the response's own units, with each group's own smearing."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import replace

import numpy as np

from fastmlr.errors import RowsUnavailableError
from fastmlr.many.collection import Collection
from fastmlr.many.models import GroupModels
from fastmlr.model.scales import Scale, Transform, needs_residuals, require_transform, transform_of
from fastmlr.model.smearing import Bands, Smearing, smearing_of
from fastmlr.model.statistics import ratio
from fastmlr.solve.group_rows import NO_GROUP
from fastmlr.solve.own_group_rows import OwnSlice
from fastmlr_kernels.jit import Floats, Ints

_SMEARINGS: weakref.WeakKeyDictionary[GroupModels, Smearing] = weakref.WeakKeyDictionary()


class GroupScales:
    """`whole` has a value for each group."""

    def __init__(self, whole: Scale) -> None:
        self._whole = whole
        self.depends_on_weight = whole.depends_on_weight

    def of_rows(self, groups: Ints, weights: Floats | None) -> Scale:
        transform, smearing, residual_means = self._whole
        if smearing is None:
            return self._whole
        if self.depends_on_weight and weights is not None:
            smearing = Smearing._make(each[groups] for each in smearing).at(weights, transform.is_log)
        else:
            smearing = Smearing(smearing.average[groups])
        if transform.is_log:
            return Scale(transform, smearing)
        return Scale(transform, smearing, residual_means[groups])


def _mean_squares(models: GroupModels) -> Floats:
    return ratio(models.solution.found.rss, models.cross.total_weight)


def _read_smearing(collection: Collection, models: GroupModels, transform: Transform) -> Smearing:
    if not collection.all_rows.can_be_read_again:
        raise RowsUnavailableError(
            'scale="mean" needs the residuals of these very models, but their rows were a stream, or were gone when '
            'they were saved or changed. Fit them again from a table or file, or use scale="median".'
        )

    def bands_of(own: OwnSlice) -> Bands:
        used = np.flatnonzero(own.rows.groups != NO_GROUP)
        excesses = transform.excesses(lambda: own.evaluator.columns(models.response)[0][used], own.residuals[used])
        weights = None if own.weights is None else own.weights[used]
        copies = None if own.copies is None else own.copies[used]
        return Bands.of_rows(own.rows.groups[used], excesses, weights, copies)

    parts = collection.own_rows(models, ordered=False, n_kept=len(Bands._fields)).map(bands_of)
    return smearing_of(Bands.joined(*parts), _mean_squares(models), transform.is_log)


def _smearing(collection: Collection, models: GroupModels, transform: Transform) -> Smearing:
    """The rows are read only the first time."""
    if not needs_residuals(transform, collection.responses.rules):
        return Smearing(_mean_squares(models))
    if models.smearing is not None:
        return models.smearing
    if models not in _SMEARINGS:
        _SMEARINGS[models] = _read_smearing(collection, models, transform)
    return _SMEARINGS[models]


def with_smearing(collection: Collection, may_read: bool) -> Collection:
    """The models as they are to be saved: with their smearing, if that needs the rows and is known or can be read."""
    saved = []
    for models in collection.models:
        transform = transform_of(models.response)
        is_at_hand = may_read or models in _SMEARINGS
        if transform is not None and needs_residuals(transform, collection.responses.rules) and is_at_hand:
            with contextlib.suppress(RowsUnavailableError):  # all else about the models can still be saved
                models = replace(models, smearing=_smearing(collection, models, transform))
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
        return GroupScales(Scale(Transform(models.response)))
    transform = require_transform(models.response, name)
    if name == "median" or transform.function is None:
        return GroupScales(Scale(transform))
    return GroupScales(Scale(transform, _smearing(collection, models, transform), _mean_residuals(models)))
