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
        _print_json({name: getattr(model, name) for name in _SCALARS} | {"table": model.tidy().to_dicts()})
    else:
        print(model.summary())


def main() -> None:
    try:
        app(prog_name="fastmlr")
    except fm.FastmlrError as error:
        print(f"fastmlr: {error}", file=sys.stderr)
        sys.exit(2)
