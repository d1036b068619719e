"""The entry point of every program on a lab node's PATH, and the logins through which they run."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from . import disk, journal, nvidia_tools, slurm, slurm_job, system
from .machine import Machine, Refusal

_ON_NODE: dict[str, Callable[[Machine, list[str]], str]] = {
    "all_reduce_perf": nvidia_tools.all_reduce_perf,
    "check-psu": system.check_psu,
    "dcgmi": nvidia_tools.dcgmi,
    "dmesg": system.dmesg,
    "kill": system.kill,
    "logger": system.logger,
    "nvidia-bug-report.sh": system.bug_report,
    "shutdown": system.shutdown,
    "journalctl": system.journalctl,
    "modinfo": system.modinfo,
    "mknod": system.mknod,
    "modprobe": system.modprobe,
    "nvidia-imex-ctl": nvidia_tools.imex_ctl,
    "nvidia-smi": nvidia_tools.nvidia_smi,
    "nvme": system.nvme,
    "rmmod": system.rmmod,
    "stat": system.stat,
    "systemctl": system.systemctl,
    "wall": system.wall,
}
OF_SLURM = {"sacctmgr": slurm.sacctmgr, "scancel": slurm.scancel, "scontrol": slurm.scontrol, "squeue": slurm.squeue}
PROGRAMS = {**_ON_NODE, **OF_SLURM, "ipmitool": system.ipmitool, "cloud": system.cloud}
NAMES = (*PROGRAMS, "sacct", "ib_write_bw")


def main(lab: str, name: str, *arguments: str) -> None:
    status = 0
    try:
        sys.stdout.write(execute(Path(lab), name, *arguments))
    except Refusal as refusal:
        print(refusal.text, file=sys.stdout if name in ("nvidia-smi", "dcgmi", "all_reduce_perf") else sys.stderr)
        status = refusal.status
    sys.stdout.flush()
    # Skip interpreter shutdown, which takes as long as the command itself.
    os._exit(status)


def execute(lab: Path, name: str, *arguments: str) -> str:
    if name == "ib_write_bw":
        return _ib_write_bw(lab, arguments)
    if slurm_job.is_about_it(lab, name, arguments):
        slurm.require_controller(lab)
        return slurm_job.answer(lab, name, arguments)
    if name == "scontrol" and arguments[-1] in slurm.FOR_EVERY_NODE:
        slurm.require_controller(lab)
        return slurm.every_node(lab, _machines(lab), arguments)
    folder, line = _node_folder(lab, name, arguments), " ".join((name, *arguments))
    with journal.observed(folder, line):
        if name in OF_SLURM and name != "sacctmgr":
            slurm.require_controller(lab)
        _misbehave(disk.load(folder), line)
        with disk.change(folder) as machine, journal.entry(folder, machine, line):
            before, boot = repr(machine), (machine.boots, machine.reachable)
            output = PROGRAMS[name](machine, list(arguments))
            if repr(machine) != before:
                machine.commands.append(line)
        if (machine.boots, machine.reachable) != boot:
            end_logins(folder)
    return output


def _ib_write_bw(lab: Path, arguments: Sequence[str]) -> str:
    """A server serves one client. Only each node's last port can have a weak cable."""
    port = next(it for it in arguments if it.startswith("--port="))
    if arguments[-1].startswith("-"):
        with disk.change(disk.own_folder()) as machine:
            machine.listening.append(port)
        return ""
    client = disk.load(disk.own_folder())
    with disk.change(lab / "nodes" / arguments[-1]) as server:
        if port not in server.listening:
            raise Refusal(1, f"Couldn't connect to {arguments[-1]}:{port.partition('=')[2]}")
        server.listening.remove(port)
    is_weak = f"--ib-dev={max(client.infiniband)}" in arguments and (client.has_weak_cable or server.has_weak_cable)
    return f" {96.4 if is_weak else 388.1:f}\n"


def _node_folder(lab: Path, name: str, arguments: Sequence[str]) -> Path:
    if name in _ON_NODE:
        return disk.own_folder()
    if name == "cloud":
        return lab / "nodes" / arguments[-1]
    if name not in OF_SLURM:
        return system.bmc_node_folder(lab, arguments)
    folder = lab / "nodes" / slurm.node_named(_machines(lab), arguments)
    if not (folder / "state.json").is_file():
        raise Refusal(1, f"Node {folder.name} not found")
    return folder


def _machines(lab: Path) -> Iterator[Machine]:
    for folder in sorted((lab / "nodes").iterdir()):
        yield disk.load(folder)


def _misbehave(machine: Machine, line: str) -> None:
    is_mount_hung = line.startswith("stat ") and machine.mounts.get(line.rpartition(" ")[2], "ok") != "ok"
    if is_mount_hung or (machine.driver_hangs and line.startswith("nvidia-smi")):
        time.sleep(3600)
    time.sleep(sum(seconds for start, seconds in machine.delays.items() if line.startswith(start)))
    for start, (status, text) in machine.refusals.items():
        if line.startswith(start):
            raise Refusal(status, text)


def end_logins(folder: Path) -> int:
    """Kill every login's commands, except this process, and return the number of logins. Each exits as ssh would."""
    script = os.fsencode(folder / "ssh")
    parents = {int(name): parent_of(int(name)) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
    logins = [pid for pid in parents if _read(pid, "cmdline").split(b"\0")[:2] == [b"/bin/sh", script]]
    generation, doomed = logins, []
    while generation := [pid for pid, parent in parents.items() if parent in generation and pid != os.getpid()]:
        doomed += generation
    for pid in doomed:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return len(logins)


def parent_of(pid: int) -> int:
    """Return the parent's PID, or 0 if the process has exited."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    return int(fields[1]) if fields else 0


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
