"""The kernel itself: crashes, reboots that we did not cause, and serious messages that no other rule explains."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Iterator, Mapping, Sequence

from ..base import host
from ..base.records import Record
from ..diagnosis.component import DAY, Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, harmless, watch
from ..model.finding import Finding
from ..model.log_format import PCI, LogFormat, Role
from ..model.runbooks import QUARANTINE
from .disks import BLOCK_LAYER
from .memory import APEI, APEI_LINE
from .nvidia.driver_messages import is_in_the_driver

# What kdump leaves of a crash; and what pstore does, before and after systemd has moved it.
_KDUMP = ("/var/crash/*/vmcore*", "/var/crash/*/dump.*", "/var/crash/*/dmesg.*")
_PSTORE = ("/sys/fs/pstore/dmesg-*", "/var/lib/systemd/pstore/*/dmesg.txt", "/var/lib/systemd/pstore/*/*/dmesg.txt")
# The records of one crash are written within this many seconds, some of them in the next boot.
_ONE_CRASH = 900
_WEEK = 7 * DAY
_FRAME = r"(?:RIP: \w+:|pc : )?(?:\[<\w+>\] +){0,2}[\w.]+\+0x\w+/0x\w+ \[(?P<name>\w+)[\] ]"
_HUNG_TASK = r"INFO: task .{1,32}:(?P<detail>\d+) (?:blocked|blocked in I/O wait|can't die) for more"
_TRAP = r"(?P<detail>divide error|stack segment|invalid opcode|double fault): 0000 \[#\d+\]"
_HARD_LOCKUP = r"(?:NMI watchdog: |watchdog: (?:CPU\d+: )?)Watchdog detected (?P<detail>hard)"
_RCU_STALL = r"(?:rcu: )?INFO: rcu_\w+ self-detected (?P<detail>stall) on CPU"
_READ = "Read the kernel log, and the BMC's event log."


@dataclass
class Crash(Record):
    file: str
    at: int


class Kernel(Component):
    name, title, kind = "crashes", "the crash dumps", "host"
    rules: ClassVar[Mapping[str, Rule]] = {
        "crashes": fault(QUARANTINE, "the kernel has crashed again and again", _READ),
        "crash": watch("the kernel has crashed", _READ),
        "rebooted": harmless("the node has rebooted, and no runbook did that"),
        "kernel_error": watch("the kernel has logged a serious error that no other rule explains", _READ),
    }
    alerts = "nodereboot|kernel|taskhung"
    not_accepted = ("kernel_error",)
    log_formats = (
        LogFormat("panic", "Kernel panic - ", r"Kernel panic - not syncing: "),
        LogFormat(
            "kernel_error", "BUG: ", r"BUG: (?:unable to handle |kernel NULL pointer |Bad page (?:state|map) in )"
        ),
        LogFormat("kernel_error", "kernel BUG at ", r"kernel (?P<detail>BUG) at \S+:\d+!", "trace", Role.OPENS),
        LogFormat(
            "kernel_error",
            "general protection fault",
            r"general protection (?P<detail>fault)(?:, \w+ for|: 0000)",
            "trace",
            Role.OPENS,
        ),
        LogFormat(
            "kernel_error",
            "Oops: ",
            r"(?:Internal error: )?(?P<detail>Oops): (?:[\w ,-]+: )?\w+ \[#\d+\]",
            "trace",
            Role.OPENS,
        ),
        LogFormat("kernel_error", ": 0000 [#", _TRAP, "trace", Role.OPENS),
        LogFormat("task_stuck", " for more than ", _HUNG_TASK, "trace", Role.OPENS),
        LogFormat(
            "task_stuck",
            "soft lockup - CPU",
            r"(?:(?:NMI )?watchdog: )?BUG: (?P<detail>soft) lockup - CPU#",
            "trace",
            Role.OPENS,
        ),
        LogFormat("task_stuck", "hard LOCKUP on cpu", _HARD_LOCKUP, "trace", Role.OPENS),
        LogFormat("task_stuck", "self-detected stall", _RCU_STALL, "trace", Role.OPENS),
        LogFormat("", "</TASK>", "</TASK>", "trace", Role.CLOSES),
        LogFormat("", "WARNING: CPU", r"WARNING: CPU: \d+", "trace", Role.CLOSES),
        # The task waits for storage, whichever module has asked for the page.
        LogFormat("", "io_schedule", r"(?:\[<\w+>\] +){0,2}io_schedule\w*\+0x", "trace", Role.CLOSES),
        # Only the innermost frame in a module says where a task is. Those marked "?" are leftovers on the stack.
        LogFormat("in_module", "+0x", _FRAME, "trace", Role.CLOSES),
        LogFormat(
            "kernel_error", "Unmount and run xfs_repair", r"XFS \((?P<name>(?:nvme|sd|vd|md|dm-)\w+)\): .*Unmount"
        ),
        LogFormat(
            "kernel_error", "I/O error, dev ", rf"{BLOCK_LAYER}I/O error, dev (?P<name>(?:nvme|sd|md|dm-)\w+), sec"
        ),
        LogFormat("kernel_error", "EXT4-fs error", r"EXT4-fs error \(device (?P<name>(?:nvme|sd|vd|md|dm-)\w+)\)"),
        LogFormat("kernel_error", "device inaccessible", rf"nvidia {PCI}: .{{1,80}} to D0, device inaccessible"),
        LogFormat("kernel_error", "Device offlined", r"sd (?P<name>[\d:]+): Device offlined - not ready"),
        LogFormat("kernel_error", "LBUG", r"LustreError: \d+:\d+:\([\w.:()]+\) LBUG"),
        LogFormat("kernel_error", "reset failed", r"(?P<name>ata\d+)(?:\.\d+)?: reset failed, giving up"),
        LogFormat("hardware_error", APEI, rf"{APEI_LINE}event severity: (?:fatal|recoverable)"),
    )

    def may_hang(self, request: Request) -> bool:
        """A site may keep its dumps on a file server."""
        return not request.quick

    def collect(self, request: Request) -> list[Crash]:
        """kdump and pstore may both record one crash, so only the one that has more counts."""
        if request.quick:
            return []
        dumps = _folders(_KDUMP)
        if not host.is_local("/var/crash", host.mounts()):
            # kdump begins a folder's name with the node's address.
            ours = tuple(f"{it}-" for it in (*host.addresses(), request.snapshot.hostname))
            dumps = {folder: at for folder, at in dumps.items() if folder.name.startswith(ours)}
        return max(_crashes(dumps), _crashes(_folders(_PSTORE)), key=len)

    def baseline(self, seen: Evidence) -> dict[str, Any]:
        return {"boot": seen.snapshot.boot_id, "is_unplanned": _is_unplanned(seen), "since": self._counted_since(seen)}

    def check(self, seen: Evidence) -> Iterator[Finding]:
        device, since = self.device("crashes"), self._counted_since(seen)
        dumps, panics = [it for it in seen.records(Crash) if it.at > since], seen.events("panic")
        count = len(dumps) + sum(it.count for it in panics)
        is_repeated = count >= seen.limits.crashes_per_week
        said = f"{count} times" if count > 1 else "once"
        if dumps and (is_repeated or seen.snapshot.taken_at - dumps[-1].at < DAY):
            yield self.fire("crashes" if is_repeated else "crash", device, f"{said} in a week; see {dumps[-1].file}")
        elif panics:
            yield self.fire("crashes" if is_repeated else "crash", device, said, panics[0])
        elif seen.reading is not None and _is_unplanned(seen) and seen.snapshot.uptime < DAY:
            yield self.fire("rebooted", self.device("boot"), f"{seen.snapshot.uptime / 60:.0f} minutes ago")
        sections = seen.events("apei_memory", "apei_processor", "apei_pcie")
        is_explained = any(it.detail in ("fatal", "recoverable") for it in sections)
        in_the_driver = {it.detail for it in seen.events("in_module") if is_in_the_driver(it)}
        for event in seen.events("kernel_error", "task_stuck", *["hardware_error"] * (not is_explained)):
            if event.detail not in in_the_driver:
                yield self.fire("kernel_error", self.device("kernel"), event.text[:100], event)

    def _counted_since(self, seen: Evidence) -> float:
        """A return to service forgives the crashes before it."""
        booted_at = seen.snapshot.taken_at - seen.snapshot.uptime
        since: float = (seen.baseline or {}).get("since", 0)
        is_new = seen.was_repaired(self.device("crashes")) and since < booted_at
        return seen.snapshot.taken_at if is_new else since


def _folders(patterns: Sequence[str]) -> dict[Path, int]:
    """When each folder's first such file was written. A large dump takes many minutes."""
    files = (it for pattern in patterns for it in host.path("/").glob(pattern.lstrip("/")))
    return {file.parent: at for at, file in sorted(((int(it.stat().st_mtime), it) for it in files), reverse=True)}


def _crashes(folders: Mapping[Path, int]) -> list[Crash]:
    found, latest = [], time.time() - _WEEK
    for at, folder in sorted((at, str(folder)) for folder, at in folders.items()):
        if at > latest + _ONE_CRASH:
            found.append(Crash(folder, at))
            latest = at
    return found


def _is_unplanned(seen: Evidence) -> bool:
    before, boot = seen.baseline or {}, seen.snapshot.boot_id
    # The validation of a restart leaves watermarks at the start of the new boot.
    is_ours = any(it.boot_id == boot for it in seen.history.watermarks.values())
    if is_ours or not before:
        return False
    return bool(before["boot"] != boot or before["is_unplanned"])
