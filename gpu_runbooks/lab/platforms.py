"""The kinds of server that a lab can be made of. docs/platforms.md gives the source of each difference."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from .standins.machine import AMPERE, BLACKWELL, FABRIC_MANAGER, HOPPER, IMEX, Gpu, Machine

_VOLTA, _ADA = 5, 8
_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
# Device minor numbers differ from GPU indexes, so that code which confuses the two fails.
_MINORS = (2, 3, 0, 1, 6, 7, 4, 5)
_H100 = "NVIDIA H100 80GB HBM3"
_TRAYS_IN_A_RACK = 18


class Platform(StrEnum):
    HGX_H100 = "hgx-h100"
    HGX_A100 = "hgx-a100"
    PCIE_A100 = "pcie-a100"
    NVLINK_V100 = "nvlink-v100"
    DGX_H100 = "dgx-h100"
    HGX_B200 = "hgx-b200"
    GB200 = "gb200"
    AWS_P5 = "aws-p5"
    L40S = "l40s"
    DISKLESS_H100 = "diskless-h100"


def _dgx(machine: Machine, number: int) -> None:
    """DGX OS runs NVSM, whose core has every GPU open."""
    parts = [f"nvsm-{part}" for part in ("mqtt", "core", "api-gateway", "notifier")]
    machine.services |= dict.fromkeys(["nvsm", *parts], "active")
    machine.dependents["nvsm"] = parts


def _b200(machine: Machine, number: int) -> None:
    """The NVSwitches are not on the PCI bus. They are managed through the four ports of a ConnectX-7."""
    machine.bridge_ports = [f"mlx5_{at}" for at in range(2, 6)]
    machine.services[FABRIC_MANAGER] = "active"


def _gb200(machine: Machine, number: int) -> None:
    """One compute tray of an NVL72 rack. Two GPUs share a board, and its serial number."""
    _with_idle_fabric_manager(machine, number)
    machine.services[IMEX] = "active"
    rack, machine.tray = divmod(number - 1, _TRAYS_IN_A_RACK)
    machine.cluster, machine.clique = str(uuid.uuid5(uuid.NAMESPACE_OID, f"rack {rack}")), 32766
    machine.domain_trays, machine.page_cache = _TRAYS_IN_A_RACK, 35
    for first, second in zip(machine.gpus[::2], machine.gpus[1::2], strict=True):
        second.serial = first.serial


def _aws_p5(machine: Machine, number: int) -> None:
    """A guest with EFA and GDRCopy, and no BMC."""
    machine.driver_clients = ["efa_nv_peermem", "gdrdrv"]
    machine.modules = [*machine.driver_clients, *machine.modules]
    machine.infiniband = {"rdmap79s0": "ACTIVE", "rdmap80s0": "ACTIVE"}
    machine.instance_id = f"i-{number:017x}"


def _with_idle_fabric_manager(machine: Machine, number: int) -> None:
    """A shared image installs Fabric Manager, which fails at each start on a node without NVSwitches."""
    machine.services[FABRIC_MANAGER] = "failed"


def _diskless(machine: Machine, number: int) -> None:
    machine.is_diskless = True


class _Build(NamedTuple):
    model: str
    architecture: int
    switches: int = 0
    switch_links: int = 0
    # Without switches, the GPUs are linked in groups of this size.
    group: int = 1
    gpus: int = 8
    customise: Callable[[Machine, int], None] = lambda machine, number: None


_HGX_H100 = _Build(_H100, HOPPER, switches=4, switch_links=18)
_BUILDS = {
    Platform.HGX_H100: _HGX_H100,
    Platform.HGX_A100: _Build("NVIDIA A100-SXM4-80GB", AMPERE, switches=6, switch_links=12),
    Platform.PCIE_A100: _Build("NVIDIA A100 80GB PCIe", AMPERE, group=2),
    Platform.NVLINK_V100: _Build("Tesla V100-SXM2-32GB", _VOLTA, group=4),
    Platform.DGX_H100: _HGX_H100._replace(customise=_dgx),
    Platform.HGX_B200: _Build("NVIDIA B200", BLACKWELL, switch_links=18, customise=_b200),
    Platform.GB200: _Build("NVIDIA GB200", BLACKWELL, switch_links=18, gpus=4, customise=_gb200),
    Platform.AWS_P5: _HGX_H100._replace(customise=_aws_p5),
    Platform.L40S: _Build("NVIDIA L40S", _ADA, customise=_with_idle_fabric_manager),
    Platform.DISKLESS_H100: _HGX_H100._replace(customise=_diskless),
}


def build(number: int, platform: Platform, scheduler: str) -> Machine:
    spec = _BUILDS[platform]
    addresses = [f"0000:{bus}:00" for bus in _BUSES[: spec.gpus]]
    gpus = []
    for index, address in enumerate(addresses):
        peers = [peer for at, peer in enumerate(addresses) if at != index and at // spec.group == index // spec.group]
        identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{number}.{index}")
        links = peers + ["switch"] * spec.switch_links
        gpus.append(Gpu(address, f"GPU-{identity}", f"1000000{number:05}{index}", _MINORS[index], links))
    services = ["nvidia-persistenced", "nvidia-dcgm", "dcgm-exporter", *([FABRIC_MANAGER] if spec.switches else [])]
    machine = Machine(
        name=f"gpu{number:02}",
        model=spec.model,
        architecture=spec.architecture,
        scheduler=scheduler,
        boot_id=str(uuid.uuid4()),
        booted_at=time.time() - 3 * 24 * 3600,
        gpus=gpus,
        switches=[f"0000:{0x83 + at:02x}:00" for at in range(spec.switches)],
        services=dict.fromkeys(services, "active"),
    )
    spec.customise(machine, number)
    machine.kernel_log.append((8_000_000, f"NVRM: loading NVIDIA UNIX Open Kernel Module {machine.driver_loaded}"))
    return machine
