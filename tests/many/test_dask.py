import numpy as np
import pandas as pd
import pytest

import fastmlr as fm
from tests.many.support import each_alone, messy_groups, same_tables
from tests.support import close, take

dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.process


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ poly(b, 2) + g"])
def test_a_dask_frame_serves_every_call(formula):
    data = messy_groups(0, sizes=(0.4, 0.3, 0.3))
    frame = dd.from_pandas(pd.DataFrame(data), npartitions=4)
    fits = fm.lm_many(formula, frame, by="k", weights="w")
    same_tables(fm.robust(fits), each_alone(formula, data, {"weights": "w"}, fm.robust))
    close(np.where(np.isnan(data["y"] + data["w"]), np.nan, fits.predict(frame)), data["y"] - fits.residuals())
    twice = each_alone(formula, data, {"weights": "w"})
    twice = {key: fit.add_rows(take(data, data["k"] == key)) for key, fit in twice.items()}
    same_tables(fits.add_rows(frame), twice)
    close(*(fm.rolling(formula, source, by="k", window=50)["Intercept"] for source in (frame, data)))
