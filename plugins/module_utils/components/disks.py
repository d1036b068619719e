"""Local storage: NVMe drives, software RAID, and the file systems on them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Iterator, Mapping, Sequence

from ..base import host
from ..base.probe import Probe
from ..base.records import Record
from ..diagnosis.component import DAY, Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, watch
from ..model.finding import Device, Finding
from ..model.log_format import PCI, LogFormat
from ..model.runbooks import QUARANTINE, RMA
from ..model.snapshot import DeviceEvent, Reading, Snapshot

# FOREIGN is a device that is no part of the node: a fabric's controller, a network volume, or removable media.
DRIVE, SCSI, ARRAY, FILESYSTEM, FOREIGN = "drive", "scsi", "array", "filesystem", "foreign"
# A cloud attaches and detaches these at will.
_NETWORK_VOLUMES = ("Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator")
_LOCAL = re.compile(r"/dev/(?!loop|nbd|rbd|zram|sr\d)")
_OF_PODS = "/var/lib/kubelet/"
# The bits of a drive's critical warning.
_WARNINGS = ("spare blocks are low", "hot", "unreliable", "read-only", "its power-loss protection has failed")
_FULL_BELOW = (0.01, 1 << 30)
_NVME = r"nvme (?P<name>nvme\d+): "
_BLOCK = r"(?P<name>(?:nvme|sd|vd|xvd|md|dm-)\w+)"
BLOCK_LAYER = r"(?:blk_update_request: |print_req_error: |end_request: )?"
_ARRAY = r"md/raid\d*:?(?P<name>md\w+): "
_REPLACE = "Replace the drive, then run return_to_service."


@dataclass
class Disk(Record):
    kind: str
    # The kernel's name: a controller such as nvme0, an array, or a file system's block device.
    name: str
    # A drive's, as the kernel gives it; ok, rebuilding or degraded; ok, full or read-only.
    state: str
    serial: str = ""
    # A drive's model and PCI address, an array's failed members, or a file system's mount point.
    detail: str = ""
    warning: int = 0

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.detail, self.serial and f"serial {self.serial}")))


class Disks(Component):
    name, title, kind = "disks", "the disks", "disk"
    rules: ClassVar[Mapping[str, Rule]] = {
        "drive_lost": fault(RMA, "a drive's controller has failed or is gone", _REPLACE),
        "drive_count": fault(QUARANTINE, "a drive is missing"),
        "drive_resets": fault(RMA, "a drive times out again and again", _REPLACE),
        "drive_timeout": watch("a drive has timed out"),
        "drive_unreadable": fault(RMA, "a drive could not read or write its data", _REPLACE),
        "drive_warning": fault(RMA, "a drive's SMART log has a critical warning", _REPLACE),
        "drive_hot": watch("a drive is too hot", "Check the airflow."),
        "array_degraded": fault(RMA, "a RAID array has lost a member", _REPLACE),
        "array_rebuilding": watch("a RAID array is being rebuilt"),
        "filesystem_failed": fault(RMA, "a file system has stopped writing after errors", "Check its drives."),
        "disk_full": watch("a disk is full", "Free some space."),
    }
    alerts = "nvme|raid|disk|drive(?!r)|nodearray|readonly"
    ladder = (RMA,)
    not_accepted = ("drive_timeout", "drive_hot")
    log_formats = (
        LogFormat(
            "drive_lost", "Removing after probe failure", rf"(?:{_NVME}|nvme {PCI}: )Removing after probe failure"
        ),
        LogFormat("drive_lost", "device inaccessible", rf"nvme {PCI}: .{{1,80}} to D0, device inaccessible"),
        LogFormat("drive_lost", "Disabling device after reset", rf"{_NVME}Disabling device after reset failure"),
        LogFormat("drive_lost", "Device not ready; aborting", rf"{_NVME}Device not ready; aborting (?:reset|init)"),
        LogFormat("drive_down", "controller is down", rf"{_NVME}controller is down; will (?P<detail>reset)"),
        LogFormat("drive_down", " timeout, ", rf"{_NVME}I/O .{{1,80}} timeout, disable controller"),
        LogFormat("drive_back", "default/read/poll", rf"{_NVME}[\d/]+ default/read/poll queues", is_routine=True),
        LogFormat("drive_timeout", " timeout, ", rf"{_NVME}I/O .{{1,80}} timeout, (?P<detail>reset|abort)"),
        LogFormat("drive_unreadable", "medium error, dev ", rf"{BLOCK_LAYER}critical medium error, dev {_BLOCK}"),
        LogFormat("array_degraded", ": Disk failure on ", rf"{_ARRAY}Disk failure on (?P<detail>\w+)"),
        LogFormat("array_degraded", "active with ", rf"{_ARRAY}.*active with (?P<up>\d+) out of (?!(?P=up) )"),
        LogFormat("array_degraded", "missing/failed", r"md: (?P<name>md\w+): \w+ array has a missing/failed member"),
        LogFormat("array_rebuilt", ": recovery done", r"md: (?P<name>md\w+): recovery done", is_routine=True),
        LogFormat(
            "filesystem_failed", "Remounting filesystem", rf"EXT4-fs \({_BLOCK}\): Remounting filesystem read-only"
        ),
        # Without "User initiated", which an unmount by force logs too.
        LogFormat(
            "filesystem_failed", "hutting down filesystem", rf"XFS \({_BLOCK}\): (?!User).*Shutting down filesystem"
        ),
        LogFormat("filesystem_failed", "shut down due to log", rf"XFS \({_BLOCK}\): Filesystem has been shut down due"),
        LogFormat("filesystem_failed", "forced readonly", rf"BTRFS info \(device {_BLOCK}[^)]*\): forced readonly"),
    )

    def may_hang(self, request: Request) -> bool:
        """Only the SMART log comes from the drive itself."""
        return not request.quick

    def collect(self, request: Request) -> Iterator[Disk]:
        devices = [
            *map(_read_controller, sorted(host.path("/sys/class/nvme").glob("nvme*"))),
            *map(_read_scsi, sorted(host.path("/sys/block").glob("sd*"))),
        ]
        # Side by side and well within the deadline, so that one slow drive hides nothing else.
        timeout, asks_smart = request.settings.probe_timeout / 3, not request.quick and shutil.which("nvme")
        asked = (it for it in devices if asks_smart and (it.kind, it.state) == (DRIVE, "live"))
        for drive, probe in [(it, Probe(partial(_smart_warning, it.name, timeout), 2 * timeout)) for it in asked]:
            drive.warning = sum(probe.report().items)
        yield from devices
        yield from map(_read_array, sorted(host.path("/sys/block").glob("md*/md")))
        foreign = {it.name for it in devices if it.kind == FOREIGN}
        mounts = (it for it in reversed(host.mounts()) if _LOCAL.match(it.source) and not it.point.startswith(_OF_PODS))
        filesystems = map(_read_filesystem, {it.source: it for it in mounts}.values())
        yield from (it for it in filesystems if it.state != "read-only" or _whole_device(it.name) not in foreign)

    def baseline(self, seen: Evidence) -> list[dict[str, object]]:
        return [replace(it, state="live", warning=0).to_dict() for it in seen.records(Disk) if it.kind == DRIVE]

    def check(self, seen: Evidence) -> Iterator[Finding]:
        disks = seen.records(Disk)
        of_drives = list(self._drives(seen, [it for it in disks if it.kind == DRIVE]))
        yield from of_drives
        has_failed_drive = any(it.runbook == RMA for it in of_drives)
        for finding in self._volumes(seen, [it for it in disks if it.kind != DRIVE]):
            # The drive is the cause, and the one part that needs a case.
            yield replace(finding, runbook=QUARANTINE) if has_failed_drive and finding.runbook else finding

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        drives = [it for it in map(Disk.from_dict, reading) if it.kind == DRIVE]
        return f"NVMe {sum(it.state == 'live' for it in drives)}/{len(drives)} up" * bool(drives)

    def _drives(self, seen: Evidence, drives: Sequence[Disk]) -> Iterator[Finding]:
        known = [Disk.from_dict(it) for it in seen.baseline or ()] if seen.reading is not None else []
        gone = [it for it in known if it.serial not in {drive.serial for drive in drives}]
        # The kernel's names change between boots, so the baseline may name only a drive that is missing.
        by_name = {it.name: it for it in (*gone, *drives)}
        # A drive that another has replaced is not lost.
        unreplaced = gone[: max(len(known) - len(drives), 0)]
        lost = [*(it for it in drives if it.state.startswith(("dead", "deleting"))), *unreplaced]
        working = {it.name for it in drives if it not in lost}
        foreign, scsi = ({it.name for it in seen.records(Disk) if it.kind == kind} for kind in (FOREIGN, SCSI))
        is_named = any(it.name.startswith("nvme") for it in seen.events("drive_lost", "drive_down"))
        for event in seen.events("drive_lost", "drive_down", "drive_timeout", "drive_unreadable"):
            name = _whole_device(event.name)
            is_gone = not seen.snapshot.is_saved and ":" not in name and name not in (*by_name, *scsi)
            # Some messages have only the PCI address of a drive that others name.
            is_repeated = ":" in name and (is_named or lost)
            if not (name in foreign or is_repeated or (is_gone and event.kind not in ("drive_lost", "drive_down"))):
                yield self._logged(seen, event, by_name.get(name, Disk(DRIVE, name, "")), is_up=name in working)
        yield from (self.fire("drive_lost", self._device_of(it), str(it)) for it in lost)
        for drive in (it for it in drives if it.warning):
            said = [text for bit, text in enumerate(_WARNINGS) if drive.warning >> bit & 1] or [hex(drive.warning)]
            rule = "drive_hot" if said == ["hot"] else "drive_warning"
            yield self.fire(rule, self._device_of(drive), f"{drive}: {', '.join(said)}")
        expected = seen.settings.expected("drives")
        if seen.reading is not None and len(drives) < expected and not (lost or seen.events("drive_lost")):
            yield self.fire("drive_count", self.device("drives"), f"{len(drives)} of {expected}")

    def _logged(self, seen: Evidence, event: DeviceEvent, drive: Disk, *, is_up: bool) -> Finding:
        device, rule = self._device_of(drive), event.kind
        if rule == "drive_down":
            rule = "drive_timeout" if is_up or seen.has_ended(event, "drive_back") else "drive_lost"
        # One stall aborts a command on each queue, so only the resets that follow are counted.
        resets = seen.repeats(event, device, DAY) * (event.detail == "reset")
        if rule == "drive_timeout" and resets >= seen.limits.drive_resets_per_day:
            return self.fire("drive_resets", device, f"{drive}: {resets} resets in a day", event)
        return self.fire(rule, device, str(drive), event)

    def _volumes(self, seen: Evidence, volumes: Sequence[Disk]) -> Iterator[Finding]:
        rules = {"degraded": "array_degraded", "rebuilding": "array_rebuilding", "read-only": "filesystem_failed"}
        for volume in (it for it in volumes if it.state != "ok"):
            yield self.fire(rules.get(volume.state, "disk_full"), self.device(volume.name), str(volume))
        foreign = {it.name for it in volumes if it.kind == FOREIGN}
        in_use = {it.name for it in volumes if it.kind == FILESYSTEM and _whole_device(it.name) not in foreign}
        for event in seen.events("array_degraded", "filesystem_failed"):
            # A live array says itself how it is now. A volume that was detached took its errors with it.
            is_rebuilt = event.kind == "array_degraded" and seen.has_ended(event, "array_rebuilt")
            is_current = event.kind == "filesystem_failed" and event.name in in_use
            if is_current or (seen.snapshot.is_saved and not is_rebuilt):
                said = ", ".join(filter(None, (event.name, event.detail)))
                yield self.fire(event.kind, self.device(event.name), said, event)

    def _device_of(self, drive: Disk) -> Device:
        return self.device(drive.serial or drive.name)


def _read_controller(folder: Path) -> Disk:
    model, state = host.read(folder / "model") or "", host.read(folder / "state") or "live"
    if host.read(folder / "transport") != "pcie" or model in _NETWORK_VOLUMES:
        return Disk(FOREIGN, folder.name, "ok")
    detail = f"{model} at {host.read(folder / 'address')}"
    return Disk(DRIVE, folder.name, state, host.read(folder / "serial") or "", detail)


def _read_scsi(folder: Path) -> Disk:
    """The path of an iSCSI or Fibre Channel disk goes through its session or remote port."""
    is_remote = re.search(r"/(?:session\d|rport-)", str(folder.resolve()))
    return Disk(FOREIGN if is_remote or host.number(folder / "removable") else SCSI, folder.name, "ok")


def _whole_device(name: str) -> str:
    """The controller of an NVMe namespace, or the disk of a partition."""
    return re.sub(r"^(nvme\d+)[cn]\d.*|^(sd[a-z]+)\d+$", r"\1\2", name)


def _smart_warning(controller: str, timeout: float) -> Iterator[int]:
    log = host.run(["nvme", "smart-log", f"/dev/{controller}", "--output-format=json"], timeout)
    # A virtual drive may have no such log.
    with contextlib.suppress(ValueError, KeyError):
        warning = json.loads(log.output)["critical_warning"]
        yield int(warning["value"] if isinstance(warning, dict) else warning)


def _read_array(folder: Path) -> Disk:
    members = sorted(folder.glob("dev-*"))
    failed = [it.name[len("dev-") :] for it in members if "faulty" in (host.read(it / "state") or "")]
    is_degraded = bool(host.number(folder / "degraded")) or host.read(folder / "array_state") == "broken"
    state = "ok" if not is_degraded else "rebuilding" if host.read(folder / "sync_action") == "recover" else "degraded"
    return Disk(ARRAY, folder.parent.name, state, detail=", ".join(failed))


def _read_filesystem(mount: host.Mount) -> Disk:
    name = host.path(mount.source).resolve().name
    has_errors = bool(host.number(host.path(f"/sys/fs/ext4/{name}/errors_count")))
    # Newer kernels leave such a mount "rw".
    if "emergency_ro" in mount.options or ("ro" in mount.options and has_errors):
        return Disk(FILESYSTEM, name, "read-only", detail=mount.point)
    is_full = False
    with contextlib.suppress(OSError):
        space = os.statvfs(host.path(mount.point))
        share, size = _FULL_BELOW
        is_full = "rw" in mount.options and space.f_bavail < min(share * space.f_blocks, size / space.f_frsize)
    return Disk(FILESYSTEM, name, "full" if is_full else "ok", detail=mount.point)
