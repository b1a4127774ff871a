"""The commands. Nothing heavy is imported until one runs, so that --help is immediate."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import fastmlr as fm
from fastmlr.cli.advice import summary_in_flags
from fastmlr.cli.groups import as_columns, responses_of, show_fits
from fastmlr.cli.options import (
    Errors,
    Files,
    Fitting,
    Formula,
    Level,
    ModelOutput,
    Output,
    Reading,
    Save,
    option,
    with_groups,
)
from fastmlr.cli.output import fit_document, print_advice, print_json, print_note, print_text
from fastmlr.errors import FastmlrError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

SavedModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from --save.")]
Scale = Annotated[str | None, option("Undo the response's log or square root. Totals need mean.", "median|mean")]
Unseen = Annotated[str, option("What a level that the model has not seen gives.", "raise|null|other")]
Title = Annotated[str | None, option("The report's title.", "TEXT")]
Label = Annotated[str | None, option("The column that names outliers in the report.", "COLUMN")]
Interval = Annotated[str | None, option("Add se, lower and upper.", "prediction|confidence", "--interval", "--kind")]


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


def check_arguments(files: list[str], formula: str, table: Path | None, *other_outputs: Path | None) -> None:
    from fastmlr.cli.destinations import require_writable

    if "~" not in formula:  # the last argument is not shown, because it may be a URI with a password
        raise FastmlrError('The last argument must be a formula, in quotes and with a response, as in "y ~ x".')
    require_writable([*files], table, *other_outputs)


def write_files(fit: "fm.Fit | fm.Fits", table: "fm.Table", out: ModelOutput) -> None:
    if out.save is not None:
        fit.save(out.save)
    if out.output is not None:
        from fastmlr.data.writing.tables import write_tables

        write_tables([table.to_arrow()], out.output)


def _say_which_scale(loaded: "fm.Fit | fm.Fits", scale: str | None) -> None:
    from fastmlr.model.scales import transform_of

    for response in responses_of(loaded):
        transform = transform_of(response)
        if scale is None and transform is not None and transform.function is not None:
            print_note(
                f"These are of {response.label}. For {transform.original.label}, add --scale mean or --scale median."
            )


def _print_notes(table: "fm.Table") -> None:
    for note in table.notes:
        print_advice(note)


@app.command()
@with_groups
def fit(
    files: Files,
    formula: Formula,
    errors: Errors,
    fitting: Fitting,
    reading: Reading,
    out: ModelOutput,
    level: Level = 0.95,
    by: Annotated[list[str] | None, option("Fit each of its values apart. Can be repeated.", "COLUMN")] = None,
) -> None:
    """Fit a model and print its summary, or with --by the tables of one for each group.

    \b
    Examples:
      fastmlr fit motor.csv "log(claim_cost) ~ power + region" --weights exposure
      fastmlr fit "claims/*.parquet" "cost ~ ." --where "cost > 0" --robust HC3 --json
      fastmlr fit motor.csv "log(claim_cost) ~ power" --by cover --save covers.json
    """
    check_arguments(files, formula, out.output, out.save)
    if by:
        with fitting.fit_groups(formula, reading.open(files), by) as classical:
            fits = errors.applied_to(classical)
            table = fits.tidy(level)
            write_files(fits, table, out)
        show_fits(fits, table, out.as_json)
        return
    with fitting.fit(formula, reading.open(files)) as fit:
        model = errors.applied_to(fit)
        table = model.tidy(level)
        write_files(model, table, out)
        if out.as_json:
            _print_notes(table)
            print_json(fit_document(model, level))
        else:
            print_text(summary_in_flags(model.summary()))


@app.command()
@with_groups
def report(
    files: Files,
    formula: Formula,
    errors: Errors,
    fitting: Fitting,
    reading: Reading,
    output: Annotated[Path, option("The page to write.", "PATH", "--output", "-o")] = Path("report.html"),
    title: Title = None,
    label: Label = None,
    save: Save = None,
    as_json: Annotated[bool, option("Print the fit as one JSON document.", None, "--json")] = False,
) -> None:
    """Write one HTML page for a client, with the fit and its checks as an appendix.

    \b
    Example:
      fastmlr report motor.csv "log(claim_cost) ~ power + region" -o motor.html
    """
    check_arguments(files, formula, None, output, save)
    with fitting.fit(formula, reading.open(files)) as fit:
        model = errors.applied_to(fit)
        fm.report(model, output, title=title, label=label)
    if save is not None:
        model.save(save)
    print_note(f"wrote {output}")
    if as_json:
        print_json(fit_document(model) | {"report": str(output)})


@app.command()
@with_groups
def predict(
    model: SavedModel,
    files: Files,
    reading: Reading,
    out: Output,
    interval: Interval = None,
    level: Level = 0.95,
    weights: Annotated[str | None, option("The new rows' weights, for a prediction interval.", "EXPRESSION")] = None,
    scale: Scale = None,
    unseen: Annotated[
        str | None, option("For a level not seen: by default raise, or with groups null.", "raise|null|other")
    ] = None,
) -> None:
    """Print the files' rows as CSV, in order, each with its prediction as `fit`.

    A model from fit --by gives each row that of its own group.

    \b
    Example:
      fastmlr predict model.json new.csv --interval prediction -o priced.parquet
    """
    from fastmlr.cli.destinations import require_writable
    from fastmlr.cli.predictions import with_predictions
    from fastmlr.data.writing.tables import json_rows, write_tables

    require_writable([model, *files], out.output)
    loaded = fm.load(model)
    source = reading.open(files)
    if unseen is None:
        unseen = "raise" if isinstance(loaded, fm.Fit) else "null"
    if interval is None:
        predicted = as_columns(loaded, loaded.predict(source, scale=scale, unseen=unseen))
    else:
        table = loaded.predict_interval(source, kind=interval, level=level, weights=weights, scale=scale, unseen=unseen)
        _print_notes(table)
        predicted = {name: table[name] for name in table}

    _say_which_scale(loaded, scale)
    tables: Iterable[Any] = with_predictions(source, predicted)
    if not out.as_json:
        write_tables(tables, out.output)
        return
    tables = list(tables)
    if out.output is not None:
        write_tables(tables, out.output)
    print_json({"table": json_rows(tables)})


@app.command()
@with_groups
def evaluate(
    model: SavedModel,
    files: Files,
    reading: Reading,
    out: Output,
    by: Annotated[list[str] | None, option("Score each of its values apart. Can be repeated.", "COLUMN")] = None,
    scale: Scale = None,
    level: Level = 0.95,
    where: Annotated[str | None, option("Score only such rows as 'year >= 2024'.", "CONDITION")] = None,
    weights: Annotated[str | None, option("The rows' weights: by default the model's own.", "EXPRESSION")] = None,
    unseen: Unseen = "null",
) -> None:
    """Score a saved model on rows that have the response.

    \b
    Example:
      fastmlr evaluate model.json later.csv --scale mean --by region
    """
    from fastmlr.cli.destinations import require_writable

    require_writable([model, *files], out.output)
    loaded = fm.load(model)
    if not isinstance(loaded, fm.Fit):
        raise FastmlrError(f"evaluate takes one model, but {model} has one for each group. Use predict.")
    source = reading.open(files)
    table = fm.evaluate(loaded, source, by=by, scale=scale, level=level, where=where, weights=weights, unseen=unseen)
    _print_notes(table)
    _say_which_scale(loaded, scale)
    if out.output is not None:
        table.save(out.output)
    if out.as_json:
        print_json({"table": table.to_dicts()})
    else:
        print_text(table.to_text())
