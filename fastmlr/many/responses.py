"""One pass for many responses, which share the products of their predictors where they share their rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fastmlr.data.columns import READ_IN_PLACE, Kind
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of
from fastmlr.design.group_state import NO_STATE, GroupState
from fastmlr.design.nodes import Node
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design, alone
from fastmlr.design.state import stateful_parts
from fastmlr.errors import DataError
from fastmlr.solve import group_products
from fastmlr.solve.group_products import GroupProducts
from fastmlr.solve.group_reader import Stack
from fastmlr.solve.own_group_rows import GroupedSource
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.sample import Settings

_BUNDLE = 27  # responses accumulated together: their products with each other are wasted
Bundle = tuple[Node, ...]


@functools.lru_cache(maxsize=64)  # making it takes a quarter of the time of a small call
def _plan_of(
    formula: Formula, bundle: Bundle, rules: RowRules, kinds: tuple[tuple[str, Kind], ...], drop_missing: bool
) -> ReadingPlan:
    design = Design(replace(formula, response=bundle[0]), rules, dict(kinds), {}, more_responses=bundle[1:])
    return ReadingPlan(design, drop_missing)


class Responses:
    """The same right-hand side for each of some responses."""

    def __init__(
        self, formula: Formula, nodes: Sequence[Node], rules: RowRules, kinds: Mapping[str, Kind], settings: Settings
    ) -> None:
        self.nodes = nodes
        self.settings = settings
        self.formula = formula
        self.rules = rules
        self.kinds = kinds
        self._other_columns = set(columns_of(*formula.predictors, *rules.expressions))
        self._learners_in_terms = stateful_parts(formula.predictors)
        self._plans: dict[Bundle, ReadingPlan] = {}
        self._first_of_kind: dict[Kind, Node] = {}

    def plan(self, *bundle: Node) -> ReadingPlan:
        if bundle not in self._plans:
            kinds = tuple(self.kinds.items())
            self._plans[bundle] = _plan_of(self.formula, bundle, self.rules, kinds, self.settings.drop_missing)
        return self._plans[bundle]

    def plain_kind(self, node: Node) -> Kind | None:
        """Its kind, if it is only a column of numbers, so that its design is laid out like that of any other such."""
        if node.op != "column" or node.value in self._other_columns or self.formula.offsets:
            return None
        kind = self.kinds[node.value]
        return kind if kind in READ_IN_PLACE else None

    def plan_like(self, node: Node) -> ReadingPlan:
        """Its plan, or one that is laid out alike. Making one for each would take longer than their fits."""
        kind = self.plain_kind(node)
        return self.plan(node if kind is None else self._first_of_kind.setdefault(kind, node))

    def learners(self, *nodes: Node) -> tuple[Node, ...]:
        """The calls in the models of these responses that learn from the rows."""
        return tuple(dict.fromkeys(self._learners_in_terms + stateful_parts(nodes)))

    def _bundles(self, nodes: Sequence[Node]) -> list[Bundle]:
        plain = [node for node in nodes if self.plain_kind(node)]
        count = math.ceil(len(plain) / _BUNDLE)
        bundles = [tuple(plain[k::count]) for k in range(count)]
        return bundles + [(node,) for node in nodes if not self.plain_kind(node)]

    def _read(self, bundles: list[Bundle], source: GroupedSource, state: GroupState) -> GroupProducts:
        plans = [self.plan(*bundle) for bundle in bundles]
        everything = self.plan(*self.nodes) if len(plans) > 1 else plans[0]
        read = source.design_to_read(everything.design)
        doubled = self.settings.method != "cholesky" or not source.is_first
        threads = self.settings.threads
        return group_products.of_rows(
            plans, source.rows, read, source.grouping, source.key_columns, doubled, threads, state
        )

    def accumulate(self, source: GroupedSource, state: GroupState = NO_STATE) -> GroupProducts:
        """The groups, with a stack for each response, in the layout of its own design. There may be none."""
        rows = source.rows
        bundles: list[Bundle] = [(node,) for node in self.nodes]
        if rows.keeps_order and rows.sources[0].traits.repeats_reliably:
            bundles = self._bundles(self.nodes)  # a bundle may have to be read again
        stacks: dict[Node, Stack] = {}
        keys = None
        while bundles:
            found = self._read(bundles, source, state)
            if keys is not None and keys != found.keys:
                raise DataError("The data changed while it was being fitted.")
            if not found.stacks:
                return found
            keys = found.keys

            # A gap or a fault in one response has cost the others of its bundle that row.
            to_bundle_again: list[Node] = []
            to_read_alone: list[Bundle] = []
            for bundle, stack in zip(bundles, found.stacks, strict=True):
                places = [self.plan(*bundle).design.dense[alone(node)] for node in bundle]
                tally = stack.cross.tally
                is_spoilt = tally.n_missing[:, places].any(axis=0) | tally.outcome.any()
                for node, place, spoilt in zip(bundle, places, is_spoilt.tolist(), strict=True):
                    if len(bundle) == 1:
                        stacks[node] = stack
                    elif not is_spoilt.any():
                        stacks[node] = Stack(stack.cross.without_dense([k for k in places if k != place]), {})
                    elif spoilt:
                        to_read_alone.append((node,))
                    else:
                        to_bundle_again.append(node)
            bundles = self._bundles(to_bundle_again) + to_read_alone
        return found._replace(stacks=[stacks[node] for node in self.nodes])
