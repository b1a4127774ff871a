import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.selection import workers
from tests.selection.brute_force import best_models, every_subset, random_scope
from tests.support import close, e, from_r, i, mixed_data, same_fit, take, u, v

KINDS = ["plain", "factors", "interactions", "dependent", "ill-conditioned", "nearly perfect", "perfect", "wide"]


def check_against_brute_force(seed, kind):
    rng, (data, terms) = np.random.default_rng(seed), random_scope(seed, kind)
    intercept, weighted = bool(rng.random() < 0.8), bool(rng.random() < 0.3)
    fit = fm.lm(f"y ~ {int(intercept)} + {' + '.join(terms)}", data, weights="w" if weighted else None)
    subsets = every_subset(data, terms, intercept, weighted)
    for criterion in None, None, rng.choice(["aic", "aicc", "bic", "adj_r2", *["cp"] * (fit.df_resid > 0)]):
        extras = {
            "keep": [rng.choice(terms)],
            "min_size": rng.integers(4),
            "max_size": rng.integers(2, 9),
            "max_terms": rng.integers(1, 6),
        }
        options = {name: value for name, value in extras.items() if rng.random() < 0.25}
        options |= {"criterion": criterion, "n_best": rng.choice([1, 1, 2, 6])}
        if fit.df_resid == 0:
            options["max_size"] = min(rng.integers(1, 6), fit.nobs - 2)
        if not (expected := best_models(subsets, terms, fit.nobs, intercept, **options)):
            with pytest.raises(fm.FastmlrError, match="No model meets"):
                fm.best_subsets(fit, **options)
            continue
        found = fm.best_subsets(fit, **options)
        assert found.proved and found.gap == 0
        assert list(zip(found.table["terms"], found.table["size"], strict=True)) == [row[:2] for row in expected], (
            options
        )
        close(found.table["rss"], [row[2] for row in expected])
        last = found.model(-1)
        assert (list(last.terms), last.rank - intercept) == expected[-1][:2]
        close(last.rss, expected[-1][2])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_the_same_models_as_brute_force(kind, seed):
    check_against_brute_force(seed, kind)


@pytest.mark.parametrize("seed", [1239, 1248, 1404, 1488])
def test_factors_that_partly_repeat_each_other_among_too_many_columns(seed):
    check_against_brute_force(seed, "wide")


@pytest.mark.parametrize("case", from_r("selection")["leaps"], ids=lambda case: case["data"])
def test_the_same_rss_as_leaps(case):
    table = fm.best_subsets(fm.lm("y ~ .", from_r("selection")["datasets"][case["data"]]), n_best=2).table
    close(table["rss"], case["rss"])
    close(table["cp"], case["cp"], atol=1e-9)
    close(table["adj_r2"], case["adj_r2"])


def test_dependent_columns():
    fit = fm.lm("y ~ .", dict(y=1 + u + 2 * v + e, a=i, b=2 * i, c=u, d=v, f=(i - 3) ** 2))
    table = fm.best_subsets(fit).table
    assert list(table["terms"][:2]) == [["d"], ["c", "d"]]
    close(table["rss"][:2], [71.73385, 1.496008], 1e-6)
    (kept,) = fm.best_subsets(fit, keep=["f"], min_size=2, max_size=2).table.to_dicts()
    assert kept["terms"] == ["d", "f"] and kept["rss"] == pytest.approx(69.17166)
    first = fm.best_subsets(fm.lm("y ~ .", dict(y=1 + 2 * (i + u) + e, a=i, b=u, c=i + u, d=v))).model(0)
    assert first.terms == ("c",) and first.rss == pytest.approx(1.665138)


@pytest.mark.parametrize("criterion", [None, "aic", "bic", "cp", "adj_r2", "aicc"])
def test_a_perfect_fit_picks_its_one_term(criterion):
    fit = fm.lm("y ~ .", dict(y=0.1 + 0.3 * i, z=u, x=i, t=v))
    assert fm.best_subsets(fit, criterion=criterion).best.terms == ("x",)
    for direction in "both", "forward", "backward":
        assert fm.stepwise(fit, criterion=criterion or "p", direction=direction).best.terms == ("x",)


def noise(p, n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)) + rng.normal(size=(n, 1)), rng.normal(size=n)


def test_ties_among_many_perfect_fits_are_not_enumerated():
    X, _ = noise(70)
    table = fm.best_subsets(fm.lm_fit(X, 0.3 * X[:, 40] - X[:, 69])).table
    assert table["terms"][4] == ["x0", "x1", "x2", "x40", "x69"] and not table["rss"][1:].any()


def test_more_than_64_terms_and_more_columns_than_rows():
    X, y = noise(150, n=40)
    fit = fm.lm_fit(X, 0.1 * y + X[:, [3, 64, 149]].sum(axis=1))
    assert fm.best_subsets(fit, max_size=3).best.terms == ("x3", "x64", "x149")
    with pytest.raises(fm.FastmlrError, match="Set max_size"):
        fm.best_subsets(fit)


@pytest.mark.parametrize("criterion", [None, "aic"])
def test_threads_and_slices_change_nothing(criterion, monkeypatch):
    X, y = noise(36)
    X[:, 5] = X[:, 6] + X[:, 7]
    fit = fm.lm_fit(X, y)
    alone = fm.best_subsets(fit, criterion=criterion, n_best=3, threads=1).table.to_dicts()
    monkeypatch.setattr(workers, "_ALONE", 1)
    monkeypatch.setattr(workers, "SLICE", 20_000)
    for threads in 2, 7:
        assert fm.best_subsets(fit, criterion=criterion, n_best=3, threads=threads).table.to_dicts() == alone


@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"tolerance": 0.02}])
@pytest.mark.parametrize("seed", range(3))
def test_the_gap_is_honest(limit, seed):
    fit = fm.lm_fit(*noise(50, n=100, seed=seed))
    exact, early = fm.best_subsets(fit), fm.best_subsets(fit, **limit)
    assert not early.proved and 0 < early.gap <= limit.get("tolerance", 1) * (1 + 1e-9)
    assert (early.table["rss"] <= exact.table["rss"] * (1 + early.gap)).all()


def test_an_interrupt_stops_every_thread(interrupt):
    fit = fm.lm_fit(*noise(150))
    fm.best_subsets(fit, time_limit=0)
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.3)
        fm.best_subsets(fit, threads=3, time_limit=30)
    assert not [thread for thread in threading.enumerate() if thread.name.endswith("(work)")]


def test_a_long_search_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("fastmlr.progress.PATIENCE", 0)
    fm.best_subsets(fm.lm_fit(*noise(150)), time_limit=0.2)
    assert "Searching" in capsys.readouterr().err


def test_a_selected_model_is_a_full_fit_on_the_scopes_rows():
    data = mixed_data(0, 200)
    data["c"][:20] = np.nan
    scope = fm.lm("y ~ a + b * g + c + h", pa.table(data).to_reader())  # so no search can read a row
    for best in fm.best_subsets(scope, criterion="bic").best, fm.stepwise(scope, criterion="bic").best:
        same_fit(best, fm.lm("y ~ a + b * g", take(data, slice(20, None))))
        assert np.isfinite(best.predict({"a": [1], "b": [2], "g": ["q"]})).all()
        assert "ignore the selection" in best.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "p"}, "criterion"),
        ({"n_best": 0}, "n_best"),
        ({"keep": ["z"]}, "no term 'z'"),
        ({"tolerance": -1}, "tolerance"),
        ({"min_size": 9}, "No model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.best_subsets(fm.lm_fit(*noise(3)), **options)
