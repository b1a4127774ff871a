"""Every use of a name that Numba does not promise to keep. tests/kernels/test_internals.py checks each one.

Other modules use only Numba's public names, `numba.config` and `numba.extending`.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numba
from llvmlite import ir
from numba import types
from numba.core import (
    caching,
    cgutils,
    codegen,
    compiler,
    compiler_lock,
    registry,
    runtime,
    serialize,
    typeconv,
    typed_passes,
)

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
        runtime.rtsys.initialize(context)  # Numba would refresh the whole context, which only compiling needs
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # the code holds addresses that are true in this process only
            raise TypeError(f"{result.fndesc.qualname} reads a large global array. Pass it as an argument.")
        self._store.write(serialize.dumps(result._reduce()))


@contextlib.contextmanager
def _remembering_operators() -> Iterator[None]:
    """Numba tries all its templates, several times, for each use of + or []. Have it do so once for each set of types.

    The caller holds the compiler lock, so no other compilation meets the change.
    """
    find = types.BaseFunction.get_call_type
    signatures: dict[Any, Any] = {}

    def find_once(function: Any, context: Any, kinds: Sequence[Any], named: Any) -> Any:
        if named or getattr(function.typing_key, "__module__", None) != "_operator":
            return find(function, context, kinds, named)
        key = id(function), function, tuple(kinds)  # equal functions may be different objects, each with its own notes
        if key not in signatures:
            signatures[key] = find(function, context, kinds, named)
        return signatures[key]

    types.BaseFunction.get_call_type = find_once
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = find


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        """Without the pass that fuses array expressions, which kernels cannot have."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] is not typed_passes.NopythonRewrites]
        pipeline.finalize()
        return [pipeline]


def compile_kernel(function: Callable[..., Any], signature: tuple[Any, ...], store: CodeStore) -> Any:
    """The function's machine code for this one signature, from the store if it is there."""
    dispatcher = numba.njit(**_OPTIONS, pipeline_class=_Compiler)(function)
    dispatcher._cache = _StoreAsCache(store)
    with COMPILER_LOCK, _remembering_operators():
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    (result,) = dispatcher.overloads.values()
    for environment in result._find_referenced_environments():  # what a helper needs to print
        result.library.codegen.set_env(environment.env_name, environment)
    return dispatcher


class _LibraryForLinking(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A helper's IR. Each kernel optimises its own copy and makes machine code of that, so none is made here."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = _LibraryForLinking(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers find a function by its entry point. This one has none, so its description stands in.
        context.insert_user_function(result.fndesc, result.fndesc, [result.library])
        return result._replace(entry_point=result.fndesc)


def compile_helper(function: Callable[..., Any], is_inlined: bool) -> Any:
    """A function that compiled code can call, and that is compiled when some first does."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
    dispatcher = numba.njit(**options, pipeline_class=_HelperCompiler)(function)
    find = dispatcher.get_call_template

    def find_without_literals(kinds: Sequence[Any], named: Any) -> Any:
        """Numba would compile a copy for each literal argument."""
        return find(tuple(map(types.unliteral, kinds)), named)

    def refuse_python(*arguments: Any, **named: Any) -> NoReturn:
        """There is no machine code for Python to call."""
        raise TypeError(f"{function.__name__} is a helper, which only compiled code can call. Wrap it in a @kernel.")

    dispatcher.get_call_template = find_without_literals
    dispatcher._insert = lambda *_: None  # so that every call from Python looks new
    dispatcher._compile_for_args = refuse_python
    return dispatcher


# Emitting code

SAFE_CONVERSION = typeconv.Conversion.safe
_INT64 = ir.IntType(64)


class Lowering:
    """The place in a function at which Numba wants instructions. Arguments and results are llvmlite's values."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context = context
        self.builder = builder

    def llvm_type(self, kind: Any) -> Any:
        return self._context.get_value_type(kind)

    def cast(self, value: Any, kind: Any, new_kind: Any) -> Any:
        return self._context.cast(self.builder, value, kind, new_kind)

    def none(self) -> Any:
        return self._context.get_dummy_value()

    def make_tuple(self, kind: Any, items: Sequence[Any]) -> Any:
        return self._context.make_tuple(self.builder, kind, items)

    def stack_slot(self, initial: Any) -> Any:
        """A pointer to a place that is reserved once, however often this point is reached."""
        return cgutils.alloca_once_value(self.builder, initial)

    def declare(self, name: str, kind: Any) -> Any:
        return cgutils.get_or_insert_function(self.builder.module, kind, name)

    def zero_bytes(self, pointer: Any, count: Any) -> None:
        cgutils.memset(self.builder, pointer, count, 0)

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with self.builder.if_then(condition, likely=False):
            self._context.call_conv.return_user_exc(self.builder, error, (message,))

    def array_fields(self, kind: Any, array: Any) -> Any:
        """An object whose `data`, `nitems`, `shape` and `strides` read the array's."""
        return self._context.make_array(kind)(self._context, self.builder, array)

    def item_pointer(self, kind: Any, fields: Any, indices: Sequence[Any], is_checked: bool) -> Any:
        return cgutils.get_item_pointer(self._context, self.builder, kind, fields, indices, boundscheck=is_checked)

    def make_array(self, kind: Any, address: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Any:
        """An array that does not own its memory."""
        fields = self._context.make_array(kind)(self._context, self.builder)
        data = self.builder.inttoptr(address, fields.data.type)
        itemsize = _INT64(kind.dtype.bitwidth // 8)
        self._context.populate_array(fields, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
        return fields._getvalue()
