"""Every example in the manual runs and prints what is shown, and every link leads somewhere."""

import re
import runpy
import shutil

import pytest

import fastmlr as fm
from tests import manual
from tests.support import ROOT

pytestmark = pytest.mark.process

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    advice = f"If the change is meant, run `python -m tests.manual {page.relative_to(ROOT)}` and reread the page."
    for output in manual.run(page, tmp_path):
        assert output.is_current, f"The page shows\n{output.shown}but its code prints\n{output.printed}{advice}"
    for image in manual.own_images(page):
        assert (tmp_path / image.name).exists(), f"The page shows {image.name}, which its code does not draw."


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_api_page_names_everything_public():
    names = [*fm.__all__, *fm.plot.__all__]
    for result_type in fm.Fit, fm.Fits, fm.Selection, fm.Table:
        names += dir(result_type)
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert [name for name in names if not name.startswith("_") and name not in words] == []


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("make_*.py")), ids=lambda script: script.name)
def test_each_example_file_is_what_its_script_makes(script, tmp_path):
    runpy.run_path(shutil.copy(script, tmp_path))
    (made,) = tmp_path.glob("*.csv")
    assert made.read_bytes() == (script.parent / made.name).read_bytes()
