"""GPU events in this boot's kernel log, from the ring buffer and the journal."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Optional, Tuple

from ..base import host
from . import pci
from .snapshot import KernelEvent, KernelLog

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
        r"(?:: GPU has| NVRM: \(PCI ID: [\w:]+\) installed in this system has NVRM:) fallen off the bus"
    ),
    "init_failed": re.compile(rf"NVRM: GPU {_PCI}: (?:RmInitAdapter|rm_init_adapter) failed"),
}
_THREE_LINE_OPENING = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}(?: NVRM: \(PCI ID.* has)?")
_SXID_SEVERITY = re.compile(r" (Fatal|Non-fatal),")
# Anchored on what follows the word, which is too long to fit in a process name.
_NVLINK5_SEVERITY = re.compile(r" (Fatal|Nonfatal) XC ?\d i\d Link -?\d+ \(0x")
_REGISTERS = re.compile(r"\((0x[0-9a-fA-F]{1,8}(?:,? 0x[0-9a-fA-F]{1,8}){1,7})\)$")
# For each Xid that has registers, how many of them tell one kind of error from another.
_TELLING_REGISTERS = {74: 7, **dict.fromkeys(range(144, 151), 2)}
_RECOVERY_ACTION = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x([0-9a-f]{1,8}) ")
_KMSG_RECORD = re.compile(r"^\d+,\d+,(\d+),[^;\n]*;(.*)$", re.MULTILINE)


class Message(NamedTuple):
    position: int
    text: str
    stamp: str = ""


def fold(messages: Iterable[Message], on_other: Callable[[str], None] = lambda text: None) -> KernelLog:
    """One event for each distinct fault, however often it repeats. on_other gets the driver's other lines."""
    events: dict[_Identity | None, KernelEvent] = {}
    latest, opening = 0, ""
    for position, message, stamp in messages:
        latest = max(latest, position)
        if not message.lstrip().startswith(("NVRM: ", "nvidia-nvswitch")):
            continue
        text = " ".join(message.split())
        # The three-line form arrives as one message or as three.
        if opening and text.startswith(("NVRM: (PCI ID", "NVRM: fallen off")):
            text = f"{opening} {text}"
        elif opening:
            on_other(opening)
        opening = text if _THREE_LINE_OPENING.fullmatch(text) else ""
        identity = _parse(text)
        if identity in events:
            known = events[identity]
            known.count, known.last = known.count + 1, max(known.last, position)
        elif identity:
            kind, code, where, qualifier, registers = identity
            events[identity] = KernelEvent(
                kind, code, where, qualifier, text[:300], position, position, 1, list(registers), stamp
            )
            if len(events) > _MAX_EVENTS:
                raise ValueError(f"it has more than {_MAX_EVENTS:,} different events")
        elif not opening:
            on_other(text)
    on_other(opening)
    return KernelLog(latest, list(events.values()))


def merge(logs: Iterable[KernelLog]) -> KernelLog:
    """The sources overlap, and each may have lost lines that the other kept."""
    events: dict[_Identity, KernelEvent] = {}
    position = 0
    for log in logs:
        position = max(position, log.position)
        for event in log.events:
            known = events.setdefault(_identity(event), event)
            known.first, known.last = min(known.first, event.first), max(known.last, event.last)
            known.count = max(known.count, event.count)
    return KernelLog(position, sorted(events.values(), key=lambda event: event.first))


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
    severity = _NVLINK5_SEVERITY.search(rest) if code in _TELLING_REGISTERS else None
    return severity[1].lower() if severity else ""


def _sxid_qualifier(rest: str) -> str:
    if rest.startswith((" Severity ", " Data {")):
        return "detail"
    severity = _SXID_SEVERITY.match(rest)
    return severity[1].lower().replace("-", "") if severity else ""


def _registers(code: int, text: str) -> tuple[int, ...]:
    words = _REGISTERS.search(text) if code in _TELLING_REGISTERS else None
    return tuple(int(word.rstrip(","), 16) for word in words[1].split()[: _TELLING_REGISTERS[code]]) if words else ()


def read_ring() -> Iterator[KernelLog]:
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
    records = _KMSG_RECORD.findall(b"".join(chunks).decode(errors="replace"))
    yield fold(Message(int(stamp), text.replace("\\x0a", " ")) for stamp, text in records)


def read_journal() -> Iterator[KernelLog]:
    """Nothing where there is no journal, or where it keeps no kernel messages."""
    if not shutil.which("journalctl"):
        return
    argv = [
        *("journalctl", "--dmesg", "--boot", "--quiet", "--no-pager", f"--lines={_JOURNAL_LINES}"),
        *("--output=json", "--output-fields=MESSAGE,_SOURCE_MONOTONIC_TIMESTAMP"),
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as journal:
        log = fold(journal_message(json.loads(line)) for line in journal.stdout or ())
    if journal.returncode:
        raise OSError(f"journalctl exited {journal.returncode}")
    if log.position:
        yield log


def journal_message(entry: Mapping[str, Any]) -> Message:
    message = entry.get("MESSAGE") or ""
    # The journal gives a message with unprintable bytes as a list of numbers.
    text = bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    return Message(int(entry.get("_SOURCE_MONOTONIC_TIMESTAMP", 0)), text)
