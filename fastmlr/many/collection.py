"""Many models as the library's own layers see them. Users see them through `Fits`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmlr.design.spec import Levels
from fastmlr.many.keys import ByColumns, Keys, KnownValues, in_order, key_parts
from fastmlr.many.models import GroupModels
from fastmlr.many.responses import Responses
from fastmlr.model.model import Model
from fastmlr.model.problem import unused_name
from fastmlr.solve.group_keys import KeyNumbers, keys_at
from fastmlr.solve.own_group_rows import GroupedSource, OwnGroupRows
from fastmlr.solve.rows import Rows
from fastmlr_kernels.jit import Ints


@dataclass(frozen=True, eq=False)
class Collection:
    """A model for each group and response. They are numbered in the order of their keys: by group, then by response.

    Attributes:
        is_bound: Whether the responses came in `cbind`.
        by: The columns whose values name the groups.
        group_keys: Those of the groups, as they first appeared.
        declared: For each of those columns, its values' places in a declared order, if it has one.
        sources: The rows, unless they were left behind in saving.
        n_rows: Of all of those.
        models: For each response.
    """

    responses: Responses
    is_bound: bool
    by: tuple[str, ...]
    group_keys: Sequence[Hashable]
    declared: Levels
    sources: tuple[GroupedSource, ...]
    n_rows: int
    models: tuple[GroupModels, ...]

    def with_models(self, models: Iterable[GroupModels]) -> Collection:
        return replace(self, models=tuple(models))

    @cached_property
    def group_numbers(self) -> KeyNumbers:
        return KeyNumbers(self.group_keys)

    @cached_property
    def known_values(self) -> KnownValues:
        return KnownValues(key_parts(self.group_keys, len(self.by)))

    @cached_property
    def order(self) -> Ints:
        """The groups, in the order of their keys."""
        return np.array(in_order(self.group_keys, self.declared))

    @cached_property
    def keys(self) -> Keys:
        ordered = keys_at(self.group_keys, self.order)
        columns: dict[str, Sequence[Any]] = dict(zip(self.by, key_parts(ordered, len(self.by)), strict=True))
        if self.is_bound or not self.by:
            labels = [node.label for node in self.responses.nodes]
            columns = {name: [value for value in column for _ in labels] for name, column in columns.items()}
            columns[unused_name("response", self.by)] = labels * len(ordered)
        return Keys(columns, dict(zip(self.by, self.declared, strict=False)))

    @cached_property
    def failures(self) -> dict[int, str]:
        """The models that could not be fitted, by their numbers, each with the reason."""
        first_numbers = self.order.argsort() * len(self.models)
        found: dict[int, str] = {}
        for response, models in enumerate(self.models):
            numbers = first_numbers[list(models.failures)] + response
            found.update(zip(numbers.tolist(), models.failures.values(), strict=True))
        return found

    @property
    def all_rows(self) -> Rows:
        return Rows(tuple(source for each in self.sources for source in each.rows.sources))

    def in_key_order(self, by_response: Iterable[Any]) -> Any:
        """From an array over the groups for each response, one over the models."""
        return np.array(list(by_response)).T.take(self.order, axis=0).ravel()

    def model(self, number: int) -> Model:
        place, response = divmod(number, len(self.models))
        group = self.order.item(place)
        own = []
        for source in self.sources:
            (whole,) = source.rows.sources
            by = source.grouping
            own.append(by.source_of(self.group_keys[group], whole) if isinstance(by, ByColumns) else whole)
        return self.models[response].model(group, Rows(tuple(own)))

    def own_rows(
        self, models: GroupModels, *, ordered: bool, also: tuple[str, ...] = (), n_kept: int = 0
    ) -> OwnGroupRows:
        """A pass over the rows that were fitted."""
        threads = self.responses.settings.threads
        return OwnGroupRows(
            models.scorer,
            self.sources,
            self.group_numbers,
            self.n_rows,
            threads,
            ordered=ordered,
            also=also,
            n_kept=n_kept,
        )
