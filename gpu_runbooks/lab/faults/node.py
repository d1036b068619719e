"""Faults of the rest of a node: its network, drives, memory, mounts and power."""

from __future__ import annotations

from ..standins.disk import DIMM
from ..standins.machine import EXPORTER, Gpu, Machine
from .registry import fault

HOME, SCRATCH = "/home", "/scratch"


@fault
def infiniband_down(machine: Machine, gpu: Gpu) -> None:
    """A network port has gone down since the boot, and stays down until its cable is replaced."""
    card = max(machine.infiniband)
    machine.infiniband[card], machine.port_downs[card], machine.bad_cables = "DOWN", 1, [card]


@fault
def infiniband_flapping(machine: Machine, gpu: Gpu) -> None:
    """A network port is up, and has gone down five times in the past hour."""
    card = max(machine.infiniband)
    machine.port_downs[card], machine.bad_cables = machine.port_downs.get(card, 0) + 5, [card]
    span = min(3000, machine.uptime / 2)
    for flap in range(5, 0, -1):
        for later, state in ((0, "DOWN"), (span / 300, "ACTIVE")):
            line = f"mlx5_core {machine.slot_of(card)}.0 {card}: Port: 1 Link {state}"
            machine.log_earlier(flap * span / 5 - later, line)


@fault
def infiniband_uncabled(machine: Machine, gpu: Gpu) -> None:
    """No fault: a network port has never had a cable."""
    machine.infiniband[max(machine.infiniband)] = "DOWN"


@fault
def weak_cable(machine: Machine, gpu: Gpu) -> None:
    """A port is up with no error, and carries a quarter of its rate. Only a test in pairs shows it."""
    machine.has_weak_cable = True


@fault
def adapter_hung(machine: Machine, gpu: Gpu) -> None:
    """A network adapter's firmware hangs, and its port is down, until a reboot."""
    card = min(machine.infiniband)
    machine.infiniband[card], machine.port_downs[card], machine.hung_cards = "DOWN", 1, [card]
    said = "poll_health:803:(pid 0): device's health compromised - reached miss count"
    machine.log(f"mlx5_core {machine.slot_of(card)}.0: {said}")


@fault
def nvme_failed(machine: Machine, gpu: Gpu) -> None:
    """A drive's controller is gone for good."""
    machine.drives["nvme1"] = ""
    machine.log("nvme nvme1: I/O 24 QID 3 timeout, reset controller")
    machine.log("nvme nvme1: Device not ready; aborting reset, CSTS=0x1")
    machine.log("nvme nvme1: Removing after probe failure status: -19")


@fault
def nvme_worn(machine: Machine, gpu: Gpu) -> None:
    """A drive works, and its SMART log says that it is unreliable."""
    machine.worn_drives = ["nvme1"]


@fault
def dimm_uncorrected(machine: Machine, gpu: Gpu) -> None:
    """An uncorrected error in the host's memory."""
    machine.dimm_errors[1], machine.has_bad_dimm = machine.dimm_errors[1] + 1, True
    machine.log(f"EDAC MC0: 1 UE memory read error on {DIMM} (channel:2 slot:0 page:0x51c3d27 offset:0x440 grain:32)")
    machine.log("Memory failure: 0x51c3d27: recovery action for dirty LRU page: Recovered")


@fault
def dimm_corrected(machine: Machine, gpu: Gpu) -> None:
    """One corrected error in the host's memory, which is harmless."""
    machine.dimm_errors[0] += 1
    where = "channel:2 slot:0 page:0x5b17c4 offset:0x0 grain:32 syndrome:0x0"
    machine.log(f"EDAC MC0: 1 CE memory scrubbing error on {DIMM} ({where})")


@fault
def aer_fatal(machine: Machine, gpu: Gpu) -> None:
    """A PCIe port has a fatal error, with no Xid. A reboot cures it."""
    machine.has_fatal_aer = True
    port = "pcieport 0000:3a:02.0"
    machine.log(f"{port}: AER: Uncorrected (Fatal) error received: 0000:3a:02.0")
    machine.log(f"{port}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)")
    machine.log(f"{port}: AER: device recovery failed")


@fault
def kernel_crashes(machine: Machine, gpu: Gpu) -> None:
    """The kernel has crashed three times in two days, and kdump has saved each crash."""
    machine.crashes, machine.crashed_at = True, [machine.booted_at - hours * 3600 for hours in (40, 20, 0.1)]


@fault
def psu_failed(machine: Machine, gpu: Gpu) -> None:
    """A power supply has failed. Only the program check-psu shows it, once runbook_checks names that."""
    machine.has_bad_psu = True


@fault
def parts_replaced(machine: Machine, gpu: Gpu) -> None:
    """A technician has replaced every bad cable, drive, DIMM and power supply, and whatever made the kernel crash."""
    machine.replace_parts()


@fault
def mount_hung(machine: Machine, gpu: Gpu) -> None:
    """A shared mount hangs on this node alone, until a reboot."""
    machine.mounts[SCRATCH] = "hung"


@fault
def file_server_down(machine: Machine, gpu: Gpu) -> None:
    """A shared mount hangs on every node of the lab."""
    machine.mounts[HOME] = "server_down"


@fault
def file_server_back(machine: Machine, gpu: Gpu) -> None:
    """Ends file_server_down."""
    machine.mounts[HOME] = "ok"


@fault
def same_host(machine: Machine, gpu: Gpu) -> None:
    """When the guest is replaced, the cloud hands back the same machine."""
    machine.keeps_its_host = True


@fault
def unreachable(machine: Machine, gpu: Gpu) -> None:
    """The node hangs. Only its BMC answers."""
    machine.reachable = False


@fault
def ssh_down(machine: Machine, gpu: Gpu) -> None:
    """Only the runner's SSH path is down. The node is healthy, and the scheduler and other nodes can reach it."""
    machine.is_cut_off = True


@fault
def ssh_back(machine: Machine, gpu: Gpu) -> None:
    """Ends ssh_down: the runner can log in again."""
    machine.is_cut_off = False


@fault
def reboot_hangs(machine: Machine, gpu: Gpu) -> None:
    """A reboot never ends."""
    machine.reboot_hangs = True


@fault
def exporter_down(machine: Machine, gpu: Gpu) -> None:
    """dcgm-exporter has crashed."""
    machine.services[EXPORTER] = "failed"
