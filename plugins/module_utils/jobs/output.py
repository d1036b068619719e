"""A digest of a job's output: the few lines of its last failure, and who wrote them."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional, TextIO

from ..base.records import Record
from .attempt import Attempt
from .clock import between, time_of
from .messages import COMPLAINTS, DEATHS, ENDINGS, TEARDOWNS, Kind
from .packed import Packed
from .scan import Scanner, clean, step_of
from .sighting import Sighting, read_line

_MOST_ADDRESSES = 20_000
_MOST_SIGHTINGS = 120_000
# Of each kind, this many lines keep their text, and as many again if each has a new detail.
_QUOTED = 40
# As a warning, anything else is something that the program has dealt with.
_TELLING_WARNINGS = frozenset(
    {Kind.ECC, Kind.GPU_LOST, Kind.XID, Kind.NO_GPU, Kind.NAN, Kind.PORT_DOWN, Kind.PORT_UP, Kind.BUSY, Kind.LEFT}
)
_NEVER_WARNINGS = DEATHS | ENDINGS | TEARDOWNS | {Kind.WRONG_RESULT, Kind.COUNTERS}
# NCCL's errors run over several lines, of which only the first has the rank.
_CONTINUING = COMPLAINTS | {Kind.ADAPTER, Kind.ECC, Kind.NVLINK, Kind.KERNEL_FAILED, Kind.CUDA_OOM, Kind.NO_GPU}


@dataclass
class Log(Record):
    """One file."""

    name: str
    node: Optional[str] = None
    size: int = 0
    sightings: List[Sighting] = field(default_factory=list)
    addresses: List[Sighting] = field(default_factory=list)
    # From attempts before the last.
    earlier_nans: List[Sighting] = field(default_factory=list)
    # The time of the last step, and the seconds since the one sampled before it, if the lines have times.
    step_at: Optional[float] = None
    step_seconds: float = 0.0


@dataclass
class Output(Packed):
    # By name, node and content, so that a file that several nodes send counts once.
    logs: Dict[str, Log] = field(default_factory=dict)
    # How many sightings of each kind the logs hold.
    counts: Dict[str, int] = field(default_factory=dict)
    # The details that have a quoted line, by kind.
    quoted: Dict[str, List[str]] = field(default_factory=dict)

    def add(self, stream: TextIO, name: str = "", node: str | None = None) -> None:
        """`name` is the file's path, which may tell its rank or node. `node` is for a file that one node wrote."""
        scanner = _scanner(threading.get_ident())
        log = _Reader(Log(clean(name)[-200:], node), scanner).read(stream)
        self._keep(f"{log.name} {node or ''} {log.size} {scanner.checksum:x}", log)

    def merge(self, other: Output) -> None:
        for key, log in other.logs.items():
            self._keep(key, log)

    def _keep(self, key: str, log: Log) -> None:
        if key in self.logs:
            return
        kept, total = [], sum(self.counts.values())
        for sighting in log.sightings:
            count = self.counts.get(sighting.kind.value, 0)
            if total < _MOST_SIGHTINGS or count < _QUOTED:
                kept.append(sighting if self._is_quoted(sighting, count) else replace(sighting, message=""))
                self.counts[sighting.kind.value], total = count + 1, total + 1
        self.logs[key] = replace(log, sightings=kept)

    def _is_quoted(self, sighting: Sighting, count: int) -> bool:
        details = self.quoted.setdefault(sighting.kind.value, [])
        if len(details) < _QUOTED and sighting.detail not in details:
            details.append(sighting.detail)
            return True
        return count < _QUOTED


@functools.lru_cache(maxsize=4)
def _scanner(thread: int) -> Scanner:
    """The files of a job's ranks are alike, so what was learnt from one serves the next."""
    return Scanner()


class _Reader:
    def __init__(self, log: Log, scanner: Scanner) -> None:
        self._log, self._scanner, self._attempt = log, scanner, Attempt()
        self._addresses: dict[tuple[str, str], Sighting] = {}
        # The process that torchrun's closing report is about, by task.
        self._reports: dict[int | None, Sighting] = {}
        # Speakers whose next traceback does not end them, with the line at which that lapses.
        self._excused: dict[tuple[int | None, str], int] = {}
        self._previous: Sighting | None = None

    def read(self, stream: TextIO) -> Log:
        for number, line, rules in self._scanner.lines(stream):
            if rules is None:
                self._step(line)
                continue
            found = read_line(number, line, rules)
            if found:
                self._take(*found)
        log = self._log
        log.size, log.sightings = self._scanner.size, self._attempt.errors()
        log.addresses = sorted(self._addresses.values(), key=lambda it: it.line)
        log.earlier_nans = [replace(it, message="") for it in self._attempt.earlier_nans]
        return log

    def _step(self, line: str) -> None:
        name = step_of(line)
        if name and self._attempt.step(name):
            self._scanner.listen_again()
            at, log = time_of(line), self._log
            log.step_seconds = between(log.step_at, at) if at and log.step_at else 0.0
            log.step_at = at

    def _take(self, it: Sighting, body: str) -> None:
        if it.kind in (Kind.ADDRESS, Kind.START):
            self._start(it)
        elif it.kind is Kind.REPORT:
            self._report(it)
        elif it.kind is Kind.EXCUSE:
            if len(self._excused) > _MOST_ADDRESSES:
                self._excused.clear()
            self._excused[it.task, it.host] = it.line + 60
        elif it.kind is not Kind.HARMLESS and not self._is_excused(it):
            it.is_warning &= it.kind not in _NEVER_WARNINGS
            if not it.is_warning or it.kind in _TELLING_WARNINGS:
                self._attribute(it, body)
                self._attempt.add(it)

    def _start(self, it: Sighting) -> None:
        if self._attempt.start(it):
            self._scanner.listen_again()
        if it.kind is Kind.ADDRESS and len(self._addresses) < _MOST_ADDRESSES:
            self._addresses[it.host, it.detail] = replace(it, message="")

    def _report(self, it: Sighting) -> None:
        if it.rank is None:
            if len(self._reports) > _MOST_ADDRESSES:
                self._reports.clear()
            self._reports[it.task] = it
        elif it.task in self._reports:
            report = self._reports[it.task]
            # Unlabelled reports of several nodes can mingle. Then the host above may be another's.
            host = it.host or (report.host if it.line == report.line + 1 or it.task is not None else "")
            self._reports[it.task] = replace(it, host=host)

    def _is_excused(self, it: Sighting) -> bool:
        if not it.is_raised or it.rank is not None:
            return False
        return self._excused.pop((it.task, it.host), -1) >= it.line and it.kind is Kind.EXCEPTION

    def _attribute(self, it: Sighting, body: str) -> None:
        """Gives a line with no rank the speaker of the message that it continues."""
        report, previous = self._reports.get(it.task), self._previous
        self._previous = it
        if it.rank is not None or it.named:
            return
        if report and body.startswith("  ") and "what():" not in body and it.line - report.line < 200:
            if it.task is not None or it.is_raised or it.line == report.line + 1:
                it.rank, it.local, it.host = report.rank, report.local, report.host
        elif (
            previous
            and it.kind in _CONTINUING
            and body.startswith(("nccl", "NET/", "socket", "Net :", "Cuda failure", "Search for"))
            and it.line - previous.line <= 3
            and previous.task == it.task
            and it.host in ("", previous.host)
        ):
            it.rank, it.local, it.host = previous.rank, previous.local, previous.host
