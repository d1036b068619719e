"""The table of faults. A function's name is the fault's name; its docstring is the help."""

from __future__ import annotations

from collections.abc import Callable

from ..standins.machine import Gpu, Machine

Fault = Callable[[Machine, Gpu], None]
FAULTS: dict[str, Fault] = {}


def fault(function: Fault) -> Fault:
    FAULTS[function.__name__] = function
    return function
