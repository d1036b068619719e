"""The NVIDIA driver without NVML: its versions, modules and programs, which may be in the GPU Operator's container."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Iterator, Sequence

from ...base import host
from ...model.snapshot import Driver
from . import modules

_ROOT = "/run/nvidia/driver"
_DRM_OPTIONS = ("modeset", "fbdev")


def find_root() -> Path | None:
    root = host.path(_ROOT)
    return root if (root / "usr/bin/nvidia-smi").exists() else None


def run(
    argv: Sequence[str], timeout: float, *, keep_open: Sequence[int] = (), kill_group: bool = False
) -> host.Command:
    root = find_root()
    return host.run(["chroot", str(root), *argv] if root else argv, timeout, keep_open=keep_open, kill_group=kill_group)


def preload(*libraries: str) -> None:
    """Loads a library by path, so it is later found by name. A search path would pull in the container's libc."""
    if root := find_root():
        for name in libraries:
            for file in [*root.glob(f"usr/lib64/{name}"), *root.glob(f"usr/lib/*64-linux-gnu/{name}")]:
                ctypes.CDLL(str(file))


def read(timeout: float) -> Iterator[Driver]:
    on_disk = run(["modinfo", "--field=version", "nvidia"], timeout)
    loaded, in_container = modules.loaded(), find_root() is not None
    options = {name: host.read(host.path(f"/sys/module/nvidia_drm/parameters/{name}")) for name in _DRM_OPTIONS}
    yield Driver(
        loaded=host.read(host.path("/sys/module/nvidia/version")),
        on_disk=on_disk.output.strip() if on_disk.ok else None,
        modules=[it.name for it in loaded],
        pinned=modules.pinned(loaded, with_processes=True)
        + ([] if in_container else modules.not_on_disk(loaded, timeout)),
        in_container=in_container,
        drm_options=[f"{name}={int(value == 'Y')}" for name, value in options.items() if value],
    )
