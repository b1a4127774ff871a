"""Races for what turns an existing fit into an answer, each on small and on large data."""

import numpy as np
import pyarrow as pa
from pytest import importorskip

import fastmlr as fm
from benchmarks.fitting import Problem, normal
from benchmarks.races import Race
from benchmarks.tools import in_r

SIZES = {"200 x 3": (200, 3), "1M x 10": (1_000_000, 10)}
N_LEVELS = 8
GRID = np.linspace(-2, 2, 9)
# R's clock counts milliseconds, so a quick call is repeated. Reading a million rows into R takes longer than any race.
REPEATS = 50
ROWS_FOR_R = 200_000

REFITS = """{
    sets <- 0:1023; has <- sapply(0:9, function(t) bitwAnd(sets, 2^t) > 0)
    r2 <- apply(has, 1, function(h) summary(lm(reformulate(c("1", paste0("x", 0:9)[h]), "y"), d))$r.squared)
    sapply(1:10, function(t) { s <- which(!has[, t]); k <- rowSums(has[s, ])
                               sum((r2[s + 2^(t - 1)] - r2[s]) / choose(9, k)) / 10 })}"""


def positive(n, p):
    """The response is a log-normal's, and x0 has a few whole values."""

    def workload():
        problem = normal(n, p)
        problem.X[:, 0] = np.arange(n) % N_LEVELS
        return Problem(problem.X, np.exp(problem.y / 4))

    return workload


def terms(problem):
    return " + ".join(["factor(x0)", *problem.names[1:]])


def ours(call, response="log(y)"):
    def prepare(problem):
        table = problem.arrow()
        fit = fm.lm(f"{response} ~ {terms(problem)}", table)
        return lambda: call(fit, table)

    return prepare


def r_peer(timed, package, response="log(y)", repeats=REPEATS):
    def prepare(problem):
        setup = f"f <- lm({response} ~ {terms(problem)}, d, y = TRUE); call <- function() {timed}; invisible(call())"
        call = in_r(f"{{for (k in 1:{repeats}) a <- call(); a}}", setup, package)(problem)

        def once():
            timing = call()
            return timing._replace(seconds=timing.seconds / repeats)

        return once

    return prepare


def statsmodels(call):
    """It is given its design matrix, which is its quickest input."""

    def prepare(problem):
        api = importorskip("statsmodels.api")
        dummies = problem.X[:, :1] == np.arange(1, N_LEVELS)
        X = np.column_stack([np.ones(len(dummies)), dummies, problem.X[:, 1:]])
        result = api.OLS(np.log(problem.y), X).fit()
        return lambda: call(result, X, problem)

    return prepare


def their_formula_fit(problem, more_terms=""):
    formula = f"np.log(y) ~ {terms(problem).replace('factor', 'C')}{more_terms}"
    return importorskip("statsmodels.formula.api").ols(formula, problem.pandas()).fit()


def their_smeared_formula(problem):
    frame = problem.pandas()
    result = their_formula_fit(problem)
    smearing = np.exp(result.resid).mean()
    return lambda: np.exp(result.predict(frame)) * smearing


def their_scores(result, X, problem):
    metrics = importorskip("sklearn.metrics")
    y = np.log(problem.y)
    prediction = result.get_prediction(X)
    fitted = prediction.predicted_mean
    lower, upper = prediction.conf_int(obs=True).T
    scores = [
        score(y, fitted) for score in (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    ]
    return [*scores, np.mean((lower <= y) & (y <= upper))]


def our_scores(fit, table):
    scores = fm.evaluate(fit, table)
    return [scores[name][0] for name in ("rmse", "mae", "r2", "coverage")]


def their_out_of_fold(result, X, problem):
    selection = importorskip("sklearn.model_selection")
    model = importorskip("sklearn.linear_model").LinearRegression()
    folds = selection.PredefinedSplit(np.arange(len(X)) // N_LEVELS % 5)
    return selection.cross_val_predict(model, X[:, 1:], np.log(problem.y), cv=folds)


def our_out_of_fold(problem):
    table = problem.arrow().append_column("fold", pa.array(np.arange(len(problem.y)) // N_LEVELS % 5))
    fit = fm.lm(f"log(y) ~ {terms(problem)}", table)
    return lambda: fm.cross_validate(fit, folds="fold").predictions()


def their_estimate(result, X, problem):
    test = result.t_test("x8 - x9")
    test.conf_int()
    return test.sd.ravel()


def their_relativities(result, X, problem):
    np.exp(result.params)
    np.bincount(problem.X[:, 0].astype(int))
    return np.exp(result.t_test(np.eye(X.shape[1])[1:]).conf_int()[:, 1])


def their_columns(result, X, problem):
    importorskip("statsmodels.iolib.summary2").summary_col([result, result]).as_text()


def our_curve(problem):
    fit = fm.lm(f"log(y) ~ {terms(problem)} + I(x1^2)", problem.arrow())
    return lambda: fm.means(fit, "x1", at={"x1": GRID, "x0": 0})["upper"]


def their_curve(problem):
    frame = problem.pandas()
    result = their_formula_fit(problem, " + I(x1**2)")
    usual = frame.mean().to_dict() | {"x0": 0.0}
    new = type(frame)(usual | {"x1": GRID})
    return lambda: result.get_prediction(new).conf_int()[:, 1]


def panel(n, p):
    """x0 is a firm, with about ten rows."""

    def workload():
        problem = positive(n, p)()
        problem.X[:, 0] = np.random.default_rng(0).integers(n // 10, size=n)
        return problem

    return workload


def our_panel(call):
    def prepare(problem):
        fit = fm.lm(f"y ~ {' + '.join(problem.names[1:])} | x0", problem.arrow())
        return lambda: call(fit)

    return prepare


def their_panel_checks(problem):
    """The four tests, on columns whose firms' means pandas has taken out."""
    api = importorskip("statsmodels.api")
    stats = importorskip("statsmodels.stats.api")
    frame = problem.pandas()
    firms = frame.pop("x0")
    within = frame - frame.groupby(firms).transform("mean")
    result = api.OLS(within.pop("y"), within).fit()

    def call():
        stats.het_breuschpagan(result.resid, api.add_constant(frame.drop(columns="y")))
        stats.durbin_watson(result.resid)
        fitted = frame["y"] - result.resid
        powers = type(frame)({"square": fitted**2, "cube": fitted**3})
        api.OLS(result.resid, within.join(powers - powers.groupby(firms).transform("mean"))).fit()
        return stats.jarque_bera(result.resid)[0]

    return call


def our_importance(problem):
    fit = fm.lm("y ~ .", problem.arrow())
    return lambda: fm.importance(fit)["r2"]


def r_refits_ten(problem):
    call = in_r(REFITS)(problem)
    return lambda: call()._replace(answer=None) if len(problem.names) > 10 else call()


def races_at(size, n, p):
    rows_for_r = min(n, ROWS_FOR_R)
    r_size = size if rows_for_r == n else f"{rows_for_r:,} x {p}"
    repeats = REPEATS if rows_for_r == n else 1
    smeared = statsmodels(lambda result, X, _: np.exp(result.predict(X)) * np.exp(result.resid).mean())
    return [
        Race(
            f"means and Tukey's pairs {r_size}",
            positive(rows_for_r, p),
            ours(lambda fit, _: fm.means(fit, "x0").pairs()["p"]),
            {
                "emmeans": (
                    r_peer('summary(pairs(emmeans(f, "x0")), infer = TRUE)$p.value', "emmeans", repeats=repeats),
                    2,
                )
            },
            tolerance=1e-7 if n == rows_for_r else 1e-3,  # beyond 25,000 degrees of freedom, R takes them as infinite
        ),
        Race(
            f"boxcox {r_size}",
            positive(rows_for_r, p),
            ours(lambda fit, _: fm.boxcox(fit)["loglik"], "y"),
            {"MASS": (r_peer("boxcox(f, plotit = FALSE)$y", "MASS", "y", repeats), 2)},
        ),
        Race(
            f"predictions with smearing {size}",
            positive(n, p),
            ours(lambda fit, table: fit.predict(table, scale="mean")),
            {"statsmodels": (their_smeared_formula, 2), "statsmodels, given its matrix": (smeared, None)},
        ),
        Race(f"evaluate {size}", positive(n, p), ours(our_scores), {"statsmodels": (statsmodels(their_scores), 2)}),
        Race(
            f"out-of-fold predictions {size}",
            positive(n, p),
            our_out_of_fold,
            {"scikit-learn": (statsmodels(their_out_of_fold), 2)},
        ),
        Race(
            f"estimate {size}",
            positive(n, p),
            ours(lambda fit, _: fit.estimate("x1 - x2")["se"]),
            {"statsmodels": (statsmodels(their_estimate), 2)},
        ),
        Race(
            f"relativities {size}",
            positive(n, p),
            ours(lambda fit, _: fm.relativities(fit)["upper"][1:]),
            {"statsmodels": (statsmodels(their_relativities), 2)},
        ),
        Race(f"means along a curve {size}", positive(n, p), our_curve, {"statsmodels": (their_curve, 2)}),
        Race(
            f"check with absorbed effects {size}",
            panel(n, p),
            our_panel(lambda fit: fm.check(fit)["statistic"][2]),
            {"statsmodels and pandas": (their_panel_checks, 2)},
        ),
        Race(
            f"side by side {size}",
            positive(n, p),
            ours(lambda fit, _: len(fm.side_by_side(fit, fit).to_text())),
            {"statsmodels": (statsmodels(their_columns), 2)},
        ),
    ]


RACES = [
    *(race for size, shape in SIZES.items() for race in races_at(size, *shape)),
    Race(
        "importance of 10 terms, 200 rows", lambda: normal(200, 10), our_importance, {"R, refitting": (r_refits_ten, 2)}
    ),
    *(
        Race(
            f"importance of 20 terms, {n:,} rows",
            lambda n=n: normal(n, 20),
            our_importance,
            {"R, refitting 10 terms": (r_refits_ten, 10)},
        )
        for n in (200, 20_000)
    ),
]
