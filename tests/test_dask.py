"""On a real cluster of separate processes."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastmlr as fm
from fastmlr.cli.commands import app
from tests.data.test_streaming import DATA, FORMULA, write_parts
from tests.selection.test_subsets import noise
from tests.support import close, same_fit

pytestmark = [pytest.mark.process, pytest.mark.xdist_group("dask"), pytest.mark.filterwarnings("default")]
FRAME = pd.DataFrame(DATA).assign(near=lambda frame: frame.b + 1e-7 * frame.c**2)


@pytest.fixture(scope="module")
def client():
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50)
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def same_everywhere(data, formula, client):
    fit, expected = fm.lm(formula, data, weights="w", client=client), fm.lm(formula, FRAME, weights="w")
    same_fit(fit, expected, 1e-10)
    for model, reference in (fit, expected), (fit.drop_rows([1100]), expected.drop_rows([1100])):
        top, wanted = fm.influence(model, top=5), fm.influence(reference, top=5)
        assert top["row"].tolist() == wanted["row"].tolist()
        close(top["cooks_d"], wanted["cooks_d"], 1e-7)
    fits, singles = (
        fm.lm_many("cbind(y, c) ~ a + g", data, by="k", client=client),
        fm.lm_many("cbind(y, c) ~ a + g", FRAME, by="k"),
    )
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


@pytest.mark.parametrize("criterion", [None, "aic"])
def test_best_subsets(client, criterion):
    fit = fm.lm_fit(*noise(58, n=100))
    found, expected = (fm.best_subsets(fit, criterion=criterion, n_best=2, client=given) for given in (client, None))
    assert found.proved and found.table.to_dicts() == expected.table.to_dicts()
    assert fm.best_subsets(fit, criterion=criterion, client=client, time_limit=0).gap > 0


def test_the_command_line(client, tmp_path, capsys):
    app(
        ["fit", str(write_parts(tmp_path, "csv")), "y ~ a", "--scheduler", client.scheduler.address],
        standalone_mode=False,
    )
    assert capsys.readouterr().out == fm.lm("y ~ a", tmp_path).summary() + "\n"


def test_a_killed_worker_changes_nothing(client, tmp_path):
    marker = tmp_path / "killed"

    def die_once(part):
        if part.index[0] >= 600 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    frame = dd.from_pandas(FRAME, npartitions=12)
    fit = fm.lm("y ~ a * g", frame.map_partitions(die_once, meta=frame._meta), client=client)
    assert marker.exists() and fit.coef == fm.lm("y ~ a * g", frame, client=client).coef
    same_fit(fit, fm.lm("y ~ a * g", FRAME), 1e-10)
