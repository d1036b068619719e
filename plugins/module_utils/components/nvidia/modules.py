"""The driver's kernel modules and those that use them, as the kernel itself lists them."""

from __future__ import annotations

import os
import re
import stat
from typing import NamedTuple, Sequence

from ...base import host

DRM, _MODESET, _UVM, _CORE = "nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"
# These look the driver's symbols up as they run, so the kernel does not list them as its users.
_UNLISTED_USERS = ("nvidia_fs", "nvidia_vgpu_vfio", "efa_nv_peermem")


class Module(NamedTuple):
    name: str
    references: int
    users: list[str]


def loaded() -> list[Module]:
    """In unloading order. NVIDIA's own come last, since after an upgrade they would not load again on the old core."""
    rows = (line.split() for line in (host.read(host.path("/proc/modules")) or "").splitlines())
    table = {row[0]: Module(row[0], int(row[2]), re.findall(r"(?<![^,])(\w+),", row[3])) for row in rows}
    ordered: dict[str, Module] = {}

    def add(name: str) -> None:
        if name in table and name not in ordered:
            for user in table[name].users:
                add(user)
            ordered[name] = table[name]

    own = (DRM, _MODESET, _UVM, _CORE)
    others = sorted(set(table[_CORE].users) - set(own)) if _CORE in table else []
    for name in (*_UNLISTED_USERS, *others, *own):
        add(name)
    return list(ordered.values())


def pinned(modules: Sequence[Module], *, with_processes: bool = False) -> list[str]:
    """The modules that cannot be unloaded. `with_processes` leaves out those that a process may merely have open."""
    # nvidia_drm takes references on the two beneath it, and drops them as it unloads.
    unsure = [_MODESET, _CORE] * any(it.name == DRM for it in modules) + [_MODESET, _UVM, _CORE] * with_processes
    return [
        it.name
        for it in modules
        if (it.references > len(it.users) and it.name not in unsure) or _drives_other_hardware(it.name)
    ]


def not_on_disk(modules: Sequence[Module], timeout: float) -> list[str]:
    """Other vendors' modules that modprobe could not load again, such as one that insmod has loaded."""
    others = (it.name for it in modules if it.name not in (DRM, _MODESET, _UVM, _CORE))
    return [name for name in others if not host.run(["modinfo", "--field=filename", name], timeout).ok]


def _drives_other_hardware(name: str) -> bool:
    """A network card's driver has no reference while it works, and unloading it would cut the node off."""
    return not name.startswith(_CORE) and any(host.path(f"/sys/module/{name}/drivers").glob("pci:*"))


def renew_device_file(name: str, timeout: float) -> str:
    """Make a module's device file again, such as /dev/gdrdrv, whose major number changes. Returns any error."""
    file = host.path(f"/dev/{name}")
    major = re.search(rf"^ *(\d+) {re.escape(name)}$", host.read(host.path("/proc/devices")) or "", re.MULTILINE)
    if not (major and file.exists()):
        return ""
    old, draft = file.stat(), file.with_name(f".{name}.new")
    if os.major(old.st_rdev) == int(major[1]):
        return ""
    draft.unlink(missing_ok=True)
    mode, minor = f"{stat.S_IMODE(old.st_mode):o}", str(os.minor(old.st_rdev))
    made = host.run(["mknod", "-m", mode, str(draft), "c", major[1], minor], timeout)
    if not made.ok:
        return made.complaint
    os.chown(draft, old.st_uid, old.st_gid)
    draft.replace(file)
    return ""
