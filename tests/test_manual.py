"""Every example in the manual runs, and every link leads somewhere."""

import re
import shlex

import pytest

import fastmlr as fm
from fastmlr.cli.commands import app
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("default")
@pytest.mark.process
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"(?:^|&& )fastmlr (.*)", code) if language == "sh" else ():
            assert not app(shlex.split(command), standalone_mode=False)
    printed = capsys.readouterr().out
    for shown in re.findall(r"^```output\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower().replace(
            "-", " "
        )


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [
        name for name in [*fm.__all__, *dir(fm.Fit)] if name[0] != "_" and not re.search(rf"\b{name}\b", text)
    ] == []
