"""Number the distinct values of a column that may have millions: a hash table of whole numbers and texts."""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from .codegen.memory import peek_byte, peek_word
from .codegen.simd import prefetch
from .codegen.tracing import INT64, Array, Value, routine
from .jit import FLAG, INT, Int, Ints, Ints1, inlined, ints, kernel, record

Codes = NDArray[np.int32]
Flags = NDArray[np.bool_]
ABSENT = -1


def codes(ndim: int) -> types.Array:
    return types.Array(types.int32, ndim, "C")


FLAGS = types.Array(FLAG, 1, "C")
_GIVEN_INTS = types.Array(INT, 1, "C", readonly=True)  # Arrow's buffers cannot be written
_MIXER = 0x2545F4914F6CDD1D
_NEIGHBOURS = 20  # numbers that differ only in this many low bits get consecutive slots, so serial ones never collide
_CACHED_LEVELS = 1 << 14
_KEYS_AHEAD = 16
_MINUS, _POINT, _ZERO = b"-.0"


class KeyArrays(NamedTuple):
    """Values, each of which is a whole number or a text."""

    numbers: Annotated[Ints, _GIVEN_INTS]  # the number, or the text's hash
    is_text: Annotated[Flags, FLAGS]  # empty if none is
    offsets: Annotated[Ints, _GIVEN_INTS]  # text k is the bytes [offsets[k], offsets[k + 1])
    address: Int  # of byte 0


class Table(NamedTuple):
    """The values met so far, by code, as in KeyArrays. Each array has room for more."""

    slots: Annotated[Codes, codes(1)]  # a code, or ABSENT. Its length is a power of two
    numbers: Ints1
    is_text: Annotated[Flags, FLAGS]
    offsets: Ints1
    text: Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C")]
    size: Ints1  # one number


@inlined
def _mixed(word: int) -> int:
    word *= _MIXER
    return (word ^ (word >> 32)) * _MIXER


@inlined
def _hash(address: int, length: int) -> int:
    state = length
    if length < 8:
        for k in range(length):
            state = (state << 8) | peek_byte(address + k)
        return _mixed(state)
    for k in range(0, length - 8, 8):
        state = _mixed(state ^ peek_word(address + k))
    return _mixed(state ^ peek_word(address + length - 8))


@inlined
def _are_equal(first: int, second: int, length: int) -> bool:
    differences = 0
    if length < 8:
        for k in range(length):
            differences |= peek_byte(first + k) ^ peek_byte(second + k)
        return differences == 0
    for k in range(0, length - 8, 8):
        differences |= peek_word(first + k) ^ peek_word(second + k)
    differences |= peek_word(first + length - 8) ^ peek_word(second + length - 8)
    return differences == 0


@inlined
def _without_zero_fraction(address: int, length: int) -> int:
    """The length of a text without an ending such as ".00"."""
    end = length
    while end > 0 and peek_byte(address + end - 1) == _ZERO:
        end -= 1
    if 0 < end < length and peek_byte(address + end - 1) == _POINT:
        return end - 1
    return length


@inlined
def _as_number(address: int, length: int) -> tuple[bool, int]:
    """Whether the text is what str() makes of some int64, and that number."""
    if length == 0:
        return False, 0
    first = int(peek_byte(address) == _MINUS)
    n_digits = length - first
    if not 0 < n_digits <= 19 or (peek_byte(address + first) == _ZERO and length > 1):
        return False, 0
    negated = 0  # since the least int64 has no positive twin
    for k in range(first, length):
        digit = peek_byte(address + k) - _ZERO
        if not 0 <= digit <= 9:
            return False, 0
        negated = 10 * negated - digit
    number = negated if first else -negated
    has_overflowed = (number < 0) != (first == 1)
    return not has_overflowed, number


@kernel(_GIVEN_INTS, INT, FLAG, ints(1), FLAGS)
def read_texts(offsets: Ints, address: int, are_codes: bool, numbers: Ints, is_text: Flags) -> None:
    """Fill in the rest of KeyArrays. A numeral is its number; among codes, so is "12.0". O(bytes)."""
    for k in range(len(numbers)):
        start = address + offsets[k]
        length = offsets[k + 1] - offsets[k]
        is_number, number = _as_number(start, _without_zero_fraction(start, length) if are_codes else length)
        is_text[k] = not is_number
        numbers[k] = number if is_number else _hash(start, length)


@inlined
def _first_slot(number: int) -> int:
    return number + (_mixed(number >> _NEIGHBOURS) >> 24)


@inlined
def _stride(number: int) -> int:
    return (_mixed(number) >> 24) | 1


@inlined
def _is_level(table: Table, code: int, keys: KeyArrays, k: int) -> bool:
    if table.numbers[code] != keys.numbers[k]:
        return False
    is_text = len(keys.is_text) > 0 and keys.is_text[k]
    if len(table.is_text) == 0:
        return not is_text
    if not (is_text and table.is_text[code]):
        return is_text == table.is_text[code]
    length = keys.offsets[k + 1] - keys.offsets[k]
    if table.offsets[code + 1] - table.offsets[code] != length:
        return False
    return _are_equal(table.text.ctypes.data + table.offsets[code], keys.address + keys.offsets[k], length)


@inlined
def _append(table: Table, keys: KeyArrays, k: int) -> bool:
    """Returns whether there was room."""
    code = table.size[0]
    if code == len(table.numbers):
        return False
    if len(table.is_text):
        end = table.offsets[code]
        if len(keys.is_text) and keys.is_text[k]:
            length = keys.offsets[k + 1] - keys.offsets[k]
            if end + length > len(table.text):
                return False
            for place in range(length):
                table.text[end + place] = peek_byte(keys.address + keys.offsets[k] + place)
            table.is_text[code] = True
            end += length
        table.offsets[code + 1] = end
    table.numbers[code] = keys.numbers[k]
    table.size[0] = code + 1
    return True


@routine()
def _fetch_ahead(slots: Array, known: Array, far_slot: Value, near_slot: Value) -> None:
    """Ask for the slot of a later key, and for the level in that of a sooner one, which should by now have come."""
    prefetch(slots.at(far_slot))
    prefetch(known.at(0) + 8 * slots[near_slot].convert("sext", INT64))


@inlined
def _prepare_for_later(table: Table, numbers: Ints, k: int) -> None:
    """A large table is out of the cache, and shuffled keys would each wait for it twice."""
    if len(table.numbers) > _CACHED_LEVELS and k + 2 * _KEYS_AHEAD < len(numbers):
        mask = len(table.slots) - 1
        far_slot = _first_slot(numbers[np.uint64(k + 2 * _KEYS_AHEAD)]) & mask
        near_slot = _first_slot(numbers[np.uint64(k + _KEYS_AHEAD)]) & mask
        _fetch_ahead(table.slots, table.numbers, far_slot, near_slot)


@inlined
def _look_up_numbers(table: Table, keys: KeyArrays, is_wanted: Flags, may_add: bool, start: int, out: Codes) -> int:
    """As `look_up`, where neither side has any text."""
    slots = table.slots
    known = table.numbers
    mask = len(slots) - 1
    code = ABSENT
    last_number = 0
    for k in range(np.uint64(start), np.uint64(len(out))):  # Numba checks a signed index for being negative
        if len(is_wanted) and not is_wanted[k]:
            out[k] = ABSENT
            continue
        number = keys.numbers[k]
        if number != last_number or code == ABSENT:
            last_number = number
            _prepare_for_later(table, keys.numbers, int(k))
            slot = _first_slot(number) & mask
            code = slots[np.uint64(slot)]
            while code != ABSENT and known[np.uint64(code)] != number:
                slot = (slot + _stride(number)) & mask
                code = slots[slot]
            if code == ABSENT and may_add:
                code = table.size[0]
                if code == len(known):
                    return np.int64(k)  # type: ignore[return-value]
                known[code] = number
                slots[slot] = code
                table.size[0] = code + 1
        out[k] = code
    return len(out)


@kernel(record(Table), record(KeyArrays), FLAGS, FLAG, INT, codes(1))
def look_up(table: Table, keys: KeyArrays, is_wanted: Flags, may_add: bool, start: int, out: Codes) -> int:
    """out[k] = the code of key k from `start` on, or ABSENT. An empty `is_wanted` wants them all. O(keys + bytes).

    If `may_add`, a new key gets the next code. Returns where it stopped, which is early if the table needs room.
    """
    if len(table.is_text) == 0 and len(keys.is_text) == 0:
        return _look_up_numbers(table, keys, is_wanted, may_add, start, out)
    mask = len(table.slots) - 1
    code = ABSENT
    for k in range(start, len(out)):
        if len(is_wanted) and not is_wanted[k]:
            out[k] = ABSENT
            continue
        if code == ABSENT or not _is_level(table, code, keys, k):  # rows of one level often come together
            _prepare_for_later(table, keys.numbers, k)
            slot = _first_slot(keys.numbers[k]) & mask
            code = table.slots[slot]
            while code != ABSENT and not _is_level(table, code, keys, k):
                slot = (slot + _stride(keys.numbers[k])) & mask
                code = table.slots[slot]
            if code == ABSENT and may_add:
                code = table.size[0]
                if not _append(table, keys, k):
                    return k
                table.slots[slot] = code
        out[k] = code
    return len(out)


@kernel(ints(1), codes(1))
def fill_slots(numbers: Ints, slots: Codes) -> None:
    """Enter the code of each of these distinct levels in slots that are all ABSENT. O(levels)."""
    mask = len(slots) - 1
    for code in range(len(numbers)):
        slot = _first_slot(numbers[code]) & mask
        while slots[slot] != ABSENT:
            slot = (slot + _stride(numbers[code])) & mask
        slots[slot] = code
