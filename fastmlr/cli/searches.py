"""The commands that choose terms."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import fastmlr as fm
from fastmlr.cli.advice import summary_in_flags
from fastmlr.cli.commands import Label, Title, app, check_arguments, write_files
from fastmlr.cli.compiling import Work
from fastmlr.cli.options import Files, Fitting, Formula, Keep, ModelOutput, Reading, option, with_groups
from fastmlr.cli.output import print_json, print_note, print_text, search_document

Hierarchy = Annotated[str, option("What needs its margins.", "interactions|powers|none")]
MaxSize = Annotated[int | None, option("The most coefficients besides the intercept.")]
Exact = Annotated[bool, typer.Option("--exact/--no-exact", help="Prove the best, or use local search alone.")]


@dataclasses.dataclass
class SearchOutput(ModelOutput):
    report: Annotated[Path | None, option("Write an HTML report on the best model.", "PATH")] = None
    title: Title = None
    label: Label = None


def _finish_search(found: "fm.Selection", out: SearchOutput) -> None:
    write_files(found.best, found.table, out)
    if out.report is not None:
        fm.report(found, out.report, title=out.title, label=out.label)
        print_note(f"wrote {out.report}")
    inclusion = None
    if "weight" in found.table.columns and len(found.table) > 1:
        inclusion = found.inclusion()
    if out.as_json:
        document = search_document(found) | {"lower_bound": found.lower_bound}
        if inclusion is not None:
            document["inclusion"] = inclusion.to_dicts()
        print_json(document)
        return
    parts = [found.to_text(), summary_in_flags(found.best.summary())]
    if inclusion is not None:
        parts.insert(1, inclusion.to_text())
    print_text("\n\n".join(map(str, parts)))


@app.command()
@with_groups
def step(
    files: Files,
    formula: Formula,
    fitting: Fitting,
    reading: Reading,
    out: SearchOutput,
    direction: Annotated[str, option("Which moves to try.", "both|forward|backward")] = "both",
    criterion: Annotated[str, option("What to improve.", "aic|aicc|bic|ebic|cp|adj_r2|p")] = "aic",
    enter: Annotated[float | None, option("With p, a term enters below this: by default 0.05.")] = None,
    remove: Annotated[float | None, option("With p, a term leaves above this: by default 0.05.")] = None,
    keep: Keep = None,
    start: Annotated[list[str] | None, option("A term of the first model. Can be repeated.", "TERM")] = None,
    max_size: MaxSize = None,
    hierarchy: Hierarchy = "interactions",
) -> None:
    """Choose among the formula's terms, a step at a time.

    \b
    Example:
      fastmlr step motor.csv "log(claim_cost) ~ ." --criterion bic --keep region
    """
    check_arguments(files, formula, out.output, out.save, out.report)
    with fitting.scope(formula, reading.open(files), "steps") as searchable:
        found = fm.stepwise(
            searchable.candidates,
            direction=direction,
            criterion=criterion,
            enter=enter,
            remove=remove,
            keep=keep or (),
            start=start or None,
            max_size=max_size,
            hierarchy=hierarchy,
        )
        _finish_search(found, out)


@app.command()
@with_groups
def subsets(
    files: Files,
    formula: Formula,
    fitting: Fitting,
    reading: Reading,
    out: SearchOutput,
    criterion: Annotated[
        str | None, option("Rank all sizes together by this.", "aic|aicc|bic|ebic|cp|adj_r2|cv")
    ] = None,
    n_best: Annotated[int | None, option("How many models to list, for each size or overall: by default 1.")] = None,
    within: Annotated[float | None, option("List every model this near the best.", "POINTS")] = None,
    keep: Keep = None,
    hierarchy: Hierarchy = "interactions",
    min_size: Annotated[int | None, option("The fewest coefficients besides the intercept.")] = None,
    max_size: MaxSize = None,
    max_terms: Annotated[int | None, option("The most terms.")] = None,
    exact: Exact = True,
    folds: Annotated[int | None, option("With cv, how many: by default 10.")] = None,
    seed: Annotated[int, option("With cv, decides which rows go in which fold.")] = 0,
    time_limit: Annotated[float | None, option("Then give the best so far.", "SECONDS")] = None,
    tolerance: Annotated[float, option("Ignore gains in RSS below this share.")] = 0,
) -> None:
    """Find the best subsets of the formula's terms, exactly.

    \b
    Example:
      fastmlr subsets motor.csv "log(claim_cost) ~ ." --criterion bic --n-best 5
    """
    check_arguments(files, formula, out.output, out.save, out.report)
    work: Work = "exact search" if exact else "local search"
    with fitting.scope(formula, reading.open(files), work) as searchable:
        found = fm.best_subsets(
            searchable.candidates,
            criterion=criterion,
            n_best=n_best,
            within=within,
            hierarchy=hierarchy,
            exact=exact,
            folds=folds,
            seed=seed,
            keep=keep or (),
            min_size=min_size,
            max_size=max_size,
            max_terms=max_terms,
            time_limit=time_limit,
            tolerance=tolerance,
            client=searchable.client,
        )
        _finish_search(found, out)
