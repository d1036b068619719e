"""The lab's nodes, Slurm and BMCs in memory, behind the functions through which the product reaches its host."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import random
import secrets
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe, ProcessId, Report
from gpu_runbooks.lab import platforms
from gpu_runbooks.lab.standins import disk, journal, programs, slurm, system
from gpu_runbooks.lab.standins import machine as lab_machine
from gpu_runbooks.lab.standins.machine import Machine, Refusal

from ..faults.judge.history import Entry, Event, Note
from .jobs import Jobs
from .kernel import Kernel
from .readings import readers

# In seconds.
_COMMAND_TAKES, _BOOT_TAKES = (0.005, 0.05), (5, 40)
_ONLY_READS = (
    "squeue",
    "sacctmgr",
    "scontrol --all",
    "scontrol --details",
    "systemctl show",
    "systemctl is-",
    "nvidia-imex-ctl",
    "modinfo",
    "check-psu",
)


@dataclass
class Node:
    machine: Machine
    root: Path
    # Until then it boots, or our connection to it is cut.
    ssh_down_until: float = 0
    disk_full_until: float = 0


class Cluster:
    def __init__(self, kernel: Kernel, chance: random.Random, folder: Path) -> None:
        self.kernel, self.chance, self.folder = kernel, chance, folder
        self.nodes: dict[str, Node] = {}
        self.entries: list[Entry] = []
        self.notes: list[Note] = []
        self.jobs = Jobs(self)
        self.slurm_down_until = 0.0
        # Called just before and just after each command, write and commit. It may kill the caller.
        self.at_crash_point: Callable[[str, str], None] = lambda what, moment: None
        (folder / slurm.LOG).touch()

    def add(self, number: int, platform: platforms.Platform, gpus: int) -> None:
        """With that many GPUs, and those that they are linked to."""
        machine = platforms.build(number, platform, "slurm")
        peers = {peer for gpu in machine.gpus[:gpus] for peer in gpu.nvlinks}
        machine.gpus = [gpu for at, gpu in enumerate(machine.gpus) if at < gpus or gpu.pci in peers]
        machine.boot_id = self._new_uuid()
        root = self.folder / machine.name
        (root / "run/systemd/system").mkdir(parents=True)
        if "gdrdrv" in machine.driver_clients:
            (root / "dev").mkdir()
            (root / "dev/gdrdrv").touch()
        self.nodes[machine.name] = Node(machine, root)

    def answers_ssh(self, name: str) -> bool:
        node = self.nodes[name]
        return node.machine.reachable and not node.machine.is_cut_off and self.kernel.now >= node.ssh_down_until

    def end_logins(self, name: str) -> None:
        for process in [it for it in self.kernel.alive.values() if it.machine == name]:
            self.kernel.kill(process)

    def note(self, node: str, event: Event, **details: object) -> None:
        self.notes.append(Note(node, event, self.kernel.now, details))

    @contextlib.contextmanager
    def changing(self, name: str, command: str = "", *, by_person: bool = False) -> Iterator[Machine]:
        """Keeps Slurm's records in step. With a command, the judge is told what it met and what it did."""
        machine, caller = self._up_to_date(name), self.kernel.current
        reason, actions = machine.drain_reason, len(machine.actions)
        before = None if command.startswith(_ONLY_READS) else repr(machine)
        met = journal.state_of(machine)
        try:
            yield machine
        finally:
            if command:
                about = name, command, self.kernel.now, by_person, caller.pid
                changed = before is not None and repr(machine) != before
                effect = {"actions": machine.actions[actions:], "new_drain_reason": machine.drain_reason}
                self.entries.append(Entry(*about, **met, changed=changed, **effect, actor=caller.actor))
            machine.account()
            if machine.drain_reason != reason:
                slurm.log_change(self.folder, machine)

    @contextlib.contextmanager
    def as_the_host(self) -> Iterator[None]:
        replacements = [
            *((host, it.__name__.lstrip("_"), it) for it in (self._run, self._path, self._read, self._write_durably)),
            (host, "detach", self._detach),
            (Probe, "__init__", _run_probe),
            (Probe, "report", lambda probe: probe.outcome),
            (ProcessId, "of", self._process_id),
            (ProcessId, "is_running", lambda it: self._is_local(it) and it.pid in self.kernel.alive),
            (ProcessId, "is_dead", lambda it: self._is_local(it) and it.pid not in self.kernel.alive),
            (secrets, "token_hex", lambda size: self.chance.randbytes(size).hex()),
            (lab_machine, "_NEW_UUID", SimpleNamespace(read_text=self._new_uuid)),
            # With an indent, Python's encoder is ten times slower.
            (json, "dumps", lambda value, dumps=json.dumps, indent=None, **options: dumps(value, **options)),
            *readers(self._own_machine, self.kernel),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, replacement in replacements:
                for holder in _holders_of(owner, name):
                    stack.enter_context(mock.patch.object(holder, name, replacement))
            yield

    def _run(self, argv: Sequence[str], timeout: float, **_: object) -> host.Command:
        line = " ".join(argv)
        self.kernel.sleep(self.chance.uniform(*_COMMAND_TAKES))
        self.at_crash_point(line, "before")
        try:
            command = host.Command(argv, 0, self._execute(argv[0], list(argv[1:]), line))
        except Refusal as refusal:
            command = host.Command(argv, refusal.status, refusal.text)
        self.at_crash_point(line, "after")
        return command

    def _detach(self, work: Callable[[], object]) -> None:
        self.kernel.spawn("daemon", work).parent = None

    def _execute(self, program: str, arguments: list[str], line: str) -> str:
        if program in ("ping", "ssh-keyscan"):
            if not self.nodes[arguments[-1]].machine.reachable:
                raise Refusal(1, "")
            return "an answer"
        if program in ("scontrol", "squeue", "scancel") and self.kernel.now < self.slurm_down_until:
            raise Refusal(1, slurm.NO_CONTROLLER)
        if program == "scontrol" and arguments[-1] in slurm.FOR_EVERY_NODE:
            return slurm.every_node(self.folder, (it.machine for it in self.nodes.values()), arguments)
        if (answer := self.jobs.answer(program, arguments, line)) is not None:
            return answer
        name = self._node_named(program, arguments)
        with self.changing(name, line) as machine:
            boot = machine.boots, machine.reachable
            output = programs.PROGRAMS[program](machine, arguments)
        if (machine.boots, machine.reachable) != boot:
            self._restart(name)
        return output

    def _node_named(self, program: str, arguments: Sequence[str]) -> str:
        if program == "cloud":
            return arguments[-1]
        if program == "ipmitool":
            return system.bmc_node(arguments)
        if program in programs.OF_SLURM:
            return slurm.node_named(map(self._up_to_date, self.nodes), arguments)
        return self.kernel.current.machine

    def _restart(self, name: str) -> None:
        node = self.nodes[name]
        node.ssh_down_until = self.kernel.now + self.chance.uniform(*_BOOT_TAKES)
        disk.erase_at_boot(node.root, node.machine)
        if node.machine.has_lost_its_disk:
            self.note(name, Event.LEDGER_LOST)
        self.end_logins(name)

    def _up_to_date(self, name: str) -> Machine:
        machine = self.nodes[name].machine
        if machine.processes and machine.drain_reason is not None:
            machine.end_jobs(self.kernel.now - machine.drained_at)
            machine.account()
        return machine

    def _own_machine(self) -> Machine:
        return self._up_to_date(self.kernel.check_alive().machine)

    def _path(self, absolute: str) -> Path:
        return _under(self.folder, self.kernel.check_alive().machine, absolute)

    def _read(self, file: Path, read: Callable[[Path], str | None] = host.read) -> str | None:
        if file.name == "stat" and file.parent.name == "proc":
            return f"btime {int(self._own_machine().booted_at)}"
        if file.name not in _KERNEL_FILES:
            return read(file)
        return _KERNEL_FILES[file.name](self._own_machine())

    def _write_durably(self, file: Path, text: str) -> None:
        what, process = f"write {file.name}", self.kernel.check_alive()
        self.at_crash_point(what, "before")
        if process.machine in self.nodes and self.kernel.now < self.nodes[process.machine].disk_full_until:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.parent.mkdir(parents=True, exist_ok=True)
        is_new = not file.exists()
        file.write_text(text)
        if file.name == "case.json" and (is_new or json.loads(text)["stage"] == "filed"):
            self.note(process.node, Event.CASE_OPENED if is_new else Event.CASE_FILED)
        self.at_crash_point(what, "after")

    def _process_id(self, pid: int) -> ProcessId:
        """The product asks only about itself, which is a runner, and about its parent, which is a playbook."""
        process = self.kernel.current.ancestor("runner" if pid == os.getpid() else "playbook")
        assert process
        return ProcessId(process.machine, "", process.pid, "0")

    def _is_local(self, process: ProcessId) -> bool:
        return process.boot_id == self.kernel.current.machine

    def _new_uuid(self) -> str:
        return str(uuid.UUID(bytes=self.chance.randbytes(16)))


_KERNEL_FILES: dict[str, Callable[[Machine], str]] = {
    "boot_id": lambda machine: machine.boot_id,
    "hostname": lambda machine: machine.name,
    "modules": system.proc_modules,
    "devices": system.proc_devices,
    "stat": lambda machine: "".join(system.proc_stat(it) for it in machine.holders if it.state == "D"),
    "product_uuid": lambda machine: machine.system_uuid,
    "uptime": lambda machine: f"{machine.uptime + 0.01:.2f} 0.00",
}


def _holders_of(owner: object, name: str) -> list[object]:
    """The owner, and each module of the collection that has imported that name from it."""
    modules = (it for key, it in list(sys.modules.items()) if key.startswith("ansible_collections.gpu"))
    return [owner, *(it for it in modules if it is not owner and vars(it).get(name) is getattr(owner, name))]


@functools.lru_cache(maxsize=4096)
def _under(folder: Path, machine: str, absolute: str) -> Path:
    return folder / machine / absolute.lstrip("/")


def _run_probe(probe: Any, work: Callable[[], Iterable[object]], timeout: float) -> None:
    """At once, and in this process. An error in a reader of the simulation must not pass for the node's."""
    probe.outcome = Report(list(work()))
