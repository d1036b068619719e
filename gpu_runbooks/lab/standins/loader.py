"""Loads stand-ins in place of NVIDIA's libraries, so that a lab node needs no compiler and reaches no real GPU."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

_STAND_INS = {"libnvidia-ml": "libnvml", "libcuda": "libcuda"}
_real_loader = ctypes.CDLL


def load(name: str | None, *arguments: Any, **options: Any) -> Any:
    stand_in = _STAND_INS.get(str(name).rpartition("/")[2].partition(".")[0])
    if stand_in:
        return importlib.import_module(f"{__package__}.{stand_in}").Library()
    return _real_loader(name, *arguments, **options)


def install() -> None:
    ctypes.CDLL = load  # type: ignore[assignment, misc]
