"""Every use of a name that Numba does not promise to keep. tests/kernels/test_internals.py checks each one.

Other modules use only Numba's public names, `numba.config` and `numba.extending`.
"""

import collections
import contextlib
import gc
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import (
    caching,
    cgutils,
    codegen,
    compiler,
    compiler_lock,
    compiler_machinery,
    datamodel,
    lowering,
    registry,
    runtime,
    serialize,
    typeconv,
    typed_passes,
)
from numba.core import ir as numba_ir

# Compiling and caching

COMPILER_LOCK = compiler_lock.global_compiler_lock
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def target() -> tuple[str, str, str]:
    """The (triple, CPU name, features) that Numba compiles for."""
    return registry.cpu_target.target_context.codegen().magic_tuple()


def cache_folders(function: Callable[..., Any]) -> list[Path]:
    """The function's folders in NUMBA_CACHE_DIR if that is set, in its package, and in the user's cache."""
    kinds = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if numba.config.CACHE_DIR:
        kinds.insert(0, caching.UserProvidedCacheLocator)
    return [Path(kind(function, function.__code__.co_filename).get_cache_path()) for kind in kinds]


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


_SIGNATURES: dict[Any, Any] = {}


@contextlib.contextmanager
def _remembering_operators() -> Iterator[None]:
    """Numba tries all its templates, several times, for each use of + or []. Have it do so once for each set of types.

    The caller holds the compiler lock, so no other compilation meets the change.
    """
    find = types.BaseFunction.get_call_type

    def find_once(function: Any, context: Any, kinds: Sequence[Any], named: Any) -> Any:
        if function.typing_key is min or function.typing_key is max:
            kinds = tuple(map(types.unliteral, kinds))  # Numba would compile a copy for each literal argument
        elif getattr(function.typing_key, "__module__", None) != "_operator":
            return find(function, context, kinds, named)
        if named:
            return find(function, context, kinds, named)
        key = id(function), function, tuple(kinds)  # equal functions may be different objects, each with its own notes
        if key not in _SIGNATURES:
            _SIGNATURES[key] = find(function, context, kinds, named)
        return _SIGNATURES[key]

    types.BaseFunction.get_call_type = find_once
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = find


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Compiling makes millions of objects, and searching them for cycles would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimised once, as a whole. Numba does so three times, to remove reference counts, which kernels do not have."""

    def _optimize_functions(self, module: Any) -> None:
        """Only enough to make the IR small, since each caller takes a copy."""
        module.data_layout = self.codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        builder = self.codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _RecordModel(datamodel.models.TupleModel):  # type: ignore[misc]
    """A NamedTuple that is passed as one value. Numba would emit code for each of its hundred words at every call."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


def _model_of_named_tuple(manager: Any, kind: Any) -> Any:
    """Other packages' tuples keep Numba's model."""
    if kind.instance_class.__module__.startswith("fastmlr_kernels."):
        return _RecordModel(manager, kind)
    return datamodel.models.TupleModel(manager, kind)


datamodel.default_manager.register(types.NamedTuple, _model_of_named_tuple)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Keeps as plain values the variables that are set once, on entry. Numba would reload them whole at each use."""

    def pre_lower(self) -> None:
        super().pre_lower()
        entry = self.blocks[self.firstblk]
        assigned = [each.target.name for block in self.blocks.values() for each in block.find_insts(numba_ir.Assign)]
        counts = collections.Counter(assigned)
        names = [each.target.name for each in entry.find_insts(numba_ir.Assign)]
        self._fixed = dict.fromkeys(name for name in names if counts[name] == 1)

    def storevar(self, value: Any, name: str, *others: Any, **named: Any) -> None:
        if name in self._fixed:
            self._fixed[name] = value
        else:
            super().storevar(value, name, *others, **named)

    def loadvar(self, name: str) -> Any:
        if name in self._fixed:
            return self._fixed[name]
        return super().loadvar(name)

    def delvar(self, name: str) -> None:
        """There is no reference to release."""


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "fastmlr_lowering"
    lowering_class = _Lower


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        """With our lowering, and without the pass that fuses array expressions, which kernels cannot have."""
        (pipeline,) = super().define_pipelines()
        passes = []
        for kind, description in pipeline.passes:
            if kind is typed_passes.NativeLowering:
                passes.append((_LoweringPass, description))
            elif kind is not typed_passes.NopythonRewrites:
                passes.append((kind, description))
        pipeline.passes = passes
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def compile_kernel(function: Callable[..., Any], signature: tuple[Any, ...], store: CodeStore) -> Any:
    """The function's machine code for this one signature, from the store if it is there."""
    dispatcher = numba.njit(**_OPTIONS, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = _StoreAsCache(store)
    with COMPILER_LOCK, _remembering_operators(), _without_collecting():
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    (result,) = dispatcher.overloads.values()
    for environment in result._find_referenced_environments():  # what a helper needs to print
        result.library.codegen.set_env(environment.env_name, environment)
    return dispatcher


class _LibraryForLinking(_KernelLibrary):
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
