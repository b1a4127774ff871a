"""The command line."""

import io
import sys
import warnings

from fastmlr.cli.commands import app
from fastmlr.errors import FastmlrError


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"fastmlr: {message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fastmlr")
    except FastmlrError as error:
        print(f"fastmlr: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("fastmlr: There is not enough memory for this model.", file=sys.stderr)
        sys.exit(1)
