"""The options that commands share, declared once as the fields of dataclasses."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import fastmlr as fm
from fastmlr.errors import import_extra


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


File = Annotated[str, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or Arrow; or a glob or folder.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help="Such as 'log(cost) ~ age + region'.")]
Keep = Annotated[list[str] | None, option("A term for every model. Can be repeated.", "TERM")]
Level = Annotated[float, option("The level of intervals.")]


@dataclasses.dataclass
class Reading:
    sep: Annotated[str | None, option("The character between fields.", "CHARACTER")] = None
    decimal: Annotated[str | None, option("The decimal mark.", ".|,")] = None
    encoding: Annotated[str | None, option("Needed for anything but UTF-8.", "NAME")] = None
    na: Annotated[list[str] | None, option("A cell that means missing, in place of NA. Can be repeated.", "TEXT")] = (
        None
    )
    sheet: Annotated[str | None, option("A workbook's sheet, by name or from 0.", "NAME")] = None

    def open(self, file: str) -> Any:
        return fm.read(
            file, sep=self.sep, decimal=self.decimal, encoding=self.encoding, na=self.na or None, sheet=self.sheet
        )


@dataclasses.dataclass
class Fitting(Reading):
    weights: Annotated[str | None, option("Precision weights.", "COLUMN")] = None
    missing: Annotated[str, option("What to do with incomplete rows.", "drop|raise")] = "drop"
    method: Annotated[str, option("The numerical route.", "auto|cholesky|qr")] = "auto"
    threads: Annotated[int | None, option("By default, one for each core.")] = None
    scheduler: Annotated[str | None, option("A Dask scheduler, whose workers do the work.", "ADDRESS")] = None

    @contextlib.contextmanager
    def fit(self, file: str, formula: str) -> Iterator[tuple["fm.Fit", Any]]:
        """The fit, and the Dask client if there is one."""
        with contextlib.ExitStack() as stack:
            client = None
            if self.scheduler is not None:
                distributed = import_extra("distributed", "dask")
                try:
                    client = stack.enter_context(distributed.Client(self.scheduler, timeout=10))
                except (OSError, ValueError) as error:
                    raise fm.FastmlrError(f"Cannot reach the scheduler {self.scheduler}: {error}") from None
            options: dict[str, Any] = {
                name: getattr(self, name) for name in ("weights", "missing", "method", "threads")
            }
            yield fm.lm(formula, self.open(file), client=client, **options), client


@dataclasses.dataclass
class Errors:
    robust: Annotated[str | None, option("Errors for unequal variances.", "HC0|HC1|HC2|HC3")] = None
    cluster: Annotated[str | None, option("Errors clustered by this column.", "COLUMN")] = None
    lags: Annotated[int | None, option("Newey-West errors over this many rows.")] = None

    def applied(self, model: "fm.Fit") -> "fm.Fit":
        return model if self == Errors() else fm.robust(model, kind=self.robust, cluster=self.cluster, lags=self.lags)


@dataclasses.dataclass
class Output:
    as_json: Annotated[bool, option("Print one JSON document.", None, "--json")] = False
    output: Annotated[Path | None, option("Write the table to a .csv or .parquet file.", "PATH", "--output", "-o")] = (
        None
    )


@dataclasses.dataclass
class ModelOutput(Output):
    save: Annotated[Path | None, option("Save the model, for predict.", "PATH")] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options, and put the dataclass together again."""
    given = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in given.items() if dataclasses.is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**values, **built)

    flat = [each for name, each in given.items() if name not in groups] + [
        each for own in fields.values() for each in own.values()
    ]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
