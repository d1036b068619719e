"""GPU events in a kernel log: the ring buffer, the journal, or a file that someone has saved."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from functools import partial
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Optional, TextIO, Tuple

from ..base import host
from ..base.probe import Probe
from ..model.snapshot import KernelEvent, KernelLog
from . import pci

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
_LONGEST_LINE = 8192
_LONGEST_PREFIX = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_DRIVER = re.compile(r"NVRM: |nvidia-nvswitch\d+: ")
_BRACKET = r"\[[^\[\]]{1,60}\]"
_ISO_TIME = r"\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?"
# All that may stand before the driver's own words. Anything else is some other program's line, and
# users choose the names of processes and files that those quote.
_PREFIX = re.compile(
    rf"""
    [\s>|*+`"'-]*                                             # quoted in a ticket
    (?:[\w./-]+:(?:\d+:)?\s?|\d+[:\t-]\s*|\S+\ login:\ |MESSAGE=)??   # grep, pdsh, a console, the journal
    (?:<\d+>|\d+,\d+,(?P<microseconds>\d+),[^;]*;)?           # raw, or /dev/kmsg
    (?:[a-z]+\ *:\ ?[a-z]+\ *:\ )?                            # dmesg --decode
    (?P<syslog>(?:\S*[^\s:]\s+){{0,7}}kernel(?::|\ -\ -\ -)\s+)?   # a date and a host
    (?:message\ repeated\ \d+\ times:\ \[\ )?
    (?P<stamp>{_BRACKET}|{_ISO_TIME})?:?\s*(?:{_BRACKET}\s*){{0,2}}
    """,
    re.VERBOSE,
)
# Certainly another program's line: one that quotes, or has a process id or a syslog tag of its own.
_ANOTHERS = re.compile(r"""["'=(]|\w\[\d+\]|\d:\d\d\S* \S+ (?!kernel)\S+: |audit|process""")
_LOADED = "NVRM: loading NVIDIA"
# In a line that is no event: a fault in a form that we cannot read, the beginning of one, or other trouble.
_TROUBLE = re.compile(
    r"Xid \((?!PCI:\[\d)|: S?X(?:i|id)?$|GPU has|The NVIDIA GPU|fallen|: RmI|rm_init|GPU_IS_LOST|power cables"
    r"|API mismatch|non-zero usage count|probe routine|needs to be reset|in a bad state"
)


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


def log_position(timeout: float) -> int:
    """Where the kernel log ends now, or 0 if that cannot be told."""
    reports = (Probe(read, timeout).report() for read in (read_ring, read_journal))
    return next((log.position for report in reports for log in report.items), 0)


class SavedLog:
    def __init__(self, stream: TextIO) -> None:
        self._has_load_line, self._doubt = False, ""
        self.log: KernelLog = fold(self._messages(stream), self._weigh)
        for event in self.log.events:
            event.stamp = _stamp(event.stamp)

    @property
    def objection(self) -> str | None:
        """Why this file cannot vouch for the GPUs, even if it shows no fault."""
        if self._doubt:
            return f"a line is cut off, in an unknown form, or tells of trouble that has no rule: {self._doubt[:160]}"
        if not (self.log.events or self._has_load_line):
            return "it has no Xid, and does not go back to when the NVIDIA driver was loaded"
        return None

    def _weigh(self, text: str) -> None:
        self._has_load_line |= text.startswith(_LOADED)
        if not self._doubt and _TROUBLE.search(text):
            self._doubt = text.strip()

    def _messages(self, stream: TextIO) -> Iterator[Message]:
        in_anothers = False
        for number, line in enumerate(_lines(stream), 1):
            driver = _DRIVER.search(line, 0, _LONGEST_PREFIX)
            prefix = driver and _PREFIX.fullmatch(line, 0, driver.start())
            # dmesg indents the later lines of one message, which may be a file's name.
            continues = in_anothers and line.startswith(" ") and not line.lstrip().startswith("[")
            if driver and prefix and not continues:
                yield Message(number, line[driver.start() :].replace("\\x0a", " ").replace("#012", " "), prefix[0])
            elif driver and not _ANOTHERS.search(line, 0, driver.start()):
                self._weigh(line)
            in_anothers = continues or (line.startswith("[") and not prefix)


def _lines(stream: TextIO) -> Iterator[str]:
    """The beginning of each line, however long it is."""
    begins = True
    for piece in iter(partial(stream.readline, _LONGEST_LINE), ""):
        if begins and piece.startswith("{"):
            yield from _journal_entry(piece)
        elif begins:
            yield (_COLOUR.sub("", piece) if "\x1b" in piece else piece).replace("\xa0", " ")
        begins = piece.endswith("\n")


def _journal_entry(line: str) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        entry = json.loads(line)
        if entry.get("_TRANSPORT", "kernel") == "kernel":
            return [" ".join(journal_message(entry).text.splitlines())]
        return [""]
    # Broken JSON: what it has of a driver's line is left to be doubted.
    return [f"? ? {line[found.start() :]}" if (found := _DRIVER.search(line)) else ""]


def _stamp(before_message: str) -> str:
    prefix = _PREFIX.fullmatch(before_message)
    if not prefix:
        return ""
    date = " ".join((prefix["syslog"] or "").split()[:-2])
    microseconds = prefix["microseconds"]
    return (date or prefix["stamp"] or (f"{microseconds[:-6]}.{microseconds[-6:]}" if microseconds else "")).strip(
        "[ ]"
    )
