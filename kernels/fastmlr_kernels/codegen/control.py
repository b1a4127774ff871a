"""Loops, conditions and variables that exist at run time."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any, NoReturn

from llvmlite import ir

from .addresses import extent_of
from .arithmetic import require_mask
from .emitting import Block, RoutineError, emitting
from .exits import require_no_exit
from .kinds import INT64, lanes_of
from .values import Extent, Value, as_value, require_type


class Variable:
    """A value that changes inside a `loop` or a `when`. It keeps the type that it starts with."""

    __slots__ = ("_extent_slots", "_kind", "_slot")

    def __init__(self, initial: Value | float) -> None:
        initial = as_value(initial)
        self._kind = initial.kind
        self._slot = emitting.lowering.stack_slot(initial.llvm)
        self._extent_slots = None
        if initial.extent is not None:
            self._extent_slots = [emitting.lowering.stack_slot(part) for part in initial.extent]

    @property
    def value(self) -> Value:
        current = Value(emitting.builder.load(self._slot))
        if self._extent_slots is not None:
            current.extent = Extent(*map(emitting.builder.load, self._extent_slots))
        return current

    @value.setter
    def value(self, new: Value | float) -> None:
        emitting.builder.store(require_type("This Variable's new value", new, self._kind).llvm, self._slot)
        if self._extent_slots is not None:
            for part, slot in zip(extent_of(new), self._extent_slots, strict=True):
                emitting.builder.store(part, slot)

    def __bool__(self) -> NoReturn:
        raise RoutineError("A Variable is not known at compile time. Write `with when(variable.value):`.")


def _callers() -> list[FrameType]:
    """The frames of the routine being emitted, from the one that called this function's caller outwards."""
    frames = []
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals["__name__"].partition(".")[0] != "numba":
        frames.append(frame)
        frame = frame.f_back
    return frames[2:]


def _named_values(frame: FrameType) -> dict[str, Value]:
    """The Values that the frame's names hold, directly or as items of a list or tuple."""
    found = {}
    for name, held in frame.f_locals.items():
        if isinstance(held, Value):
            found[name] = held
        elif isinstance(held, list | tuple):
            found |= {f"{name}[{k}]": item for k, item in enumerate(held) if isinstance(item, Value)}
    return found


def _is_within(inner: Block | None, block: Block) -> bool:
    return inner is not None and inner.number >= block.number


class _RunTimeBlock:
    def __bool__(self) -> NoReturn:
        raise RoutineError("Write `with when(mask):` or `with loop(count) as i:`, in place of `if` or `for`.")

    __iter__ = __bool__


class loop(_RunTimeBlock):
    """`with loop(count) as i:` emits `for i in range(count):`, which LLVM is told not to unroll."""

    def __init__(self, count: Value | int) -> None:
        self._count = require_type("A loop's count", count, INT64)

    def __enter__(self) -> Value:
        frames = _callers()
        require_no_exit(frames[0])
        self._names_before = [(frame, _named_values(frame)) for frame in frames]

        builder = emitting.builder
        self._index = Variable(0)
        self._test = builder.append_basic_block("test")
        body = builder.append_basic_block("body")
        self._after = builder.append_basic_block("after")
        builder.branch(self._test)
        builder.position_at_end(self._test)
        builder.cbranch((self._index.value < self._count).llvm, body, self._after)
        builder.position_at_end(body)
        self._block = emitting.open_block()
        return self._index.value

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:  # the block stays open, which shows if a generator was abandoned
            return
        self._require_nothing_carried()
        self._index.value += 1
        emitting.close_block(self._block)
        builder = emitting.builder
        builder.branch(self._test).set_metadata("llvm.loop", _hint_not_to_unroll(builder.module))
        builder.position_at_end(self._after)

    def _require_nothing_carried(self) -> None:
        """The body is traced once, so after `x = x + 1` in it every turn would still see the first x."""
        for frame, before in self._names_before:
            for name, new in _named_values(frame).items():
                if name not in before or before[name] is new:
                    continue
                if _is_within(before[name].last_used_in, self._block) and _is_within(new.made_in, self._block):
                    raise RoutineError(
                        f"{name} is read and then replaced inside a run-time loop, but the next turn would not see "
                        "that. Make it a Variable before the loop, and set its .value."
                    )


def _hint_not_to_unroll(module: Any) -> Any:
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    identity.operands = (identity, hint)  # LLVM knows a loop's hints by this self-reference
    return identity


class when(_RunTimeBlock):
    """`with when(condition):` emits `if condition:`."""

    def __init__(self, condition: Value) -> None:
        self._condition = require_mask("when()'s condition", condition)
        if lanes_of(condition.kind):
            raise RoutineError("when() takes one condition, not a vector of them. To choose by lane, use where().")

    def __enter__(self) -> None:
        require_no_exit(_callers()[0])
        builder = emitting.builder
        body = builder.append_basic_block("then")
        self._after = builder.append_basic_block("after")
        builder.cbranch(self._condition.llvm, body, self._after)
        builder.position_at_end(body)
        self._block = emitting.open_block()

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            return
        emitting.close_block(self._block)
        emitting.builder.branch(self._after)
        emitting.builder.position_at_end(self._after)
