"""The commands. Nothing heavy is imported until one runs, so that --help is immediate."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import fastmlr as fm
from fastmlr.cli.options import (
    Errors,
    File,
    Fitting,
    Formula,
    Keep,
    Level,
    ModelOutput,
    Output,
    Reading,
    option,
    with_groups,
)
from fastmlr.cli.output import fit_document, print_json, require_writable, write_tables

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fastmlr {fm.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast, accurate multiple linear regression.

    \b
    Examples:
      fastmlr subsets motor.csv "log(claim_cost) ~ ." --weights exposure --save model.json
      fastmlr predict model.json new.csv --output priced.csv
    """


def _finish(model: "fm.Fit", table: "fm.Table", out: ModelOutput, text: str, document: dict[str, Any]) -> None:
    if out.save is not None:
        model.save(out.save)
    if out.output is not None:
        write_tables([table.to_arrow()], out.output)
    if out.as_json:
        print_json(document)
    else:
        print(text)


def _finish_search(found: "fm.Selection", out: ModelOutput) -> None:
    document = {name: getattr(found, name) for name in ("criterion", "proved", "gap")}
    document |= {"table": found.table.to_dicts(), "best": fit_document(found.best)}
    _finish(
        found.best, found.table, out, "" if out.as_json else f"{found.to_text()}\n\n{found.best.summary()}", document
    )


@app.command()
@with_groups
def fit(file: File, formula: Formula, errors: Errors, fitting: Fitting, out: ModelOutput, level: Level = 0.95) -> None:
    """Fit a model and print its summary.

    \b
    Examples:
      fastmlr fit motor.csv "log(claim_cost) ~ power + region" --weights exposure
      fastmlr fit "claims/*.parquet" "cost ~ ." --robust HC3 --json
    """
    require_writable(out.output, out.save, inputs=[file])
    with fitting.fit(file, formula) as (model, _):
        model = errors.applied(model)
        _finish(model, model.tidy(level), out, "" if out.as_json else model.summary(), fit_document(model, level))


@app.command()
@with_groups
def step(
    file: File,
    formula: Formula,
    fitting: Fitting,
    out: ModelOutput,
    direction: Annotated[str, option("Which moves to try.", "both|forward|backward")] = "both",
    criterion: Annotated[str, option("What to improve.", "aic|aicc|bic|cp|adj_r2|p")] = "aic",
    enter: Annotated[float | None, option("With p, a term enters below this: by default 0.05.")] = None,
    remove: Annotated[float | None, option("With p, a term leaves above this: by default 0.05.")] = None,
    keep: Keep = None,
    start: Annotated[list[str] | None, option("A term of the first model. Can be repeated.", "TERM")] = None,
) -> None:
    """Choose among the formula's terms, a step at a time.

    \b
    Example:
      fastmlr step motor.csv "log(claim_cost) ~ ." --criterion bic --keep region
    """
    require_writable(out.output, out.save, inputs=[file])
    with fitting.fit(file, formula) as (scope, _):
        terms: dict[str, Any] = {"keep": keep or (), "start": start or None}
        _finish_search(
            fm.stepwise(scope, direction=direction, criterion=criterion, enter=enter, remove=remove, **terms), out
        )


@app.command()
@with_groups
def subsets(
    file: File,
    formula: Formula,
    fitting: Fitting,
    out: ModelOutput,
    criterion: Annotated[str | None, option("Rank all sizes together by this.", "aic|aicc|bic|cp|adj_r2")] = None,
    n_best: Annotated[int, option("How many models to list, for each size or overall.")] = 1,
    keep: Keep = None,
    min_size: Annotated[int | None, option("The fewest coefficients besides the intercept.")] = None,
    max_size: Annotated[int | None, option("The most coefficients besides the intercept.")] = None,
    max_terms: Annotated[int | None, option("The most terms.")] = None,
    time_limit: Annotated[float | None, option("Then give the best so far.", "SECONDS")] = None,
    tolerance: Annotated[float, option("Ignore gains in RSS below this share.")] = 0,
) -> None:
    """Find the best subsets of the formula's terms, exactly.

    \b
    Example:
      fastmlr subsets motor.csv "log(claim_cost) ~ ." --criterion bic --n-best 5
    """
    require_writable(out.output, out.save, inputs=[file])
    limits: dict[str, Any] = dict(min_size=min_size, max_size=max_size, max_terms=max_terms, time_limit=time_limit)
    with fitting.fit(file, formula) as (scope, client):
        found = fm.best_subsets(
            scope, criterion=criterion, n_best=n_best, keep=keep or (), tolerance=tolerance, client=client, **limits
        )
        _finish_search(found, out)


@app.command()
@with_groups
def report(
    file: File,
    formula: Formula,
    errors: Errors,
    fitting: Fitting,
    output: Annotated[Path, option("The page to write.", "PATH", "--output", "-o")] = Path("report.html"),
    save: Annotated[Path | None, option("Save the model, for predict.", "PATH")] = None,
    as_json: Annotated[bool, option("Print the fit as one JSON document.", None, "--json")] = False,
) -> None:
    """Write one HTML page with the fit, its checks and its plots.

    \b
    Example:
      fastmlr report motor.csv "log(claim_cost) ~ power + region" -o motor.html
    """
    require_writable(None, output, save, inputs=[file])
    with fitting.fit(file, formula) as (model, _):
        fm.report(model := errors.applied(model), output)
    if save is not None:
        model.save(save)
    print(f"fastmlr: wrote {output}", file=sys.stderr)
    if as_json:
        print_json(fit_document(model) | {"report": str(output)})


@app.command()
@with_groups
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model from --save.")],
    file: File,
    reading: Reading,
    out: Output,
    interval: Annotated[
        str | None, option("Add se, lower and upper.", "prediction|confidence", "--interval", "--kind")
    ] = None,
    level: Level = 0.95,
    weights: Annotated[str | None, option("The new rows' weights, for a prediction interval.", "COLUMN")] = None,
    unseen: Annotated[str, option("What a level that the model has not seen gives.", "raise|null")] = "raise",
) -> None:
    """Print the file's rows as CSV, in order, each with its prediction as `fit`.

    \b
    Example:
      fastmlr predict model.json new.csv --interval prediction -o priced.parquet
    """
    from fastmlr.cli.predictions import with_predictions

    require_writable(out.output, inputs=[file, model])
    tables = with_predictions(
        fm.load(model), reading.open(file), interval, dict(level=level, weights=weights, unseen=unseen)
    )
    kept = list(tables) if out.as_json else tables
    if out.output is not None or not out.as_json:
        write_tables(kept, out.output)
    if out.as_json:
        print_json({"table": [row for table in kept for row in table.to_pylist()]})
