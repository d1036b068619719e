"""Runs calls that can hang in the driver in a child process with a deadline, and identifies processes."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Generic, Iterable, NoReturn, TypeVar

from . import host
from .records import Record

# Our own /proc, not the node's root: a pid means something only in our own namespace.
_PROC = Path("/proc")
T = TypeVar("T")
_SECONDS_TO_DIE = 1.0


@dataclass
class ProcessId(Record):
    """A process's identity, which stays unique when its pid is reused."""

    boot_id: str
    namespace: str
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> ProcessId:
        return cls(*_boot_and_namespace(), pid, _started(pid) or "")

    def is_running(self) -> bool:
        """True only if the process is known to run. One on another machine is neither running nor dead."""
        return self._is_visible() and _started(self.pid) == self.started

    def is_dead(self) -> bool:
        return self._is_visible() and _started(self.pid) != self.started

    def _is_visible(self) -> bool:
        return bool(self.started) and (self.boot_id, self.namespace) == _boot_and_namespace()


def _boot_and_namespace() -> tuple[str, str]:
    namespace = _PROC / "self/ns/pid"
    return (
        host.read(_PROC / "sys/kernel/random/boot_id") or "",
        os.readlink(namespace) if namespace.is_symlink() else "",
    )


def _started(pid: int) -> str | None:
    # The fields after the name, which may itself hold spaces and brackets.
    fields = (host.read(_PROC / f"{pid}/stat") or "").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None


@dataclass
class Report(Generic[T]):
    """What the child process had yielded when it ended or timed out. A survivor is one that SIGKILL did not end."""

    items: list[T]
    error: str | None = None
    timed_out: bool = False
    survivor: ProcessId | None = None


class Probe(Generic[T]):
    """Runs `work` in a child process. It starts at once, so probes that are created together run in parallel."""

    def __init__(self, work: Callable[[], Iterable[T]], timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        # A file, not a pipe: a full pipe would stall this child while another one is awaited.
        self._channel = tempfile.TemporaryFile()  # noqa: SIM115
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            self._run_child(work)

    def report(self) -> Report[T]:
        timed_out = not self._ends_within(self._deadline - time.monotonic())
        if timed_out:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        survivor = None if self._ends_within(_SECONDS_TO_DIE) else ProcessId.of(self._pid)
        report = self._read()
        if timed_out or self._status == signal.SIGALRM:
            return Report(report.items, f"no answer within {self._timeout:g} s", True, survivor)
        if self._status and not report.error:
            report.error = f"the probe crashed (wait status {self._status})"
        return report

    def _run_child(self, work: Callable[[], Iterable[T]]) -> NoReturn:
        try:
            os.setsid()
            host.release_streams()
            # Ends this child if its parent is killed first.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(math.ceil(self._timeout) + 5)
            for item in work():
                pickle.dump((item, None), self._channel)
                self._channel.flush()
            os._exit(0)
        except Exception as error:
            pickle.dump((None, str(error) or type(error).__name__), self._channel)
            self._channel.flush()
        finally:
            os._exit(1)

    def _ends_within(self, seconds: float) -> bool:
        return host.poll(self._has_ended, bool, seconds, longest_pause=host.CHILD_PAUSE)

    def _has_ended(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = status if pid else None
        return self._status is not None

    def _read(self) -> Report[T]:
        report: Report[T] = Report([])
        with self._channel, contextlib.suppress(EOFError, pickle.UnpicklingError):
            self._channel.seek(0)
            while report.error is None:
                item, report.error = pickle.load(self._channel)
                if report.error is None:
                    report.items.append(item)
        return report
