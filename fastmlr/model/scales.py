"""From the scale on which a response was fitted back to its own units."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmlr.design.functions import columns_of, options, walk
from fastmlr.design.nodes import Node
from fastmlr.errors import FastmlrError, RowsUnavailableError, require_choice
from fastmlr.model.model import Model
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows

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
        smearing: For a logarithm, the mean of the residuals' antilogs.
        residual_mean, residual_square: For a square root, the means of the residuals and of their squares.
    """

    transform: Transform
    smearing: float = 1.0
    residual_mean: float = 0.0
    residual_square: float = 0.0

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
            with np.errstate(over="ignore"):
                undone = self.smearing * np.exp(transform.rate * fitted)
        elif transform.function == "sqrt":
            root = np.maximum(fitted, 0.0)  # no response has a negative root
            undone = root**2 + 2 * root * self.residual_mean + self.residual_square
        else:
            undone = fitted
        if transform.slope == 1 and transform.offset == 0:
            return undone
        return (undone - transform.offset) / transform.slope

    def errors(self, fitted: Any, se: Any) -> Any:
        """By the delta method, with the smearing taken as known."""
        transform = self.transform
        if transform.is_log:
            with np.errstate(over="ignore"):
                derivative = self.smearing * transform.rate * np.exp(transform.rate * fitted)
        elif transform.function == "sqrt":
            derivative = 2 * np.abs(fitted + self.residual_mean)
        else:
            derivative = 1.0
        return se * derivative / transform.slope


_SMEARINGS: weakref.WeakKeyDictionary[Model, float] = weakref.WeakKeyDictionary()


def _sum_of_antilogs(rate: float, used: UsedRows) -> float:
    weights = used.root_weights**2
    if used.copies is not None:
        weights *= used.copies
    return float(np.einsum("i,i", weights, np.exp(rate * used.weighted_residuals / used.root_weights)))


def _smearing(model: Model, rate: float) -> float:
    """Duan's factor, weighted as the fit is. The rows are read only the first time."""
    if model.smearing is not None:
        return model.smearing
    if model not in _SMEARINGS:
        if not model.sample.rows.can_be_read_again:
            raise RowsUnavailableError(
                'scale="mean" needs the residuals of this very model, but its rows were a stream, or were gone when '
                'it was saved or changed. Fit it again from a table or file, or use scale="median".'
            )
        rows = model.own_rows(Wanted(), ordered=False)
        parts = rows.reduce(functools.partial(_sum_of_antilogs, rate), operator.add)
        _SMEARINGS[model] = float(sum(part.result for part in parts) / model.sample.cross.total_weight)
    return _SMEARINGS[model]


def with_smearing(model: Model, may_read: bool) -> Model:
    """The model as it is to be saved: with its smearing factor, if it has one that is known or can be read."""
    transform = transform_of(model.formula.response)
    if transform is None or not transform.is_log or not (may_read or model in _SMEARINGS):
        return model
    with contextlib.suppress(RowsUnavailableError):  # all else about the model can still be saved
        smearing = _smearing(model, transform.rate)
        if math.isfinite(smearing):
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
    if transform.is_log:
        return Scale(transform, smearing=_smearing(model, transform.rate))
    mean_square = model.factor.rss / model.sample.cross.total_weight
    return Scale(transform, residual_mean=_mean_residual(model), residual_square=mean_square)
