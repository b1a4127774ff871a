"""The searches' options on the command line, in the plot, and on Dask."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import fastmlr as fm
from fastmlr.cli import app
from fastmlr.selection import cluster, workers
from tests.selection.checks import DIAGONALS, only_bound
from tests.selection.scopes import sparse_signal
from tests.support import MOTOR

FORMULA = "log(claim_cost) ~ driver_age + I(driver_age^2) + power + colour + cover"


@pytest.mark.parametrize(
    ("command", "arguments", "options"),
    [
        (
            "subsets",
            "--criterion aic --within 9 --hierarchy powers",
            dict(criterion="aic", within=9, hierarchy="powers"),
        ),
        ("subsets", "--criterion ebic --no-exact", dict(criterion="ebic", exact=False)),
        ("subsets", "--criterion cv --folds 3 --seed 2", dict(criterion="cv", folds=3, seed=2)),
        ("step", "--max-size 2 --hierarchy powers", dict(max_size=2, hierarchy="powers")),
    ],
)
def test_the_command_line(command, arguments, options):
    search = {"subsets": fm.best_subsets, "step": fm.stepwise}[command]
    expected = search(fm.lm(FORMULA, MOTOR), **options)
    words = [command, str(MOTOR), FORMULA, *arguments.split()]
    document = json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)
    assert [row["rss"] for row in document["table"]] == pytest.approx(expected.table["rss"])
    assert list(document["table"][0]) == expected.table.columns
    assert document["proved"] == expected.proved
    assert ("inclusion" in document) == ("within" in options)
    assert expected.to_text() in CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_more_columns_than_a_fit_may_have_on_the_command_line_and_in_an_estimator(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 10_100)).round(2)
    y = 9 * X[:, 10_050] + np.cos(np.arange(40))
    path = tmp_path / "wide.csv"
    header = ",".join(["y", *(f"x{j}" for j in range(10_100))])
    np.savetxt(path, np.column_stack([y, X]), "%.4g", ",", header=header, comments="")
    words = ["subsets", str(path), "y ~ .", "--criterion", "ebic", "--no-exact"]
    assert "y ~ x10050\n" in CliRunner().invoke(app, words, catch_exceptions=False).stdout
    estimator = fm.sklearn.Stepwise(criterion="ebic").fit(X, y)
    assert list(estimator.get_support(indices=True)) == [10_050]
    assert estimator.score(X, y) > 0.98


def test_the_plot_shows_inclusion_and_validation():
    scope = fm.lm(FORMULA, MOTOR)
    found = fm.best_subsets(scope, criterion="aic", within=9)
    bars = fm.plot.selection(found).axes[2].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(sorted(found.inclusion()["weight"], reverse=True))
    assert fm.plot.selection(fm.best_subsets(scope, criterion="cv", folds=3)).axes[0].get_ylabel() == "cv_rmse"


@pytest.mark.process
@pytest.mark.filterwarnings("default")
def test_the_perspective_bound_on_dask_workers(monkeypatch):
    distributed = pytest.importorskip("distributed")
    X, y = sparse_signal(300, 40, 8, 0.8)
    X[:, 1] = X[:, 0]
    scope = fm.lm_fit(X, y)
    expected = fm.best_subsets(scope, criterion="aic", n_best=3).table.to_dicts()
    monkeypatch.setattr(workers, "ALONE", 1)
    monkeypatch.setattr(cluster, "_SHORT_TASK", 1)
    with distributed.Client(
        n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0", host="127.0.0.1"
    ) as client:
        for name in DIAGONALS:
            with only_bound(name):
                found = fm.best_subsets(scope, criterion="aic", n_best=3, client=client)
            assert found.proved
            assert found.table.to_dicts() == expected
