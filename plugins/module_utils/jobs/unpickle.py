"""Reads plain data from a pickle that a user wrote.

Python's own reader is unsafe even with every global refused: a few bytes can make it allocate gigabytes, or hash a
nested tuple for ever. This one knows only numbers, strings, lists and dictionaries, and reads tuples as lists.
"""

from __future__ import annotations

import struct
from typing import Any

MOST_VALUES = 3_000_000

# By opcode: the size of the number that follows, and whether it has a sign.
_INTEGERS = {ord("K"): (1, False), ord("M"): (2, False), ord("J"): (4, True)}
# By opcode: the size of the length or index that follows.
_STRINGS = {ord("X"): 4, 0x8C: 1}
_GETS = {ord("h"): 1, ord("j"): 4}
_PUTS = {ord("q"): 1, ord("r"): 4}
_SKIPPED = {0x80: 1, 0x95: 8}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False}
_SHORT_TUPLES = {ord(")"): 0, ord("]"): 0, 0x85: 1, 0x86: 2, 0x87: 3}
_CODE = frozenset(b"ciobRPQ\x81\x82\x83\x84\x92\x93")
_MARK, _DICT, _STOP, _LONG, _FLOAT, _MEMOIZE = ord("("), ord("}"), ord("."), 0x8A, ord("G"), 0x94
_TUPLE, _APPEND, _APPENDS, _SET_ITEM, _SET_ITEMS = b"taesu"


def loads(data: bytes) -> Any:
    """Raises ValueError for anything but plain data."""
    try:
        return _Machine(data).run()
    except (IndexError, KeyError, AttributeError, struct.error):
        raise ValueError("the pickle is damaged or cut off") from None


class _Machine:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        data, push, memo, at = self.data, self.stack.append, self.memo, 0
        for _ in range(MOST_VALUES):
            code = data[at]
            at += 1
            if code in _GETS:
                end = at + _GETS[code]
                push(memo[int.from_bytes(data[at:end], "little")])
                at = end
            elif code in _INTEGERS:
                size, signed = _INTEGERS[code]
                push(int.from_bytes(data[at : at + size], "little", signed=signed))
                at += size
            elif code == _MARK:
                self.marks.append(len(self.stack))
            elif code == _DICT:
                push({})
            elif code == _STOP:
                return self.stack.pop()
            elif not self._build(code):
                at = self._value(code, at)
        raise ValueError(f"it has more than {MOST_VALUES:,} values")

    def _build(self, code: int) -> bool:
        stack = self.stack
        if code in _SHORT_TUPLES:
            stack.append(self._take(len(stack) - _SHORT_TUPLES[code]))
        elif code == _TUPLE:
            stack.append(self._take(self.marks.pop()))
        elif code in (_APPENDS, _APPEND):
            items = self._take(self.marks.pop() if code == _APPENDS else len(stack) - 1)
            stack[-1].extend(items)
        elif code in (_SET_ITEMS, _SET_ITEM):
            items = self._take(self.marks.pop() if code == _SET_ITEMS else len(stack) - 2)
            keys = items[::2]
            if not {str, int}.issuperset(map(type, keys)):
                raise ValueError("a key is neither a string nor a number")
            stack[-1].update(zip(keys, items[1::2]))
        else:
            return False
        return True

    def _take(self, start: int) -> list[Any]:
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _value(self, code: int, at: int) -> int:
        data, stack = self.data, self.stack
        if code in _STRINGS:
            start = at + _STRINGS[code]
            end = start + int.from_bytes(data[at:start], "little")
            stack.append(data[start:end].decode(errors="replace"))
            return end
        if code in _PUTS or code == _MEMOIZE:
            if len(self.memo) > MOST_VALUES // 3:
                raise ValueError(f"it has more than {MOST_VALUES // 3:,} shared values")
            end = at + _PUTS.get(code, 0)
            self.memo[len(self.memo) if code == _MEMOIZE else int.from_bytes(data[at:end], "little")] = stack[-1]
            return end
        if code in _CONSTANTS:
            stack.append(_CONSTANTS[code])
            return at
        if code == _LONG and data[at] <= 9:
            end = at + 1 + data[at]
            stack.append(int.from_bytes(data[at + 1 : end], "little", signed=True))
            return end
        if code == _FLOAT:
            stack.append(struct.unpack_from(">d", data, at)[0])
            return at + 8
        if code in _SKIPPED:
            return at + _SKIPPED[code]
        raise ValueError("the pickle names code to run" if code in _CODE else "the pickle holds more than plain data")
