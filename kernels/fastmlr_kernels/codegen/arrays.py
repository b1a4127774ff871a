"""A Numba array inside a routine."""

from typing import Any, NoReturn

from numba import types

from .emitting import IS_CHECKED, RoutineError, emitting
from .kinds import INT64, element_bytes
from .values import Extent, Value, require_type


def is_plain_number(kind: Any) -> bool:
    """Whether a Value can hold this Numba type. It would take an unsigned integer for a signed one."""
    return isinstance(kind, types.Float) or (isinstance(kind, types.Integer) and kind.signed)


class Array:
    """It takes one index for each axis. There are no slices, and a negative index does not count from the end."""

    def __init__(self, kind: Any, llvm: Any) -> None:
        self._kind = kind
        self._fields = emitting.lowering.array_fields(kind, llvm)

    def _for_each_axis(self, numbers: Any) -> tuple[Value, ...]:
        return tuple(Value(emitting.builder.extract_value(numbers, axis)) for axis in range(self._kind.ndim))

    @property
    def shape(self) -> tuple[Value, ...]:
        return self._for_each_axis(self._fields.shape)

    @property
    def strides(self) -> tuple[Value, ...]:
        """In bytes."""
        return self._for_each_axis(self._fields.strides)

    @property
    def _item_type(self) -> Any:
        return self._fields.data.type.pointee

    @property
    def _n_bytes(self) -> Value:
        return Value(self._fields.nitems) * element_bytes(self._item_type)

    def _require_contiguous(self) -> None:
        if self._kind.layout != "C":
            raise RoutineError("This array may have gaps between its elements. Pass a C-ordered one, or a row of one.")

    def _require_plain(self) -> None:
        if not is_plain_number(self._kind.dtype):
            raise RoutineError(f"A routine's arrays hold floats or signed integers, not {self._kind.dtype}.")

    def _pointer(self, indices: Any) -> Any:
        if not isinstance(indices, tuple):
            indices = (indices,)
        if len(indices) != self._kind.ndim or any(isinstance(index, slice) for index in indices):
            raise RoutineError(f"This array takes {self._kind.ndim} indices and no slice. For a row, write .at(i, 0).")
        if any(isinstance(index, int) and index < 0 for index in indices):
            raise RoutineError("A negative index does not count from the end. Write array.shape[axis] - 1.")
        places = [require_type("An index", index, INT64).llvm for index in indices]
        return emitting.lowering.item_pointer(self._kind, self._fields, places, IS_CHECKED)

    def at(self, *indices: Value | int) -> Value:
        """The address of an element."""
        self._require_contiguous()
        address = Value(emitting.builder.ptrtoint(self._pointer(indices), INT64))
        if IS_CHECKED:
            start = Value(emitting.builder.ptrtoint(self._fields.data, INT64))
            row_bytes = self.shape[-1] * element_bytes(self._item_type)
            address.extent = Extent(start.llvm, (start + self._n_bytes).llvm, row_bytes.llvm)
        return address

    def fill_with_zeros(self) -> None:
        self._require_contiguous()
        emitting.lowering.zero_bytes(self._fields.data, self._n_bytes.llvm)

    def __getitem__(self, indices: Any) -> Value:
        self._require_plain()
        return Value(emitting.builder.load(self._pointer(indices)))

    def __setitem__(self, indices: Any, value: Value | float) -> None:
        self._require_plain()
        item = require_type("An element of this array", value, self._item_type)
        emitting.builder.store(item.llvm, self._pointer(indices))

    def __len__(self) -> NoReturn:
        raise RoutineError("An array's length is not known at compile time. Write array.shape[0].")

    def __iter__(self) -> NoReturn:
        raise RoutineError("Python cannot loop over an array. Write `with loop(array.shape[0]) as i:`.")
