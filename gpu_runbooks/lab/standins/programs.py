"""The entry point of every program on a lab node's PATH."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import dcgmi, disk, ipmitool, journal, logins, nccl_tests, nvidia_smi, slurm, system
from .machine import Machine
from .refusal import Refusal

_ON_NODE: dict[str, Callable[[Machine, list[str]], str]] = {
    "all_reduce_perf": nccl_tests.all_reduce_perf,
    "dcgmi": dcgmi.main,
    "dmesg": system.dmesg,
    "kill": system.kill,
    "logger": system.logger,
    "nvidia-bug-report.sh": system.bug_report,
    "shutdown": system.shutdown,
    "journalctl": system.journalctl,
    "modinfo": system.modinfo,
    "modprobe": system.modprobe,
    "nvidia-smi": nvidia_smi.main,
    "rmmod": system.rmmod,
    "systemctl": system.systemctl,
    "wall": system.wall,
}
_OF_SLURM = {"sacctmgr": slurm.sacctmgr, "scancel": slurm.scancel, "scontrol": slurm.scontrol, "squeue": slurm.squeue}
_PROGRAMS = {**_ON_NODE, **_OF_SLURM, "ipmitool": ipmitool.main}
NAMES = tuple(_PROGRAMS)


def main(lab: str, name: str, *arguments: str) -> None:
    status = 0
    try:
        sys.stdout.write(execute(Path(lab), name, *arguments))
    except Refusal as refusal:
        print(refusal.text, file=sys.stdout if name in ("nvidia-smi", "dcgmi", "all_reduce_perf") else sys.stderr)
        status = refusal.status
    sys.stdout.flush()
    # Python's own way out takes as long as the work.
    os._exit(status)


def execute(lab: Path, name: str, *arguments: str) -> str:
    if name == "scontrol" and arguments[-1] in slurm.FOR_EVERY_NODE:
        return slurm.every_node(lab, arguments)
    folder, line = _node_folder(lab, name, arguments), " ".join((name, *arguments))
    with journal.observed(folder, line):
        if name in _OF_SLURM and name != "sacctmgr":
            slurm.require_controller(lab)
        _misbehave(disk.load(folder), line)
        with disk.change(folder) as machine, journal.entry(folder, machine, line):
            before, boot = repr(machine), (machine.boots, machine.reachable)
            output = _PROGRAMS[name](machine, list(arguments))
            if repr(machine) != before:
                machine.commands.append(line)
        if (machine.boots, machine.reachable) != boot:
            logins.end_all(folder)
    return output


def _node_folder(lab: Path, name: str, arguments: Sequence[str]) -> Path:
    if name in _ON_NODE:
        return disk.own_folder()
    return slurm.node_folder(lab, arguments) if name in _OF_SLURM else ipmitool.node_folder(lab, arguments)


def _misbehave(machine: Machine, line: str) -> None:
    if machine.driver_hangs and line.startswith("nvidia-smi"):
        time.sleep(3600)
    time.sleep(sum(seconds for start, seconds in machine.delays.items() if line.startswith(start)))
    for start, (status, text) in machine.refusals.items():
        if line.startswith(start):
            raise Refusal(status, text)
