"""The systemd units that use GPUs."""

from __future__ import annotations

from typing import Iterator, Sequence

from ..base import host
from ..model.snapshot import FABRIC_MANAGER, Holder

# In stopping order, clients before the engine. An exporter is restarted even if it holds no
# handle, because its Xid gauge keeps the last code until then.
_MONITORS = ("dcgm-exporter", "nvidia-dcgm-exporter", "nvidia_gpu_exporter", "gpud", "cadvisor", "nvsm")
ENGINES = ("nvidia-dcgm", "dcgm")
# The driver's own daemons, in stopping order. Only a reload stops them all.
DRIVERS_OWN = (
    "nvidia-imex",
    FABRIC_MANAGER,
    "nvidia-gridd",
    "nvidia-topologyd",
    "nvidia-powerd",
    "nvidia-persistenced",
)
# Process names, which the kernel truncates to 15 characters. These daemons may run in a container.
_FABRIC_DAEMONS = ("nv-fabricmanage", "nvidia-imex")
_DRIVER_DAEMONS = ("nvidia-persiste", *_FABRIC_DAEMONS)


def stoppable(site_units: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*map(_bare, site_units), *_MONITORS, *ENGINES]))


def users(holders: Sequence[Holder], site_units: Sequence[str]) -> list[Holder]:
    """The holders that may be a user's work, which we never stop."""
    ours = {*stoppable(site_units), *DRIVERS_OWN}
    # A daemon in a container is outside its unit's cgroup, so root's daemons are also matched by name.
    daemons = {*_DRIVER_DAEMONS, "nv-hostengine", *(unit[:15] for unit in ours)}
    return [
        holder for holder in holders if holder.unit not in ours and not (holder.name in daemons and holder.uid == 0)
    ]


def serves_fabric(holder: Holder) -> bool:
    """Whether it is a fabric daemon. Those must keep running while a single GPU is reset."""
    return holder.name in _FABRIC_DAEMONS


def states(site_units: Sequence[str], timeout: float) -> Iterator[tuple[str, str]]:
    """Yields each installed unit's real name (never an alias) and its active state."""
    if not host.path("/run/systemd/system").is_dir():
        return
    units = [f"{unit}.service" for unit in (*stoppable(site_units), *DRIVERS_OWN)]
    shown = host.run(["systemctl", "show", "--property=Id,LoadState,ActiveState", *units], timeout)
    if not shown.ok:
        raise OSError(shown.complaint)
    for block in shown.output.strip().split("\n\n"):
        unit = dict(line.split("=", 1) for line in block.splitlines())
        if unit["LoadState"] == "loaded":
            yield _bare(unit["Id"]), unit["ActiveState"]


def _bare(unit: str) -> str:
    return unit[: -len(".service")] if unit.endswith(".service") else unit
