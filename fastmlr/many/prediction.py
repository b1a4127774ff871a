"""A value for each row from the model of its own group: for the rows that were fitted, or for new ones."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import alone
from fastmlr.errors import require_choice
from fastmlr.many.collection import Collection
from fastmlr.many.keys import grouping_of
from fastmlr.many.models import GroupModels
from fastmlr.many.scales import scales_of
from fastmlr.many.tables import t_multipliers
from fastmlr.model import statistics
from fastmlr.model.new_data import NewWeights, table_source
from fastmlr.model.prediction import ESTIMABLE_SLACK
from fastmlr.model.scales import weights_for_smearing
from fastmlr.solve.group_rows import Chunk, Located, Whitened, chunks_of
from fastmlr.solve.new_group_rows import NewGroupRows
from fastmlr.solve.own_group_rows import OwnSlice
from fastmlr.table import Table
from fastmlr.threads import ordered_map
from fastmlr_kernels.group_rows import GroupedRows
from fastmlr_kernels.jit import Floats, Ints

_INTERVAL_COLUMNS = ("fit", "se", "lower", "upper", "outside")


def _by_response(collection: Collection, results: Floats) -> Floats:
    return results.T if collection.is_bound else results[0]


def of_own_rows(collection: Collection, as_fitted: bool) -> Floats:
    """Each row's residual, or its fitted mean."""
    collection.all_rows.require_readable()
    results = np.empty((len(collection.models), collection.n_rows))
    if collection.responses.rules.where is not None:  # some may be passed over
        results[:] = np.nan
    for models, out in zip(collection.models, results, strict=True):
        design = models.plan.design
        offsets = [design.dense[alone(offset)] for offset in design.formula.offsets]

        def fill(own: OwnSlice, out: Floats = out, offsets: list[int] = offsets) -> None:
            out[own.part.positions] = own.targets if as_fitted else own.residuals
            if as_fitted and offsets:
                out[own.part.positions] += own.rows.values[offsets].sum(axis=0)

        list(collection.own_rows(models, ordered=True).map(fill))
    return _by_response(collection, results)


class _Means(NamedTuple):
    rows: GroupedRows
    means: Floats  # NaN where there is none
    whitened: Whitened | None


class _Predictor:
    """One response's means for new rows. It is worth keeping, where rows come a few at a time."""

    def __init__(self, models: GroupModels) -> None:
        self.rows = NewGroupRows(models.scorer, models.has_term)
        solution = models.solution
        self._is_any_deficient = bool((solution.found.rank < solution.coding.sizes).any())
        self._mean_weights = statistics.ratio(models.cross.total_weight, models.cross.tally.n_observations)

    def n_values(self, with_errors: bool) -> int:
        """How many it works with for each row."""
        count = len(self.rows.scorer.plan.table)
        if with_errors or self._is_any_deficient:
            count += self.rows.scorer.solution.most_coefficients
        return count

    def means(self, part: Chunk, groups: Ints, unseen: str, with_errors: bool) -> _Means:
        """A mean is estimable if its row keeps the dependencies, to a rounding that grows with its leverage."""
        rows = self.rows.read(part, groups, unseen)
        means = self.rows.means(rows)
        whitened = None
        if with_errors or self._is_any_deficient:
            whitened = self.rows.scorer.whitened(rows)
            mean_weights = self._mean_weights[groups]
            allowed = ESTIMABLE_SLACK**2 * np.maximum(mean_weights * whitened.leverage, 1.0)
            means[~(mean_weights * whitened.breach <= allowed)] = np.nan
        return _Means(rows, means, whitened)


_PREDICTORS: weakref.WeakKeyDictionary[GroupModels, _Predictor] = weakref.WeakKeyDictionary()


def _predictor(models: GroupModels) -> _Predictor:
    if models not in _PREDICTORS:
        _PREDICTORS[models] = _Predictor(models)
    return _PREDICTORS[models]


class _NewSlice(NamedTuple):
    response: int
    part: Chunk
    found: _Means
    kinds: Mapping[str, Kind]

    @property
    def first_position(self) -> int:
        return self.part.positions.start

    def evaluator(self) -> Evaluator:
        """For the columns that were also asked for."""
        return Evaluator(self.part.batch, self.part.start, self.part.stop, self.kinds, {})


def _gather(
    collection: Collection,
    source: Source,
    unseen: str,
    count: int,
    fill: Callable[[_NewSlice, Floats], None],
    also: tuple[str, ...] = (),
) -> Floats:
    """(responses, count, rows), where fill(slice, out) writes a slice's part. More than one result needs errors."""
    require_choice("unseen", unseen, ("raise", "null", "other"))
    responses = collection.responses
    design = responses.plan(*responses.nodes).design
    predictors = [_predictor(models) for models in collection.models]
    grouping = grouping_of(source, collection.by, design, RowRules())
    labels = design.labels_elsewhere
    if grouping is not None:
        grouping = grouping._replace(relabel=collection.known_values)
        labels = grouping.labels
    needed = [name for predictor in predictors for name in predictor.rows.columns]
    names = tuple(dict.fromkeys((*needed, *collection.by, *also)))
    own_kinds, batches = source.scan(names, labels, responses.settings.threads)
    kinds = {**dict(zip(names, own_kinds, strict=True)), **design.kinds}
    outputs: list[Floats] = []

    def tasks() -> Iterator[tuple[Chunk, Floats]]:
        for chunk in chunks_of(batches, 4, len(collection.group_keys)):
            if chunk.start == 0:
                outputs.append(np.empty((len(predictors), count, chunk.batch.n_rows)))
            yield chunk, outputs[-1]

    def run(task: tuple[Chunk, Floats]) -> None:
        chunk, out = task
        located = Located.of(chunk, grouping, collection.group_numbers)
        for response, predictor in enumerate(predictors):
            numbers = located.where(collection.models[response].solution.is_fitted).numbers
            for part, within in chunk.slices(predictor.n_values(count > 1)):
                with np.errstate(all="ignore"):
                    found = predictor.means(part, numbers.take(located.codes[within]), unseen, count > 1)
                    fill(_NewSlice(response, part, found, kinds), out[response, :, part.start : part.stop])

    list(ordered_map(run, tasks(), responses.settings.threads))
    if len(outputs) == 1:
        return outputs[0]
    return np.concatenate([np.empty((len(predictors), count, 0)), *outputs], axis=2)


def predict(collection: Collection, new: Any, scale_name: str | None, unseen: str) -> Floats:
    scales = [scales_of(collection, models, scale_name) for models in collection.models]
    source = table_source(new)
    new_weights = None
    if any(each.depends_on_weight for each in scales):
        new_weights = weights_for_smearing(collection.responses.rules, None, source)

    def fill(rows: _NewSlice, out: Floats) -> None:
        weights = None if new_weights is None else new_weights.of(rows, out.shape[1])
        out[0] = scales[rows.response].of_rows(rows.found.rows.groups, weights).values(rows.found.means)

    also = () if new_weights is None else new_weights.columns
    return _by_response(collection, _gather(collection, source, unseen, 1, fill, also)[:, 0])


class _Intervals:
    """The columns of one response's table, for slices of new rows."""

    def __init__(
        self, collection: Collection, models: GroupModels, kind: str, level: float, scale_name: str | None
    ) -> None:
        self._models = models
        self._is_of_responses = kind == "prediction"
        self._robust = None if models.robust is None else models.measuring
        self._multipliers = t_multipliers(level, models.df_tests)
        self._error_variances = models.statistics.variance
        self.scales = scales_of(collection, models, scale_name)

    def _variances(self, found: _Means) -> Floats:
        """Of the means."""
        assert found.whitened is not None
        groups = found.rows.groups
        if self._robust is None:
            variances = self._error_variances[groups] * found.whitened.leverage
        else:
            rows, leverage, _ = found.whitened
            variances = self._robust.variances_of_rows(groups, rows, leverage, self._error_variances[groups])
        return np.where(np.isnan(found.means), np.nan, variances)

    def write(self, found: _Means, weights: Floats | None, out: Floats) -> None:
        """`weights` are those of the new rows, which an interval for their responses needs."""
        groups = found.rows.groups
        scale = self.scales.of_rows(groups, weights)
        of_bounds = scale.median if self._is_of_responses else scale
        variances = self._variances(found)
        se = np.sqrt(variances)
        if self._is_of_responses:
            variances += self._error_variances[groups] / weights
        margins = self._multipliers[groups] * np.sqrt(variances)
        out[0] = scale.values(found.means)
        out[1] = scale.errors(found.means, se)
        out[2] = of_bounds.values(found.means - margins)
        out[3] = of_bounds.values(found.means + margins)
        out[4] = _predictor(self._models).rows.is_outside(found.rows)


def predict_interval(
    collection: Collection, new: Any, kind: str, level: float, weights: Any, scale_name: str | None, unseen: str
) -> Table:
    require_choice("kind", kind, ("prediction", "confidence"))
    intervals = [_Intervals(collection, models, kind, level, scale_name) for models in collection.models]
    source = table_source(new)
    new_weights = None
    if kind == "prediction":
        new_weights = NewWeights(collection.responses.rules, weights, source)
    elif any(each.scales.depends_on_weight for each in intervals):
        new_weights = weights_for_smearing(collection.responses.rules, weights, source)

    def fill(rows: _NewSlice, out: Floats) -> None:
        own_weights = None
        if new_weights is not None:
            own_weights = new_weights.of(rows, out.shape[1])
        intervals[rows.response].write(rows.found, own_weights, out)

    also = () if new_weights is None else new_weights.columns
    results = _gather(collection, source, unseen, len(_INTERVAL_COLUMNS), fill, also)
    if new_weights is not None:
        new_weights.require_length(results.shape[2])
    columns: dict[str, Any] = {}
    for node, own in zip(collection.responses.nodes, results, strict=True):
        for name, values in zip(_INTERVAL_COLUMNS, own, strict=True):
            columns[f"{name}[{node.label}]" if collection.is_bound else name] = (
                values > 0 if name == "outside" else values
            )
    notes = []
    if collection.models[0].robust is not None and (np.isnan(results[:, 1]) & ~np.isnan(results[:, 0])).any():
        notes.append("A mean has no robust error if it rests on a row of leverage 1, or its residuals cannot show it.")
    return Table(columns, notes)
