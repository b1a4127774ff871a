"""A program that follows the manual of the last release still runs, and prints what that manual showed."""

import re
import shlex
from pathlib import Path

import pytest

from fastmlr.cli.commands import app

PAGES = sorted((Path(__file__).parent / "released_manual").glob("*.md"))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("default")
@pytest.mark.process
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_programs_run(page, beside_the_examples, capsys):
    names = {"__name__": "__main__"}
    printed = ""
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for command in re.findall(r"(?:^|&& )fastmlr (.*)", code, re.MULTILINE):
                assert not app(shlex.split(command), standalone_mode=False)
        else:
            assert code in printed
        printed += capsys.readouterr().out
    assert printed
