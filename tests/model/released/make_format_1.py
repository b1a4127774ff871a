"""Writes format_1_*. It was run once, by the release that wrote format 1, and its files are never written again.

format_1_answers.json holds what that release itself gave for each model after loading it.
"""

import datetime
import json
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa

import fastmlr as fm

i = np.arange(48)
DATA = pa.table(
    {
        "y": np.sin(1.3 * i) + i % 3 + i / 20,
        "x": pa.array(np.cos(0.7 * i * i), mask=i == 5),
        "tenths": np.float32(i % 7 / 10),
        "sevenths": i % 7,
        "day": [datetime.date(2024, 1, 1 + int(k) % 3) for k in i],
        "rate": [Decimal(["0.10", "0.35"][k // 2 % 2]) for k in i],
        "TRUE": i % 5 == 0,
        "g": np.where(i == 0, "alone", np.array(["p", "q"])[i // 5 % 2]),
        "the weight": 1.0 + i % 4,
    }
)

if __name__ == "__main__":
    assert fm.__version__ == "0.1.0"
    scope = fm.lm("y ~ x + g + tenths + sevenths + TRUE", DATA)
    models = {
        "typed levels": fm.lm("y ~ x + factor(day) + factor(rate)", DATA, weights="the weight").drop_rows([7]),
        "selected": fm.stepwise(scope, criterion="bic").best,
        "aliased": scope,
        "clustered": fm.robust(fm.lm("y ~ 0 + scale(x) + day", DATA), cluster="sevenths"),
        "a row of leverage 1": fm.robust(fm.lm("y ~ x + g", DATA)),
    }
    folder = Path(__file__).parent
    answers = {}
    for name, model in models.items():
        path = folder / f"format_1_{name.replace(' ', '_')}.json"
        model.save(path)
        loaded = fm.load(path)
        answers[path.name] = {
            "coef": loaded.coef,
            "se": loaded.se,
            "counts": [loaded.nobs, loaded.n_dropped, loaded.rank],
            "aic": loaded.aic,
            "predictions": loaded.predict(DATA).tolist(),
        }
    (folder / "format_1_answers.json").write_text(json.dumps(answers))
    (folder / "format_1.pickle").write_bytes(pickle.dumps(models["typed levels"]))
