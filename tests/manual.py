"""Run a page of the manual. `python -m tests.manual PAGE...` also rewrites its stale outputs and its images.

An `output` block shows what the block before it prints, or a stretch of that. An image in `images/NAME/` is one
that the code of NAME.md saves under the same name.
"""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fastmlr.cli.commands import app
from tests.support import ROOT

BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output(NamedTuple):
    block: re.Match
    printed: str

    @property
    def shown(self):
        return self.block[2]

    @property
    def is_current(self):
        return bool(self.shown) and self.shown in self.printed


def _run_commands(script):
    for command in re.findall(r"(?:^|&& )fastmlr (.*)", script.replace("\\\n", " "), re.MULTILINE):
        assert not app(shlex.split(command), standalone_mode=False), command


def run(page, folder):
    """Run the page's code in an empty folder, and give each of its output blocks with what was really printed."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    names = {"__name__": "__main__"}
    outputs = []
    printed = ""
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        language, code = block.groups()
        if language == "output":
            outputs.append(Output(block, printed))
            continue
        stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with contextlib.chdir(folder), contextlib.redirect_stdout(stream):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            else:
                _run_commands(code)
        printed = "".join(line.rstrip() + "\n" for line in stream.buffer.getvalue().decode().splitlines())
    return outputs


def own_images(page):
    paths = re.findall(rf"\]\((images/{page.stem}/[^)]+)\)", page.read_text(encoding="utf-8"))
    return [page.parent / path for path in paths]


def rewrite(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for output in reversed(run(page, Path(folder))):
            if not output.is_current:
                start, end = output.block.span(2)
                text = text[:start] + output.printed + text[end:]
        for image in own_images(page):
            image.parent.mkdir(exist_ok=True)
            shutil.copyfile(Path(folder, image.name), image)
    page.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        rewrite(Path(argument).resolve())
