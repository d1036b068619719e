"""A kernel log that someone has saved, in any of the usual forms, from one host or several.

It is read in blocks, and only the lines that have a keyword are looked at.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
import zlib
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice, repeat
from typing import Iterator, Sequence, TextIO

from ..model.job import expand_hostlist
from ..model.log_format import LogFormat
from ..model.snapshot import KernelLog
from .device_log import DeviceLog, compiled
from .kernel_log import GpuLog, journal_message

BLOCK, _LONGEST_LINE, _LONGEST_PREFIX, _LONGEST_MESSAGE = 32_768, 8192, 300, 900
_MAX_HOSTS, _MAX_BOOTS = 10_000, 1000
# The lines of one report, such as a stack trace, with those of other hosts between them.
_REPORT_LINES = 200
# dshbak and `clush -b` put a host's name between two such lines.
_RULE = "-" * 15
_BOOT = LogFormat("", "Linux version ", r"Linux version \d")
_KEYWORDS = ("NVRM: ", "nvidia-nvswitch", _RULE, '"MESSAGE":[', '"MESSAGE": [')
_HOST = r"\d*[A-Za-z][\w.-]*|\d+\.\d+\.\d+\.\d+"
_HOST_HEADING = re.compile(rf"{_RULE}-?\n(\S*\d\S*)(?: \(\d+\))?\n{_RULE}-?\n")
_SYSLOG_HOST = re.compile(rf"(?<!\S)({_HOST})(?:/[\w.-]+)? (?:kern\.\w+ )?(?:kernel|systemd-networkd)[:\[ ]")
_SHELL_HOST = re.compile(rf"({_HOST}): ")
_SHELL_HOSTS = re.compile(rf"\n({_HOST}): (?=\[ *\d|\[\w\w\w |(?:ssh|sudo|dmesg|journalctl): )")
_NO_HOST = re.compile(r"localhost(\..*)?|kernel|bash|sh|dmesg|syslog|messages|std(out|err)|.*\.(log|txt|out)")
# dmesg indents the later lines of one message, which may be a file's name.
_FIRST_LINE = re.compile(r"^(?! +[^ \[]).+", re.MULTILINE)
_UPTIME = re.compile(r"\[ *(\d{1,9}\.\d+) *[\]<]|(?<!\S)\d+,\d+,(\d+)\d{6},")
_EPOCH = re.compile(r"\d{10}\.\d+(?= )")
_DATE = re.compile(r"(?:-(\d\d)-|(?<!\w)([^\W\d]+)\.? *|(?<!\w))(\d\d?)[ T](\d\d):(\d\d)(?::(\d\d))?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS_BEFORE = (0, 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)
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
    (?P<syslog>(?:\S*[^\s:]\s+){{0,7}}(?:kernel(?::|\ -\ -\ -)|systemd-networkd\[\d+\]:)\s+)?   # a date and a host
    (?:message\ repeated\ \d+\ times:\ \[\ )?
    (?P<stamp>{_BRACKET}|{_ISO_TIME})?:?\s*(?:{_BRACKET}\s*){{0,2}}
    """,
    re.VERBOSE,
)
# Marks a line as another program's: it has a quote, a process id or its own syslog tag.
_OTHER_PROGRAM = re.compile(r"""["'=(]|\w\[\d+\]|\d:\d\d\S* \S+ (?!kernel)\S+: |audit|process""")
# A block with this many lines of one format is a flood. They are taken out together if their prefix is a usual one:
# a date and a host as syslog and the journal write them, dmesg's time, or both.
_FLOOD = 32
_SYSLOG_TIME = r"\w{3} [ \d]\d [\d:.]{8,15}|[\d-]{10}T[\d:.+-]{8,21}"
_USUAL_PREFIX = rf"(?:(?:{_SYSLOG_TIME}) ([\w.-]+) kernel: )?(?:\[[\w :.]{{1,30}}\] )?"
_LOADED = "NVRM: loading NVIDIA"
# Signs of trouble in a line that is not an event: an unknown format, a truncated line or an error with no rule.
_TROUBLE = re.compile(
    r"Xid \((?!PCI:\[\d)|: S?X(?:i|id)?$|GPU has|The NVIDIA GPU|fallen|: RmI|rm_init|GPU_IS_LOST|power cables"
    r"|API mismatch|non-zero usage count|probe routine|needs to be reset|in a bad state"
)


def blocks(stream: TextIO, first: str = "") -> Iterator[str]:
    """Whole lines, without colours. A very long line is cut short. `first` has been read from the stream already."""
    for block in chain([first] * bool(first), iter(partial(stream.read, BLOCK), "")):
        text = block if block.endswith("\n") else block + _rest_of_line(stream)
        # A host's heading has three lines.
        if _RULE in text[-_LONGEST_PREFIX:]:
            text += _rest_of_line(stream) + _rest_of_line(stream)
        yield (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\xa0", " ")


def _rest_of_line(stream: TextIO) -> str:
    kept = piece = stream.readline(_LONGEST_LINE)
    while piece and not piece.endswith("\n"):
        piece = stream.readline(BLOCK)
    return kept if kept.endswith("\n") else f"{kept}\n"


@dataclass
class HostLog:
    log: KernelLog = field(default_factory=KernelLog)
    # It goes back to when the driver was loaded, or shows what the reporter has seen.
    is_conclusive: bool = False
    # The line at which the driver was last loaded.
    loaded_at: int = 0
    # The first line that tells of trouble, and is no event.
    doubt: str = ""

    @property
    def objection(self) -> str | None:
        """Why this log cannot prove that the GPUs are healthy, even if it shows no fault."""
        if self.doubt:
            return f"a line is cut off, in an unknown form, or tells of trouble that has no rule: {self.doubt[:160]}"
        if not (self.log.events or self.is_conclusive):
            return "it has no Xid, and does not go back to when the NVIDIA driver was loaded"
        return None


class _Host:
    def __init__(self, formats: Sequence[LogFormat]) -> None:
        self.found = HostLog()
        self.gpus, self.devices = GpuLog(self.note_other_line), DeviceLog(formats, _REPORT_LINES, self._clock)
        # The line and the time at which each boot began.
        self.boots: list[tuple[int, float]] = []

    def note_other_line(self, text: str) -> None:
        self.found.is_conclusive |= text.startswith(_LOADED)
        if not self.found.doubt and _TROUBLE.search(text):
            self.found.doubt = text.strip()

    def finish(self, lines: int) -> HostLog:
        log = self.found.log = KernelLog(lines, self.gpus.finish(), [], self.devices.finish())
        self.found.is_conclusive |= self.devices.has_news
        for event in log.events:
            event.stamp = _stamp(event.stamp)
        for it in log.device_events:
            it.stamp = _stamp(it.stamp)
        return self.found

    def _clock(self, line: int, prefix: str) -> tuple[float, float | None]:
        (at, uptime), boots_before = _moment(prefix), bisect(self.boots, (line, 0))
        if uptime is None and at and boots_before:
            uptime = abs(at - self.boots[boots_before - 1][1])
        return at, uptime


class SavedLog:
    def __init__(self, formats: Sequence[LogFormat] = (), *, lines_before: int = 0) -> None:
        self._formats, self.lines = [*formats, _BOOT], lines_before
        self._keywords = {it: _shapes(it) for it in (*_KEYWORDS, *(form.keyword for form in self._formats))}
        self._hosts: dict[str, _Host] = {}
        self._heading = self._first_line = ""

    def add(self, block: str) -> None:
        shapes = _shapes(block)
        present = {keyword for keyword, shape in self._keywords.items() if shape in shapes and keyword in block}
        # JSON can hide a keyword in a list of bytes.
        formats = self._formats if '"MESSAGE"' in block else [it for it in self._formats if it.keyword in present]
        self._note_quiet_hosts(block)
        # Where no line depends on the one before.
        if "\n " not in block and not block.startswith(" ") and _RULE not in present:
            self._scan(block, max(len(block) - _LONGEST_MESSAGE, 0), len(block))
            for form in (it for it in formats if it.kind and not it.report and not _DRIVER.search(it.pattern)):
                block = self._without_flood(form, block) if block.count(form.keyword) >= _FLOOD else block
        counted = scanned = 0
        for start in _lines_with(present, block):
            self.lines, counted = self.lines + block.count("\n", counted, start), start
            line = block[start : block.find("\n", start) + 1 or None]
            if line.startswith(_RULE) and (heading := _HOST_HEADING.match(block, start)):
                self._heading = heading[1]
                self._host(self._heading)
            elif line.startswith("{") and not line[1:2].isdecimal():
                self._add_line(*_journal_entry(line), formats)
            elif line.startswith(" ") and not line.lstrip().startswith("["):
                scanned = self._scan(block, scanned, start)
                self._add_line(line, "", formats, is_quoted=_is_another_programs(self._first_line))
            else:
                self._add_line(line, "", formats)
        self._scan(block, max(scanned, len(block) - _LONGEST_MESSAGE), len(block))
        self.lines += block.count("\n", counted)

    def finish(self) -> dict[str, HostLog]:
        """By host. The name is empty for lines that have none."""
        logs = {name: it.finish(self.lines) for name, it in self._hosts.items()}
        expanded = ((host, log) for name, log in logs.items() for host in ([*_expanded(name)] or [""]))
        return dict(expanded) or {"": HostLog(KernelLog(self.lines))}

    def _without_flood(self, form: LogFormat, block: str) -> str:
        """Adds the format's lines with one search of the block, which is six times quicker, and leaves them empty."""
        pattern = compiled(rf"(?am)^({_USUAL_PREFIX})((?:{form.pattern}).*)")
        parts, step = pattern.split(block), pattern.groups + 1
        rest = "".join(parts[::step])
        if rest.count("\n") != block.count("\n"):
            return block
        numbers = islice(accumulate(map(str.count, parts[::step], repeat("\n")), initial=self.lines + 1), 1, None)
        names = list(pattern.groupindex)
        keys = list(zip(parts[2::step], *(parts[pattern.groupindex[name] :: step] for name in names)))
        alike: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
        for key, line in zip(keys, zip(numbers, parts[1::step])):
            alike[key].append(line)
        for key, lines in alike.items():
            groups = {name: text.strip() for name, text in zip(names, key[1:]) if text}
            text = parts[keys.index(key) * step + 3]
            self._host(_host_in(lines[0][1])).devices.add_lines(form, groups, text, lines)
        return rest

    def _scan(self, block: str, start: int, end: int) -> int:
        self._first_line = "".join(_FIRST_LINE.findall(block, start, end)[-1:]) or self._first_line
        return end

    def _add_line(self, line: str, host: str, formats: Sequence[LogFormat], *, is_quoted: bool = False) -> None:
        number, driver = self.lines + 1, _DRIVER.search(line, 0, _LONGEST_PREFIX)
        prefix = _PREFIX.fullmatch(line, 0, driver.start()) if driver and not is_quoted else None
        if driver and prefix:
            message = line[driver.start() : _LONGEST_LINE].replace("\\x0a", " ").replace("#012", " ")
            its = self._host(host or _host_in(prefix[0]))
            its.gpus.add(number, message, prefix[0])
            if message.startswith(_LOADED):
                its.found.loaded_at = number
        elif driver and not _OTHER_PROGRAM.search(line, 0, driver.start()):
            self._host(host or _host_in(line[: driver.start()])).note_other_line(line[:_LONGEST_LINE])
        for form in () if is_quoted else formats:
            match = _search(form, line)
            if match and (prefix := _PREFIX.fullmatch(line, 0, match.start())):
                its = self._host(host or _host_in(prefix[0]))
                if form is not _BOOT:
                    its.devices.add_match(number, form, match, prefix[0])
                elif len(its.boots) < _MAX_BOOTS:
                    its.boots.append((number, _moment(prefix[0])[0]))
                return

    def _host(self, name: str) -> _Host:
        name = name or self._heading
        if name not in self._hosts:
            if len(self._hosts) >= _MAX_HOSTS:
                raise ValueError(f"it names more than {_MAX_HOSTS:,} hosts")
            self._hosts[name] = _Host(self._formats)
        return self._hosts[name]

    def _note_quiet_hosts(self, block: str) -> None:
        """A host gets a verdict even if none of its lines has a keyword."""
        words = {it[it.rfind(" ") + 1 :] for it in block.split(" kernel: ")[:-1]} - self._hosts.keys()
        for word in sorted(words):
            end = block.find(f"{word} kernel: ") + len(f"{word} kernel: ")
            before = block[block.rfind("\n", 0, end) + 1 : end]
            if len(before) < _LONGEST_PREFIX and _PREFIX.fullmatch(before) and _host_in(before):
                self._host(_host_in(before))
        for name in sorted(set(_SHELL_HOSTS.findall(f"\n{block}")) - self._hosts.keys()):
            if not _NO_HOST.fullmatch(name):
                self._host(name)


def _shapes(text: str) -> bytes:
    """The distinct lines, once hexadecimal digits are left out. A log repeats itself, so this is quick to search."""
    return b"\n".join(set(text.encode(errors="replace").translate(None, b"0123456789abcdef").split(b"\n")))


def _lines_with(keywords: set[str], block: str) -> list[int]:
    starts = set()
    for keyword in keywords:
        at = block.find(keyword)
        while at >= 0:
            starts.add(block.rfind("\n", 0, at) + 1)
            at = block.find(keyword, block.find("\n", at) + 1 or len(block))
    return sorted(starts)


def _search(form: LogFormat, line: str) -> re.Match[str] | None:
    return (
        compiled(rf"(?<![\w-])(?:{form.pattern})").search(line, 0, _LONGEST_MESSAGE) if form.keyword in line else None
    )


def _is_another_programs(line: str) -> bool:
    driver = _DRIVER.search(line, 0, _LONGEST_PREFIX)
    return line.startswith("[") and not (driver and _PREFIX.fullmatch(line, 0, driver.start()))


def _host_in(prefix: str) -> str:
    if prefix.startswith("[") and prefix.count("]") == 1 and prefix.endswith("] "):
        return ""
    names = (it[1] for it in (_SYSLOG_HOST.search(prefix), _SHELL_HOST.match(prefix)) if it)
    return next((it for it in names if not _NO_HOST.fullmatch(it)), "")


def _expanded(name: str) -> list[str]:
    with contextlib.suppress(ValueError):
        return list(islice(expand_hostlist(name), _MAX_HOSTS))
    return [name]


def _journal_entry(line: str) -> tuple[str, str]:
    """The entry as a line of syslog would have it, and its host."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        entry = json.loads(line)
        if entry.get("_TRANSPORT", "kernel") != "kernel":
            return "", ""
        microseconds, text = journal_message(entry)
        stamp = f"[{microseconds / 1e6:.6f}] " * bool(microseconds)
        return stamp + " ".join(text.splitlines()), _host_in(f"{entry.get('_HOSTNAME', '')}: ")
    # Broken JSON. Any driver text in it is passed on as an unparsed line, which can make the verdict unknown.
    return f"? ? {line[found.start() :]}" if (found := _DRIVER.search(line)) else "", ""


def _moment(prefix: str) -> tuple[float, float | None]:
    """Good enough to tell how far apart two lines are. Lines with no time count as simultaneous."""
    up, date = _UPTIME.search(prefix), _DATE.search(prefix)
    uptime = float(up[1] or up[2]) if up else None
    if epoch := _EPOCH.match(prefix):
        return float(epoch[0]), uptime
    if not date:
        # Most lines of `dmesg -H` have only the time since the line before, and count towards no rate.
        return (math.nan, 0) if "  +" in prefix else (uptime or 0, uptime)
    day, hour, minute, second = (int(it or 0) for it in date.groups()[2:])
    return ((_days_before(date[1] or date[2] or "1") + day) * 24 + hour) * 3600 + minute * 60 + second, uptime


def _days_before(month: str) -> int:
    name = month[:3].lower()
    if month.isdecimal() or name in _MONTHS:
        return _DAYS_BEFORE[int(month) % 13 if month.isdecimal() else _MONTHS.index(name) + 1]
    # In another language: far from every other month.
    return 400 * (1 + zlib.crc32(month.encode()) % 1000)


def _stamp(before_message: str) -> str:
    prefix = _PREFIX.fullmatch(before_message)
    if not prefix:
        return ""
    date = " ".join((prefix["syslog"] or "").split()[:-2])
    microseconds = prefix["microseconds"]
    return (date or prefix["stamp"] or (f"{microseconds[:-6]}.{microseconds[-6:]}" if microseconds else "")).strip(
        "[ ]"
    )
