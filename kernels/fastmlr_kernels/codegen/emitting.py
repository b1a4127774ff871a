"""The compilation in progress, and the run-time blocks that are open in it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numba

from ..internals import Lowering

IS_CHECKED = bool(numba.config.BOUNDSCHECK)  # the build in which every access to an array is checked at run time


class RoutineError(Exception):
    """A routine does something that would not mean what it seems to. It is raised at compile time."""


class Block:
    """A routine's body, or that of a `loop` or `when`. A block's number is above those of the blocks around it."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self.number = next(self._numbers)
        self.is_open = True


class _Emitting:
    """There is only one, because Numba's compiler lock admits one compilation at a time."""

    def __init__(self) -> None:
        self._lowering: Lowering | None = None
        self._blocks: list[Block] = []
        self.routine_name = ""  # of the one that the kernel called

    @property
    def lowering(self) -> Lowering:
        if self._lowering is None:
            raise RoutineError("A routine runs only while a kernel is compiled. Call it from a @kernel or a @helper.")
        return self._lowering

    @property
    def builder(self) -> Any:
        """llvmlite's IRBuilder."""
        return self.lowering.builder

    @property
    def block(self) -> Block | None:
        """The innermost open block."""
        return self._blocks[-1] if self._blocks else None

    @contextlib.contextmanager
    def into(self, lowering: Lowering, routine_name: str) -> Iterator[None]:
        """Emit one routine."""
        self._lowering = lowering
        self.routine_name = routine_name
        try:
            body = self.open_block()
            yield
            self.close_block(body)
        finally:
            self._lowering = None
            self._blocks = []

    def open_block(self) -> Block:
        self._blocks.append(Block())
        return self._blocks[-1]

    def close_block(self, block: Block) -> None:
        if self._blocks.pop() is not block:
            raise RoutineError(
                "A loop over steps was left early, by `break` or `return`, or was not run to its end. "
                "Let it finish, and put what only some steps do under `with when(...)`."
            )
        block.is_open = False


emitting = _Emitting()
