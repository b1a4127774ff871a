"""On a real cluster of separate processes."""

import os
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastmlr as fm
from fastmlr.cli.commands import app
from fastmlr.data.opening import open_source
from tests.data.test_streaming import DATA, FORMULA, write_parts
from tests.selection.test_subsets import noise
from tests.support import close, same_fit

pytestmark = [pytest.mark.process, pytest.mark.xdist_group("dask"), pytest.mark.filterwarnings("default")]
FRAME = pd.DataFrame(DATA).assign(near=lambda frame: frame.b + 1e-7 * frame.c**2)


@pytest.fixture(scope="module")
def client():
    options = dict(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    )
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def same_everywhere(data, formula, client):
    fit = fm.lm(formula, data, weights="w", client=client)
    expected = fm.lm(formula, FRAME, weights="w")
    same_fit(fit, expected, 1e-10)
    for model, reference in (fit, expected), (fit.drop_rows([1100]), expected.drop_rows([1100])):
        top = fm.influence(model, top=5)
        wanted = fm.influence(reference, top=5)
        assert top["row"].tolist() == wanted["row"].tolist()
        close(top["cooks_d"], wanted["cooks_d"], 1e-7)
    fits = fm.lm_many("cbind(y, c) ~ a + g", data, by="k", client=client)
    singles = fm.lm_many("cbind(y, c) ~ a + g", FRAME, by="k")
    close(fits.tidy()["estimate"], singles.tidy()["estimate"], 1e-10)
    close(fits[3, "y"].residuals(), singles[3, "y"].residuals(), atol=1e-11)


def test_files(client, tmp_path):
    same_everywhere(write_parts(tmp_path, "parquet"), FORMULA, client)


def test_a_dask_frame_with_and_without_a_client(client):
    for given in client, None:
        same_everywhere(dd.from_pandas(FRAME, npartitions=7), "y ~ a * g + b + near", given)


def test_an_error_names_its_partition(client):
    with pytest.raises(fm.DataError, match=r"partition 1.*infinite in row 0"):
        fm.lm(
            "y ~ b",
            dd.from_pandas(FRAME.assign(b=np.where(FRAME.index == 600, np.inf, 1)), npartitions=2),
            client=client,
        )


@pytest.mark.parametrize("is_on_workers", [False, True])
def test_upstream_work_is_done_once_in_a_pass(is_on_workers, client, tmp_path):
    def noted(part):
        (tmp_path / uuid.uuid4().hex).touch()
        return part

    frame = dd.from_pandas(FRAME, npartitions=6)
    shuffled = frame.map_partitions(noted, meta=FRAME[:0]).shuffle("k")
    predictions = fm.lm("y ~ b", FRAME).predict(open_source(shuffled, client if is_on_workers else None))
    close(np.sort(predictions), np.sort(fm.lm("y ~ b", FRAME).predict(FRAME)))
    assert len(list(tmp_path.iterdir())) == 6


def test_a_shuffled_frame(client):
    shuffled = dd.from_pandas(FRAME, npartitions=6).shuffle("k")
    expected = fm.robust(fm.lm("y ~ a + scale(b)", FRAME), cluster="k")
    for given in client, None:
        same_fit(fm.robust(fm.lm("y ~ a + scale(b)", shuffled, client=given), cluster="k"), expected)


def same_results(data, client, expected_data, **options):
    formula = "y ~ a + b"
    fit = fm.lm(formula, data, client=client, **options)
    expected = fm.lm(formula, expected_data)
    same_fit(fit, expected)
    same_fit(fm.robust(fit), fm.robust(expected))
    close(fm.influence(fit, top=1)["cooks_d"], fm.influence(expected, top=1)["cooks_d"], 1e-7)
    fits = fm.lm_many(formula, data, by="g", client=client, **options)
    close(fits.tidy()["se"], fm.lm_many(formula, expected_data, by="g").tidy()["se"])


def test_where_is_filtering_first(client, tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["k"])
    frame = dd.from_pandas(FRAME, npartitions=3)
    chosen = FRAME[(FRAME.k >= 5) & (FRAME.g != "q")]
    for data in tmp_path, frame:
        same_results(data, client, chosen, where="k >= 5 & g != 'q'")
    top = fm.influence(fm.lm("y ~ a", frame, where="k >= 5 & g != 'q'", client=client), top=3)
    assert top["row"].tolist() == chosen.index[fm.influence(fm.lm("y ~ a", chosen), top=3)["row"]].tolist()


def test_frequencies_are_repeated_rows(client):
    same_results(dd.from_pandas(FRAME, npartitions=3), client, FRAME.loc[FRAME.index.repeat(FRAME.k)], frequencies="k")


def test_rows_that_come_in_a_new_order_each_time():
    def reordered(part):
        return part.sample(frac=1)

    frame = dd.from_pandas(FRAME, npartitions=3).map_partitions(reordered, meta=FRAME[:0])
    fit = fm.lm("y ~ a", frame, where="k > 1")
    same_fit(fm.robust(fit), fm.robust(fm.lm("y ~ a", FRAME[FRAME.k > 1])))
    with pytest.raises(fm.RowsUnavailableError, match="persist"):
        fit.drop_rows([5])
    assert len(fm.lm("y ~ b", frame.persist()).residuals()) == FRAME.y.count()


def test_a_named_index_is_a_column():
    frame = dd.from_pandas(FRAME[["y", "a", "k"]].set_index("k"), npartitions=3)
    same_fit(fm.lm("y ~ . + factor(k)", frame), fm.lm("y ~ a + factor(k)", FRAME))


def test_spellings_on_different_workers(client, tmp_path):
    for name, level in ("a", "Coast"), ("b", "COAST"), ("c", "Coast"):
        (tmp_path / f"{name}.csv").write_text(f"y,g\n1,{level}\n2,Hills\n")
    with pytest.raises(fm.DataError, match="'Coast' and 'COAST'"):
        fm.lm("y ~ g", tmp_path, client=client)
    assert list(fm.lm("y ~ 0 + g", fm.read(tmp_path, spellings="merge"), client=client).coef) == [
        "g[Coast]",
        "g[Hills]",
    ]
    assert fm.lm("y ~ g", fm.read(tmp_path, spellings="keep"), client=client).rank == 3


def test_workers_skip_partitions(client, tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["k"])
    source = open_source(tmp_path, client).skipping(lambda bounds: bounds["k"][0].as_py() == 3)

    def counts(batches, threads):
        return [(batch.n_skipped, batch.n_rows) for batch in batches]

    sizes = FRAME.groupby("k").size()
    expected = [[(0, size) if k == 3 else (size, 0)] for k, size in sizes.items()]
    assert list(source.map(("y", "k"), frozenset(), counts, None)) == expected


@pytest.mark.parametrize("criterion", [None, "aic"])
def test_best_subsets(client, criterion):
    fit = fm.lm_fit(*noise(58, n=100))
    found = fm.best_subsets(fit, criterion=criterion, n_best=2, client=client)
    expected = fm.best_subsets(fit, criterion=criterion, n_best=2)
    assert found.proved and found.table.to_dicts() == expected.table.to_dicts()
    assert fm.best_subsets(fit, criterion=criterion, client=client, time_limit=0).gap > 0


def test_the_command_line(client, tmp_path, capsys):
    app(
        ["fit", str(write_parts(tmp_path, "csv")), "y ~ a", "--scheduler", client.scheduler.address],
        standalone_mode=False,
    )
    assert capsys.readouterr().out == fm.lm("y ~ a", tmp_path).summary() + "\n"


def test_a_killed_worker_changes_nothing(client, tmp_path):
    """A restart takes seconds, so one fit has both kinds of sum: a cross-product, and absorbed levels."""
    marker = tmp_path / "killed"

    def die_once(part):
        if part.index[0] >= 600 and not marker.exists():
            marker.touch()
            os._exit(1)
        return part

    formula = "y ~ a * g | k"
    frame = dd.from_pandas(FRAME, npartitions=12)
    fit = fm.lm(formula, frame.map_partitions(die_once, meta=FRAME[:0]), client=client)
    assert marker.exists() and fit.coef == fm.lm(formula, frame, client=client).coef
    same_fit(fit, fm.lm(formula, FRAME), 1e-10)


def test_absorbed_effects(client):
    formula = "y ~ a + b | k + g"
    fit = fm.lm(formula, dd.from_pandas(FRAME, npartitions=5), weights="w", client=client)
    expected = fm.lm(formula, FRAME, weights="w")
    same_fit(fit, expected, 1e-10)
    close(fm.robust(fit, cluster=["k", "g"]).se, fm.robust(expected, cluster=["k", "g"]).se)
    close(fm.press(fit), fm.press(expected))
    close(fit.residuals(), expected.residuals(), atol=1e-10)
