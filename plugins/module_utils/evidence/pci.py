"""PCI addresses, and the GPUs and NVSwitches on the bus."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..base import host
from ..model.snapshot import BusDevice

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?", re.IGNORECASE)
_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")
_SWITCH_CLASS = "0x0680"


def address(text: str) -> str | None:
    """Normalises a PCI address to dddd:bb:dd, the form in the kernel's Xid lines."""
    match = _ADDRESS.fullmatch(text)
    return f"{int(match[1] or '0', 16):04x}:{match[2].lower()}" if match else None


def link_width(pci: str) -> int | None:
    width = host.read(host.path(f"/sys/bus/pci/devices/{pci}.0/current_link_width")) or ""
    # A device that has fallen off the bus reads as all ones, and a virtual device as zero.
    return int(width) if width.isdigit() and 1 <= int(width) <= 32 else None


def scan() -> list[BusDevice]:
    found = []
    for device in sorted(host.path("/sys/bus/pci/devices").glob("*")):
        pci, kind = address(device.name), (host.read(device / "class") or "")[:6]
        # A virtual function belongs to a GPU, and must not be counted as another one.
        if (
            pci
            and not (device / "physfn").is_symlink()
            and host.read(device / "vendor") == _NVIDIA
            and kind in (*_GPU_CLASSES, _SWITCH_CLASS)
        ):
            link = device / "driver"
            driver = os.readlink(link).rpartition("/")[2] if link.is_symlink() else ""
            ours = driver if driver.startswith("nvidia") else None
            found.append(BusDevice(pci, kind == _SWITCH_CLASS, ours, link_width(pci), is_unbound=not driver))
    # Reading a VPD is slow, and no server has both kinds.
    if found and not any(it.is_switch for it in found):
        found += [BusDevice(bridge, True, "mlx5_core", None) for bridge in switch_bridges()]
    return found


def switch_bridges() -> list[str]:
    """From B200 on, NVSwitches are behind a ConnectX card. Only the VPD of some of its functions shows that."""
    cards = host.path("/sys/class/infiniband").glob("*")
    return sorted({slot_of(it) for it in cards if "SMDL=SW_MNG" in (host.read(it / "device/vpd") or "")})


def slot_of(card: Path) -> str:
    """The PCI address of a device under /sys/class, or an empty string."""
    return address((card / "device").resolve().name) or ""
