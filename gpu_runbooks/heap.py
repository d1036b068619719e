"""Makes glibc's allocator return freed memory in a long-lived process. Does nothing with other C libraries."""

from __future__ import annotations

import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Stops each thread from keeping an arena at its peak size. Call this before the first thread starts."""
    _call("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    gc.collect()
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
