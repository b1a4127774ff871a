"""When labels from two kinds of source are the same level."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal

import numpy as np

from fastmlr.data.labels import Label, as_moment, label_text, spelled_value
from fastmlr.errors import DataError

_FINER_THAN_MICROSECONDS = re.compile(r"\.\d{6}0*[1-9]")
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)


def as_a_file_gives_it(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _values_meant(label: Label) -> set[Hashable]:
    """The values that a label which is not text may have become on its way through another kind of source."""
    if isinstance(label, datetime.date):
        return {as_moment(label)}
    if isinstance(label, datetime.time):
        return {datetime.datetime.combine(_EPOCH, label, tzinfo=None) - _EPOCH}
    if isinstance(label, datetime.timedelta):
        return {label, Decimal(repr(label.total_seconds()))}
    if not isinstance(label, float) or label.is_integer():
        return {label}
    spellings = {repr(label), f"{label:.15g}", f"{label:.16g}", f"{label:.17g}"}  # R and Excel keep 15 digits
    if abs(label) < 2**24 and float(np.float32(label)) == label:
        spellings.add(str(np.float32(label)))
    return set(map(Decimal, spellings))


def _values_spelled(texts: Sequence[str], among_dates: bool) -> list[set[Hashable]]:
    """The values that each text may spell, in any of the ways that files are read."""
    from fastmlr.data.text import dates, numbers

    day_first = True
    if among_dates:
        order = dates.day_order(texts)
        if order.day_first is None and order.ambiguous is not None:
            raise DataError(
                f"The level {order.ambiguous!r} could have the day or the month first, so it cannot be matched "
                "with a date. Read its file with date_format=."
            )
        day_first = order.day_first is not False
    found = []
    for text in texts:
        value = spelled_value(text.strip())
        if not isinstance(value, str):
            found.append(_values_meant(value))
            continue
        values: set[Hashable] = set(numbers.exact_readings(text))
        moment = dates.parse_moment(text, day_first)
        if moment is not None and not _FINER_THAN_MICROSECONDS.search(text):
            elapsed = moment.microseconds * _MICROSECOND
            values.add(_EPOCH + elapsed if moment.has_date else elapsed)
        found.append(values)
    return found


def _guises(labels: Sequence[Label], others: Sequence[Label], side: int) -> list[set[Hashable]]:
    """For each label, the forms that it would share with one of the others that is the same level.

    Text is marked with its `side`, 0 or 1, so that it meets the other side's values but not what its text spells.
    """
    texts = [label for label in labels if isinstance(label, str)]
    spelled = {}
    if texts and not all(isinstance(other, str) for other in others):
        among_dates = any(isinstance(other, datetime.date) for other in others)
        spelled = dict(zip(texts, _values_spelled(texts, among_dates), strict=True))
    guises: list[set[Hashable]] = []
    for label in labels:
        if isinstance(label, str):
            guises.append({as_a_file_gives_it(label), *((side, value) for value in spelled.get(label, ()))})
        else:
            values = _values_meant(label)
            guises.append(values | {(1 - side, value) for value in values})
    return guises


def matched(labels: Iterable[Label], known: Iterable[Label]) -> list[Label]:
    """Each label as the known level that it is, or else as itself. Two distinct labels never become one.

    This is for levels from different sources, where 2 may come as "2.0" and a date as its text.
    Parts of one source need only equality.
    """
    labels = list(labels)
    free = {level: level for level in known}
    found = {label: free.pop(label) for label in labels if label in free}
    strangers = [label for label in labels if label not in found]
    if strangers and free:
        found |= _matched_by_name(strangers, free)
        strangers = [label for label in strangers if label not in found]
    if strangers and free:
        found |= _matched_by_value(strangers, list(free))
    return [found.get(label, label) for label in labels]


def _matched_by_name(labels: list[Label], free: dict[Label, Label]) -> dict[Label, Label]:
    """The labels that have a free level's name. Those levels are then no longer free."""
    by_name = {label_text(level): level for level in free}
    found = {}
    for label in labels:
        level = by_name.pop(label_text(label), None)
        if level is not None:
            found[label] = free.pop(level)
    return found


def _matched_by_value(labels: list[Label], free: list[Label]) -> dict[Label, Label]:
    """The labels that can be just one of the free levels, which no other label can be."""
    levels_by_guise: dict[Hashable, list[Label]] = {}
    for level, guises in zip(free, _guises(free, labels, side=0), strict=True):
        for guise in guises:
            levels_by_guise.setdefault(guise, []).append(level)
    claims: dict[Label, list[Label]] = {}
    for label, guises in zip(labels, _guises(labels, free, side=1), strict=True):
        candidates = {level for guise in guises for level in levels_by_guise.get(guise, ())}
        if len(candidates) == 1:
            claims.setdefault(candidates.pop(), []).append(label)
    return {claimants[0]: level for level, claimants in claims.items() if len(claimants) == 1}
