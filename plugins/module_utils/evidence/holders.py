"""Finds the processes that have the driver open. It reads file descriptors, so containers and idle handles count."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator

from ..base import host
from ..base.probe import Probe, Report
from ..model.job import job_of
from ..model.snapshot import Holder

_DEVICE = re.compile(r"/dev/nvidia(?:(\d+)|ctl|-nvlink|-nvswitch\w+|-uvm|-modeset)(?: \(deleted\))?$")
_STATUS = re.compile(r"^(Name|PPid|Uid):\t([^\t\n]*)", re.MULTILINE)
# Match only system units, because a user can start a unit of any name in their own slice.
_UNIT = re.compile(r"^\d+:(?:name=systemd)?:/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+)\.service(?:/|$)", re.M)


def scan(own_pid: int) -> Iterator[Holder]:
    """Skips our own probes (the children of own_pid) and the programs that they run."""
    closed = []
    for process in host.path("/proc").iterdir():
        if not process.name.isdigit():
            continue
        try:
            devices = _open_devices(process)
        except (FileNotFoundError, ProcessLookupError):
            continue
        except PermissionError:
            closed.append(process)
            continue
        status = _status(process) if devices else {}
        if status and str(own_pid) not in (status["PPid"], _status(process.with_name(status["PPid"])).get("PPid")):
            yield _holder(process, status, sorted(it for it in devices if it is not None))
    # Even root cannot read pid 1 if it holds a capability that logins lack. It is never a job.
    unseen = [process for process in closed if process.name != "1"]
    if unseen:
        names = ", ".join(f"{_status(process).get('Name')} (pid {process.name})" for process in unseen[:3])
        raise PermissionError(f"may not read the open files of {names}{' and more' if unseen[3:] else ''}")


def _holder(process: Path, status: dict[str, str], minors: list[int]) -> Holder:
    cgroup = host.read(process / "cgroup") or ""
    unit = _UNIT.search(cgroup)
    return Holder(int(process.name), status["Name"], int(status["Uid"]), unit and unit[1], minors, job_of(cgroup))


def _status(process: Path) -> dict[str, str]:
    """Reads status, because reading cmdline blocks on a process that is stuck in the driver."""
    return dict(_STATUS.findall(host.read(process / "status") or ""))


def _open_devices(process: Path) -> set[int | None]:
    """Each GPU's minor number, and None for the driver's other devices."""
    minors = set()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            device = _DEVICE.search(os.readlink(descriptor))
            if device:
                minors.add(int(device[1]) if device[1] else None)
    return minors


def current_holders(timeout: float) -> Report[Holder]:
    return probe(timeout).report()


def probe(timeout: float) -> Probe[Holder]:
    own_pid = os.getpid()
    return Probe(lambda: scan(own_pid), timeout)
