"""One pass for many responses, which share the products of their predictors where they share their rows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import READ_IN_PLACE, Kind
from fastmlr.data.grouped import ByColumns
from fastmlr.design.feed import Wiring
from fastmlr.design.formula import Formula
from fastmlr.design.functions import columns_of
from fastmlr.design.spec import Design, alone
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError
from fastmlr.solve.groups import GroupProducts, Groups, of_groups
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Settings
from fastmlr_kernels.blocks import MISSING, ORDER, OUTCOME, SQUARES

_BUNDLE = 27  # responses accumulated together: their products with each other are wasted


class Responses:
    """The same right-hand side for each of some responses."""

    def __init__(
        self, formula: Formula, nodes: Sequence[Node], weights: str | None, kinds: dict[str, Kind], settings: Settings
    ):
        self.formula, self.nodes, self._weights, self._kinds, self._settings = formula, nodes, weights, kinds, settings
        self._taken = {*columns_of(*formula.predictors), weights}
        self.wiring = functools.cache(self._wiring)

    def _wiring(self, *bundle: Node) -> Wiring:
        design = Design(
            replace(self.formula, response=bundle[0]), self._weights, self._kinds, {}, more_responses=bundle[1:]
        )
        return Wiring(design, self._settings.drop_missing)

    def is_plain(self, node: Node) -> bool:
        """Whether it is only a column, so that its design is laid out like that of any other such."""
        is_apart = node.op == "column" and node.value not in self._taken and not self.formula.offsets
        return is_apart and self._kinds[node.value] in READ_IN_PLACE

    def _bundles(self, nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
        plain = list(filter(self.is_plain, nodes))
        count = -(-len(plain) // _BUNDLE)
        return [tuple(plain[k::count]) for k in range(count)] + [(node,) for node in nodes if not self.is_plain(node)]

    def _pass(self, bundles: list[tuple[Node, ...]], rows: Rows, by: ByColumns | None) -> Groups:
        wirings, doubled = [self.wiring(*bundle) for bundle in bundles], self._settings.method != "cholesky"

        def task(batches: Iterable[Batch], threads: int | None) -> Groups:
            return of_groups(wirings, batches, by, doubled, threads)

        everything = self.wiring(*self.nodes).design if len(wirings) > 1 else wirings[0].design
        total = next(others := rows.map_batches(everything, task, self._settings.threads, by.names if by else ()))
        for other in others:
            total.absorb(other)
        if not total.n_rows:
            raise DataError("The data has no rows.")
        return total

    def accumulate(self, rows: Rows, by: ByColumns | None) -> tuple[Groups, list[GroupProducts]]:
        """The groups, and each response's products in the layout of its own design."""
        is_repeatable = all(source.repeats_reliably for source in rows.sources)
        bundles: list[tuple[Node, ...]] = (
            self._bundles(self.nodes) if is_repeatable else [(node,) for node in self.nodes]
        )
        found: dict[Node, GroupProducts] = {}
        first = None
        while bundles:
            groups, clean, gappy = self._pass(bundles, rows, by), list[Node](), list[Node]()
            if (first := first or groups).numbers != groups.numbers:
                raise DataError("The data changed while it was being fitted.")
            for bundle, products in zip(bundles, filter(None, groups.products), strict=True):
                places = [self.wiring(*bundle).design.dense[alone(node)] for node in bundle]
                has_gaps = products.tally[:, MISSING + np.array(places)].any(axis=0) | products.tally[:, OUTCOME].any()
                if len(bundle) == 1 or not has_gaps.any():
                    found |= {node: _without(products, places, k) for k, node in enumerate(bundle)}
                else:  # a gap in one response has dropped that row from all of them
                    for node, has_gap in zip(bundle, np.ravel(has_gaps), strict=True):
                        (gappy if has_gap else clean).append(node)
            bundles = self._bundles(clean) + [(node,) for node in gappy]
        return groups, [found[node] for node in self.nodes]


def _without(products: GroupProducts, places: list[int], kept: int) -> GroupProducts:
    """The products with just one of the responses at these places."""
    if len(places) == 1:
        return products

    def chosen(array: np.ndarray, offset: int = 0) -> np.ndarray:
        first, stop = offset + places[0], offset + places[-1] + 1
        return np.array([*range(first), offset + places[kept], *range(stop, array.shape[-1])])

    columns, sums = chosen(products.gram), products.sums.take(chosen(products.sums, SQUARES), axis=1)
    sums[:, ORDER] = np.nan  # it was taken of the last response only
    return GroupProducts(
        gram=products.gram.take(columns, axis=2).take(columns, axis=3),
        shift=products.shift.take(chosen(products.shift), axis=1),
        noise=products.noise.take(columns, axis=1),
        levels=products.levels,
        tally=products.tally.take(chosen(products.tally, MISSING), axis=1),
        sums=sums,
    )
