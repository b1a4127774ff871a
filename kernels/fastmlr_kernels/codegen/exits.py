"""Refuse `return`, `break` and `continue` out of a run-time block.

They act at compile time, whatever the condition, and so would drop the rest of a routine without a word. A context
manager cannot tell that they left its block, so this reads the source.
"""

import ast
import functools
import linecache
from types import FrameType

from .emitting import RoutineError


@functools.lru_cache(maxsize=32)
def _with_statements(source: str) -> list[ast.With]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.With)]


def _exit_from(node: ast.AST, is_in_python_loop: bool = False) -> ast.stmt | None:
    """A statement that jumps out of this one."""
    if isinstance(node, ast.Return):
        return node
    if isinstance(node, ast.Break | ast.Continue) and not is_in_python_loop:
        return node
    if isinstance(node, ast.FunctionDef):
        return None
    for child in ast.iter_child_nodes(node):
        found = _exit_from(child, is_in_python_loop or isinstance(node, ast.For | ast.While))
        if found is not None:
            return found
    return None


def require_no_exit(frame: FrameType) -> None:
    """Check the `with` statement that this frame is entering."""
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    for statement in _with_statements(source):
        if statement.lineno <= frame.f_lineno < statement.body[0].lineno:
            found = _exit_from(statement)
            if found is not None:
                raise RoutineError(
                    f"`{type(found).__name__.lower()}` on line {found.lineno} would leave a `loop` or `when` early, at "
                    "compile time. Put the rest under `with when(~mask):`, and keep a result in a Variable."
                )
