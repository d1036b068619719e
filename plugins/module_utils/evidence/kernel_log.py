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
# For each Xid with registers, how many of them identify the kind of error.
_IDENTIFYING_REGISTERS = {74: 7, **dict.fromkeys(range(144, 151), 2)}
_RECOVERY_ACTION = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x([0-9a-f]{1,8}) ")
_KMSG_RECORD = re.compile(r"^\d+,\d+,(\d+),[^;\n]*;(.*)$", re.MULTILINE)
_LONGEST_LINE = 8192
_LONGEST_PREFIX = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_DRIVER = re.compile(r"NVRM: |nvidia-nvswitch\d+: ")
_BRACKET = r"\[[^\[\]]{1,60}\]"
_ISO_TIME = r"\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?"
# Everything that may precede the driver's message. Any other prefix marks another program's line, and
# such a line may quote a process or file name that a user chose.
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
# Marks a line as another program's: it has a quote, a process id or its own syslog tag.
_OTHER_PROGRAM = re.compile(r"""["'=(]|\w\[\d+\]|\d:\d\d\S* \S+ (?!kernel)\S+: |audit|process""")
_LOADED = "NVRM: loading NVIDIA"
# Signs of trouble in a line that is not an event: an unknown format, a truncated line or an error with no rule.
_TROUBLE = re.compile(
    r"Xid \((?!PCI:\[\d)|: S?X(?:i|id)?$|GPU has|The NVIDIA GPU|fallen|: RmI|rm_init|GPU_IS_LOST|power cables"
    r"|API mismatch|non-zero usage count|probe routine|needs to be reset|in a bad state"
)


class Message(NamedTuple):
    position: int
    text: str
    stamp: str = ""


def fold(messages: Iterable[Message], on_other: Callable[[str], None] = lambda text: None) -> KernelLog:
    """Merges repeats into one event per distinct fault. on_other receives the driver's other lines."""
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
    """Combines the sources. They overlap, and each may have lost lines that the other kept."""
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
    """Yields nothing if there is no journal, or if it keeps no kernel messages."""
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
    """The position of the end of the kernel log, or 0 if it cannot be read."""
    reports = (Probe(read, timeout).report() for read in (read_ring, read_journal))
    return next((log.position for report in reports for log in report.items), 0)


class SavedLog:
    def __init__(self, stream: TextIO) -> None:
        self._has_load_line, self._doubt = False, ""
        self.log: KernelLog = fold(self._messages(stream), self._note_other_line)
        for event in self.log.events:
            event.stamp = _stamp(event.stamp)

    @property
    def objection(self) -> str | None:
        """Why this file cannot prove that the GPUs are healthy, even if it shows no fault."""
        if self._doubt:
            return f"a line is cut off, in an unknown form, or tells of trouble that has no rule: {self._doubt[:160]}"
        if not (self.log.events or self._has_load_line):
            return "it has no Xid, and does not go back to when the NVIDIA driver was loaded"
        return None

    def _note_other_line(self, text: str) -> None:
        self._has_load_line |= text.startswith(_LOADED)
        if not self._doubt and _TROUBLE.search(text):
            self._doubt = text.strip()

    def _messages(self, stream: TextIO) -> Iterator[Message]:
        in_other_program = False
        for number, line in enumerate(_lines(stream), 1):
            driver = _DRIVER.search(line, 0, _LONGEST_PREFIX)
            prefix = driver and _PREFIX.fullmatch(line, 0, driver.start())
            # dmesg indents the later lines of one message, which may be a file's name.
            continues = in_other_program and line.startswith(" ") and not line.lstrip().startswith("[")
            if driver and prefix and not continues:
                yield Message(number, line[driver.start() :].replace("\\x0a", " ").replace("#012", " "), prefix[0])
            elif driver and not _OTHER_PROGRAM.search(line, 0, driver.start()):
                self._note_other_line(line)
            in_other_program = continues or (line.startswith("[") and not prefix)


def _lines(stream: TextIO) -> Iterator[str]:
    """Yields each line, truncated to _LONGEST_LINE."""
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
    # Broken JSON. Any driver text in it is passed on as an unparsed line, which can make the verdict unknown.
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
