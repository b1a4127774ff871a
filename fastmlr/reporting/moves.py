"""The changes in one predictor that are worth describing. Every term that uses it moves with it."""

from __future__ import annotations

from typing import Any, NamedTuple

from fastmlr.answers import grid, steps
from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.data.conversions import SECONDS_PER_DAY
from fastmlr.data.labels import Label
from fastmlr.design.functions import columns_of
from fastmlr.design.level_rules import OTHER
from fastmlr.design.nodes import Node
from fastmlr.model import doubts
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted
from fastmlr.model.scales import transform_of

_WIDE_RATIO = 30  # of a range, beyond which a doubling is a more sensible step than a tenth
_LEAST_SHARE = 0.1  # of the commonest level's rows, below which a base level is a poor reference


class Move(NamedTuple):
    start: Any
    end: Any
    wording: str  # it opens a sentence


def level_counts(model: Model, predictor: Predictor) -> dict[Label, int]:
    """Empty where they are not known."""
    return doubts.level_counts(model, predictor.variable or predictor.node)


def is_a_mixture(model: Model, predictor: Predictor, level: Label) -> bool:
    """Whether it is the one that rare levels have joined, which makes a poor headline."""
    if predictor.variable is None or level != OTHER:
        return False
    return bool(model.sample.design.handling(predictor.variable).rare)


def reference_level(model: Model, predictor: Predictor) -> Label:
    """The base, unless it is rare."""
    counts = level_counts(model, predictor)
    base = predictor.levels[0]
    if len(predictor.levels) == 2 or not counts:
        return base
    if counts[base] >= max(doubts.FEW_ROWS, _LEAST_SHARE * max(counts.values())):
        return base
    return max(counts, key=counts.__getitem__)


def between_values(model: Model, predictor: Predictor, start: Any, end: Any) -> Move:
    first = grid.value_text(model, predictor, start)
    second = grid.value_text(model, predictor, end)
    return Move(start, end, f"Where {predictor.name} is {second} rather than {first}")


def _shape_of(variable: Node, column: Node) -> str:
    while variable.calls("center", "scale", "offset"):
        variable = variable.args[0]
    transform = transform_of(variable)
    if transform is None or transform.original != column:
        return "curve"
    if transform.function is None:
        return "line"
    return "log" if transform.is_log and transform.offset == 0 else "curve"


def _shape(model: Model, predictor: Predictor) -> str:
    """It is "line" if equal steps have equal effects wherever they start, "log" if equal ratios do, or "curve"."""
    formula = model.formula
    users = {variable for variable in formula.predictors if predictor.name in columns_of(variable)}
    shapes = {_shape_of(variable, predictor.node) for variable in users}
    if len(shapes) > 1 or any(len(users & term) > 1 for term in formula.terms):
        return "curve"
    return shapes.pop()


def _step_wording(model: Model, predictor: Predictor, step: float) -> str:
    kind = model.sample.design.kinds[predictor.name]
    if kind not in ("date", "timestamp", "duration"):
        if step == 1:
            return f"For each unit more of {predictor.name}"
        return f"For each {grid.value_text(model, predictor, step)} more of {predictor.name}"
    seconds = step * SECONDS_PER_DAY if kind == "date" else step
    length = f"{seconds:g} seconds"
    if seconds % SECONDS_PER_DAY == 0:
        length = counted(int(seconds // SECONDS_PER_DAY), "day")
    return f"For each {length} {'more of' if kind == 'duration' else 'later in'} {predictor.name}"


def moves_of_number(model: Model, predictor: Predictor) -> list[Move]:
    step = steps.step_of(model, predictor)
    mean, least, most = model.sample.column_summary(predictor.name)
    if least == most:
        return []
    if steps.is_whole(model, predictor) and most - least == 1:
        return [between_values(model, predictor, least, most)]
    shape = _shape(model, predictor)
    if shape == "line":
        return [Move(mean, mean + step, _step_wording(model, predictor, step))]
    if shape == "log" and most > _WIDE_RATIO * least:
        return [Move(mean, 2 * mean, f"For each doubling of {predictor.name}")]
    if shape == "log":
        return [Move(mean, 1.1 * mean, f"For each 10% more of {predictor.name}")]
    values = steps.landmarks(model, predictor)
    return [between_values(model, predictor, start, end) for start, end in zip(values, values[1:], strict=False)]


def partners_of(model: Model, predictor: Predictor) -> list[Predictor]:
    """The predictors that share a term with it, and on which its effect therefore depends."""
    predictors = predictors_of(model)
    found: dict[Predictor, None] = {}
    for variables in (*map(model.formula.variables, model.formula.terms), *([each] for each in model.formula.offsets)):
        own = [each for variable in variables for each in predictors.behind(variable)]
        if predictor in own:
            found.update(dict.fromkeys(own))
    return [each for each in found if each != predictor]
