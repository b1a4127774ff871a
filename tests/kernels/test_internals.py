"""When a new Numba moves something that internals.py uses, the test that fails here has its name."""

import ast
import inspect
import operator
import pkgutil
from pathlib import Path

import numba
import pytest

pytestmark = pytest.mark.process
ROOT = Path(__file__).parents[2]
INTERNALS = ROOT / "kernels" / "fastmlr_kernels" / "internals.py"

# Each name, and any parameters that are passed to it by name.
NAMES = {
    "numba.core.caching:InTreeCacheLocator.get_cache_path": [],
    "numba.core.caching:UserProvidedCacheLocator.get_cache_path": [],
    "numba.core.caching:UserWideCacheLocator.get_cache_path": [],
    "numba.core.caching:NullCache.load_overload": [],
    "numba.core.caching:NullCache.save_overload": [],
    "numba.core.cgutils:alloca_once_value": [],
    "numba.core.cgutils:get_item_pointer": ["boundscheck"],
    "numba.core.cgutils:get_or_insert_function": [],
    "numba.core.cgutils:memset": [],
    "numba.core.codegen:JITCodeLibrary._finalize_final_module": [],
    "numba.core.codegen:JITCodeLibrary._optimize_final_module": [],
    "numba.core.codegen:JITCodeLibrary._optimize_functions": [],
    "numba.core.codegen:JITCodeLibrary.enable_object_caching": [],
    "numba.core.compiler:Compiler.compile_extra": [],
    "numba.core.compiler:Compiler.define_pipelines": [],
    "numba.core.compiler:Flags.no_compile": [],
    "numba.core.compiler:CompileResult._find_referenced_environments": [],
    "numba.core.compiler:CompileResult._rebuild": [],
    "numba.core.compiler:CompileResult._reduce": [],
    "numba.core.compiler_lock:global_compiler_lock": [],
    "numba.core.compiler_machinery:register_pass": ["mutates_CFG", "analysis_only"],
    "numba.core.datamodel:default_manager.register": [],
    "numba.core.datamodel.models:TupleModel.as_argument": [],
    "numba.core.datamodel.models:TupleModel.from_argument": [],
    "numba.core.datamodel.models:TupleModel.get_argument_type": [],
    "numba.core.ir:Block.find_insts": [],
    "numba.core.lowering:Lower.delvar": [],
    "numba.core.lowering:Lower.loadvar": [],
    "numba.core.lowering:Lower.pre_lower": [],
    "numba.core.lowering:Lower.storevar": [],
    "numba.core.registry:cpu_target.target_context": [],
    "numba.core.runtime:rtsys.initialize": [],
    "numba.core.serialize:dumps": [],
    "numba.core.typeconv:Conversion.safe": [],
    "numba.core.typed_passes:NativeLowering.lowering_class": [],
    "numba.core.typed_passes:NopythonRewrites": [],
    "numba.core.types:BaseFunction.get_call_type": [],
    "numba.np.arrayobj:populate_array": ["data", "shape", "strides", "itemsize", "meminfo"],
}
OPTIONS = ["_nrt", "error_model", "forceinline", "no_cfunc_wrapper", "no_cpython_wrapper"]
OF_A_DISPATCHER = ["_cache", "_compile_for_args", "_insert", "compile", "disable_compile", "get_call_template"]
OF_THE_CONTEXT = [
    "call_conv.return_user_exc",
    "cast",
    "get_dummy_value",
    "get_value_type",
    "insert_user_function",
    "make_array",
    "make_tuple",
    "populate_array",
]
OF_A_RESULT = [
    "environment.env_name",
    "fndesc.qualname",
    "library._finalized",
    "library.codegen._data_layout",
    "library.codegen._pass_builder",
    "library.codegen.magic_tuple",
    "library.codegen.set_env",
    "library.has_dynamic_globals",
]


@pytest.fixture(scope="module")
def dispatcher():
    return numba.njit("int64(int64)")(lambda x: x)


@pytest.mark.parametrize("name", NAMES)
def test_name(name):
    found = pkgutil.resolve_name(name)
    for parameter in NAMES[name]:
        assert parameter in inspect.signature(found).parameters


@pytest.mark.parametrize("option", OPTIONS)
def test_option(dispatcher, option):
    assert hasattr(dispatcher.targetdescr.options, option)


@pytest.mark.parametrize("name", OF_A_DISPATCHER)
def test_attribute_of_a_dispatcher(dispatcher, name):
    assert hasattr(dispatcher, name)


@pytest.mark.parametrize("name", OF_THE_CONTEXT)
def test_method_of_the_target_context(dispatcher, name):
    assert callable(operator.attrgetter(name)(dispatcher.targetctx))


@pytest.mark.parametrize("name", OF_A_RESULT)
def test_attribute_of_a_compile_result(dispatcher, name):
    (result,) = dispatcher.overloads.values()
    assert operator.attrgetter(name)(result) is not None


def names_from_numba(path):
    """The first part of each name that a file takes from Numba: `core` for numba.core.cgutils."""
    dotted = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            dotted += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            dotted += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            dotted.append(f"{node.value.id}.{node.attr}")
    return {name.split(".")[1] for name in dotted if name.startswith("numba.")}


def test_no_other_module_uses_numbas_internals():
    assert "core" in names_from_numba(INTERNALS)
    public = {*numba.__all__, "__version__", "config", "extending", "types"}
    for path in [*(ROOT / "kernels").rglob("*.py"), *(ROOT / "fastmlr").rglob("*.py")]:
        if path != INTERNALS:
            assert names_from_numba(path) <= public, path
