"""Follows each node's commands, and holds one up while a disturbance strikes. So speed does not move the timing."""

import contextlib
import json
import re
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpu_runbooks.lab.standins import journal, programs

from .disturbances import STRIKES, Call
from .judge.history import Event
from .phases import ACTS, Phase, phase_of
from .scenario import Case, Disturbance, Kind
from .site import Site

Landed = Counter[tuple[Kind, Phase]]


@dataclass
class Progress:
    pending: list[Disturbance]
    phase: Phase = Phase.LOOK
    moments: Counter[Phase] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, call: Call) -> list[Disturbance]:
        """Those that strike now."""
        if call.moment == "before":
            self.phase = phase_of(call.command, self.phase)
        now = self.phase, self.moments[self.phase]
        self.moments[self.phase] += 1
        due = [it for it in self.pending if (_precedes(it.act, call) if it.act else (it.phase, it.moment) <= now)]
        self.pending = [it for it in self.pending if it not in due]
        return due


def _precedes(act: str, call: Call) -> bool:
    return call.moment == "before" and bool(re.search(ACTS[act], call.command))


@contextlib.contextmanager
def watching(site: Site, cases: list[Case]) -> Iterator[Landed]:
    """Gives the count of what has had an effect. A kill that finds nothing to kill is not counted."""
    nodes, landed = {case.node: Progress(list(case.disturbances)) for case in cases}, Landed()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile.readlines(1):
                call = Call(**json.loads(line))
                if call.moment == "before" and (actor := call.actor):
                    site.record(call.node, Event.CALLED, actor=actor, caller=programs.parent_of(call.pid))
                with (progress := nodes[call.node]).lock:
                    for due in progress.advance(call):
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
