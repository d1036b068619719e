"""Keeps glibc's allocator from hoarding what a long-lived process has freed. Other C libraries are left as they are."""

from __future__ import annotations

import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Or else each thread's arena keeps its own high-water mark. It must come before the first thread starts."""
    _call("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    gc.collect()
    _call("malloc_trim", 0)


def _call(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
