"""Compare searches of a random scope, with random options, with brute force."""

import contextlib
import functools
import math

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.selection import finding
from fastmlr.selection.relaxing import relax_all
from fastmlr.selection.strategy import Search
from fastmlr_kernels.search.dropping.traversal import DroppingExplorer
from fastmlr_kernels.search.perspective.fixed import FixedExplorer
from fastmlr_kernels.search.perspective.tuned import TunedExplorer
from tests.selection.brute_force import best_models, every_subset
from tests.selection.scopes import formula_of, random_scope
from tests.support import close

DIAGONALS = {"fixed": FixedExplorer, "tuned": TunedExplorer}


@contextlib.contextmanager
def only_bound(name, has_start=False):
    """Within this, a search uses the one bound, and by default starts with no model at all."""

    class Forced(Search):
        def choose_team(self):
            if has_start:
                self._start_greedily()
            if name == "dropping":
                team = self.new_team(DroppingExplorer, [self._root])
            else:
                relaxed = relax_all(self._scope, self._root, self.results, math.inf, self._watch)
                team = self.new_team(functools.partial(DIAGONALS[name], relaxed.relaxations), relaxed.subtrees)
            team.begin()
            return team

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finding, "Search", Forced)
        yield


def _random_options(rng, fit, terms, criterion):
    extras = {
        "keep": [rng.choice(terms)],
        "min_size": rng.integers(4),
        "max_size": rng.integers(2, 9),
        "max_terms": rng.integers(1, 6),
    }
    options = {name: value for name, value in extras.items() if rng.random() < 0.25}
    options["criterion"] = criterion
    options["n_best"] = rng.choice([1, 1, 2, 6])
    if fit.df_resid == 0:
        options["max_size"] = min(rng.integers(1, 6), fit.nobs - 2)
    return options


@functools.cache
def solved_scope(seed, kind, intercept=True, weighted=False, mean=0):
    """(fit, terms, every subset)."""
    data, terms = random_scope(seed, kind)
    data["y"] = data["y"] + mean
    fit = fm.lm(formula_of(terms, intercept), data, weights="w" if weighted else None)
    return fit, terms, every_subset(data, terms, intercept, weighted)


def check_against_brute_force(seed, kind, mean=0, **always):
    rng = np.random.default_rng(seed)
    intercept = bool(rng.random() < 0.8) or mean != 0
    weighted = bool(rng.random() < 0.3)
    fit, terms, subsets = solved_scope(seed, kind, intercept, weighted, mean)
    criteria = ["aic", "aicc", "bic", "ebic", "adj_r2"]
    if fit.df_resid > 0:
        criteria.append("cp")

    for criterion in None, None, rng.choice(criteria):
        options = _random_options(rng, fit, terms, criterion)
        for name, choose in always.items():
            options[name] = choose(terms)
        expected = best_models(subsets, terms, fit.nobs, intercept, len(fit.coef) - intercept, **options)
        if not expected:
            with pytest.raises(fm.FastmlrError, match="No model meets"):
                fm.best_subsets(fit, **options)
            continue
        found = fm.best_subsets(fit, **options)
        assert found.proved and found.gap == 0
        assert list(found.table["terms"]) == [row.terms for row in expected], options
        assert list(found.table["size"]) == [row.size for row in expected]
        close(found.table["rss"], [row.rss for row in expected])
        close(found.lower_bound, found.table[found.criterion][found.best_row])
        last = found.model(-1)
        assert list(last.terms) == expected[-1].terms
        assert last.rank - intercept == expected[-1].size
        close(last.rss, expected[-1].rss)
