"""The absorbed effects of a fit, as a table and in a saved model."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from fastmlr.data.buffers import from_texts
from fastmlr.data.identifiers import Identifiers, Keys, Origin, text_keys
from fastmlr.design.spec import Design
from fastmlr.errors import FormulaError, listing
from fastmlr.model.fields import Fields
from fastmlr.model.model import Model
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.effects.absorbed import Absorbed
from fastmlr.solve.effects.grouping import Grouping
from fastmlr.solve.effects.level_sums import LevelSums, table_of, unpadded
from fastmlr.solve.effects.links import EACH_ONE, Combinations
from fastmlr.solve.forms import spread
from fastmlr.table import Table
from fastmlr_kernels.jit import Ints


def effects_table(model: Model, name: str | None) -> Table:
    absorbed = model.sample.absorbed
    labels = model.formula.absorbed_labels
    if absorbed is None:
        raise FormulaError("The model has no absorbed effects. They follow a |, as in 'y ~ x | firm'.")
    if name is None and len(labels) == 1:
        name = labels[0]
    if name not in labels:
        raise FormulaError(f"Name one of the absorbed factors, {listing(labels)}, not {name!r}.")
    factor = labels.index(name)

    residual = spread(model.factor.residual_weights, model.factor.coding.columns, absorbed.raw.width)
    effects = [each[:, 0] for each in absorbed.effects(residual[None])]
    missing_is_last = model.sample.design.formula.level_rules.missing_is_level
    order, levels = absorbed.groupings[factor].in_order(missing_is_last)
    orders = {}
    for later in range(1, len(labels)):
        if later == factor:
            orders[later] = order
        else:
            orders[later], _ = absorbed.groupings[later].in_order(missing_is_last)
    estimates = absorbed.normalised(effects, orders)[factor]
    columns = {"level": levels, "estimate": estimates[order], "nobs": absorbed.observations(factor)[order]}
    return Table(columns, _arbitrariness(model, absorbed))


def _arbitrariness(model: Model, absorbed: Absorbed) -> list[str]:
    notes = []
    if absorbed.null_effects is not None:
        notes.append(
            "The factors' levels are not all connected, so only some differences between effects are estimable."
        )
    if model.factor.rank < len(model.names):
        notes.append("The effects include those of any aliased term that they span.")
    return notes


def _saved_levels(levels: Identifiers) -> dict[str, Any]:
    return {"origin": levels.origin, "names": levels.keys().names(slice(None))}


def to_document(absorbed: Absorbed | None) -> dict[str, Any] | None:
    if absorbed is None:
        return None
    sums = absorbed.level_sums()
    factors = []
    for grouping, table in zip(sums.groupings, sums.sums, strict=True):
        factors.append(
            {
                "variables": list(map(_saved_levels, grouping.variables)),
                "codes": np.array(grouping.codes_by_variable()) if grouping.pairs else None,
                "sums": unpadded(table, sums.cross.width).ravel(),
            }
        )
    document: dict[str, Any] = {"factors": factors, "combinations": None, "weights": None}
    for levels, weights in sums.combinations:
        document |= {"combinations": levels, "weights": weights.T if len(weights) else None}
    return document


def _read_keys(saved: Fields) -> Keys:
    origin: Origin = saved.choice("origin", get_args(Origin))
    names = saved.items("names")
    if not set(map(type, names)) <= {str, int}:
        raise ValueError("an absorbed level is neither text nor a whole number")
    return text_keys(from_texts(list(map(str, names))), origin)


def _read_codes(saved: Fields, name: str, sizes: list[int]) -> Ints:
    """A row for each size, in which every code below that size occurs."""
    codes = saved.numbers(name, len(sizes), None, least=0)
    for row, size in zip(codes, sizes, strict=True):
        if not np.array_equal(np.unique(row), np.arange(size)):
            raise ValueError(f"its field {name!r} does not match the absorbed levels")
    return codes.astype(np.int64)


def _read_grouping(saved: Fields, n_variables: int) -> Grouping:
    keys = [_read_keys(Fields(each)) for each in saved.items("variables")]
    if len(keys) != n_variables:
        raise ValueError("its absorbed levels do not match its formula")
    if n_variables > 1:
        codes = _read_codes(saved, "codes", [each.n_rows for each in keys])
        keys = [each._replace(entries=entries) for each, entries in zip(keys, codes, strict=True)]
    grouping = Grouping(n_variables)
    grouping.add(keys)
    if not 0 < len(grouping) == keys[0].n_rows:
        raise ValueError("its absorbed levels are absent or repeated")
    return grouping


def from_document(saved: Fields, design: Design, cross: CrossProduct) -> LevelSums:
    groupings = []
    tables = []
    for variables, each in zip(design.formula.absorbed, map(Fields, saved.items("factors")), strict=True):
        groupings.append(_read_grouping(each, len(variables)))
        shape = len(groupings[-1]), 2, 1 + cross.width
        sums = each.numbers("sums", int(np.prod(shape))).reshape(shape)
        observations, weights = sums[:, 0, :2].T
        if not ((weights > 0).all() and observations.round().sum() == cross.n_observations):
            raise ValueError("the weights or counts of its absorbed levels are wrong")
        tables.append(table_of(sums))
    if len(groupings) == 1:
        return LevelSums(cross, groupings, tables, [])

    levels = _read_codes(saved, "combinations", list(map(len, groupings))).astype(np.int32)
    link_weights = EACH_ONE
    if not saved.is_null("weights"):
        link_weights = np.ascontiguousarray(saved.numbers("weights", 2, levels.shape[1]).T)
        if not (link_weights[:, 0] > 0).all():
            raise ValueError("a combination of its absorbed levels has no weight")
    return LevelSums(cross, groupings, tables, [Combinations(levels, link_weights)])
