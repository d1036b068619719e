"""What the kernel log says of a GPU driver without an Xid: stuck tasks, crashes, and requests for a reset."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Iterator, Mapping

from ...base import host
from ...base.records import Record
from ...diagnosis.component import Component, Evidence, Request
from ...diagnosis.rules.rule import MEDIUM, Rule, fault, unexplained, watch
from ...model.finding import Finding
from ...model.log_format import PCI, LogFormat
from ...model.runbooks import GPU_RESET, REBOOT
from ...model.snapshot import DeviceEvent

# Not nvidia_fs or nvidia_peermem, which wait for storage and for the network.
_MODULES = ("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm")
# The watchdog repeats a soft lockup about every 25 s, and the driver its request with each use of the GPU.
_LOCKUP_LASTS, _REQUEST_LASTS = 60, 600
_AMDGPU = rf"amdgpu {PCI}: (?:amdgpu: )?(?:\{{\d+\}}|socket: \d+, die: \d+, )?"
_AMDGPU_FAILED = (
    r"GPU reset\(\d+\) failed|Fatal error during GPU init|device lost from bus|(?:ASIC reset|GPU Recovery) [Ff]ailed"
)


@dataclass
class BlockedTask(Record):
    """One that the kernel has reported, and that still waits."""

    pid: str


class DriverMessages(Component):
    name, title, kind = "blocked_tasks", "the blocked tasks", "gpu"
    rules: ClassVar[Mapping[str, Rule]] = {
        "driver_stuck": fault(REBOOT, "a task is stuck in the NVIDIA driver"),
        "driver_was_stuck": watch("a task was stuck in the NVIDIA driver, and has gone on"),
        "driver_crashed": fault(REBOOT, "the NVIDIA driver has crashed in the kernel"),
        "reset_requested": fault(GPU_RESET, "the driver says that a GPU needs a reset", confidence=MEDIUM),
        "amdgpu": unexplained("an AMD GPU has had a fatal error", "No runbook repairs an AMD GPU."),
    }
    # The kernel's component reads the stack traces, and gives the events `in_module`.
    log_formats = (
        LogFormat("reset_requested", "NV_ERR_RESET_REQUIRED", r"NVRM: (?!Xid).{0,200}\[NV_ERR_RESET_REQUIRED\]"),
        LogFormat(
            "amdgpu", "ncorrectable hardware", rf"{_AMDGPU}(?:[1-9]\d* )?(?:new )?[Uu]ncorrectable hardware error"
        ),
        LogFormat("amdgpu", "ncorrectable hardware", r"\[drm\] uncorrectable hardware error\(ERREVENT"),
        LogFormat("amdgpu", "amdgpu ", rf"{_AMDGPU}(?:{_AMDGPU_FAILED})"),
    )

    def collect(self, request: Request) -> Iterator[BlockedTask]:
        for pid in (it.detail for it in request.snapshot.log.device_events if is_in_the_driver(it)):
            # The state follows the name, which may itself hold brackets.
            if (host.read(host.path(f"/proc/{pid}/stat")) or "").rpartition(") ")[2].startswith("D"):
                yield BlockedTask(pid)

    def check(self, seen: Evidence) -> Iterator[Finding]:
        blocked, is_saved = {it.pid for it in seen.records(BlockedTask)}, seen.snapshot.is_saved
        for event in filter(is_in_the_driver, seen.events("in_module")):
            spins = event.detail in ("soft", "hard", "stall")
            how = "a CPU spins" if spins else f"process {event.detail} waits"
            goes_on = seen.age(event) < _LOCKUP_LASTS if spins else event.detail in blocked
            if not (spins or event.detail.isdecimal()):
                yield self.fire("driver_crashed", None, f"in {event.name}", event)
            elif goes_on or is_saved:
                found = self.fire("driver_stuck", None, f"{how} in {event.name}", event)
                # On a live node it is a symptom, which needs no repair once it has gone.
                yield found if is_saved else replace(found, logged_at=None)
            else:
                yield self.fire("driver_was_stuck", None, f"in {event.name}", event)
        for event in seen.events("reset_requested"):
            if _is_still_requested(event, seen):
                yield self.fire("reset_requested", None, "it names no GPU", event)
        for event in seen.events("amdgpu"):
            yield replace(self.fire("amdgpu", None, event.name or "it is not named", event), gpu=event.name or None)


def is_in_the_driver(event: DeviceEvent) -> bool:
    return event.kind == "in_module" and event.name in _MODULES


def _is_still_requested(event: DeviceEvent, seen: Evidence) -> bool:
    """Not if another finding names the GPU, one has been reset since, or every GPU has long denied it."""
    snapshot = seen.snapshot
    repaired_at = max((seen.history.watermark(it.pci, snapshot.boot_id) for it in snapshot.gpus), default=-1)
    is_denied = all(it.recovery_action == 0 for it in snapshot.gpus) and seen.age(event) > _REQUEST_LASTS
    return not (seen.has_gpu_fault or is_denied or event.last <= repaired_at)
