"""The one compile policy: lazy, one signature per kernel, no GIL, cached on all the sources."""

import contextlib
import functools
import hashlib
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import caching, compiler_lock, config, registry
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

INT, FLOAT, FLAG = types.int64, types.float64, types.boolean
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def floats(ndim: int) -> Any:
    return types.Array(FLOAT, ndim, "C")


def ints(ndim: int) -> Any:
    return types.Array(INT, ndim, "C")


@functools.cache
def target() -> tuple[str, str, str]:
    """The (triple, CPU name, features) that Numba compiles for."""
    return registry.cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def _build_key() -> str:
    digest = hashlib.sha256(repr((target(), config.BOUNDSCHECK, numba.__version__)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


class _KeyedFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's own key misses a changed callee in another file, and the bounds-check setting."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_build_key()}"


class _KeyedCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _KeyedFiles


@functools.cache
def _announce() -> None:
    print("fastmlr: compiling kernels for this CPU; later runs reuse them.", file=sys.stderr)


def _compile(function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]) -> Any:
    @functools.wraps(function)
    def announce_then_compile(*arguments: Any) -> Any:
        _announce()
        return compile_(*arguments)

    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
        dispatcher._cache = _KeyedCache(function)
    compile_, dispatcher._compiler.compile = dispatcher._compiler.compile, announce_then_compile
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def kernel(*signature: Any, **options: Any) -> Callable[[Function], Function]:
    """A function that Python calls. It is compiled, or loaded from the cache, on first use."""

    def decorate(function: Function) -> Function:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with compiler_lock.global_compiler_lock:
                    compiled = compiled or _compile(function, signature, options)
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def helper(function: Function, **options: Any) -> Function:
    """A function that only kernels call."""
    dispatcher = numba.njit(**_OPTIONS, **options, no_cpython_wrapper=True)(function)
    find = dispatcher.get_call_template  # it would compile a copy for each literal argument
    dispatcher.get_call_template = lambda kinds, named: find(tuple(map(types.unliteral, kinds)), named)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A helper on a hot path, where passing its arrays would cost more than its work."""
    return helper(function, forceinline=True)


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
