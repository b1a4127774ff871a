"""`help()` on anything public gives its arguments, results, errors and an example, and the example is true."""

import ast
import doctest
import functools
import inspect
import re
import textwrap

import pytest

import fastmlr as fm

pytestmark = pytest.mark.process


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "fastmlr"


def public_members(kind):
    """Its methods and properties, but not those that it inherits from another library."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property):
            function = member.fget
        elif isinstance(member, functools.cached_property):
            function = member.func
        else:
            function = getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, member if isinstance(member, property | functools.cached_property) else function


def public_objects():
    """Each once, by the first name under which it is found."""
    names = {}
    for module in fm, fm.plot, fm.sklearn:
        for name in module.__all__:
            thing = getattr(module, name)
            names.setdefault(thing, f"{module.__name__}.{name}")
            if inspect.isclass(thing):
                for own_name, member in public_members(thing):
                    names.setdefault(member, f"{module.__name__}.{name}.{own_name}")
    return {name: thing for thing, name in names.items()}


PUBLIC = public_objects()
FUNCTIONS = [name for name, thing in PUBLIC.items() if inspect.isfunction(thing)]
WITH_EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (inspect.getdoc(thing) or "")]


def sections(function):
    """The text under each heading of the docstring."""
    _, *parts = re.split(r"^(\w+):\n", inspect.getdoc(function), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def called_function(caller, call):
    """The function that `f(...)` or `module.f(...)` calls, if it is the library's."""
    first, *rest = ast.unparse(call.func).split(".")
    found = caller.__globals__.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return inspect.unwrap(found) if inspect.isfunction(found) and is_ours(found) else None


@functools.cache
def raises(function, depth=2):
    """Whether it has a `raise`, or the library's functions have that it calls by name, to this depth."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if isinstance(node, ast.Raise):
            return True
        if isinstance(node, ast.Call) and depth > 0:
            called = called_function(function, node)
            if called is not None and raises(called, depth - 1):
                return True
    return False


def test_the_search_finds_each_kind_of_thing():
    expected = {"fastmlr.lm", "fastmlr.Fit.tidy", "fastmlr.Fit.r2", "fastmlr.plot.qq", "fastmlr.sklearn.OLS"}
    assert expected <= PUBLIC.keys()
    assert raises(fm.Fit.anova)
    assert not raises(fm.Fit.vcov)


def test_everything_public_is_described():
    assert [name for name, thing in PUBLIC.items() if not inspect.getdoc(thing)] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_its_arguments_results_errors_and_an_example(name):
    function = inspect.unwrap(PUBLIC[name])
    signature = inspect.signature(function)
    found = sections(function)
    entries = re.findall(r"^    (\S[^:\n]*):", found.get("Args", ""), flags=re.MULTILINE)
    described = {word for entry in entries for word in re.findall(r"\w+", entry)}
    assert described == signature.parameters.keys() - {"self", "cls"}
    if signature.return_annotation != "None":
        assert "Returns" in found
    if raises(function):
        assert "Raises" in found
    assert ">>>" in found.get("Example", "")


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_prints_what_it_shows(name, beside_the_examples):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, None)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted > 0
    assert results.failed == 0, "".join(report)
