"""Each bound is checked against the exact RSS of every model that it bounds, and against a slow NumPy node."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastmlr.model.fit import model_of
from fastmlr.selection.choices import Choices
from fastmlr.selection.criteria import scoring_by
from fastmlr.selection.relaxing import relax_all
from fastmlr.selection.watch import Watch
from fastmlr.selection.workers import Worker
from fastmlr_kernels.search.dropping.traversal import DroppingExplorer
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import listed, new_results
from fastmlr_kernels.search.scope import EVERY_MODEL, FREE, IN, OUT
from tests.selection.brute_force import has_idle_term
from tests.selection.checks import DIAGONALS, solved_scope
from tests.selection.scopes import KINDS
from tests.support import close

seeds = st.integers(0, 10**6)


class Problem:
    """A random subtree of a random scope. Sizes here count the intercept, as in the kernels."""

    def __init__(self, seed, kind):
        fit, self.terms, self.subsets = solved_scope(seed, kind)
        self.choices = Choices(model_of(fit, "A test"), (), Watch())
        self.scope = self.choices.scope
        status = np.random.default_rng(seed).choice([FREE, IN, OUT], len(self.terms), p=[0.7, 0.15, 0.15])
        status[self.scope.widths == 0] = OUT
        self.subtree = Subtree(status, 0, len(self.scope.owners))

    def results(self):
        return new_results(scoring_by(self.choices, None), len(self.terms), n_best=1, tolerance=0)

    def prepared(self, name):
        """A worker for the bound of this name, and the parts of the subtree as that bound takes them."""
        results = self.results()
        if name == "dropping":
            return Worker(self.scope, DroppingExplorer, results, Watch()), [self.subtree]
        relaxed = relax_all(self.scope, self.subtree, results, math.inf, Watch())
        bound = functools.partial(DIAGONALS[name], relaxed.relaxations)
        return Worker(self.scope, bound, results, Watch()), relaxed.subtrees

    def least_rss(self, subtree):
        """By size, from rational arithmetic."""
        least = np.full(len(self.scope.columns), np.inf)
        for model, subset in self.subsets.items():
            has_term = np.isin(self.terms, model)
            is_inside = has_term[subtree.status == IN].all() and not has_term[subtree.status == OUT].any()
            size = subset.size + 1
            if is_inside and subtree.lowest <= size <= subtree.highest and not has_idle_term(self.subsets, model):
                least[size] = min(least[size], float(subset.rss))
        return least

    def cross_product(self, status):
        """That of the free columns and the response, with the fixed ones projected out; and those columns' terms."""
        lower = np.tril(self.scope.gram[0])
        gram = (lower + np.tril(lower, -1).T)[np.ix_(self.scope.columns, self.scope.columns)]
        owners = self.scope.owners
        of_columns = np.where(owners == EVERY_MODEL, IN, status[owners])
        fixed = np.flatnonzero(of_columns == IN)
        rest = [*np.flatnonzero(of_columns == FREE), len(owners)]
        between = gram[np.ix_(fixed, rest)]
        projected = gram[np.ix_(rest, rest)] - between.T @ np.linalg.solve(gram[np.ix_(fixed, fixed)], between)
        return projected, owners[rest[:-1]], len(fixed)


def dropping_bounds(problem):
    """The sum bound of docs/selection.md by size, trying every set of terms to drop."""
    cross, owners, n_fixed = problem.cross_product(problem.subtree.status)
    H = np.linalg.inv(cross[:-1, :-1])
    b = H @ cross[:-1, -1]
    blocks = [owners == term for term in np.unique(owners)]
    directions = np.zeros((len(blocks), len(owners)))
    for direction, block in zip(directions, blocks, strict=True):
        direction[block] = np.linalg.solve(H[np.ix_(block, block)], b[block])
    costs = directions @ b
    joint_costs = costs**2 / np.maximum(directions @ H @ directions.T, 0).sum(axis=1)

    bounds = np.full(len(problem.scope.columns), np.inf)
    for is_dropped in itertools.product([False, True], repeat=len(blocks)):
        size = n_fixed + sum(block.sum() for block, gone in zip(blocks, is_dropped, strict=True) if not gone)
        bound = cross[-1, -1] - b @ cross[:-1, -1] + joint_costs @ np.array(is_dropped)
        bounds[size] = min(bounds[size], bound)
    return bounds


def perspective_bounds(relaxation, g, n_sizes):
    """The bound of docs/selection.md by size, at this point."""
    widths = np.diff(relaxation.starts)
    Q = relaxation.cross[:-1, :-1] - np.diag(np.repeat(relaxation.diagonal, widths))
    assert np.linalg.eigvalsh(Q).min() > 0
    r = relaxation.products[:-1] - Q @ g
    gains = np.add.reduceat(r**2, relaxation.starts[:-1]) / relaxation.diagonal
    by_column = np.sort(np.repeat(gains / widths, widths))[::-1]
    bounds = np.full(n_sizes, np.inf)
    sizes = relaxation.size + np.arange(len(g) + 1)
    bounds[sizes] = relaxation.squares - g @ Q @ g - np.append(0, by_column.cumsum())
    return bounds


def what_is_claimed(worker, n_terms):
    """By size, the RSS below which the worker says that it has no model left to give."""
    claimed = worker.results.least_cut.copy()
    found = listed(worker.results, n_terms)
    np.minimum.at(claimed, found.sizes, found.rss)
    return claimed


@settings(max_examples=15)
@given(seeds, st.sampled_from(["plain", "factors"]))
def test_the_dropping_bound_is_its_formula(seed, kind):
    problem = Problem(seed, kind)
    if problem.choices.model.factor.rank < len(problem.scope.owners):
        return
    expected = dropping_bounds(problem)
    assert (expected <= problem.least_rss(problem.subtree) * (1 + 1e-12)).all()
    worker, subtrees = problem.prepared("dropping")
    worker.abandon(subtrees)
    close(worker.results.least_cut, expected, rtol=1e-4)  # joint costs are rounded down to sort them


@settings(max_examples=15)
@given(seeds, st.sampled_from(["plain", "factors"]))
def test_the_perspective_bound_is_its_formula(seed, kind):
    problem = Problem(seed, kind)
    if problem.choices.model.factor.rank < len(problem.scope.owners) or FREE not in problem.subtree.status:
        return
    worker, subtrees = problem.prepared("fixed")
    worker.abandon(subtrees)
    relaxation = worker.explorer.relaxation
    expected = perspective_bounds(relaxation, worker.explorer.stack.points[0], len(problem.scope.columns))
    assert (expected <= problem.least_rss(problem.subtree)).all()
    close(worker.results.least_cut, np.maximum(expected, subtrees[0].least_rss), atol=1e-9 * relaxation.squares)


@pytest.mark.parametrize("name", ["dropping", *DIAGONALS])
@settings(max_examples=40)
@given(seeds, st.sampled_from(KINDS), st.integers(0, 6))
def test_no_bound_is_above_an_exact_rss(name, seed, kind, n_nodes):
    problem = Problem(seed, kind)
    worker, subtrees = problem.prepared(name)
    worker.explorer.take(subtrees.pop())
    for _ in range(n_nodes):
        worker.run(1)
    worker.abandon(subtrees)

    exact = np.maximum(problem.least_rss(problem.subtree), worker.results.least_rss)
    claimed = what_is_claimed(worker, len(problem.terms))
    assert (claimed <= exact * (1 + 1e-9)).all()
