"""InfiniBand, RoCE and EFA: the ports that jobs use, and their adapters' firmware."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Iterator, List, Mapping, Optional, Sequence

from ..base import host
from ..base.records import Record
from ..diagnosis.component import HOUR, Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, harmless, unexplained, watch
from ..evidence import pci
from ..model.finding import Device, Finding
from ..model.log_format import PCI, LogFormat
from ..model.runbooks import QUARANTINE, REBOOT, RMA
from ..model.snapshot import DeviceEvent, Reading, Snapshot

_IN_A_CONTAINER = "in a container"
_FLAPS_WITHIN = 6 * HOUR
_ERRORS = ("symbol_error", "port_rcv_errors", "local_link_integrity_errors", "link_error_recovery")
_CABLE = "Check the port's cable and switch."
_IFF_UP = 1
_MEMBERSHIP_BIT = 0x8000
# A virtual function's interface ends like "v3", or is a pod's "net1".
_INTERFACE = r"(?P<name>(?![\w.]*\dv\d+:|net\d+:)[\w.]+)"
# Firmware that has hung fails each command, and monitoring sends some all the time.
_ERROR_LASTS = 600
_FIRMWARE_ERROR = r"(?:Health issue observed, [\w ,-]+, severity\([0-3]\)|synd 0x[178]: (?:firmware|irisc|unrecov))"
_MLX5 = rf"mlx5_core {PCI}: (?:[\w:]+:\(pid \d+\): )?"
_EFA = rf"efa {PCI}(?: \w+)?: "


@dataclass
class Port(Record):
    name: str
    state: str
    rate: Optional[str] = None
    times_down: Optional[int] = None
    # Its card's PCI address. Empty for a virtual function, which comes and goes with the container that uses it.
    slot: str = ""
    # Its card's board id and its link layer. Ports that share it should be alike.
    model: str = ""
    interfaces: List[str] = field(default_factory=list)
    # An Ethernet port that has the default route, or whose interfaces someone has switched off.
    is_management: bool = False
    # The quick check reads neither of these.
    errors: Optional[int] = None
    partition_keys: Optional[List[str]] = None

    @property
    def is_up(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def speed(self) -> float:
        """In Gb/s. The rate reads like "400 Gb/sec (4X NDR)"."""
        number = (self.rate or "").partition(" ")[0]
        return float(number) if number.replace(".", "", 1).isdecimal() else 0

    @property
    def errors_counter(self) -> str:
        """A link that drops makes a burst of errors, so they are counted afresh after each drop."""
        return f"errors-{self.times_down or 0}"

    def __str__(self) -> str:
        return f"{self.name} at {self.slot}" if self.slot else self.name


class Infiniband(Component):
    name, title, kind = "infiniband", "InfiniBand", "network"
    rules: ClassVar[Mapping[str, Rule]] = {
        "infiniband": fault(RMA, "a port that has been up is down", _CABLE)._replace(may_settle=True, may_clear=True),
        "port_inactive": unexplained("a port has a link, but is not active", "Check the subnet manager.")._replace(
            may_settle=True
        ),
        "port_count": fault(QUARANTINE, "too few ports are up", _CABLE)._replace(may_settle=True, may_clear=True),
        "port_unused": harmless("a port is down, and may have no cable", "If so, set ports in runbook_expected_parts."),
        "port_flapping": fault(RMA, "a port goes down again and again", _CABLE),
        "port_flapped": watch("a port has gone down several times since the boot", _CABLE),
        "port_went_down": watch("a port went down, and the log does not show it coming back", _CABLE),
        "ports_flapping": watch("many ports have gone down several times", "Check the switches."),
        "port_errors": fault(RMA, "a port's link errors are rising", _CABLE),
        "ports_erring": watch("many ports' link errors are rising", "Check the switches."),
        "port_had_errors": watch("a port has had link errors since the boot", _CABLE),
        "port_slow": fault(RMA, "a port has become slower than its peers", _CABLE)._replace(may_clear=True),
        "port_slower": watch("a port is slower than its peers, or than it was", _CABLE),
        "port_slows_job": fault(QUARANTINE, "a port is far slower than the others of its job", _CABLE),
        "pair_test": fault(QUARANTINE, "the node failed the network test with two other nodes", _CABLE),
        "partition_key": fault(QUARANTINE, "a port lacks a partition key", "Check the subnet manager.")._replace(
            may_settle=True, may_clear=True
        ),
        "partition_key_differs": watch("a port lacks a partition key that its peers have", "Check the subnet manager."),
        "adapter_hung": fault(REBOOT, "a network adapter's firmware has stopped answering"),
        "adapter_recovered": watch("a network adapter's firmware failed, and its driver has recovered it"),
        "cable_error": watch("a network adapter reports a bad cable or transceiver", _CABLE),
        "nvlink_bridge": watch("a port that manages the NVSwitches is down", "It has no cable. Read the log of nvlsm."),
    }
    alerts = "infiniband|rdma|nodeport"
    ladder = (REBOOT, RMA)
    not_accepted = ("port_unused", "port_slower", "partition_key_differs", "adapter_recovered", "cable_error")
    # One loss of a link may be logged in all three ways, so each has its own detail.
    log_formats = (
        LogFormat("link_down", ": Lost carrier", r"(?P<name>ib[\w.]*\d[\w.]*): Lost (?P<detail>carrier)"),
        LogFormat("link_down", ": Link down", rf"mlx5_core {PCI} {_INTERFACE}: Link (?P<detail>down)"),
        LogFormat("link_down", " Link DOWN", rf"\w+ {PCI} {_INTERFACE}: Port: (?P<detail>\d+) Link DOWN"),
        LogFormat("link_up", ": Gained carrier", r"(?P<name>ib[\w.]*\d[\w.]*): Gained carrier", is_routine=True),
        LogFormat("link_up", ": Link up", rf"mlx5_core {PCI} {_INTERFACE}: Link up", is_routine=True),
        LogFormat("link_up", " Link ACTIVE", rf"\w+ {PCI} {_INTERFACE}: Port: \d+ Link ACTIVE", is_routine=True),
        LogFormat("adapter_hung", "health compromised", rf"{_MLX5}device's health compromised"),
        LogFormat("adapter_hung", "Fatal error ", rf"{_MLX5}Fatal error \d+ detected"),
        LogFormat("adapter_hung", "health recovery ", rf"{_MLX5}health recovery (?:failed|flow aborted)"),
        LogFormat("adapter_hung", "PCI slot is unavailable", rf"{_MLX5}PCI slot is unavailable"),
        LogFormat("adapter_hung", "initializing state, abort", rf"{_MLX5}Firmware over \d+ MS in [\w-]+ state, abort"),
        LogFormat("adapter_hung", "Admin queue is closed", rf"{_EFA}Admin queue is closed"),
        LogFormat("adapter_hung", "device inaccessible", rf"{_MLX5}.{{1,80}} to D0, device inaccessible"),
        *(LogFormat("adapter_error", it, rf"{_MLX5}{_FIRMWARE_ERROR}") for it in ("Health issue observed", "synd 0x")),
        LogFormat("adapter_error", "leak of a command resource", rf"{_MLX5}.{{0,90}} timeout\. Will cause a leak"),
        LogFormat("adapter_hung", "send any completion for admin", rf"{_EFA}The device didn't send any completion"),
        LogFormat("adapter_recovered", "health recovery ", rf"{_MLX5}health recovery succe+ded"),
        LogFormat("cable_error", "Port module event[error]", rf"{_MLX5}Port module event\[error\]"),
    )

    def may_hang(self, request: Request) -> bool:
        """The files are answered by the adapter's firmware."""
        return True

    def collect(self, request: Request) -> Iterator[Port]:
        gateways = _gateways()
        for folder in sorted(host.path("/sys/class/infiniband").glob("*/ports/*")):
            yield _read_port(folder, gateways, quick=request.quick)
        # A card that is in a container's network namespace leaves an empty folder behind.
        for folder in host.path("/sys/bus/pci/devices").glob("*/infiniband"):
            if not (any(folder.iterdir()) or folder.with_name("physfn").is_symlink()):
                yield Port(folder.parent.name, _IN_A_CONTAINER, slot=pci.address(folder.parent.name) or "")

    def counters(self, seen: Evidence) -> Iterator[tuple[Device, str, int]]:
        for port in _for_jobs(seen):
            values = {"downs": port.times_down, port.errors_counter: port.errors}
            yield from ((self.device(port.name), name, it) for name, it in values.items() if it is not None)

    def baseline(self, seen: Evidence) -> dict[str, Any]:
        """`ports` has the ports that have been up, and their cards' slots. A port that never was may have no cable."""
        before = seen.baseline or {}
        ports = [it for it in seen.records(Port) if not _is_management(it, seen)]
        used = [it for it in ports if it.is_up or it.name in before.get("ports", ())]
        return {
            "ports": [*(it.name for it in used), *sorted({it.slot for it in used if it.slot})],
            "speeds": {it.name: max(it.speed, before.get("speeds", {}).get(it.name, 0)) for it in used if it.speed},
            "management": [it.name for it in seen.records(Port) if _is_management(it, seen)],
        }

    def check(self, seen: Evidence) -> Iterator[Finding]:
        of_adapters = list(self._adapters(seen))
        yield from of_adapters
        # A reboot may cure an adapter, and with it all that its ports show.
        hung = {it.device.id for it in of_adapters if it.device and it.rule == "adapter_hung"}
        ports = [it for it in _for_jobs(seen) if it.slot not in hung]
        yield from self._flapping(seen, ports)
        if seen.reading is None:
            return
        yield from self._states(seen, ports, hung)
        up = [it for it in ports if it.is_up]
        alike = ((port, [it for it in up if it.model == port.model and it is not port]) for port in up)
        of_links = [it for port, others in alike for it in self._link(seen, port, others)]
        erring = [it for it in of_links if it.rule == "port_errors"]
        if _are_many(len(erring), len(up)):
            of_links = [it for it in of_links if it not in erring]
            yield self.fire("ports_erring", self.device("ports"), f"{len(erring)} of {len(up)}")
        yield from of_links

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        ports = [it for it in map(Port.from_dict, reading) if it.state != _IN_A_CONTAINER and not it.is_management]
        groups = {
            self.title: [it for it in ports if it.slot not in snapshot.switches],
            "NVSwitch bridge": [it for it in ports if it.slot in snapshot.switches],
        }
        return ", ".join(f"{name} {sum(it.is_up for it in its)}/{len(its)} up" for name, its in groups.items() if its)

    def _adapters(self, seen: Evidence) -> Iterator[Finding]:
        ports = seen.records(Port)
        slots = {*(it.slot for it in ports), *(seen.baseline or {}).get("ports", ())}
        for event in seen.events("adapter_hung", "adapter_error", "cable_error"):
            device, its = self.device(event.name), [it for it in ports if it.slot == event.name]
            # A card is the first device on its bus, and its virtual functions follow.
            is_virtual = seen.reading is not None and event.name not in slots and not event.name.endswith(":00")
            has_passed = (
                event.kind == "adapter_error" and seen.age(event) > _ERROR_LASTS and any(it.is_up for it in its)
            )
            rule = "adapter_recovered" if has_passed or seen.has_ended(event, "adapter_recovered") else "adapter_hung"
            if not is_virtual and event.last > seen.history.watermark(str(device), seen.snapshot.boot_id):
                yield self.fire(
                    event.kind if event.kind == "cable_error" else rule, device, f"the card at {event.name}", event
                )

    def _states(self, seen: Evidence, ports: Sequence[Port], hung: set[str]) -> Iterator[Finding]:
        known, every = (seen.baseline or {}).get("ports", []), seen.records(Port)
        down = [it for it in ports if not it.is_up and it.state != _IN_A_CONTAINER]
        failed = [it for it in down if it.name in known or self._has_been_up(seen, it)]
        for port in failed:
            rule = "port_inactive" if port.state in ("INIT", "ARMED") else "infiniband"
            yield self.fire(rule, self.device(port.name), f"{port} is {port.state}")
        for port in (it for it in every if it.slot in seen.snapshot.switches and it.name in known and not it.is_up):
            yield self.fire("nvlink_bridge", self.device(port.name), f"{port} is {port.state}")
        # New firmware can renumber the bus, so a card is gone only if none has come up in another slot.
        moved = {it.slot for it in ports if it.slot not in known and it.is_up}
        gone = sorted(set(filter(pci.address, known)) - {it.slot for it in every} - hung)[len(moved) :]
        for slot in gone:
            yield self.fire("infiniband", self.device(slot), f"the card at {slot} is gone")
        expected, working = seen.settings.expected("ports"), len(ports) - len(down)
        if working < expected and not (failed or gone or hung):
            yield self.fire("port_count", self.device("ports"), f"{working} of {expected}")
        elif not expected and (unused := [it.name for it in down if it not in failed]):
            yield self.fire("port_unused", self.device("ports"), ", ".join(unused))

    def _has_been_up(self, seen: Evidence, port: Port) -> bool:
        """For a port that no baseline has. Its counter shows it in this boot, and a repair of it after a reboot."""
        is_accepted = seen.history.accepted_in == seen.snapshot.boot_id
        return bool(port.times_down or seen.was_repaired(self.device(port.name))) and not is_accepted

    def _downs(self, seen: Evidence, ports: Sequence[Port]) -> dict[str, tuple[float, DeviceEvent | None]]:
        """How often each port went down lately: by its counter, or by a logged event if that shows as many."""
        counts: dict[str, tuple[float, DeviceEvent | None]] = {
            it.name: (seen.increase(self.device(it.name), "downs", it.times_down or 0, _FLAPS_WITHIN), None)
            for it in ports
        }
        for event in seen.events("link_down"):
            named = (it.name for it in ports if event.name in (it.name.partition("/")[0], *it.interfaces))
            if name := next(named, event.name if seen.snapshot.is_saved else None):
                downs = seen.repeats(event, self.device(name), _FLAPS_WITHIN)
                # Between two flaps it came back, and not by a boot. A saved log may have been cut down to the downs.
                ups = [len(it.times) for it in seen.events("link_up") if it.name == event.name]
                if ups or not seen.snapshot.is_saved:
                    downs = min(downs, sum(ups) + 1)
                if name not in counts or downs >= counts[name][0]:
                    counts[name] = downs, event
        return counts

    def _flapping(self, seen: Evidence, ports: Sequence[Port]) -> Iterator[Finding]:
        counts = self._downs(seen, ports)
        flapping = {name: it for name, it in counts.items() if it[0] >= seen.limits.port_flaps}
        if _are_many(len(flapping), sum(it.is_up for it in ports)):
            yield self.fire("ports_flapping", self.device("ports"), ", ".join(flapping))
            return
        for name, (count, last) in flapping.items():
            yield self.fire("port_flapping", self.device(name), f"{name}, {count:.0f} times in six hours", last)
        for name, (_, last) in counts.items() if seen.snapshot.is_saved else ():
            if last and last.times and name not in flapping and not seen.has_ended(last, "link_up"):
                yield self.fire("port_went_down", self.device(name), name, last)
        for port in (it for it in ports if it.name not in flapping and it.is_up):
            counter = seen.counter(self.device(port.name), "downs")
            # With no earlier sample, nothing says when that was.
            if not counter.samples and counter.total(port.times_down or 0) >= seen.limits.port_flaps:
                yield self.fire("port_flapped", self.device(port.name), f"{port}, {port.times_down} times")

    def _link(self, seen: Evidence, port: Port, alike: Sequence[Port]) -> Iterator[Finding]:
        device = self.device(port.name)
        errors = seen.increase(device, port.errors_counter, port.errors or 0, HOUR)
        if seen.settings.slows_its_job(port.name, port.speed):
            yield self.fire("port_slows_job", device, f"{port}, {port.rate}")
        counter, limit = seen.counter(device, port.errors_counter), seen.limits.port_errors_per_hour
        if errors >= limit:
            yield self.fire("port_errors", device, f"{port}, {errors:.0f} in an hour")
        elif not counter.samples and counter.total(port.errors or 0) >= limit:
            yield self.fire("port_had_errors", device, f"{port}, {port.errors} in all")
        faster = [it.speed for it in alike if it.speed > port.speed > 0]
        before = (seen.baseline or {}).get("speeds", {}).get(port.name, 0)
        if 2 * len(faster) > len(alike):
            speeds = f"{port} has {port.speed:g} Gb/s, its peers {max(faster):g}"
            yield self.fire("port_slow" if before > port.speed else "port_slower", device, speeds)
        elif before > port.speed > 0:
            yield self.fire("port_slower", device, f"{port} has {port.speed:g} Gb/s, and had {before:g}")
        if port.partition_keys is not None:
            wanted = {_partition(it) for it in seen.settings.partition_keys}
            usual = set.intersection(*[set(it.partition_keys or ()) for it in alike]) if alike else set()
            if missing := sorted((wanted or usual) - set(port.partition_keys)):
                rule = "partition_key" if wanted else "partition_key_differs"
                yield self.fire(rule, device, f"{port} lacks {', '.join(missing)}")


def _are_many(ports: int, of: int) -> bool:
    """Then their switch is the likelier cause."""
    return ports > 2 or ports == of > 1


def _for_jobs(seen: Evidence) -> list[Port]:
    """Without virtual functions, management ports and the bridges to the node's own NVSwitches."""
    ports = seen.records(Port)
    # A guest's ports are virtual functions too, but it cannot tell.
    return [it for it in ports if it.slot and it.slot not in seen.snapshot.switches and not _is_management(it, seen)]


def _is_management(port: Port, seen: Evidence) -> bool:
    """One that goes down loses its route."""
    return port.is_management or (not port.is_up and port.name in (seen.baseline or {}).get("management", ()))


def _gateways() -> set[str]:
    """The interfaces with a default route. Where DHCP gives one to every rail, only the preferred ones count."""
    routes = (line.split() for line in (host.read(host.path("/proc/net/route")) or "").splitlines())
    metrics = {it[0]: int(it[6]) for it in routes if it[1:2] == it[7:8] == ["00000000"]}
    return {name for name, metric in metrics.items() if len(metrics) <= 2 or metric == min(metrics.values())}


def _read_port(folder: Path, gateways: set[str], *, quick: bool) -> Port:
    card, layer = folder.parents[1], host.read(folder / "link_layer") or ""
    interfaces = sorted(card.glob("device/net/*"))
    # The file reads like "4: ACTIVE".
    port = Port(f"{card.name}/{folder.name}", (host.read(folder / "state") or "unreadable").rpartition(" ")[2])
    port.rate, port.times_down = host.read(folder / "rate"), host.number(folder / "counters/link_downed")
    port.slot = "" if (card / "device/physfn").is_symlink() else pci.slot_of(card)
    port.model = f"{host.read(card / 'board_id') or ''} {layer}".strip()
    port.interfaces = [it.name for it in interfaces]
    if layer == "Ethernet" and interfaces:
        is_off = not any(int(host.read(it / "flags") or "1", 16) & _IFF_UP for it in interfaces)
        port.is_management = is_off or any(_reaches(it, gateways) for it in interfaces)
    if port.is_up and not quick:
        port.errors = sum(host.number(folder / "counters" / name) or 0 for name in _ERRORS)
        port.partition_keys = sorted(set(_partition_keys(folder))) if layer == "InfiniBand" else None
    return port


def _reaches(interface: Path, gateways: set[str]) -> bool:
    """Whether it has the default route, or a bond, bridge or VLAN on top of it does."""
    return interface.resolve().name in gateways or any(_reaches(it, gateways) for it in interface.glob("upper_*"))


def _partition_keys(port: Path) -> Iterator[str]:
    """The table has 128 entries or more, and a subnet manager fills it from the start."""
    index = empty = 0
    while empty < 8 and (key := host.read(port / f"pkeys/{index}")):
        index, empty = index + 1, 0 if int(key, 16) else empty + 1
        if not empty:
            yield _partition(key)


def _partition(key: str) -> str:
    return f"0x{int(key, 16) & ~_MEMBERSHIP_BIT:04x}"
