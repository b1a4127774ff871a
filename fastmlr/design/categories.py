"""Categories inside expressions: compared with a formula's constants, and chosen between."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fastmlr.data.labels import Label, as_moment, label_text, spelled_value
from fastmlr.data.levels import Encoded
from fastmlr.design import quantities
from fastmlr.design.nodes import Node
from fastmlr.design.quantities import Clock, Quantity
from fastmlr.errors import DataError, FormulaError
from fastmlr_kernels.jit import Floats

_LEADING_ZEROS = re.compile(r"^0+(?=[0-9]+(\.[0-9]+)?$)")
_DATE_OR_DURATION = re.compile(r"\d{4}-\d\d-\d\d|\d+:\d\d:\d\d")


def constant_label(constant: Node) -> Label:
    if constant.op == "text" or isinstance(constant.value, bool):
        return constant.value
    return quantities.written_number(constant)


def _names_of_times(encoded: Encoded, labels: list[Label]) -> set[str]:
    """The levels that are a quoted date or duration in another form, as when a file has 13/03/2024."""
    quoted = [label for label in labels if isinstance(label, str) and _DATE_OR_DURATION.match(label)]
    texts = [level for level in encoded.levels if isinstance(level, str)]
    if not quoted or not texts:
        return set()

    from fastmlr.data.text import dates

    order = dates.day_order(texts)
    if order.day_first is None and order.ambiguous is not None:
        raise DataError(
            f"{order.ambiguous!r} could have the day or the month first, so it cannot be compared with "
            f"{quoted[0]!r}. Read its file with date_format=."
        )
    wanted = {dates.parse_moment(label, day_first=True) for label in quoted} - {None}
    return {text for text in texts if dates.parse_moment(text, order.day_first is not False) in wanted}


def _value_of(level: Label) -> Label:
    """What a level's text spells. Here 01 is 1, for the formula has set it beside a number."""
    if not isinstance(level, str):
        return level
    return spelled_value(_LEADING_ZEROS.sub("", level))


def _name_of_value(level: Label) -> str:
    value = _value_of(level)
    return label_text(int(value) if isinstance(value, bool) else value)


def is_among(encoded: Encoded, constants: Sequence[Node]) -> Floats:
    """Whether each row's level is one of those that the formula names. Text matches text only to the letter."""
    labels = [constant_label(constant) for constant in constants]
    texts = {label for label in labels if isinstance(label, str)}
    numbers = set(labels) - texts
    texts |= _names_of_times(encoded, labels)
    number_names = set(map(_name_of_value, numbers))
    value_names = set(map(_name_of_value, labels))
    answers = []
    for level in encoded.levels:
        if not isinstance(level, str):
            answers.append(_name_of_value(level) in value_names)
        elif level in texts:
            answers.append(True)
        else:
            answers.append(bool(numbers) and _name_of_value(level) in number_names)
    return encoded.looked_up(answers)


def levels_as_quantity(encoded: Encoded) -> Quantity | None:
    """Categories that are all numbers, or all dates, can be put in order."""
    encoded = encoded.only_used()
    values = list(map(_value_of, encoded.levels))
    moments = [as_moment(value) for value in values if isinstance(value, datetime.date)]
    if moments and len(moments) == len(values):
        seconds = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in moments]
        return Quantity(encoded.looked_up(seconds), Clock(1, is_moment=True))
    numbers = [float(value) for value in values if isinstance(value, int | float | Decimal)]
    if len(numbers) == len(values):
        return Quantity(encoded.looked_up(numbers))
    return None


def number_spelled(text: Node) -> float:
    value = _value_of(text.value)
    if not isinstance(value, int | float | Decimal):
        raise FormulaError(f"The text {text.text} is not a number, as the categories that it is compared with are.")
    return float(value)


def chosen_levels(test: Floats, yes: Encoded, no: Encoded) -> Encoded:
    """ifelse, between categories."""
    levels = {label: code for code, label in enumerate(yes.levels | no.levels)}
    if_true = yes.looked_up([levels[label] for label in yes.levels])
    if_false = no.looked_up([levels[label] for label in no.levels])
    return Encoded(np.where(np.isnan(test), np.nan, np.where(test != 0, if_true, if_false)), levels)
