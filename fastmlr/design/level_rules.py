"""What a model does with its categoricals' levels: which is the base, and where rare and missing ones go."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.labels import MISSING, Label, as_label
from fastmlr.data.levels import Encoded
from fastmlr.data.matching import matched
from fastmlr.design.nodes import Node
from fastmlr.errors import FastmlrError, require_choice, require_count

OTHER = "Other"
_LAST_PLACE = 1 << 40  # in a declared order


class LevelRules(NamedTuple):
    """The options that the user gave."""

    bases: tuple[tuple[str, Label], ...] = ()  # by the name of a column, or the label of a variable
    base_is_largest: bool = False
    min_count: int | None = None
    missing_is_level: bool = False

    @property
    def learns(self) -> bool:
        """Whether the model depends on how many rows each level has."""
        return self.base_is_largest or self.min_count is not None


NO_LEVEL_RULES = LevelRules()


def _bases(base: Any) -> tuple[tuple[str, Label], ...]:
    if base is None or (isinstance(base, str) and base == "largest"):
        return ()
    if not isinstance(base, Mapping):
        raise FastmlrError(f"base must be 'largest', or a dict such as {{'region': 'Coast'}}, not {base!r}.")
    bases = []
    for name, given in base.items():
        level = as_label(given) if np.ndim(given) == 0 else None
        if not isinstance(level, Label):
            raise FastmlrError(f"The base of {name!r} must be one of its levels, not {given!r}.")
        bases.append((str(name), level))
    return tuple(bases)


def level_rules_from(base: Any = None, min_count: int | None = None, missing: str = "drop") -> LevelRules:
    if base is None and min_count is None and missing == "drop":
        return NO_LEVEL_RULES
    require_choice("missing", missing, ("drop", "raise", "level"))
    if min_count is not None:
        require_count("min_count", min_count)
        min_count = int(min_count)
    rules = LevelRules(_bases(base), isinstance(base, str), min_count, missing == "level")
    return NO_LEVEL_RULES if rules == NO_LEVEL_RULES else rules


class LevelHandling(NamedTuple):
    """What was settled for one categorical when it was first fitted. It stays, as knots do."""

    missing_is_level: bool = False
    rare: tuple[Label, ...] = ()  # the levels that have joined OTHER
    common: tuple[Label, ...] = ()  # those that have not, so that no other level is taken for a rare one
    largest: Label | None = None  # the base, if it was chosen by size
    unseen_is_other: bool = False

    def applied(self, encoded: Encoded) -> Encoded:
        if self.missing_is_level:
            encoded = encoded.with_missing_as(MISSING, _LAST_PLACE)
        if not self.rare and not self.unseen_is_other:
            return encoded
        common = frozenset(self.common)
        rare = frozenset(self.rare)
        labels = []
        for label, level in zip(encoded.levels, matched(encoded.levels, self.common + self.rare), strict=True):
            is_other = level in rare or (self.unseen_is_other and level not in common)
            labels.append(OTHER if is_other else label)
        return encoded.renamed(labels)

    def in_order(self, levels: Iterable[Label]) -> list[Label]:
        """The levels, with those that the model made itself at the end, where they are not the base."""
        made = []
        if self.rare:
            made.append(OTHER)
        if self.missing_is_level:
            made.append(MISSING)
        levels = list(levels)
        return [level for level in levels if level not in made] + [level for level in made if level in levels]


_AS_THEY_ARE = LevelHandling()


def handling_in(state: Mapping[Node, Any], variable: Node) -> LevelHandling:
    return state.get(variable, _AS_THEY_ARE)
