"""Small pieces of the sentences that summaries, notes and reports are made of."""

from __future__ import annotations

from collections.abc import Sequence

MOST_NAMED = 6


def counted(number: int, noun: str) -> str:
    """Such as "1 row" and "2,000 rows"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def first_few(items: Sequence[object], total: int | None = None, most: int = MOST_NAMED) -> str:
    """Such as "a, b, c and 12 more". `total` is how many there are, if `items` has only some."""
    named = items[:most]
    text = ", ".join(map(str, named))
    n_more = (len(items) if total is None else total) - len(named)
    if n_more:
        text += f" and {n_more:,} more"
    return text
