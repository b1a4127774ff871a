"""Compile kernels in child processes, which hand them back through the cache. Numba compiles on one core at a time.

A kernel's name here is its module's and its own, as in "search.greedy:greedy_start".
"""

import contextlib
import gc
import importlib
import os
import pkgutil
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from . import jit


def kernel_named(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")


def all_kernels() -> list[str]:
    """The name of each kernel in the package, in the order of their modules."""
    names = []
    for found in pkgutil.walk_packages([str(Path(__file__).parent)], prefix=f"{__package__}."):
        module = importlib.import_module(found.name)
        for name, value in vars(module).items():
            if hasattr(value, "code_file") and value.__module__ == found.name:
                names.append(f"{found.name.partition('.')[2]}:{name}")
    return names


def uncached(names: Iterable[str]) -> list[str]:
    return [name for name in names if not kernel_named(name).code_file().is_current()]


class Compiler:
    """A child process. It is silent if it fails, because whoever then compiles the kernel meets the same error."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            bufsize=0,
        )

    def begin(self, names: Sequence[str]) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # it has died
            self._process.stdin.write(" ".join(names).encode() + b"\n")

    def wait(self) -> None:
        """Until it has done what it last began, or has died."""
        assert self._process.stdout is not None
        self._process.stdout.readline()

    def stop(self) -> None:
        with self._process:  # which closes the pipes, and waits for its end
            self._process.kill()


def _read_orders(orders: "queue.SimpleQueue[list[str]]") -> None:
    for line in sys.stdin:
        orders.put(line.split())
    os._exit(0)  # the parent has gone, however it ended


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever Numba prints must not pass for an answer
    orders: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
    threading.Thread(target=_read_orders, args=[orders], daemon=True).start()
    while True:
        names = orders.get()
        gc.disable()
        jit.load(*map(kernel_named, names))
        answers.write(b"\n")
        gc.collect()


if __name__ == "__main__":
    _serve()
