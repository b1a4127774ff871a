"""Other processes compile for this one, and none outlives it."""

import subprocess
import sys

import numba
import pytest

from fastmlr import FastmlrError
from fastmlr.cli import app
from fastmlr_kernels import ahead, cache, compilers, jit
from fastmlr_kernels.compilers import Compiler, all_kernels, kernel_named, uncached
from tests.support import ROOT

pytestmark = pytest.mark.process
QUICK = ["grid:count_in_grid", "sorting:take_words"]


def double(x):
    return 2 * x


def compile_something():
    assert jit.kernel(jit.INT)(double)(4) == 8


@pytest.fixture
def children(tmp_path, monkeypatch):
    """The processes that are started, with the cache empty."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    started = []
    start = subprocess.Popen

    def start_and_note(command, **options):
        process = start(command, **options)
        if command[0] == sys.executable:  # a library may run a tool of its own when it is first imported
            started.append(process)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_note)
    return started


def need(name):
    """What a kernel does on its first use in a process, short of compiling."""
    for prepare in jit.BEFORE_COMPILING:
        prepare(kernel_named(name))


def test_every_kernel_is_found_once():
    n_declared = 0
    for path in (ROOT / "kernels").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        n_declared += source.count("\n@kernel(") + source.count(" = kernel(")
    names = all_kernels()
    assert len(names) == len(set(map(kernel_named, names))) == n_declared
    planned = ahead.SOLVING + ahead.RESIDUALS + ahead.STEPPING + ahead.EXACT_SEARCH + ahead.LOCAL_SEARCH
    assert set(planned) <= set(names)


def test_a_spare_core_compiles_what_is_needed_next(children):
    with ahead.compiling_ahead([QUICK], n_cores=2):
        assert not children
        compile_something()
        need(QUICK[0])
        assert not uncached(QUICK)
    (child,) = children
    assert child.returncode is not None


def test_no_child_is_started_in_vain(children, monkeypatch):
    with ahead.compiling_ahead([QUICK], n_cores=1):
        compile_something()
    with ahead.compiling_ahead([QUICK], n_cores=2):
        compile_something()  # from the cache
    with ahead.compiling_ahead([QUICK], n_cores=2):
        need(QUICK[0])
    monkeypatch.setattr(cache, "_is_writable", lambda folder: False)
    with ahead.compiling_ahead([["rows:evaluate_rows"]], n_cores=2):
        need(QUICK[0])
    assert not children


def test_an_interrupt_stops_the_children(children):
    with pytest.raises(KeyboardInterrupt), ahead.compiling_ahead([ahead.EXACT_SEARCH, QUICK], n_cores=3):
        compile_something()
        raise KeyboardInterrupt
    assert [child.returncode is None for child in children] == [False, False]
    assert not jit.BEFORE_COMPILING


def test_a_dead_child_is_not_waited_for(children):
    with ahead.compiling_ahead([QUICK], n_cores=2):
        compile_something()
        children[0].kill()
        need(QUICK[0])
        assert uncached(QUICK) == QUICK


def test_a_child_ends_when_its_parent_is_killed(children):
    """All that it sees of that is the end of its input."""
    compiler = Compiler()
    compiler.begin(ahead.EXACT_SEARCH)
    children[0].stdin.close()
    assert children[0].wait(timeout=60) == 0
    assert ahead.EXACT_SEARCH[1] in uncached(ahead.EXACT_SEARCH)
    compiler.stop()


def test_the_command_compiles_once_or_says_why_not(children, monkeypatch, capsys):
    monkeypatch.setattr(compilers, "all_kernels", lambda: QUICK)
    with monkeypatch.context() as read_only:
        read_only.setattr(cache, "_is_writable", lambda folder: False)
        read_only.setattr(cache, "cache_folders", lambda function: [])
        with pytest.raises(FastmlrError, match="NUMBA_CACHE_DIR"):
            app(["compile"], standalone_mode=False)
    monkeypatch.setattr("fastmlr.threads.usable_cores", lambda: 2)
    for n_compiled in 2, 0:
        app(["compile"], standalone_mode=False)
        assert f"; {n_compiled} had to be compiled" in capsys.readouterr().out
    assert not uncached(QUICK)
    assert [child.returncode is None for child in children] == [False, False]
