"""The node's InfiniBand and RoCE ports."""

from __future__ import annotations

from typing import Iterator

from ..base import host
from ..model.snapshot import InfinibandPort


def scan() -> Iterator[InfinibandPort]:
    for port in sorted(host.path("/sys/class/infiniband").glob("*/ports/*")):
        # As in "4: ACTIVE".
        state = (host.read(port / "state") or "unreadable").rpartition(" ")[2]
        times_down = host.read(port / "counters/link_downed") or ""
        name = f"{port.parents[1].name}/{port.name}"
        yield InfinibandPort(name, state, host.read(port / "rate"), int(times_down) if times_down.isdigit() else None)
