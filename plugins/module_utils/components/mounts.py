"""Shared file systems. One that fails is the node's fault only if it works on other nodes."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Iterable, Iterator, Mapping, Optional, Sequence

from ..base import host
from ..base.probe import Probe
from ..base.records import Record
from ..diagnosis.component import Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, watch
from ..model.finding import Finding
from ..model.log_format import LogFormat
from ..model.runbooks import REBOOT
from ..model.settings import Settings
from ..model.snapshot import Reading, Snapshot

OK, HUNG, MISSING = "ok", "hung", "missing"
_SHARED = {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "wekafs", "panfs", "fuse.glusterfs"}
# A pod's volume is its own affair.
_OF_CONTAINERS = ("/var/lib/kubelet/", "/run/")
_ON_DEMAND = {"noauto", "x-systemd.automount", "comment=systemd.automount"}
_MAX_PROBED = 16
_LUSTRE = r"Lustre(?:Error)?: (?:\d+-\w: )?(?P<name>[\w-]+-(?:MDT|OST)\w{4})-[\w-]+: "
_SERVER = "Check the file server and the network to it."


@dataclass
class Mount(Record):
    point: str
    source: str
    # Empty for one that is mounted and was not probed. Any other text is the probe's error.
    state: str
    # Whether other nodes can use it. None if none could say.
    works_elsewhere: Optional[bool] = None

    @property
    def has_failed(self) -> bool:
        return self.state not in ("", OK)

    def __str__(self) -> str:
        state = f"is {self.state}" if self.state in (HUNG, MISSING) else f"fails: {self.state}"
        return f"{self.point}{f' from {self.source}' * bool(self.source)} {state}"


class Mounts(Component):
    name, title, kind = "mounts", "the shared file systems", "filesystem"
    rules: ClassVar[Mapping[str, Rule]] = {
        "mount_failed": fault(REBOOT, "a shared file system fails here, and works on other nodes"),
        "file_server": watch("a shared file system fails on several nodes", _SERVER),
        "mount": watch("a shared file system fails", _SERVER),
        "mount_lost": watch("a shared file system that the node needs has not come back", _SERVER)._replace(
            may_settle=True
        ),
    }
    alerts = "nodemount|nfs|lustre"
    ladder = (REBOOT,)
    not_accepted = ("file_server", "mount", "mount_lost")
    log_formats = (
        LogFormat("server_lost", "nfs: server ", r"nfs: server (?P<name>\S+) not responding"),
        LogFormat("server_back", "nfs: server ", r"nfs: server (?P<name>\S+) OK", is_routine=True),
        LogFormat("server_lost", "was lost; in progress", rf"{_LUSTRE}Connection to .{{1,90}} was lost"),
        LogFormat("server_lost", "client was evicted by", rf"{_LUSTRE}This client was evicted by"),
        LogFormat("server_back", "Connection restored to", rf"{_LUSTRE}Connection restored to", is_routine=True),
    )

    def collect(self, request: Request) -> list[Mount]:
        return read(request.settings, probed=not request.quick)

    def baseline(self, seen: Evidence) -> list[str]:
        """The mounts that should be there, and have been."""
        wanted = {*(seen.baseline or ()), *(it.point for it in seen.records(Mount) if it.state != MISSING)}
        return sorted(it.point for it in seen.records(Mount) if it.point in wanted)

    def check(self, seen: Evidence) -> Iterator[Finding]:
        blamed = {it.finding.target for it in seen.history.faults}
        for mount in (it for it in seen.records(Mount) if it.has_failed):
            device = self.device(mount.point)
            if mount.works_elsewhere or (mount.works_elsewhere is None and str(device) in blamed):
                yield self.fire("mount_failed", device, str(mount))
            elif mount.works_elsewhere is False:
                yield self.fire("file_server", device, str(mount))
            else:
                is_needed = mount.state == MISSING and mount.point in (*(seen.baseline or ()), *seen.settings.mounts)
                is_needed |= seen.was_repaired(device)
                yield self.fire("mount_lost" if is_needed else "mount", device, str(mount))
        for event in seen.events("server_lost") if seen.snapshot.is_saved else ():
            if not seen.has_ended(event, "server_back"):
                yield self.fire("mount", self.device(event.name), f"{event.name} does not answer", event)

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        mounts = list(map(Mount.from_dict, reading))
        return f"shared mounts {sum(not it.has_failed for it in mounts)}/{len(mounts)} up"


def read(settings: Settings, *, probed: bool = True, only: Sequence[str] = ()) -> list[Mount]:
    """The shared mounts that the node has, or should have by fstab or the inventory."""
    mounted = {it.point: it for it in host.mounts()}
    in_fstab = (it for it in host.mounts("/etc/fstab") if it.kind in _SHARED and _ON_DEMAND.isdisjoint(it.options))
    wanted = {**dict.fromkeys(settings.mounts, ""), **{it.point: it.source for it in in_fstab}}
    wanted = {point.rstrip("/") or "/": source for point, source in wanted.items()}
    others = (it for it in mounted.values() if it.kind in _SHARED and not it.point.startswith(_OF_CONTAINERS))
    found = [
        Mount(point, mounted[point].source, "") if point in mounted else Mount(point, wanted[point], MISSING)
        for point in dict.fromkeys([*wanted, *(it.point for it in others)])
        if not only or point in only
    ]
    timeout = settings.probe_timeout / 3
    chosen = [it for it in found if probed and not it.state][:_MAX_PROBED]
    for mount, probe in [(it, Probe(partial(_probe, it.point, timeout), 3 * timeout)) for it in chosen]:
        mount.state = "".join(probe.report().items)
    return found


def in_doubt(snapshot: Snapshot) -> list[str]:
    """The mounts about which other nodes should be asked."""
    return [it.point for it in map(Mount.from_dict, snapshot.readings.get(Mounts.name, ())) if it.has_failed]


def compare(snapshot: Snapshot, neighbours: Iterable[Mapping[str, str]]) -> None:
    """Notes in the snapshot whether each mount works elsewhere. Each neighbour has given its mounts' states."""
    for mount in snapshot.readings.get(Mounts.name, ()):
        states = {it.get(mount["point"]) for it in neighbours} - {None, ""}
        mount["works_elsewhere"] = states == {OK} if states else None


def failing_only_here(snapshot: Snapshot, neighbours: Sequence[Mapping[str, str]]) -> list[Finding]:
    compare(snapshot, neighbours)
    component, mounts = Mounts(), map(Mount.from_dict, snapshot.readings.get(Mounts.name, ()))
    failed = (it for it in mounts if it.has_failed and it.works_elsewhere)
    return [component.fire("mount_failed", component.device(it.point), str(it)) for it in failed]


def _probe(point: str, timeout: float) -> Iterator[str]:
    """A probe that hangs may be unkillable. It keeps the lock, so that no more of them pile up."""
    lock_file = host.path(f"/run/gpu-runbooks/mount-{zlib.crc32(point.encode()):08x}")
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock_file.touch(0o600)
    with lock_file.open() as lock:
        if not host.poll(partial(host.try_lock, lock.fileno()), bool, timeout):
            yield HUNG
            return
        done = host.run(["stat", "--file-system", "--format=%b", "--", point], timeout, keep_open=[lock.fileno()])
    error = (done.errors or done.output).strip().rpartition(": ")[2]
    # A server that squashes root has answered.
    has_answered = done.ok or error == "Permission denied"
    yield OK if has_answered else HUNG if done.status is None else "" if done.status == 127 else error[:80]
