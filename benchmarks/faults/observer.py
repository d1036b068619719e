"""Follows each node's commands, and holds one up while a disturbance strikes. So speed does not move the timing."""

import contextlib
import json
import re
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpu_runbooks.lab.standins import disk, journal, logins
from gpu_runbooks.lab.standins.machine import Machine

from .disturbances import STRIKES, Call
from .judge.history import Event
from .phases import ACTS, Phase, phase_of
from .scenario import Case, Disturbance, Kind
from .site import Site

Landed = Counter[tuple[Kind, Phase]]


@dataclass
class Progress:
    pending: list[Disturbance]
    # How many seconds real Slurm leaves between a reading of the fence and the write that follows.
    gap: float
    phase: Phase = Phase.LOOK
    moments: Counter[Phase] = field(default_factory=Counter)
    overdue: set[Disturbance] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, call: Call, machine: Machine) -> list[Disturbance]:
        """Those that strike now."""
        if call.moment == "before":
            self.phase = phase_of(call.command, self.phase)
        now = self.phase, self.moments[self.phase]
        self.moments[self.phase] += 1
        self.overdue |= {
            it for it in self.pending if (_precedes(it.act, call) if it.act else (it.phase, it.moment) <= now)
        }
        due = [it for it in self.pending if it in self.overdue and not self._is_too_slow(it, call, machine)]
        self.pending = [it for it in self.pending if it not in due]
        return due

    def _is_too_slow(self, due: Disturbance, call: Call, machine: Machine) -> bool:
        """Where Slurm keeps no record of a drain, the gap before our write is not held open for it.

        The person aims at the right second, and is in time only as often as the real gap lets them be.
        """
        if due.kind is not Kind.DRAIN:
            return False
        # The next command shows whether this reading has opened a gap.
        if call.moment == "after":
            return " show node " in call.command
        is_write = call.command.startswith("scontrol update NodeName=")
        return is_write and (machine.has_jobs or "State=DRAIN" in call.command) and due.draw >= self.gap


def _precedes(act: str, call: Call) -> bool:
    return call.moment == "before" and bool(re.search(ACTS[act], call.command))


@contextlib.contextmanager
def watching(site: Site, cases: list[Case], gap: float) -> Iterator[Landed]:
    """Gives the count of what has had an effect. A kill that finds nothing to kill is not counted."""
    nodes, landed = {case.node: Progress(list(case.disturbances), gap) for case in cases}, Landed()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile.readlines(1):
                call = Call(**json.loads(line))
                if call.moment == "before" and (actor := call.actor):
                    site.record(call.node, Event.CALLED, actor=actor, caller=logins.parent_of(call.pid))
                with (progress := nodes[call.node]).lock:
                    for due in progress.advance(call, disk.load(site.lab.folder / "nodes" / call.node)):
                        if STRIKES[due.kind](site, call, due):
                            landed[due.kind, progress.phase] += 1
                            site.note(f"{call.node}: {due.kind} {call.moment} `{call.command[:70]}`")

    class Server(socketserver.ThreadingUnixStreamServer):
        request_queue_size = 1024

    address = site.lab.folder / journal.OBSERVER
    with Server(str(address), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield landed
        finally:
            address.unlink()
            server.shutdown()
