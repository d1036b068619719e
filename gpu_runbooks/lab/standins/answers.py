"""Precomputed output of common queries, kept in files, because starting Python is far slower than the real programs."""

from __future__ import annotations

import contextlib

from . import nvidia_tools, slurm, system
from .machine import Machine, Refusal


def of(machine: Machine) -> dict[str, str]:
    """Return the outputs to precompute, except those that could change with time or that a fault withholds."""
    is_timed = any(gpu.rising for gpu in machine.gpus) or any(
        it.ends_after_fence is not None for it in machine.processes
    )
    if is_timed or machine.delays or machine.refusals or machine.driver_hangs:
        return {}
    queries = {
        "report": (nvidia_tools.nvidia_smi, "-q -x"),
        "journal": (system.journalctl, ""),
        "version": (system.modinfo, ""),
        "discovery": (nvidia_tools.dcgmi, "discovery -l"),
        "health": (nvidia_tools.dcgmi, "health -g 2 -c -j"),
        "node": (slurm.scontrol, "show node"),
        "jobs": (slurm.squeue, ""),
        "events": (slurm.sacctmgr, ""),
    }
    found = {}
    for name, (program, arguments) in queries.items():
        with contextlib.suppress(Refusal):
            found[name] = program(machine, arguments.split())
    return found
