"""Categories compared with the constants of a formula."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal

from fastmlr.data.levels import Encoded, Label, as_moment, label_text, spelled_value
from fastmlr.design import quantities
from fastmlr.design.quantities import Clock, Quantity
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError, FormulaError
from fastmlr_kernels.jit import Floats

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


def is_among(encoded: Encoded, constants: Sequence[Node]) -> Floats:
    """Whether each row's level is one of those that the formula names. Text is matched to the letter."""
    labels = [constant_label(constant) for constant in constants]
    names = set(map(label_text, labels))
    values = {spelled_value(label) if isinstance(label, str) else label for label in labels}
    names_of_values = set(map(label_text, values))
    names |= _names_of_times(encoded, labels)
    answers = []
    for level in encoded.levels:
        if isinstance(level, str):
            answers.append(level in names)
        else:
            answers.append(level in values or label_text(level) in names_of_values)
    return encoded.looked_up(answers)


def levels_as_quantity(encoded: Encoded) -> Quantity | None:
    """Categories that are all numbers, or all dates, can be put in order."""
    encoded = encoded.only_used()
    values = [spelled_value(level) if isinstance(level, str) else level for level in encoded.levels]
    moments = [as_moment(value) for value in values if isinstance(value, datetime.date)]
    if moments and len(moments) == len(values):
        seconds = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in moments]
        return Quantity(encoded.looked_up(seconds), Clock(1, is_moment=True))
    numbers = [float(value) for value in values if isinstance(value, int | float | Decimal)]
    if len(numbers) == len(values):
        return Quantity(encoded.looked_up(numbers))
    return None


def number_spelled(text: Node) -> float:
    value = spelled_value(text.value)
    if not isinstance(value, int | float | Decimal):
        raise FormulaError(f"The text {text.text} is not a number, as the categories that it is compared with are.")
    return float(value)
