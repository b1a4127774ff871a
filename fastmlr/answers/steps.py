"""Round values of a numeric predictor, at which an effect is worth stating."""

from __future__ import annotations

import math

from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.data.conversions import SECONDS_PER_DAY
from fastmlr.design.spec import alone
from fastmlr.model.model import Model


def round_down(size: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    exponent = math.floor(math.log10(size))
    candidates = [float(f"{digit}e{exponent}") for digit in (0.5, 1, 2, 5)]
    return max(value for value in candidates if value <= size)


def is_whole(model: Model, predictor: Predictor) -> bool:
    sample = model.sample
    return bool(sample.cross.tally.shown.is_whole[sample.design.input_of_column[predictor.name]])


def step_of(model: Model, predictor: Predictor) -> float:
    """About one standard deviation. Where the model holds none, it is judged from the mean and the range."""
    sample = model.sample
    predictors_of(model).usual_values(predictor)  # this refuses one whose range is not known
    mean, least, most = sample.column_summary(predictor.name)
    spread = min(mean - least, most - mean) / 2
    if alone(predictor.node) in sample.design.dense:
        spread = math.sqrt(sample.cross.variances()[sample.design.dense[alone(predictor.node)]])
    if not spread > 0:
        return 1.0
    if sample.design.kinds[predictor.name] in ("timestamp", "duration") and spread >= SECONDS_PER_DAY:
        return round_down(spread / SECONDS_PER_DAY) * SECONDS_PER_DAY
    step = round_down(spread)
    return max(step, 1.0) if is_whole(model, predictor) else step


def middle_of(model: Model, predictor: Predictor) -> float:
    """A round value near the mean, within the range."""
    step = step_of(model, predictor)
    mean, least, most = model.sample.column_summary(predictor.name)
    return min(max(_tidied(round(mean / step) * step), least), most)


def landmarks(model: Model, predictor: Predictor) -> list[float]:
    """The middle value and one a step to each side, as far as the range allows."""
    step = step_of(model, predictor)
    middle = middle_of(model, predictor)
    _, least, most = model.sample.column_summary(predictor.name)
    return sorted({max(_tidied(middle - step), least), middle, min(_tidied(middle + step), most)})


def round_values(model: Model, predictor: Predictor, n_steps: int) -> list[float]:
    """The landmarks, and any others within the range up to so many steps from the middle."""
    step = step_of(model, predictor)
    middle = middle_of(model, predictor)
    _, least, most = model.sample.column_summary(predictor.name)
    values = [_tidied(middle + k * step) for k in range(-n_steps, n_steps + 1)]
    return sorted({*landmarks(model, predictor), *(value for value in values if least <= value <= most)})


def _tidied(value: float) -> float:
    return float(f"{value:.15g}")
