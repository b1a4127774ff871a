"""Races run in R, and files on disk."""

import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from pyarrow import csv

from benchmarks.races import Timed


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="fastmlr-bench-")


def scratch(name):
    return Path(_scratch().name, name)


def in_r(timed, setup="", package="stats", numeric=True):
    """A contestant that evaluates `timed` on the data frame `d`. R times it, and leaves out reading and setup."""

    def prepare(problem):
        if (
            not shutil.which("Rscript")
            or subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode
        ):
            pytest.skip(f"R's {package} is not installed")
        csv.write_csv(problem.arrow(), path := scratch("for-r.csv"))
        script = f"""suppressMessages(library({package}))
            d <- read.csv(commandArgs(TRUE), colClasses = {'"numeric"' if numeric else "NA"})
            {setup}
            seconds <- system.time(answer <- {timed})[["elapsed"]]
            cat("[", seconds, ",[", paste(format(answer, digits = 15), collapse = ","), "]]")"""
        (program := scratch("race.R")).write_text(script)

        def call():
            done = subprocess.run(["Rscript", program, path], check=True, capture_output=True)
            return Timed(*json.loads(done.stdout))

        return call

    return prepare
