"""A model's rules for levels, and what they settled, as plain values and back again."""

from __future__ import annotations

from typing import Any

from fastmlr.data.labels import label_from_json, label_to_json
from fastmlr.design.level_rules import NO_LEVEL_RULES, LevelHandling, LevelRules
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.model.fields import Fields


def level_rules_to_json(rules: LevelRules) -> dict[str, Any]:
    return rules._asdict() | {"bases": [[name, label_to_json(level)] for name, level in rules.bases]}


def read_level_rules(saved: Fields) -> LevelRules:
    rules = LevelRules(
        bases=tuple((str(name), label_from_json(level)) for name, level in saved.items("bases")),
        base_is_largest=saved.flag("base_is_largest"),
        min_count=None if saved.is_null("min_count") else saved.whole("min_count", 1),
        missing_is_level=saved.flag("missing_is_level"),
    )
    return NO_LEVEL_RULES if rules == NO_LEVEL_RULES else rules


def handling_to_json(handling: LevelHandling) -> dict[str, Any]:
    return {
        "rare": list(map(label_to_json, handling.rare)),
        "common": list(map(label_to_json, handling.common)),
        "largest": None if handling.largest is None else [label_to_json(handling.largest)],
    }


def read_handlings(saved: Fields, design: Design) -> dict[Node, LevelHandling]:
    handlings = {}
    for variable, item in zip(design.categoricals, saved.items("handlings"), strict=True):
        own = Fields(item)
        handlings[variable] = design.handling(variable)._replace(
            rare=tuple(map(label_from_json, own.items("rare"))),
            common=tuple(map(label_from_json, own.items("common"))),
            largest=None if own.is_null("largest") else label_from_json(own.items("largest")[0]),
        )
    return handlings
