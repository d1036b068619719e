"""InfiniBand and RoCE ports. A port that has been up and is now down or gone is a fault."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Mapping, Optional, Sequence

from ..base import host
from ..base.records import Record
from ..diagnosis.rules.rule import Rule, unexplained, watch
from ..evidence import pci
from ..model.finding import Device, Finding
from ..model.snapshot import Reading, Snapshot

_IN_A_CONTAINER = "in a container"
_PORT_DOWN = unexplained("an InfiniBand port that used to be up is down", "Check the port's cable and switch.")
_BRIDGE_DOWN = watch("a port that manages the NVSwitches is down", "It has no cable. Read the log of nvlsm.")


@dataclass
class Port(Record):
    name: str
    state: str
    rate: Optional[str] = None
    times_down: Optional[int] = None
    # It leads to the node's own NVSwitches, not to the network.
    is_bridge: bool = False

    @property
    def is_up(self) -> bool:
        return self.state == "ACTIVE"


class Infiniband:
    name = "infiniband"
    title = "InfiniBand"
    rules: Mapping[str, Rule] = {"infiniband": _PORT_DOWN._replace(may_settle=True), "nvlink_bridge": _BRIDGE_DOWN}
    alerts: Mapping[str, str] = {r"infiniband": "network"}
    ladder: Sequence[str] = ()

    def collect(self) -> Iterator[Port]:
        """Without virtual functions, which come and go with the containers that use them."""
        ports = sorted(host.path("/sys/class/infiniband").glob("*/ports/*"))
        bridges = {device.pci for device in pci.scan() if device.is_switch} if ports else ()
        for port in (it for it in ports if not (it.parents[1] / "device/physfn").is_symlink()):
            # The file reads like "4: ACTIVE".
            card, state = port.parents[1], (host.read(port / "state") or "unreadable").rpartition(" ")[2]
            downs = host.read(port / "counters/link_downed") or ""
            rate, times_down = host.read(port / "rate"), int(downs) if downs.isdigit() else None
            yield Port(f"{card.name}/{port.name}", state, rate, times_down, pci.slot_of(card) in bridges)
        # A card that is in a container's network namespace leaves an empty folder behind.
        for folder in host.path("/sys/bus/pci/devices").glob("*/infiniband"):
            if not (any(folder.iterdir()) or folder.with_name("physfn").is_symlink()):
                yield Port(folder.parent.name, _IN_A_CONTAINER)

    def baseline(self, reading: Reading, previous: list[str] | None) -> list[str]:
        """The ports that have been up. A port that never was may have no cable."""
        return [port.name for port in map(Port.from_dict, reading) if port.is_up or port.name in (previous or ())]

    def check(self, reading: Reading, baseline: list[str] | None, snapshot: Snapshot) -> Iterator[Finding]:
        ports, known = {port.name: port for port in map(Port.from_dict, reading)}, baseline or []
        # A new driver may rename a card, so one is gone only if no new name has come in its place.
        renamed = sum(it.state in ("ACTIVE", _IN_A_CONTAINER) for name, it in ports.items() if name not in known)
        gone = [Port(name, "gone") for name in known if name not in ports][renamed:]
        for port in (it for it in (*ports.values(), *gone) if it.name in known and not it.is_up):
            rule = "nvlink_bridge" if port.is_bridge else "infiniband"
            yield self.rules[rule].fire_on(rule, Device("network", port.name), f"{port.name} is {port.state}")

    def summary(self, reading: Reading) -> str:
        ports = [port for port in map(Port.from_dict, reading) if port.state != _IN_A_CONTAINER]
        groups = {
            self.title: [it for it in ports if not it.is_bridge],
            "NVSwitch bridge": [it for it in ports if it.is_bridge],
        }
        return ", ".join(f"{name} {sum(it.is_up for it in its)}/{len(its)} up" for name, its in groups.items() if its)
