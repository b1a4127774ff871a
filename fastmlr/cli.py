"""The command line."""

import json
import math
import sys
from typing import Annotated, Any

import typer

import fastmlr as fm

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

File = Annotated[str, typer.Argument(metavar="FILE", help="A CSV or Parquet file.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help="Such as 'log(cost) ~ age + region'.")]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="Precision weights.")]
Missing = Annotated[str, typer.Option(metavar="drop|raise", help="What to do with incomplete rows.")]
Method = Annotated[str, typer.Option(metavar="auto|cholesky|qr", help="The numerical route.")]
Threads = Annotated[int | None, typer.Option(help="By default, one for each core.")]
Keep = Annotated[list[str] | None, typer.Option(metavar="TERM", help="A term for every model. Can be repeated.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

_SCALARS = (
    "formula", "nobs", "n_dropped", "rank", "df_resid", "coef", "se", "aliased", "sigma", "rss", "r2", "adj_r2",
    "f_statistic", "f_pvalue", "loglik", "aic", "aicc", "bic", "method", "perfect",
)  # fmt: skip


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_json(document: dict[str, Any]) -> None:
    print(json.dumps(_with_nulls(document), indent=2, allow_nan=False))


def _fit_document(model: "fm.Fit") -> dict[str, Any]:
    return {name: getattr(model, name) for name in _SCALARS} | {"table": model.tidy().to_dicts()}


@app.callback()
def _root() -> None:
    """Fast, accurate multiple linear regression."""


@app.command()
def fit(
    file: File,
    formula: Formula,
    weights: Weights = None,
    missing: Missing = "drop",
    method: Method = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model and print its summary."""
    model = fm.lm(formula, file, weights=weights, missing=missing, method=method, threads=threads)
    if as_json:
        _print_json(_fit_document(model))
    else:
        print(model.summary())


def _print_selection(found: "fm.Selection", as_json: bool) -> None:
    if as_json:
        search = {name: getattr(found, name) for name in ("criterion", "proved", "gap")}
        _print_json(search | {"table": found.table.to_dicts(), "best": _fit_document(found.best)})
    else:
        print(f"{found.to_text()}\n\n{found.best.summary()}")


@app.command()
def step(
    file: File,
    formula: Formula,
    direction: Annotated[str, typer.Option(metavar="both|forward|backward", help="Which moves to try.")] = "both",
    criterion: Annotated[str, typer.Option(metavar="aic|aicc|bic|cp|adj_r2|p", help="What to improve.")] = "aic",
    enter: Annotated[float | None, typer.Option(help="With p: a term enters below this. [default: 0.05]")] = None,
    remove: Annotated[float | None, typer.Option(help="With p: a term leaves above this. [default: 0.05]")] = None,
    keep: Keep = None,
    start: Annotated[list[str] | None, typer.Option(metavar="TERM", help="A term of the first model.")] = None,
    weights: Weights = None,
    missing: Missing = "drop",
    method: Method = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Choose among the formula's terms, a step at a time."""
    scope = fm.lm(formula, file, weights=weights, missing=missing, method=method, threads=threads)
    found = fm.stepwise(
        scope,
        direction=direction,
        criterion=criterion,
        enter=enter,
        remove=remove,
        keep=keep or (),
        start=start or None,
    )
    _print_selection(found, as_json)


@app.command()
def subsets(
    file: File,
    formula: Formula,
    criterion: Annotated[
        str | None, typer.Option(metavar="aic|aicc|bic|cp|adj_r2", help="Rank all sizes together.")
    ] = None,
    n_best: Annotated[int, typer.Option(help="How many models to list, for each size or overall.")] = 1,
    keep: Keep = None,
    min_size: Annotated[int | None, typer.Option(help="The fewest coefficients besides the intercept.")] = None,
    max_size: Annotated[int | None, typer.Option(help="The most coefficients besides the intercept.")] = None,
    max_terms: Annotated[int | None, typer.Option(help="The most terms.")] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="Then give the best so far.")] = None,
    tolerance: Annotated[float, typer.Option(help="Ignore gains in RSS below this share.")] = 0,
    weights: Weights = None,
    missing: Missing = "drop",
    method: Method = "auto",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Find the best subsets of the formula's terms, exactly."""
    scope = fm.lm(formula, file, weights=weights, missing=missing, method=method, threads=threads)
    limits: dict[str, Any] = dict(min_size=min_size, max_size=max_size, max_terms=max_terms, time_limit=time_limit)
    found = fm.best_subsets(scope, criterion=criterion, n_best=n_best, keep=keep or (), tolerance=tolerance, **limits)
    _print_selection(found, as_json)


def main() -> None:
    try:
        app(prog_name="fastmlr")
    except fm.FastmlrError as error:
        print(f"fastmlr: {error}", file=sys.stderr)
        sys.exit(2)
