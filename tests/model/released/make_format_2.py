"""Writes format_2_*. It was run once, by the release that wrote format 2, and its files are never written again.

format_2_answers.json holds what that release itself gave for each model after loading it.
"""

import json
import pickle
from pathlib import Path

import fastmlr as fm
from tests.model.released.make_format_1 import DATA


def answers_of(model, is_robust):
    table = model.tidy()
    answers = {name: table[name].tolist() for name in ("estimate", "se", "p")}
    answers["means"] = model.predict(DATA, scale="mean").tolist()
    if not is_robust:
        answers["with more rows"] = model.add_rows(DATA).predict(DATA).tolist()
    return answers


if __name__ == "__main__":
    assert fm.__version__ == "0.2.0"
    rules = {"frequencies": "sevenths + 1", "where": "x > -0.99", "min_count": 5, "base": {"g": "q"}}
    groups = fm.lm_many("log(y + 2) ~ scale(x) + factor(day)", DATA, by="rate", weights="the weight")
    panel = fm.lm("y ~ x + TRUE | sevenths + day", DATA, weights="the weight")
    models = {
        "rules": fm.lm("log(y + 2) ~ ns(x, df=2) + g + factor(rate)", DATA, **rules),
        "absorbed": panel,
        "robust absorbed": fm.robust(panel, cluster="sevenths"),
        "robust groups": fm.robust(groups),
        "responses": fm.lm_many("cbind(y, x) ~ tenths + day", DATA, by="TRUE"),
        "chosen in groups": fm.best_subsets(groups, criterion="bic"),
    }
    folder = Path(__file__).parent
    answers = {}
    for name, model in models.items():
        path = folder / f"format_2_{name.replace(' ', '_')}.json"
        model.save(path)
        answers[path.name] = answers_of(fm.load(path), "robust" in name)
    (folder / "format_2_answers.json").write_text(json.dumps(answers))
    (folder / "format_2.pickle").write_bytes(pickle.dumps(models["robust groups"]))
