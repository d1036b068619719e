"""The systemd units that use GPUs."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Iterator, NamedTuple, Sequence

from ..base import host
from ..model.snapshot import FABRIC_MANAGER, FABRIC_MANAGER_PROCESS, IMEX, Holder

# In stopping order, clients before the engine. An exporter is restarted even if it holds no
# handle, because its Xid gauge keeps the last code until then.
_MONITORS = ("dcgm-exporter", "nvidia-dcgm-exporter", "nvidia_gpu_exporter", "gpud", "cadvisor", "nvsm-*", "nvsm")
ENGINES = ("nvidia-dcgm", "dcgm", "cuda-dcgm")
# The driver's own daemons, in stopping order. Only a reload stops them all.
DRIVERS_OWN = (IMEX, FABRIC_MANAGER, "nvidia-gridd", "nvidia-topologyd", "nvidia-powerd", "nvidia-persistenced")
# Process names, which the kernel truncates to 15 characters. These daemons may run in a container.
_DAEMONS = ("nvidia-persiste", FABRIC_MANAGER_PROCESS, "nv-hostengine")
# Each lists units that systemd stops when this one is stopped.
_DEPENDENTS = ("RequiredBy", "BoundBy", "ConsistsOf")
_SUFFIX = ".service"


class Unit(NamedTuple):
    # Its real name, never an alias.
    name: str
    state: str
    is_enabled: bool
    dependents: list[str]


def stoppable(site_units: Sequence[str]) -> list[str]:
    """Names and patterns."""
    return list(dict.fromkeys([*map(_bare, site_units), *_MONITORS, *ENGINES]))


def users(holders: Sequence[Holder], site_units: Sequence[str]) -> list[Holder]:
    """The holders of a GPU that may be a user's work, which we never stop."""
    # A daemon in a container is outside its unit's cgroup, so root's daemons are also matched by name.
    daemons = {*_DAEMONS, *(unit[:15] for unit in (*stoppable(site_units), *DRIVERS_OWN))}
    return [it for it in unstoppable(holders, site_units) if it.minors and not (it.name in daemons and it.uid == 0)]


def unstoppable(holders: Sequence[Holder], site_units: Sequence[str]) -> list[Holder]:
    """The holders that belong to none of the units that a repair stops."""
    ours = (*stoppable(site_units), *DRIVERS_OWN)
    return [holder for holder in holders if not any(fnmatchcase(holder.unit or "", it) for it in ours)]


def is_fabric_manager(holder: Holder) -> bool:
    return holder.name == FABRIC_MANAGER_PROCESS


def units(site_units: Sequence[str], timeout: float) -> Iterator[Unit]:
    """The installed units that use GPUs, and every unit that would stop with one of them."""
    if not host.path("/run/systemd/system").is_dir():
        return
    wanted = [*stoppable(site_units), *DRIVERS_OWN]
    asked: set[str] = set()
    while wanted:
        found = list(_show(wanted, timeout))
        yield from found
        asked.update((*wanted, *(unit.name for unit in found)))
        wanted = sorted({name for unit in found for name in unit.dependents} - asked)


def _show(names: Sequence[str], timeout: float) -> Iterator[Unit]:
    properties = ",".join(("Id", "LoadState", "ActiveState", "UnitFileState", *_DEPENDENTS))
    shown = host.run(["systemctl", "show", f"--property={properties}", *(it + _SUFFIX for it in names)], timeout)
    if not shown.ok:
        raise OSError(shown.complaint)
    for block in shown.output.strip().split("\n\n"):
        unit = dict(line.split("=", 1) for line in block.splitlines())
        if unit["LoadState"] == "loaded":
            dependents = [_bare(it) for key in _DEPENDENTS for it in unit.get(key, "").split() if it.endswith(_SUFFIX)]
            yield Unit(_bare(unit["Id"]), unit["ActiveState"], unit.get("UnitFileState") == "enabled", dependents)


def _bare(unit: str) -> str:
    return unit[: -len(_SUFFIX)] if unit.endswith(_SUFFIX) else unit
