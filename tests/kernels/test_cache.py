"""The cache serves only code that is whole and up to date, and no fault in it stops a run."""

import ast
import errno
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import fastmlr as fm
import fastmlr_kernels
from fastmlr_kernels import cache
from fastmlr_kernels.jit import INT, kernel, load
from tests.support import MOTOR, ROOT

pytestmark = pytest.mark.process
PACKAGE = Path(fastmlr_kernels.__file__).parent


def triple(x):
    return 3 * x


@pytest.fixture
def start_afresh(tmp_path, monkeypatch):
    """A function that runs a kernel as a new process would, and says whether it had to compile."""
    compiles = []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # a compile may read the settings from there again
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "announce_compiling", lambda: compiles.append(True))

    def start():
        compiles.clear()
        assert kernel(INT)(triple)(5) == 15
        return bool(compiles)

    return start


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def with_one_bit_changed(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "zeroed": lambda content: bytes(len(content)),
    "one bit changed": with_one_bit_changed,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_one_compile(start_afresh, tmp_path, damage):
    assert start_afresh()
    (path,) = files_in(tmp_path)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert start_afresh()
    assert not start_afresh()


def test_a_folder_in_the_files_place(start_afresh, tmp_path):
    start_afresh()
    (path,) = files_in(tmp_path)
    path.unlink()
    path.mkdir()
    assert start_afresh()
    assert not files_in(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_write_that_fails_leaves_nothing(start_afresh, tmp_path, monkeypatch, code):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert start_afresh()
    assert not files_in(tmp_path)


@pytest.mark.parametrize("is_anywhere_writable", [False, True])
@pytest.mark.parametrize("place", [0, 1])
def test_a_read_only_folder_is_used(start_afresh, tmp_path, monkeypatch, place, is_anywhere_writable):
    """Permissions do not bind the superuser, so the refusals are pretended."""
    image = tmp_path / "image"
    monkeypatch.setattr(cache, "cache_folders", lambda function: [image])
    assert start_afresh()

    folders = [tmp_path / "other"]
    folders.insert(place, image)
    is_writable = cache._is_writable
    monkeypatch.setattr(cache, "cache_folders", lambda function: folders)
    monkeypatch.setattr(os, "access", lambda folder, mode: folder != image)
    monkeypatch.setattr(cache, "_is_writable", lambda at: is_anywhere_writable and at != image and is_writable(at))
    assert not start_afresh()
    assert list(tmp_path.iterdir()) == [image]


def test_another_cpu_compiles_its_own_code_and_keeps_both(start_afresh, monkeypatch):
    assert start_afresh()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(cache, "target", lambda: ("x86_64-unknown-linux-gnu", "another", ""))
        elsewhere.setattr(cache, "_build_name", cache._build_name.__wrapped__)
        assert start_afresh()
        assert not start_afresh()
    assert not start_afresh()


def test_kernels_from_one_source_do_not_share_code(start_afresh):
    def times(factor):
        return kernel(INT)(lambda x: factor * x)

    assert [times(2)(5), times(4)(5)] == [10, 20]
    assert [kernel(INT)(triple)(1), kernel(numba.float64)(triple)(0.5)] == [3, 1.5]


def test_load_compiles_without_calling(start_afresh):
    load(kernel(INT)(triple))
    assert not start_afresh()


HELPED = """
from fastmlr_kernels.jit import INT, helper, kernel

@helper
def inner(x):
    print("seen", x)
    if x < 0:
        raise ValueError("negative")

@kernel(INT)
def outer(x):
    inner(x)

try:
    outer(-1)
except ValueError as error:
    print(error)
"""


def test_a_helper_can_print_and_raise_whether_compiled_or_loaded(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(HELPED)
    for is_compiled in True, False:
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.stdout == "seen -1\nnegative\n"
        assert ("compiling" in done.stderr) == is_compiled


SCRIPT = """
import numpy as np
from fastmlr_kernels.updates import update_row
square = np.array([[[1.0]], [[0.0]]])
work = np.array([[[3.0], [0.0], [1.0]], [[0.0], [0.0], [0.0]]])
update_row(square, work, 1.0)
print(square[0, 0, 0])
"""


def test_a_kernel_is_compiled_again_when_and_only_when_its_sources_change(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}

    def run():
        command = [sys.executable, "-c", SCRIPT]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.stdout.strip(), "compiling" in done.stderr

    assert run() == ("10.0", True)
    for unrelated in (package / "search").rglob("*.py"):
        unrelated.write_text("")
    assert run() == ("10.0", False)
    callee = package / "doubled.py"
    callee.write_bytes(callee.read_bytes().replace(b"return total, low - (total - high)", b"return -total, low"))
    assert run() == ("-10.0", True)
    assert len(files_in(tmp_path / "cache")) == 1


def test_the_key_sees_every_import_between_kernel_modules():
    for path in PACKAGE.rglob("*.py"):
        package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
        keyed = cache.source_files(path)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("fastmlr") for alias in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                assert not node.module.startswith(PACKAGE.name), f"{path} must import {node.module} relatively"
            elif isinstance(node, ast.ImportFrom):
                module = importlib.import_module("." * node.level + (node.module or ""), package)
                assert Path(module.__file__) in keyed, f"{path} must import {module.__name__} at its top level"


def test_a_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(fm.FastmlrError, match="NUMBA_DISABLE_JIT"):
        kernel(INT)(triple)(5)


def test_a_disabled_compiler_is_named_on_the_command_line():
    command = [sys.executable, "-m", "fastmlr", "subsets", MOTOR, "claim_cost ~ power"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("fastmlr: NUMBA_DISABLE_JIT is set")
