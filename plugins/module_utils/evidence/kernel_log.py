"""The events in a kernel log, and the live node's two sources of it: the ring buffer and the journal."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Optional, Sequence, Tuple

from ..base import host
from ..base.probe import Probe
from ..model.log_format import LogFormat
from ..model.snapshot import DeviceEvent, KernelEvent, KernelLog
from . import pci
from .device_log import DeviceLog

# Kind, code, address, qualifier and registers.
_Identity = Tuple[str, Optional[int], str, str, Tuple[int, ...]]
_address = functools.lru_cache(maxsize=256)(pci.address)
_JOURNAL_LINES = 200_000
_MAX_EVENTS = 10_000
_PCI = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?"
# Matched only at the start of a message: users choose process and file names that appear later in one.
_PATTERNS = {
    "xid": re.compile(rf"NVRM: Xid \((?:PCI:)?{_PCI}(?: GPU-C?I:\d+)*\): (?P<code>\d{{1,6}}),(?P<rest>.*)"),
    "sxid": re.compile(rf"nvidia-nvswitch\d+: SXid \(PCI:{_PCI}\): (?P<code>\d{{1,6}}),(?P<rest>.*)"),
    "fallen_off_bus": re.compile(
        rf"NVRM: (?:GPU (?:at )?|The NVIDIA GPU ){_PCI}"
        r"(?:: GPU has| has| NVRM: \(PCI ID: [\w:]+\) installed in this system has NVRM:) fallen off the bus"
    ),
    "init_failed": re.compile(rf"NVRM: GPU {_PCI}: (?:RmInitAdapter|rm_init_adapter) failed"),
}
_THREE_LINE_OPENING = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}(?: NVRM: \(PCI ID.* has)?")
_SXID_SEVERITY = re.compile(r" (Fatal|Non-fatal),")
# Anchored on what follows the word, which is too long to fit in a process name.
_NVLINK5_SEVERITY = re.compile(r" (Fatal|Nonfatal) XC ?\d i\d Link -?\d+(?: \(0x|$)")
_REGISTERS = re.compile(r"\((0x[0-9a-fA-F]{1,8}(?:,? 0x[0-9a-fA-F]{1,8}){1,7})\)$")
# For each Xid with registers, how many of them identify the kind of error.
_IDENTIFYING_REGISTERS = {74: 7, **dict.fromkeys(range(144, 151), 2)}
_RECOVERY_ACTION = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x([0-9a-f]{1,8}) ")
_KMSG_RECORD = re.compile(r"^\d+,\d+,(\d+),[^;\n]*;(.*)$", re.MULTILINE)
# The lines of one report, such as a stack trace, are logged within this many microseconds.
_REPORT_LASTS = 2_000_000


class Message(NamedTuple):
    position: int
    text: str


class GpuLog:
    """Merges the driver's repeats into one event per distinct fault. on_other receives its other lines."""

    def __init__(self, on_other: Callable[[str], None] = lambda text: None) -> None:
        self._events: dict[_Identity | None, KernelEvent] = {}
        self._on_other, self._opening = on_other, ""
        # A failed start of a GPU is logged twice. These have had the first line, and not yet the second.
        self._half_logged: set[_Identity] = set()

    def add(self, position: int, message: str, stamp: str = "") -> None:
        text = " ".join(message.split())
        # The three-line form arrives as one message or as three.
        if self._opening and text.startswith(("NVRM: (PCI ID", "NVRM: fallen off")):
            text = f"{self._opening} {text}"
        elif self._opening:
            self._on_other(self._opening)
        self._opening = text if _THREE_LINE_OPENING.fullmatch(text) else ""
        identity = _parse(text)
        if identity and identity[0] == "init_failed" and self._is_second_line(identity, text):
            return
        if identity in self._events:
            known = self._events[identity]
            known.count, known.last = known.count + 1, max(known.last, position)
        elif identity:
            kind, code, where, qualifier, registers = identity
            self._events[identity] = KernelEvent(
                kind, code, where, qualifier, text[:300], position, position, 1, list(registers), stamp
            )
            if len(self._events) > _MAX_EVENTS:
                raise ValueError(f"it has more than {_MAX_EVENTS:,} different events")
        elif not self._opening:
            self._on_other(text)

    def finish(self) -> list[KernelEvent]:
        self._on_other(self._opening)
        return list(self._events.values())

    def _is_second_line(self, identity: _Identity, text: str) -> bool:
        is_second = "rm_init_adapter" in text and identity in self._half_logged
        (self._half_logged.discard if "rm_init_adapter" in text else self._half_logged.add)(identity)
        return is_second


def fold(messages: Iterable[Message], formats: Sequence[LogFormat] = ()) -> KernelLog:
    """The events of a live log, whose positions are microseconds since the boot."""
    gpus, latest = GpuLog(), 0
    devices = DeviceLog(formats, _REPORT_LASTS, lambda position, _: (position / 1e6,) * 2)
    has_keyword = re.compile("|".join({re.escape(it.keyword) for it in formats}) or "(?!)").search
    for position, message in messages:
        latest = max(latest, position)
        if message.lstrip().startswith(("NVRM: ", "nvidia-nvswitch")):
            gpus.add(position, message)
        if has_keyword(message):
            devices.add(position, message.strip())
    return KernelLog(latest, gpus.finish(), [], devices.finish())


def merge(logs: Iterable[KernelLog]) -> KernelLog:
    """Combines the sources. They overlap, and each may have lost lines that the other kept."""
    events: dict[_Identity, KernelEvent] = {}
    of_devices: dict[tuple[str, str, str], DeviceEvent] = {}
    position = 0
    for log in logs:
        position = max(position, log.position)
        for event in log.events:
            _widen(events.setdefault(_identity(event), event), event)
        for it in log.device_events:
            known = of_devices.setdefault((it.kind, it.name, it.detail), it)
            known.times = max(known.times, it.times, key=lambda times: (len(times), times[-1:]))
            _widen(known, it)
    return KernelLog(position, sorted(events.values(), key=lambda it: it.first), [], list(of_devices.values()))


def _widen(known: KernelEvent | DeviceEvent, event: KernelEvent | DeviceEvent) -> None:
    known.first, known.last = min(known.first, event.first), max(known.last, event.last)
    known.count = max(known.count, event.count)


def _identity(event: KernelEvent) -> _Identity:
    return event.kind, event.code, event.pci, event.qualifier, tuple(event.registers)


def _parse(text: str) -> _Identity | None:
    for kind, pattern in _PATTERNS.items():
        match = pattern.match(text)
        if not match:
            continue
        where = _address(match["pci"]) or match["pci"]
        if kind == "xid":
            code = int(match["code"])
            return kind, code, where, _xid_qualifier(code, match["rest"]), _registers(code, text)
        if kind == "sxid":
            return kind, int(match["code"]), where, _sxid_qualifier(match["rest"]), ()
        return kind, None, where, "", ()
    return None


def _xid_qualifier(code: int, rest: str) -> str:
    if code == 154:
        action = _RECOVERY_ACTION.search(rest)
        return str(int(action[1], 16)) if action else ""
    severity = _NVLINK5_SEVERITY.search(rest) if code in _IDENTIFYING_REGISTERS else None
    return severity[1].lower() if severity else ""


def _sxid_qualifier(rest: str) -> str:
    if rest.startswith((" Severity ", " Data {")):
        return "detail"
    severity = _SXID_SEVERITY.match(rest)
    return severity[1].lower().replace("-", "") if severity else ""


def _registers(code: int, text: str) -> tuple[int, ...]:
    words = _REGISTERS.search(text) if code in _IDENTIFYING_REGISTERS else None
    return (
        tuple(int(word.rstrip(","), 16) for word in words[1].split()[: _IDENTIFYING_REGISTERS[code]]) if words else ()
    )


def read_ring(formats: Sequence[LogFormat] = ()) -> Iterator[KernelLog]:
    chunks: list[bytes] = []
    ring = os.open(host.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
    try:
        while not chunks or chunks[-1]:
            try:
                chunks.append(os.read(ring, 65536))
            except BrokenPipeError:  # Overwritten while we read; the next read goes on from the oldest record.
                continue
            except BlockingIOError:
                break
    finally:
        os.close(ring)
    whole = b"".join(chunks).decode(errors="replace")
    messages = (Message(int(stamp), text.replace("\\x0a", " ")) for stamp, text in _KMSG_RECORD.findall(whole))
    yield fold(messages, [it for it in formats if it.keyword in whole])


def read_journal(formats: Sequence[LogFormat] = ()) -> Iterator[KernelLog]:
    """Yields nothing if there is no journal, or if it keeps no kernel messages."""
    if not shutil.which("journalctl"):
        return
    argv = [
        *("journalctl", "--dmesg", "--boot", "--quiet", "--no-pager", f"--lines={_JOURNAL_LINES}"),
        *("--output=json", "--output-fields=MESSAGE,_SOURCE_MONOTONIC_TIMESTAMP"),
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as journal:
        log = fold((journal_message(json.loads(line)) for line in journal.stdout or ()), formats)
    if journal.returncode:
        raise OSError(f"journalctl exited {journal.returncode}")
    if log.position:
        yield log


def journal_message(entry: Mapping[str, Any]) -> Message:
    message = entry.get("MESSAGE") or ""
    # The journal gives a message with unprintable bytes as a list of numbers.
    text = bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    return Message(int(entry.get("_SOURCE_MONOTONIC_TIMESTAMP") or entry.get("__MONOTONIC_TIMESTAMP") or 0), text)


def log_position(timeout: float) -> int:
    """The position of the end of the kernel log, or 0 if it cannot be read."""
    reports = (Probe(read, timeout).report() for read in (read_ring, read_journal))
    return next((log.position for report in reports for log in report.items), 0)
