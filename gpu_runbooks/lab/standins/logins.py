"""A lab node's open logins. Each is a process of this machine that runs the node's `ssh` stand-in."""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path


def end_all(folder: Path) -> int:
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
