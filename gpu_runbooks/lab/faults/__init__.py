"""The faults that can be injected into a lab node."""

from __future__ import annotations

from collections.abc import Callable

from ..standins.machine import Machine
from . import gpu, node, work
from .registry import FAULTS

__all__ = ["FAULTS", "gpu", "node", "on_other_nodes", "work"]


def on_other_nodes(fault: str) -> Callable[[Machine], object] | None:
    """What a fault does to the rest of the lab."""
    return {
        "mount_hung": lambda machine: machine.mounts.setdefault(node.SCRATCH, "ok"),
        "file_server_down": lambda machine: machine.mounts.update({node.HOME: "server_down"}),
        **dict.fromkeys(("hangs_job", "slows_job"), work.run_the_labs_job),
        "file_server_back": lambda machine: machine.mounts.update({node.HOME: "ok"}),
    }.get(fault)
