import sys
import warnings
from typing import NamedTuple

import pytest

from fastmlr.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capsys):
    """run(*arguments) is the command `fastmlr`, in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastmlr", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("always", UserWarning)
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
