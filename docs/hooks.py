"""Hooks for mkdocs: add the pages that lie outside docs/, and a reference made from the docstrings."""

import re
import textwrap
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import fastmlr

ROOT = Path(__file__).parents[1]
OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
ESTIMATORS = ["OLS", "Stepwise", "BestSubset"]


class FencedExamples(griffe.Extension):
    """Show a docstring's example as code. Markdown would read its prompts as quotations."""

    def on_instance(self, *, obj, **_):
        if obj.docstring and "Example:\n" in obj.docstring.value:
            text, example = obj.docstring.value.split("Example:\n", 1)
            obj.docstring.value = f"{text}```pycon\n{textwrap.dedent(example)}\n```"


def _entry(value, heading):
    options = f"heading: {heading}\n      toc_label: {heading}\n      heading_level: 3"
    return f"::: {value.__module__}.{value.__qualname__}\n    options:\n      {options}\n"


def _reference():
    functions = []
    classes = []
    for name in fastmlr.__all__:
        value = getattr(fastmlr, name)
        section = classes if isinstance(value, type) else functions
        section.append(_entry(value, name))
    plots = [_entry(getattr(fastmlr.plot, name), f"plot.{name}") for name in fastmlr.plot.__all__]
    estimators = [_entry(getattr(fastmlr.sklearn, name), f"sklearn.{name}") for name in ESTIMATORS]
    lines = ["# Every function", "This is what `help()` shows. [API](api.md) has the same calls at a glance."]
    lines += ["## Functions", *functions, "## Results and errors", *classes]
    lines += ["## Plots", *plots, "## scikit-learn", *estimators]
    return "\n\n".join(lines)


def on_files(files, config):
    for source, name in OUTSIDE.items():
        files.append(File.generated(config, name, content=(ROOT / source).read_text(encoding="utf-8")))
    files.append(File.generated(config, "reference.md", content=_reference()))
    return files


def on_page_content(html, **_):
    """In a table's cell a bar must be escaped, and within code the backslash would show."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


def on_page_markdown(markdown, **_):
    """Links are written to work in the repository. On the site, every page is in one folder."""
    for source, name in OUTSIDE.items():
        markdown = re.sub(rf"\]\((\.\./)?{source}", f"]({name}", markdown)
    return markdown.replace("](docs/", "](")
