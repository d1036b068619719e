"""Optional tracing of lab commands: a journal file, and an observer on a socket. Both are off by default."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .machine import Machine

JOURNAL, OBSERVER = "journal.jsonl", "observer.socket"


def state_of(machine: Machine) -> dict[str, object]:
    """What an entry records of the node, from just before its command."""
    return {
        "drain_reason": machine.drain_reason,
        "is_reserved": machine.is_reserved,
        "working": [process.pid for process in machine.processes],
        "healthy": machine.healthy,
        "stopped": [unit for unit, state in machine.services.items() if state == "inactive"],
    }


@contextlib.contextmanager
def entry(folder: Path, machine: Machine, command: str, *, by_person: bool = False) -> Iterator[None]:
    """Append the command and the node's state to the journal, if there is one. Refused commands are included."""
    met, commands, actions = state_of(machine), len(machine.commands), len(machine.actions)
    try:
        yield
    finally:
        journal = folder.parents[1] / JOURNAL
        if journal.exists():
            about = {"at": time.time(), "node": machine.name, "command": command, "by_person": by_person}
            effect = {"changed": len(machine.commands) > commands, "actions": machine.actions[actions:]}
            line = {**about, "caller": os.getppid(), **met, **effect, "new_drain_reason": machine.drain_reason}
            with journal.open("ab", buffering=0) as stream:
                stream.write(f"{json.dumps(line)}\n".encode())


@contextlib.contextmanager
def observed(folder: Path, command: str) -> Iterator[None]:
    """If an observer listens on the lab's socket, wait for it before the command starts and before it returns."""
    _wait_for_observer(folder, command, "before")
    yield
    _wait_for_observer(folder, command, "after")


def _wait_for_observer(folder: Path, command: str, moment: str) -> None:
    address = folder.parents[1] / OBSERVER
    if address.exists():
        import socket  # Imported here to keep start-up fast without an observer.

        call = {"node": folder.name, "command": command, "moment": moment, "pid": os.getpid()}
        with socket.socket(socket.AF_UNIX) as observer:
            observer.connect(str(address))
            observer.sendall(f"{json.dumps(call)}\n".encode())
            observer.recv(1)
