"""The options that commands share, declared once as the fields of dataclasses."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import typer

import fastmlr as fm
from fastmlr.cli.compiling import Work, compiling_for
from fastmlr.errors import FastmlrError, import_extra

FitOrFits = TypeVar("FitOrFits", "fm.Fit", "fm.Fits")
_SCHEDULER_SECONDS = 10


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


# Text rather than Path, which would change a URI.
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or Arrow: files, globs, folders or URIs."),
]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help="Such as 'log(cost) ~ age + region'.")]
Keep = Annotated[list[str] | None, option("A term for every model. Can be repeated.", "TERM")]
Level = Annotated[float, option("The level of intervals.")]
Save = Annotated[Path | None, option("Save the model, for predict.", "PATH")]
Missing = Annotated[list[str] | None, option("A cell that means missing, in place of NA. Can be repeated.", "TEXT")]
Types = Annotated[
    list[str] | None,
    option("A column is number, text, boolean, date, timestamp or duration. Can be repeated.", "COLUMN=TYPE", "--type"),
]
Header = Annotated[bool | None, option("Whether the first row holds the names.", None, "--header/--no-header")]
Quote = Annotated[bool | None, option("Whether quotes enclose cells.", None, "--quote/--no-quote")]
TablePath = Annotated[
    Path | None, option("Write the table to a .csv, .parquet or .xlsx file.", "PATH", "--output", "-o")
]


@dataclasses.dataclass
class Reading:
    sep: Annotated[str | None, option("The character between fields.", "CHARACTER")] = None
    decimal: Annotated[str | None, option("The decimal mark.", ".|,")] = None
    encoding: Annotated[str | None, option("Needed for anything but UTF-8.", "NAME")] = None
    na: Missing = None
    sheet: Annotated[str | None, option("A workbook's sheet, by name or from 0.", "NAME")] = None
    skip: Annotated[int | None, option("How many lines to pass over at the top.", "LINES")] = None
    header: Header = None
    names: Annotated[str | None, option("The columns' names, for a file without a header.", "A,B,...")] = None
    quote: Quote = None
    types: Types = None
    date_format: Annotated[str | None, option("As for strptime, such as %d/%m/%Y.", "FORMAT")] = None
    spellings: Annotated[str | None, option("For levels such as Coast and COAST.", "merge|keep")] = None

    def _header(self) -> bool | list[str] | None:
        if self.names is None:
            return self.header
        if self.header:
            raise FastmlrError("--names is for a file without a header. To replace a header, add --skip 1 instead.")
        return [name.strip() for name in self.names.split(",")]

    def _types_by_column(self) -> dict[str, str] | None:
        if not self.types:
            return None
        by_column = {}
        for setting in self.types:
            column, sign, kind = setting.rpartition("=")
            if not sign:
                raise FastmlrError(f"--type needs a column and its type, as in --type postcode=text, not {setting!r}.")
            by_column[column] = kind
        return by_column

    def open(self, files: list[str]) -> Any:
        return fm.read(
            files[0] if len(files) == 1 else files,
            sep=self.sep,
            decimal=self.decimal,
            encoding=self.encoding,
            na=self.na or None,
            sheet=self.sheet,
            skip=self.skip,
            header=self._header(),
            quote=self.quote,
            types=self._types_by_column(),
            date_format=self.date_format,
            spellings=self.spellings,
        )


class Searchable(NamedTuple):
    candidates: "fm.Scope"
    client: Any


@dataclasses.dataclass
class Fitting:
    weights: Annotated[str | None, option("Precision weights: a column, or such as '1/age'.", "EXPRESSION")] = None
    frequencies: Annotated[str | None, option("How many times each row counts.", "EXPRESSION")] = None
    where: Annotated[str | None, option("Use only such rows as 'cost > 0 & age < 70'.", "CONDITION")] = None
    base: Annotated[list[str] | None, option("A base level. Can be repeated.", "COLUMN=LEVEL|largest")] = None
    min_count: Annotated[int | None, option("Levels with fewer rows than this join one, Other.")] = None
    missing: Annotated[str, option("What to do with incomplete rows.", "drop|raise|level")] = "drop"
    method: Annotated[str, option("The numerical route.", "auto|cholesky|qr")] = "auto"
    threads: Annotated[int | None, option("By default, one for each core.")] = None
    scheduler: Annotated[str | None, option("A Dask scheduler, whose workers do the work.", "ADDRESS")] = None

    def _bases(self) -> dict[str, str] | str | None:
        if not self.base:
            return None
        if self.base == ["largest"]:
            return "largest"
        bases = {}
        for given in self.base:
            name, sign, level = given.partition("=")
            if not sign:
                raise FastmlrError(f"--base must be COLUMN=LEVEL, or else just 'largest', not {given!r}.")
            bases[name] = level
        return bases

    def _connect(self) -> contextlib.AbstractContextManager[Any]:
        if self.scheduler is None:
            return contextlib.nullcontext()
        distributed = import_extra("distributed", "dask")
        try:
            return distributed.Client(self.scheduler, timeout=_SCHEDULER_SECONDS)
        except (OSError, ValueError) as error:
            raise FastmlrError(f"Cannot reach the scheduler {self.scheduler}: {error}") from None

    def _options(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "frequencies": self.frequencies,
            "where": self.where,
            "base": self._bases(),
            "min_count": self.min_count,
            "missing": self.missing,
            "method": self.method,
            "threads": self.threads,
        }

    @contextlib.contextmanager
    def fit(self, formula: str, source: Any) -> Iterator["fm.Fit"]:
        """The fit. Any scheduler stays connected meanwhile, since later steps may read the rows again."""
        with self._connect() as client, compiling_for("fit", self.threads):
            yield fm.lm(formula, source, client=client, **self._options())

    @contextlib.contextmanager
    def scope(self, formula: str, source: Any, work: Work) -> Iterator[Searchable]:
        """As `fit`, for a search."""
        with self._connect() as client, compiling_for(work, self.threads):
            yield Searchable(fm.scope(formula, source, client=client, **self._options()), client)

    @contextlib.contextmanager
    def fit_groups(self, formula: str, source: Any, by: list[str]) -> Iterator["fm.Fits"]:
        """As `fit`, for each group."""
        with self._connect() as client:
            yield fm.lm_many(formula, source, by=by, client=client, **self._options())


@dataclasses.dataclass
class Errors:
    robust: Annotated[str | None, option("Errors for unequal variances.", "HC0|HC1|HC2|HC3")] = None
    cluster: Annotated[list[str] | None, option("Errors clustered by this. Can be repeated.", "COLUMN|A:B")] = None
    lags: Annotated[str | None, option("Newey-West errors over this many rows.", "COUNT|auto")] = None

    def applied_to(self, fit: FitOrFits) -> FitOrFits:
        if self == Errors():
            return fit
        lags: Any = self.lags
        if lags is not None and lags.isdecimal():
            lags = int(lags)
        return fm.robust(fit, kind=self.robust, cluster=self.cluster, lags=lags)


@dataclasses.dataclass
class Output:
    as_json: Annotated[bool, option("Print one JSON document.", None, "--json")] = False
    output: TablePath = None


@dataclasses.dataclass
class ModelOutput(Output):
    save: Save = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and put the dataclass together again."""
    groups: dict[str, Any] = {}
    own_parameters = []
    group_fields: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            group_fields += inspect.signature(groups[name]).parameters.values()
        else:
            own_parameters.append(parameter)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {}
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            built[name] = group(**fields)
        command(**values, **built)

    shown = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own_parameters + group_fields]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
