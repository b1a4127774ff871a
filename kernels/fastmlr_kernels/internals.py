"""Every use of a name that Numba does not promise to keep. tests/kernels/test_internals.py checks each one.

Other modules use only `numba.njit`, `numba.types`, `numba.config` and `numba.extending`.
"""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numba
from numba import types
from numba.core import caching, compiler, compiler_lock, registry, serialize

# Compiling and caching

COMPILER_LOCK = compiler_lock.global_compiler_lock
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def target() -> tuple[str, str, str]:
    """The (triple, CPU name, features) that Numba compiles for."""
    return registry.cpu_target.target_context.codegen().magic_tuple()


def cache_folder(function: Callable[..., Any]) -> Path | None:
    """The first writable one of NUMBA_CACHE_DIR, the function's __pycache__ and the user's cache."""
    try:
        return Path(caching.FunctionCache(function).cache_path)
    except RuntimeError:
        return None


class CodeStore(Protocol):
    def read(self) -> bytes | None: ...

    def write(self, code: bytes) -> None: ...


class _StoreAsCache(caching.NullCache):  # type: ignore[misc]
    """What a dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, store: CodeStore) -> None:
        self._store = store

    def load_overload(self, signature: Any, context: Any) -> Any:
        code = self._store.read()
        if code is None:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # the code holds addresses that are true in this process only
            raise TypeError(f"{result.fndesc.qualname} reads a large global array. Pass it as an argument.")
        self._store.write(serialize.dumps(result._reduce()))


def compile_kernel(function: Callable[..., Any], signature: tuple[Any, ...], store: CodeStore) -> Any:
    """The function's machine code for this one signature, from the store if it is there."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _StoreAsCache(store)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def compile_helper(function: Callable[..., Any], is_inlined: bool) -> Any:
    """A function that compiled code can call, and that is compiled when some first does."""
    dispatcher = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=is_inlined)(function)
    find = dispatcher.get_call_template

    def find_without_literals(kinds: Sequence[Any], named: Any) -> Any:
        """Numba would compile a copy for each literal argument."""
        return find(tuple(map(types.unliteral, kinds)), named)

    dispatcher.get_call_template = find_without_literals
    return dispatcher
