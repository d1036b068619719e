"""Reads nvidia-bug-report.log, or any text that has both a kernel log and the output of `nvidia-smi -q`.

A report has most kernel messages several times: from the log files, the journal of three boots, and dmesg.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable, Sequence

from ...evidence import kernel_log
from ...evidence.saved_log import HostLog, SavedLog
from ...model.log_format import LogFormat
from ...model.snapshot import DeviceEvent, KernelEvent, KernelLog
from . import smi_text

BEGINNING, _END = "Start of NVIDIA bug report log file", "End of NVIDIA bug report log file"
_SEPARATOR = "_" * 20
_SOURCE = re.compile(r" {1,4}(?:journalctl -b (-?\d)|\S*/var/log/\S+):\s*")
# The installer's log quotes the kernel log of its own day.
_NO_LOG = re.compile(r"nvidia-(?:un)?install(?:er)?\.log|make\.log|/Xorg|_COMM=")
_SMI_BEGINS = re.compile(rf"=*{smi_text.HEADING}|Unable to determine the device handle|Failed to initialize NVML")
_SMI_GOES_ON = re.compile(r"\s+(?![\s\[]|NVRM)|\s*$|[A-Z][\w ]+ : |GPU [0-9A-Fa-f]{4,8}:|WARNING: |Unable to det")
_SMI_FAILS = ("No devices were found", "NVIDIA-SMI has failed", "NVIDIA-SMI couldn't find")
_MAX_SMI_LINES, _MAX_SOURCES, _BATCH = 100_000, 100, 500


@dataclass
class BugReport:
    log: HostLog
    # The output of `nvidia-smi --query`. Empty after --safe-mode.
    smi: str
    hostname: str | None
    # Why that output is missing, if it should be there.
    smi_error: str


@dataclass
class _Reader:
    formats: Sequence[LogFormat]
    # What each source has shown, and whether it is an earlier boot, this one, or a file that may have any.
    logs: list[tuple[HostLog, str]] = field(default_factory=list)
    smi: list[str] = field(default_factory=list)
    hostname: str | None = None
    smi_error: str = ""
    has_begun: bool = False
    has_ended: bool = False
    _title: str | None = None
    _is_smi: bool = False
    _batch: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._log, self._boot = SavedLog(self.formats), "this"

    def add(self, line: str) -> None:
        source = _SOURCE.fullmatch(line) if line.startswith(" ") else None
        if source or line.startswith(_SEPARATOR):
            self.end_source()
            self._title, self._is_smi = line if source else None, False
            self._boot = "this" if not source or source[1] in ("0", "-0") else "earlier" if source[1] else "any"
        elif self._title is None and line.strip():
            self._title = line
            self._boot = "none" if _NO_LOG.search(line) else "any" if "/var/log/" in line else "this"
        self._is_smi = bool((_SMI_GOES_ON if self._is_smi else _SMI_BEGINS).match(line))
        if self._is_smi and len(self.smi) <= _MAX_SMI_LINES:
            self.smi.append(line)
        if line.startswith(_SMI_FAILS):
            self.smi_error = line.strip()[:200]
        elif line.startswith((BEGINNING, _END)):
            self.has_begun |= line.startswith(BEGINNING)
            self.has_ended |= line.startswith(_END)
        elif line.startswith("uname: ") and not self.hostname:
            self.hostname = next(iter(line.split()[2:]), None)
        self._batch.append("\n" if self._is_smi or self._boot == "none" else line)
        if len(self._batch) >= _BATCH:
            self._flush()

    def end_source(self) -> None:
        self._flush()
        by_host = self._log.finish()
        # A real report is of one machine, whatever names it has had.
        if not self.has_begun and len({name.partition(".")[0] for name in by_host if name}) > 1:
            raise ValueError("it has a log of several hosts; give that by itself, with --kernel-log")
        logs = by_host.values()
        shown = [it for it in logs if it.log.events or it.log.device_events or it.is_conclusive or it.doubt]
        self.logs += [(it, self._boot) for it in shown]
        if len(self.logs) > _MAX_SOURCES:
            raise ValueError(f"it has more than {_MAX_SOURCES} kernel logs")
        self._log = SavedLog(self.formats, lines_before=self._log.lines)

    def _flush(self) -> None:
        self._log.add("".join(self._batch))
        self._batch.clear()


def read(blocks: Iterable[str], formats: Sequence[LogFormat]) -> BugReport:
    reader = _Reader(formats)
    for block in blocks:
        if BEGINNING in block and (reader.has_begun or block.count(BEGINNING) > 1):
            raise ValueError("it holds several reports; give one at a time")
        for line in block.split("\n")[:-1]:
            reader.add(f"{line}\n")
    reader.end_source()
    is_cut_off = reader.has_begun and not reader.has_ended
    error = reader.smi_error or ("the bug report is cut off before its output" if is_cut_off else "")
    smi = "".join(reader.smi)
    # `nvidia-smi --query --unit` prints its heading even then.
    if reader.smi_error and "GPU" not in smi.replace("Attached GPUs", ""):
        smi = ""
    return BugReport(_merged(reader.logs), smi, reader.hostname, error)


def _merged(logs: Sequence[tuple[HostLog, str]]) -> HostLog:
    past, present = set(), set()
    for it, boot in logs:
        for event in _events(it.log):
            # A log file shows a reboot by the driver's loading.
            if boot == "earlier" or (boot == "any" and event.last < it.loaded_at):
                past.add(_fault(event))
            elif boot == "this" or it.loaded_at:
                present.add(_fault(event))
    log = kernel_log.merge(it.log for it, _ in logs)
    for event in _events(log):
        event.is_of_earlier_boot = _fault(event) in past and _fault(event) not in present
    doubts = (it.doubt for it, boot in logs if it.doubt and boot == "this")
    return HostLog(log, any(it.is_conclusive for it, boot in logs if boot != "earlier"), doubt=next(doubts, ""))


def _events(log: KernelLog) -> list[KernelEvent | DeviceEvent]:
    return [*log.events, *log.device_events]


def _fault(event: KernelEvent | DeviceEvent) -> tuple[object, ...]:
    if isinstance(event, KernelEvent):
        return event.kind, event.code, event.pci
    return event.kind, event.name, event.detail
