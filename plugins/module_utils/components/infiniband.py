"""InfiniBand and RoCE ports. A port that has been up and is now down is a fault."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Mapping, Optional, Sequence

from ..base import host
from ..base.records import Record
from ..diagnosis.rules.rule import Rule, unexplained
from ..model.finding import Device, Finding
from ..model.snapshot import Reading, Snapshot

_PORT_DOWN = unexplained("an InfiniBand port that used to be up is down", "Check the port's cable and switch.")


@dataclass
class Port(Record):
    name: str
    state: str
    rate: Optional[str] = None
    times_down: Optional[int] = None

    @property
    def is_up(self) -> bool:
        return self.state == "ACTIVE"


class Infiniband:
    name = "infiniband"
    title = "InfiniBand"
    rules: Mapping[str, Rule] = {"infiniband": _PORT_DOWN._replace(may_settle=True)}
    alerts: Mapping[str, str] = {r"infiniband": "network"}
    ladder: Sequence[str] = ()

    def collect(self) -> Iterator[Port]:
        for port in sorted(host.path("/sys/class/infiniband").glob("*/ports/*")):
            # The file reads like "4: ACTIVE".
            state = (host.read(port / "state") or "unreadable").rpartition(" ")[2]
            times_down = host.read(port / "counters/link_downed") or ""
            name = f"{port.parents[1].name}/{port.name}"
            yield Port(name, state, host.read(port / "rate"), int(times_down) if times_down.isdigit() else None)

    def baseline(self, reading: Reading, previous: list[str] | None) -> list[str]:
        """The ports that have been up. A port that never was may have no cable."""
        return [port.name for port in map(Port.from_dict, reading) if port.is_up or port.name in (previous or ())]

    def check(self, reading: Reading, baseline: list[str] | None, snapshot: Snapshot) -> Iterator[Finding]:
        for port in map(Port.from_dict, reading):
            if port.name in (baseline or ()) and not port.is_up:
                device = Device("network", port.name)
                yield self.rules["infiniband"].fire_on("infiniband", device, f"{port.name} is {port.state}")

    def summary(self, reading: Reading) -> str:
        return f"{self.title} {sum(Port.from_dict(it).is_up for it in reading)}/{len(reading)} up"
