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
    # Its card's PCI address. Empty for a virtual function, which comes and goes with the container that uses it.
    slot: str = ""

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
        for port in sorted(host.path("/sys/class/infiniband").glob("*/ports/*")):
            # The file reads like "4: ACTIVE".
            card, state = port.parents[1], (host.read(port / "state") or "unreadable").rpartition(" ")[2]
            downs = host.read(port / "counters/link_downed") or ""
            rate, times_down = host.read(port / "rate"), int(downs) if downs.isdigit() else None
            slot = "" if (card / "device/physfn").is_symlink() else pci.slot_of(card)
            yield Port(f"{card.name}/{port.name}", state, rate, times_down, slot)
        # A card that is in a container's network namespace leaves an empty folder behind.
        for folder in host.path("/sys/bus/pci/devices").glob("*/infiniband"):
            if not (any(folder.iterdir()) or folder.with_name("physfn").is_symlink()):
                yield Port(folder.parent.name, _IN_A_CONTAINER, slot=pci.address(folder.parent.name) or "")

    def baseline(self, reading: Reading, previous: list[str] | None) -> list[str]:
        """The names of the ports that have been up, and their cards' slots. A port that never was may have no cable."""
        ports = [port for port in map(Port.from_dict, reading) if port.is_up or port.name in (previous or ())]
        return [*(port.name for port in ports), *sorted({port.slot for port in ports if port.slot})]

    def check(self, reading: Reading, baseline: list[str] | None, snapshot: Snapshot) -> Iterator[Finding]:
        ports, known = list(map(Port.from_dict, reading)), baseline or []
        for port in (it for it in ports if it.name in known and not it.is_up):
            # A bridge leads to the node's own NVSwitches, not to the network.
            rule = "nvlink_bridge" if port.slot in snapshot.switches else "infiniband"
            yield self.rules[rule].fire_on(rule, Device("network", port.name), f"{port.name} is {port.state}")
        # New firmware can renumber the bus, so a card is gone only if none has come up in another slot.
        moved = {it.slot for it in ports if it.slot and it.slot not in known and it.is_up}
        gone = sorted(set(filter(pci.address, known)) - {it.slot for it in ports})
        for slot in gone[len(moved) :]:
            yield self.rules["infiniband"].fire_on("infiniband", Device("network", slot), f"the card at {slot} is gone")

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        ports = [port for port in map(Port.from_dict, reading) if port.state != _IN_A_CONTAINER]
        groups = {
            self.title: [it for it in ports if it.slot not in snapshot.switches],
            "NVSwitch bridge": [it for it in ports if it.slot in snapshot.switches],
        }
        return ", ".join(f"{name} {sum(it.is_up for it in its)}/{len(its)} up" for name, its in groups.items() if its)
