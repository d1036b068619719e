"""Simulated processes on a simulated clock. One runs at a time, so a seed fixes the whole interleaving."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from greenlet import getcurrent, greenlet

# 2027-01-04 12:00 UTC.
EPOCH = 1_799_064_000.0


class Killed(BaseException):
    """Unwinds a dead process. Its `finally` blocks have no effect, since every system call raises this again."""


class Event:
    """Like threading.Event."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._is_set = kernel, False
        self._waiting: list[Process] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for process in self._waiting:
            self._kernel.wake(process)

    def clear(self) -> None:
        self._is_set = False

    def wait(self, timeout: float = math.inf) -> bool:
        if not self._is_set:
            process = self._kernel.current
            self._waiting.append(process)
            try:
                self._kernel.sleep(timeout)
            finally:
                self._waiting.remove(process)
        return self._is_set


@dataclass(eq=False)
class Process:
    pid: int
    # "runner", "playbook", "task" and so on.
    role: str
    machine: str
    # On whose behalf it runs, and on which GPU node it works.
    actor: str
    node: str
    parent: Process | None
    ended: Event
    is_alive: bool = True
    thread: greenlet = field(init=False)
    # Which entry of the queue wakes it. Earlier ones are void.
    alarm: int = 0

    def ancestor(self, role: str) -> Process | None:
        """Itself, or the nearest above it, with that role."""
        return self if self.role == role else self.parent and self.parent.ancestor(role)


class Kernel:
    running: ClassVar[Kernel | None] = None

    def __init__(self) -> None:
        self.now = EPOCH
        self.alive: dict[int, Process] = {}
        self.current = Process(0, "init", "", "", "", None, Event(self))
        self._queue: list[tuple[float, int, Process]] = []
        self._pids, self._alarms = itertools.count(1), itertools.count(1)
        self._scheduler = getcurrent()

    def spawn(self, role: str, work: Callable[[], object], **inherited: str) -> Process:
        """The child has its parent's machine, actor and node, unless they are given."""
        parent = self.check_alive()
        own = {"machine": parent.machine, "actor": parent.actor, "node": parent.node, **inherited}
        child = Process(next(self._pids), role, parent=parent, ended=Event(self), **own)

        def live() -> None:
            try:
                self.check_alive()
                work()
            except Killed:
                pass
            self._end(child)

        child.thread = greenlet(live, parent=self._scheduler)
        self.alive[child.pid] = child
        self.wake(child)
        return child

    def sleep(self, seconds: float) -> None:
        process = self.check_alive()
        # A sleep must move the clock, or a wait for a deadline that rounding has left just ahead would never end.
        due = self.now + max(seconds, 1e-5)
        if due < (self._queue[0][0] if self._queue else math.inf):
            self.now = due
            return
        self.wake(process, due)
        self._scheduler.switch()
        self.check_alive()

    def wake(self, process: Process, at: float | None = None) -> None:
        process.alarm = next(self._alarms)
        if at != math.inf:
            heapq.heappush(self._queue, (at or self.now, process.alarm, process))

    def kill(self, process: Process) -> None:
        if process.is_alive:
            self._end(process)
            self.wake(process)

    def disown(self, process: Process) -> None:
        """Whoever waits for it stops waiting, and it goes on."""
        ended, process.ended = process.ended, Event(self)
        ended.set()

    def check_alive(self) -> Process:
        if not self.current.is_alive:
            raise Killed
        return self.current

    def run(self, main: Callable[[], object]) -> None:
        """Until `main` ends. An exception in any process is raised here."""
        Kernel.running = self
        try:
            first = self.spawn("main", main)
            while first.is_alive:
                self._step()
        finally:
            for process in list(self.alive.values()):
                self.kill(process)
            while self._queue:
                self._step()
            Kernel.running = None

    def _step(self) -> None:
        at, alarm, process = heapq.heappop(self._queue)
        if alarm == process.alarm and not process.thread.dead:
            self.now, self.current = at, process
            process.thread.switch()

    def _end(self, process: Process) -> None:
        process.is_alive = False
        self.alive.pop(process.pid, None)
        process.ended.set()


def take_over_the_clock() -> None:
    """While a kernel runs, the module `time` gives its time. Otherwise it gives the real one."""

    def clock(real: Callable[[], float]) -> Callable[[], float]:
        return lambda: Kernel.running.now if Kernel.running else real()

    sleep = time.sleep
    time.time, time.monotonic = clock(time.time), clock(time.monotonic)
    time.localtime = lambda at=None, real=time.localtime: real(time.time() if at is None else at)
    time.sleep = lambda seconds: (Kernel.running.sleep if Kernel.running else sleep)(seconds)
