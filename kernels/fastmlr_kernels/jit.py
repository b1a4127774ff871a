"""The one compile policy: lazy, one signature for each kernel, no GIL, and cached. Also the types of signatures."""

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from fastmlr.errors import FastmlrError

from .cache import CodeFile, source_hash
from .internals import COMPILER_LOCK, compile_helper, compile_kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

INT = types.int64
FLOAT = types.float64
FLAG = types.boolean

# Numba reads the setting as each function is decorated, so its value at import is the one that counts.
_WAS_DISABLED = bool(numba.config.DISABLE_JIT)

# Each is called with a kernel that the cache lacks, and may put it there. Otherwise this process compiles it.
BEFORE_COMPILING: list[Callable[[Any], None]] = []


def floats(ndim: int) -> Any:
    return types.Array(FLOAT, ndim, "C")


def ints(ndim: int) -> Any:
    return types.Array(INT, ndim, "C")


def _require_compiler() -> None:
    if _WAS_DISABLED or numba.config.DISABLE_JIT:
        raise FastmlrError(
            "NUMBA_DISABLE_JIT is set, but fastmlr's kernels exist only as compiled code. Unset it, or set it to 0."
        )


def kernel(*signature: Any) -> Callable[[Function], Function]:
    """A function that Python calls. It is compiled, or loaded from the cache, on first use."""

    def decorate(function: Function) -> Function:
        sources = source_hash(function.__code__.co_filename)  # now, because the files may be edited before first use
        compiled = None

        def code_file() -> CodeFile:
            _require_compiler()
            return CodeFile(function, signature, sources)

        def compile_once() -> Any:
            nonlocal compiled
            with COMPILER_LOCK:
                if compiled is None:  # another thread may have got here first
                    file = code_file()
                    if not file.is_current():
                        for prepare in BEFORE_COMPILING:
                            prepare(call)
                    compiled = compile_kernel(function, signature, file)
            return compiled

        def load_once() -> None:
            if compiled is None:
                compile_once()

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            if compiled is None:
                return compile_once()(*arguments)
            return compiled(*arguments)

        call.load = load_once  # type: ignore[attr-defined]
        call.code_file = code_file  # type: ignore[attr-defined]
        return cast(Function, call)

    return decorate


def load(*kernels: Any) -> None:
    """Compile these kernels, or load them from the cache, now and on this thread."""
    for each in kernels:
        each.load()


def helper(function: Function) -> Function:
    """A function that only kernels call."""
    if _WAS_DISABLED:
        return function
    return cast(Function, compile_helper(function, is_inlined=False))


def inlined(function: Function) -> Function:
    """A helper on a hot path, where passing its arrays would cost more than its work."""
    if _WAS_DISABLED:
        return function
    return cast(Function, compile_helper(function, is_inlined=True))


def record(kind: type) -> Any:
    """The Numba type of a NamedTuple whose fields are annotated as `Annotated[..., numba_type]`."""
    hints = typing.get_type_hints(kind, include_extras=True)
    return types.BaseTuple.from_types([hint.__metadata__[0] for hint in hints.values()], kind)


Int = Annotated[int, INT]
Float = Annotated[float, FLOAT]
Floats1 = Annotated[Floats, floats(1)]
Floats2 = Annotated[Floats, floats(2)]
Floats3 = Annotated[Floats, floats(3)]
Ints1 = Annotated[Ints, ints(1)]
Ints2 = Annotated[Ints, ints(2)]
Ints3 = Annotated[Ints, ints(3)]
