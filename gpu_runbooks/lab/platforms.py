"""The kinds of server that a lab can be made of. They differ in what a reset must include."""

from __future__ import annotations

import time
import uuid
from enum import StrEnum
from typing import NamedTuple

from .standins.machine import AMPERE, FABRIC_MANAGER, HOPPER, Gpu, Machine

_VOLTA = 5
_BUSES = ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")
# Device minor numbers differ from GPU indexes, so that code which confuses the two fails.
_MINORS = (2, 3, 0, 1, 6, 7, 4, 5)


class Platform(StrEnum):
    HGX_H100 = "hgx-h100"
    HGX_A100 = "hgx-a100"
    PCIE_A100 = "pcie-a100"
    NVLINK_V100 = "nvlink-v100"


class _Build(NamedTuple):
    model: str
    architecture: int
    switches: int = 0
    switch_links: int = 0
    # Without switches, the GPUs are linked in groups of this size.
    group: int = 1


_BUILDS = {
    Platform.HGX_H100: _Build("NVIDIA H100 80GB HBM3", HOPPER, switches=4, switch_links=18),
    Platform.HGX_A100: _Build("NVIDIA A100-SXM4-80GB", AMPERE, switches=6, switch_links=12),
    Platform.PCIE_A100: _Build("NVIDIA A100 80GB PCIe", AMPERE, group=2),
    Platform.NVLINK_V100: _Build("Tesla V100-SXM2-32GB", _VOLTA, group=4),
}


def build(number: int, platform: Platform, scheduler: str) -> Machine:
    spec = _BUILDS[platform]
    addresses = [f"0000:{bus}:00" for bus in _BUSES]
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
    machine.kernel_log.append((8_000_000, f"NVRM: loading NVIDIA UNIX Open Kernel Module {machine.driver_loaded}"))
    return machine
