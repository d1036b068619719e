"""PCI addresses, and NVIDIA's devices on the bus."""

from __future__ import annotations

import os
import re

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
    return found
