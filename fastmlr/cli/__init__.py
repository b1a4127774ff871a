"""The command line."""

import atexit
import gc
import io
import sys
import warnings

from fastmlr.cli import searches as searches  # it adds its commands to the app
from fastmlr.cli.commands import app
from fastmlr.cli.compiling import compile_kernels
from fastmlr.cli.output import print_advice, print_note
from fastmlr.errors import FastmlrError

_BAD_INPUT = 2
_FAILED = 1

app.command("compile")(compile_kernels)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_advice(str(message))


def main() -> None:
    atexit.register(gc.freeze)  # collecting Numba's objects at the exit would take a sixth of a short command
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # On Windows, Typer would expand * and ? in every argument, though it were quoted or part of a formula.
        app(prog_name="fastmlr", windows_expand_args=False)
    except FastmlrError as error:
        print_advice(str(error))
        sys.exit(_BAD_INPUT)
    except MemoryError:
        print_note("There is not enough memory for this model.")
        sys.exit(_FAILED)
