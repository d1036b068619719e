"""Strikes at crash points: just before or after a command, a write to a ledger, or a commit."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..faults.judge.history import Event
from ..faults.phases import ACTS
from .cluster import Cluster
from .kernel import Process
from .people import People
from .runners import Runners

KINDS = (
    *("kill_runner", "kill_playbook", "kill_step", "cut_connection"),
    *("fill_nodes_disk", "fill_runners_disk", "stop_scheduler", "lose_ledger"),
    *("drain", "undrain", "pause", "cancel", "run_by_hand", "playbook_by_hand"),
)
# Only on request: nothing else delays a step for minutes, and it would use up a node's disturbances.
RARE_KINDS = ("stall_step",)
_MOST_FOR_ONE_NODE = 4
_OUTAGE_SECONDS = (1, 60)
_STALL_CHANCE = 0.1
# The chance of a strike at one point. An incident has hundreds that only read, and a few at which it acts.
_CHANCES = (
    (re.compile("|".join((*ACTS.values(), "^modprobe nvidia$", "^scancel", "^scontrol requeue"))), 0.15),
    (re.compile(r"^(scontrol (update|create|delete)|systemctl st|rmmod|modprobe|nvidia-smi -i)"), 0.03),
    (re.compile(r"^write |^scontrol --all show node"), 0.006),
    (re.compile(r"^commit"), 0.006),
    (re.compile(""), 0.001),
)


@dataclass(frozen=True)
class Selection:
    kinds: Sequence[str] = KINDS
    # Half of the strikes are followed by another at the same process's next crash point.
    bursts: bool = False


@dataclass
class Disturbances:
    cluster: Cluster
    runners: Runners
    people: People
    selection: Selection
    landed: Counter[str] = field(default_factory=Counter)
    # What struck each node, and where.
    log: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    # The nodes that may still be struck, and the people at work on each.
    exposed: set[str] = field(default_factory=set)
    _people_at_work: dict[str, list[Process]] = field(default_factory=lambda: defaultdict(list))
    _just_struck: set[Process] = field(default_factory=set)
    # At such a point a step holds no lock of the ledger.
    _is_only_reading: bool = False

    def at_crash_point(self, what: str, moment: str) -> None:
        kernel, chance = self.cluster.kernel, self.cluster.chance
        process = kernel.check_alive()
        if process.node not in self.exposed or process.role == "person":
            return
        self._is_only_reading = what.startswith("systemctl show")
        is_burst = self.selection.bursts and process in self._just_struck
        self._just_struck.discard(process)
        usual = next(odds for pattern, odds in _CHANCES if pattern.search(what))
        may_stall = self._is_only_reading and "stall_step" in self.selection.kinds
        if chance.random() < (1 / 2 if is_burst else _STALL_CHANCE if may_stall else usual):
            self._just_struck.add(process)
            name = chance.choice(self.selection.kinds)
            if getattr(self, f"_{name}")(process, chance.uniform(*_OUTAGE_SECONDS)) is not False:
                self.landed[name] += 1
                self.log[process.node].append((kernel.now, f"{name} {moment} `{what[:60]}` of a {process.role}"))
                if len(self.log[process.node]) == _MOST_FOR_ONE_NODE:
                    self.exposed.remove(process.node)
        kernel.check_alive()

    def is_anyone_at_work_on(self, node: str) -> bool:
        return any(it.is_alive for it in self._people_at_work[node])

    def _kill_runner(self, process: Process, seconds: float) -> bool:
        if runner := process.ancestor("runner"):
            for node in sorted(self.runners.kill(runner, with_tasks=self.cluster.chance.random() < 1 / 2)):
                self.cluster.note(node, Event.INTERRUPTED)
        return bool(runner)

    def _kill_playbook(self, process: Process, seconds: float) -> bool:
        """Its task, and the module on the node, go on."""
        return self._kill(process, "playbook")

    def _kill_step(self, process: Process, seconds: float) -> bool:
        return self._kill(process, "playbook", "task", "module")

    def _stall_step(self, process: Process, seconds: float) -> bool:
        """Its playbook dies, and it goes on only after another run may have repaired the node."""
        is_stalled = process.role in ("task", "module") and self._is_only_reading and self._kill(process, "playbook")
        if is_stalled:
            self.cluster.kernel.sleep(100 + seconds)
        return is_stalled

    def _kill(self, process: Process, *roles: str) -> bool:
        victims = [it for it in map(process.ancestor, roles) if it and it.is_alive]
        for victim in victims:
            self.cluster.kernel.kill(victim)
        if victims:
            self.cluster.note(process.node, Event.INTERRUPTED)
        return bool(victims)

    def _cut_connection(self, process: Process, seconds: float) -> None:
        """Half of the time the module on the node dies too."""
        cluster, kernel, node = self.cluster, self.cluster.kernel, self.cluster.nodes[process.node]
        node.ssh_down_until = max(node.ssh_down_until, kernel.now + seconds)
        cluster.note(process.node, Event.INTERRUPTED)
        hang_up = kernel.kill if cluster.chance.random() < 1 / 2 else kernel.disown
        for module in [it for it in kernel.alive.values() if it.machine == process.node]:
            hang_up(module)

    def _fill_nodes_disk(self, process: Process, seconds: float) -> None:
        until = self.cluster.nodes[process.node].disk_full_until = self.cluster.kernel.now + seconds
        self.cluster.note(process.node, Event.NODES_DISK_FULL, until=until)

    def _fill_runners_disk(self, process: Process, seconds: float) -> None:
        self.runners.store.disk_full_until = self.cluster.kernel.now + seconds

    def _stop_scheduler(self, process: Process, seconds: float) -> None:
        self.cluster.slurm_down_until = self.cluster.kernel.now + seconds

    def _lose_ledger(self, process: Process, seconds: float) -> bool:
        ledger = self.cluster.nodes[process.node].root / "var/lib/gpu-runbooks/ledger.json"
        if existed := ledger.exists():
            if self.cluster.chance.random() < 1 / 2:
                ledger.unlink()
            else:
                ledger.write_bytes(b"")
            self.cluster.note(process.node, Event.LEDGER_LOST)
        return existed

    def _drain(self, process: Process, seconds: float) -> bool:
        if is_up := self.cluster.kernel.now >= self.cluster.slurm_down_until:
            self.people.drain(process.node)
        return is_up

    def _undrain(self, process: Process, seconds: float) -> bool:
        is_drained = self.cluster.nodes[process.node].machine.drain_reason is not None
        if is_possible := is_drained and self.cluster.kernel.now >= self.cluster.slurm_down_until:
            self.people.undrain(process.node)
        return is_possible

    def _pause(self, process: Process, seconds: float) -> None:
        self._someone(process, lambda node: self.people.pause(node, seconds))

    def _cancel(self, process: Process, seconds: float) -> None:
        self._someone(process, self.people.cancel)

    def _run_by_hand(self, process: Process, seconds: float) -> None:
        self._someone(process, self.people.run_with_yes)

    def _playbook_by_hand(self, process: Process, seconds: float) -> None:
        self._someone(process, self.people.run_remediate)

    def _someone(self, process: Process, work: Callable[[str], None]) -> None:
        """At one of the runners' machines, or at their own."""
        machine = self.cluster.chance.choice(("runner1", "laptop"))
        person = self.cluster.kernel.spawn("person", lambda: work(process.node), machine=machine)
        person.parent = None
        self._people_at_work[process.node].append(person)
