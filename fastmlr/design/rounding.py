"""How far each of a design's inputs may be from the value that was meant. This decides what is aliased."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.functions import columns_of, width
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Product, alone
from fastmlr_kernels.jit import Floats

EXACT = sys.float_info.epsilon / 4  # a whole number is rounded only when it is multiplied
FLOAT64 = 16 * sys.float_info.epsilon  # this covers a file of 15 significant digits
FLOAT32 = 2.0**-23
DECLARED = {"float32": FLOAT32, "float16": 2.0**-10}

_STEPS_TO_SHOW = 1e3  # a column that spans fewer float32 steps than this cannot show that it was rounded to them
_NEARLY_DEPENDENT = 1e-5  # what is left of a power, beside the lower ones, that coarse rounding might mistake for 0


class Shown(NamedTuple):
    """What the values of each input show. Any axes before the last are for groups."""

    least: Floats  # NaN where it is not known
    most: Floats
    is_whole: NDArray[np.bool_]
    is_float32: NDArray[np.bool_]


def has_coarse_kinds(design: Design) -> bool:
    return any(design.kinds[name] in DECLARED for name in design.columns)


class _Cases(NamedTuple):
    """The inputs whose rounding does not follow from their own values alone, by their places."""

    integers: list[int]
    declared: dict[int, float]
    degrees: dict[int, int]
    computed: dict[int, Product]
    responses: list[int]


@functools.lru_cache(maxsize=8)
def _cases_of(design: Design) -> _Cases:
    kinds = {place: design.kinds[name] for name, place in design.input_of_column.items()}
    computed = {}
    for product, place in design.input_of_product.items():
        if place > 0 and place != design.input_of_column.get(str(design.inputs[place].column)):
            computed[place] = product
    return _Cases(
        integers=[place for place, kind in kinds.items() if kind == "integer"],
        declared={place: DECLARED[kind] for place, kind in kinds.items() if kind in DECLARED},
        degrees={design.input_of_column[name]: degree for name, degree in _degrees(design).items()},
        computed=computed,
        responses=[design.input_of_product[alone(node)] for node in dict.fromkeys((design.target, *design.responses))],
    )


def input_rounding(design: Design, shown: Shown) -> Floats:
    """The relative error of each input. That of input 0, which stands for the constant, is 0."""
    cases = _cases_of(design)
    with np.errstate(all="ignore"):  # a group may have no rows, or a column only zeros
        size = np.maximum(shown.most, -shown.least)
        relative_range = (shown.most - shown.least) / size
        rounding = np.where(shown.is_whole, EXACT, FLOAT64)
        rounding[shown.is_float32 & (relative_range > _STEPS_TO_SHOW * FLOAT32)] = FLOAT32

        for place in cases.integers:
            rounding[..., place] = EXACT
        for place, declared in cases.declared.items():
            is_exact = shown.is_whole[..., place] & (size[..., place] * declared <= 2)
            rounding[..., place] = np.where(is_exact, EXACT, declared)

        # A column's powers share its rounding, which then cancels. Where they are nearly dependent as it is, as for a
        # cubic in a date, the column must count as precise, or they would be aliased.
        for place, degree in cases.degrees.items():
            is_well_apart = (relative_range[..., place] / 4) ** degree > _NEARLY_DEPENDENT
            own = rounding[..., place]
            rounding[..., place] = np.where(is_well_apart, own, np.minimum(own, FLOAT64))

        of_columns = rounding.copy()
        for place, product in cases.computed.items():
            factors = (_of_variable(design, variable, of_columns, relative_range) for variable, _ in product)
            rounding[..., place] = np.maximum.reduce(list(factors))

    # Whole responses are often made of predictors that are not. What is visible still caps this.
    for place in cases.responses:
        rounding[..., place] = np.maximum(rounding[..., place], FLOAT64)
    rounding[..., 0] = 0
    return rounding


def _degrees(design: Design) -> dict[str, int]:
    """For each column that is transformed, how many numeric columns of the predictors are functions of it."""
    numeric = [variable for variable in design.formula.predictors if not design.is_categorical(variable)]
    transformed = columns_of(*(variable for variable in numeric if variable.op != "column"))
    degrees = Counter[str]()
    for variable in numeric:
        for name in columns_of(variable):
            degrees[name] += width(variable)
    return {name: degrees[name] for name in transformed if name in design.input_of_column}


def _of_variable(design: Design, variable: Node, of_columns: Floats, relative_range: Floats) -> Any:
    if variable.op == "column":
        return of_columns[..., design.input_of_column[variable.value]]
    rounding = np.full(of_columns.shape[:-1], FLOAT64)
    if design.is_true_or_false(variable):
        return rounding
    for name in columns_of(variable):
        if name in design.input_of_column:
            place = design.input_of_column[name]
            own = of_columns[..., place]
            if variable.calls("center", "scale"):  # the error stays, while the size goes
                own = np.where(own > FLOAT64, own * np.fmax(1, 1 / relative_range[..., place]), own)
            rounding = np.maximum(rounding, own)
    return rounding
