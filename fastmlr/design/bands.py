"""cut(): a number's bands, as categories."""

from __future__ import annotations

import functools
import itertools
import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import Label, label_text
from fastmlr.data.levels import Encoded
from fastmlr.design import quantities
from fastmlr.design.functions import options
from fastmlr.design.nodes import Node
from fastmlr.design.quantities import Quantity


class Bands(NamedTuple):
    """A value outside the breaks has a level too, so that it is refused only if its row is used."""

    below: str
    within: tuple[str, ...]
    above: str

    @property
    def outside(self) -> tuple[str, str]:
        return self.below, self.above


def _break_text(value: float) -> str:
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return label_text(value)


@functools.lru_cache(maxsize=256)
def bands_of(call: Node) -> Bands:
    chosen = options(call)
    texts = list(map(_break_text, chosen["breaks"]))
    opening, closing = "(]" if chosen["right"] else "[)"
    names = [f"{opening}{low},{high}{closing}" for low, high in itertools.pairwise(texts)]
    if chosen["include.lowest"] and chosen["right"]:
        names[0] = "[" + names[0][1:]
    elif chosen["include.lowest"]:
        names[-1] = names[-1][:-1] + "]"
    below = f"below {texts[0]}" if names[0].startswith("[") else f"at or below {texts[0]}"
    above = f"above {texts[-1]}" if names[-1].endswith("]") else f"at or above {texts[-1]}"
    if chosen["labels"] is not None:
        names = list(map(label_text, chosen["labels"]))
    return Bands(f"{below}, outside the breaks", tuple(names), f"{above}, outside the breaks")


def banded(x: Quantity, call: Node) -> Encoded:
    """Each value's band. It is compared with the breaks in its own precision."""
    chosen = options(call)
    breaks = chosen["breaks"]
    n_passed = np.where(np.isnan(x.values), np.nan, 0.0)
    for place, limit in enumerate(breaks):
        passes_at_limit = not chosen["right"]
        is_included_end = chosen["include.lowest"] and place == (0 if chosen["right"] else len(breaks) - 1)
        if is_included_end:
            passes_at_limit = not passes_at_limit
        left, right = quantities.comparable(x, Quantity(np.float64(limit), exact=Decimal(repr(limit))), call)
        n_passed += left >= right if passes_at_limit else left > right
    bands = bands_of(call)
    names: list[Label] = [bands.below, *bands.within, bands.above]
    return Encoded(n_passed, {name: place for place, name in enumerate(names)}).only_used()


def bands_in(variable: Node) -> Bands | None:
    """Those of a categorical variable, if it is a cut."""
    if variable.calls("factor") and variable.args[0].calls("cut"):
        return bands_of(variable.args[0])
    return None
