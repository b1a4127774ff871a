"""From the scale on which a response was fitted back to its own units."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.sources import Source
from fastmlr.design.functions import columns_of, options, walk
from fastmlr.design.nodes import Node
from fastmlr.design.rules import RowRules
from fastmlr.errors import FastmlrError, RowsUnavailableError, require_choice
from fastmlr.model.model import Model
from fastmlr.model.new_data import NewWeights
from fastmlr.model.smearing import Bands, Smearing, smearing_of
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

_LOG_RATES = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


class Transform(NamedTuple):
    """The response is f(slope * original + offset), where f is a logarithm, the square root, or nothing."""

    original: Node
    function: str | None = None
    slope: float = 1.0
    offset: float = 0.0
    rate: float = 1.0  # for a logarithm, the natural log of its base

    @property
    def is_log(self) -> bool:
        return self.function in _LOG_RATES

    def excesses(self, responses: Callable[[], Floats], residuals: Floats) -> Floats:
        """As `smearing` defines them, from values on the model's scale. Only a root needs the responses."""
        if self.is_log:
            return np.exp(self.rate * residuals)
        return residuals * (2 * responses() - residuals)


def _constant(node: Node) -> float | None:
    if node.op == "number":
        return float(node.value)
    if node.op == "negate" and node.args[0].op == "number":
        return -float(node.args[0].value)
    return None


def _without_constants(transform: Transform) -> Transform:
    """With whatever constants the original adds or multiplies by moved into the offset and slope."""
    node = transform.original
    slope = transform.slope
    offset = transform.offset
    if node.calls("I"):
        return _without_constants(transform._replace(original=node.args[0]))
    if node.op not in ("+", "-", "*", "/"):
        return transform
    inner, other = node.args
    if node.op in ("+", "*") and _constant(inner) is not None:
        inner, other = other, inner
    constant = _constant(other)
    if constant is None or (node.op in ("*", "/") and constant <= 0):
        return transform
    if node.op == "+":
        offset += slope * constant
    elif node.op == "-":
        offset -= slope * constant
    elif node.op == "*":
        slope *= constant
    else:
        slope /= constant
    return _without_constants(transform._replace(original=inner, slope=slope, offset=offset))


def _is_in_own_units(node: Node) -> bool:
    """A column is, and so is plain arithmetic between columns, such as cost / exposure."""
    if node.op == "column" or node.is_condition:
        return True
    is_plain = all(part.op in ("column", "number", "negate", "+", "-", "*", "/") for part in walk(node))
    return is_plain and len(columns_of(node)) > 1


@functools.lru_cache(maxsize=64)
def transform_of(response: Node) -> Transform | None:
    """None where it cannot be undone."""
    while response.calls("I"):
        response = response.args[0]
    if response.calls("sqrt", *_LOG_RATES):
        offset = 1.0 if response.calls("log1p") else 0.0
        base = options(response).get("base")
        if base is not None and base < 1:  # undoing it would reverse the order
            return None
        rate = _LOG_RATES.get(response.value, 1.0) if base is None else math.log(base)
        transform = _without_constants(Transform(response.args[0], response.value, 1.0, offset, rate))
    else:
        transform = _without_constants(Transform(response))
    return transform if _is_in_own_units(transform.original) else None


class Scale(NamedTuple):
    """Where results are wanted. Each method takes values on the model's scale, and is increasing in them.

    Attributes:
        transform: What is to be undone, which for the model's own scale is nothing.
        smearing: What makes a median a mean.
        residual_mean: For the mean of a square root's response. It is 0 beside an intercept.
    """

    transform: Transform
    smearing: Smearing | None = None
    residual_mean: Any = 0.0

    @property
    def depends_on_weight(self) -> bool:
        return self.smearing is not None and bool(np.any(self.smearing.slope))

    def at(self, weights: Floats | None) -> Scale:
        """That of rows with these weights. Without any, each has the average."""
        if weights is None or self.smearing is None or not self.depends_on_weight:
            return self
        return self._replace(smearing=self.smearing.at(weights, self.transform.is_log))

    def _antilogs(self, fitted: Any) -> Any:
        with np.errstate(over="ignore"):
            antilogs = np.exp(fitted if self.transform.rate == 1 else self.transform.rate * fitted)
            if self.smearing is not None:
                antilogs *= self.smearing.average
        return antilogs

    @property
    def changes_nothing(self) -> bool:
        return self.transform == Transform(self.transform.original)

    @property
    def median(self) -> Scale:
        """This is also the scale for a single response, or a quantile of one."""
        return Scale(self.transform)

    def values(self, fitted: Any) -> Any:
        transform = self.transform
        if self.changes_nothing:
            return fitted
        if transform.is_log:
            undone = self._antilogs(fitted)
        elif transform.function == "sqrt":
            root = np.maximum(fitted, 0.0)  # no response has a negative root
            undone = root**2
            if self.smearing is not None:
                undone += 2 * root * self.residual_mean + self.smearing.average
        else:
            undone = fitted
        if transform.slope == 1 and transform.offset == 0:
            return undone
        return (undone - transform.offset) / transform.slope

    def errors(self, fitted: Any, se: Any) -> Any:
        """By the delta method, with the smearing taken as known."""
        transform = self.transform
        if transform.is_log:
            derivative = transform.rate * self._antilogs(fitted)
        elif transform.function == "sqrt":
            derivative = 2 * np.abs(fitted + self.residual_mean)
        else:
            derivative = 1.0
        return se * derivative / transform.slope


_SMEARINGS: weakref.WeakKeyDictionary[Model, Smearing] = weakref.WeakKeyDictionary()


def needs_residuals(transform: Transform, rules: RowRules) -> bool:
    """Whether its smearing does. Without weights, that of a square root follows from the RSS."""
    return transform.is_log or (transform.function == "sqrt" and rules.weights is not None)


def weights_for_smearing(rules: RowRules, given: Any, source: Source) -> NewWeights | None:
    """Those of new rows: as given, or else the fit's own if the rows have their columns."""
    if given is None and (rules.weights is None or not set(columns_of(rules.weights)) <= set(source.names)):
        return None
    return NewWeights(rules, given, source)


def _bands(transform: Transform, is_weighted: bool, used: UsedRows) -> Bands:
    residuals = used.weighted_residuals / used.root_weights
    excesses = transform.excesses(lambda: used.fitted + residuals, residuals)
    return Bands.of_rows(None, excesses, used.root_weights**2 if is_weighted else None, used.copies)


def _read_smearing(model: Model, transform: Transform) -> Smearing:
    if not model.sample.rows.can_be_read_again:
        raise RowsUnavailableError(
            'scale="mean" needs the residuals of this very model, but its rows were a stream, or were gone when '
            'it was saved or changed. Fit it again from a table or file, or use scale="median".'
        )
    rows = model.own_rows(Wanted(fitted=not transform.is_log), ordered=False)
    is_weighted = model.sample.design.rules.weights is not None
    parts = rows.reduce(functools.partial(_bands, transform, is_weighted), Bands.joined)
    bands = Bands.joined(*(part.result for part in parts))
    found = smearing_of(bands, np.array([_mean_square(model)]), transform.is_log)
    return Smearing._make(field.item() for field in found)


def _mean_square(model: Model) -> float:
    return model.factor.rss / model.sample.cross.total_weight


def _smearing(model: Model, transform: Transform) -> Smearing:
    """The rows are read only the first time."""
    if not needs_residuals(transform, model.sample.design.rules):
        return Smearing(_mean_square(model))
    if model.smearing is not None:
        return model.smearing
    if model not in _SMEARINGS:
        _SMEARINGS[model] = _read_smearing(model, transform)
    return _SMEARINGS[model]


def with_smearing(model: Model, may_read: bool) -> Model:
    """The model as it is to be saved: with its smearing, if that needs the rows and is known or can be read."""
    transform = transform_of(model.formula.response)
    if transform is None or not needs_residuals(transform, model.sample.design.rules):
        return model
    if may_read or model in _SMEARINGS:
        with contextlib.suppress(RowsUnavailableError):  # all else about the model can still be saved
            smearing = _smearing(model, transform)
            if all(map(math.isfinite, smearing)):
                return replace(model, smearing=smearing)
    return model


def _mean_residual(model: Model) -> float:
    if model.formula.has_constant:
        return 0.0
    factor = model.factor
    return float(factor.residual_weights @ factor.cross.means()[factor.coding.columns])


def require_transform(response: Node, name: str) -> Transform:
    """What the user's scale= is to undo."""
    require_choice("scale", name, ("median", "mean", None))
    transform = transform_of(response)
    if transform is None:
        raise FastmlrError(
            f"scale= cannot undo {response.text}. It undoes log, log1p, log2, log10 and sqrt, and any constant "
            "that is added or multiplied within them."
        )
    return transform


def scale_of(model: Model, name: str | None) -> Scale:
    """`name` is the user's scale=."""
    response = model.formula.response
    if name is None:
        return Scale(Transform(response))
    transform = require_transform(response, name)
    if name == "median" or transform.function is None:
        return Scale(transform)
    return Scale(transform, _smearing(model, transform), _mean_residual(model))
