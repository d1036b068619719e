"""Asks NCCL's RAS service about a job that still lives, and reads its report."""

from __future__ import annotations

import json
import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Dict, List, Optional

from ..base.records import Record
from .packed import Packed

_MOST_BYTES = 64 << 20
_MOST_LISTED = 128
_MOST_STALLS = 2048
_HOST = r"[\w.:%-]{1,100}"
_SECTION = re.compile(r"(?:#(\d{1,9})-\d+ \((\w{1,32})\) )?(INCOMPLETE|DEAD|MISMATCH|ERROR|TIMEOUT)$")
_TOTALS = re.compile(r"\(total\)\n(?: +\d+){2,4} +(\d{1,9}) *$", re.MULTILINE)
_GROUP_ROW = re.compile(r"^ *(\d{1,9}) +\d+ +\d+ +[\d-]+ +(\d{1,9}) +\d+ +[A-Z]+ +[A-Z]+ *$", re.MULTILINE)
_PROCESS = re.compile(rf"Process (\d{{1,10}}) on node ({_HOST}) managing")
_RANK = re.compile(rf"Rank (\d{{1,9}}) .{{0,99}}managed by process (\d{{1,10}}) on node ({_HOST})")
_MISSING_RANK = re.compile(r"The missing rank: (\d{1,9})$")
_OPERATION = re.compile(r"Communicator ranks have different (?:(\w{1,40}) operation counts|status)")
_COUNT = re.compile(r"(?:(\d{1,9}) ranks have|Rank \d+ has) (?:launched up to operation (\d{1,18})|not launched any)")


@dataclass
class Process(Record):
    # An IP address.
    host: str
    pid: int
    # Known only from a communicator that spans the job.
    rank: Optional[int] = None
    is_dead: bool = False


@dataclass
class Stall(Record):
    """A communicator whose ranks differ in their count of one operation. That is normal while the counts rise."""

    communicator: str
    operation: str
    # How many ranks have each count.
    counts: Dict[str, int] = field(default_factory=dict)
    # Those with the lowest count, and those with a higher one. The text form lists only a small minority.
    behind: List[Process] = field(default_factory=list)
    ahead: List[Process] = field(default_factory=list)


@dataclass
class Ras(Packed):
    # Processes that did not answer.
    missing: List[Process] = field(default_factory=list)
    stalls: List[Stall] = field(default_factory=list)
    # The sum of all counts, which only the JSON form has.
    launched: Optional[int] = None

    @classmethod
    def parse(cls, text: str) -> Ras:
        """Of ncclras's text or JSON. Anything else gives an empty report, since any user can listen on that port."""
        text = text[:_MOST_BYTES]
        report = cls()
        if text.lstrip()[:1] == "{":
            try:
                report._read_json(json.loads(text, parse_int=lambda digits: int(digits[:20]))["communicators"])
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                return cls()
        else:
            _TextReader(report, text).read()
        report._trim()
        return report

    def _read_json(self, communicators: list[dict[str, Any]]) -> None:
        everyone = [it for comm in communicators for it in (*comm["ranks"], *comm.get("missing_ranks", ()))]
        world = len({(it["host"], it["pid"], it.get("cuda_dev")) for it in everyone})
        ranks = {
            (it["host"], it["pid"]): int(it["rank"])
            for comm in reversed(communicators)
            for it in (*comm["ranks"], *comm.get("missing_ranks", ()))
            if comm["size"] == world
        }

        def process(it: dict[str, Any]) -> Process:
            is_dead = bool(it.get("status", {}).get("considered_dead"))
            return Process(_safe(it["host"]), int(it["pid"]), ranks.get((it["host"], it["pid"])), is_dead)

        self.launched = 0
        for comm in communicators:
            # A rank may also be missing because it has not joined yet, or has left.
            gone = [it for it in comm.get("missing_ranks", ()) if any(it.get("status", {}).values())]
            self.missing += map(process, gone)
            counts: dict[str, dict[int, list[dict[str, Any]]]] = {}
            for it in comm["ranks"]:
                for operation, count in it["collective_counts"].items():
                    counts.setdefault(operation, {}).setdefault(int(count), []).append(it)
                    self.launched += int(count)
            for operation, found in counts.items():
                if len(found) > 1:
                    lowest = min(found)
                    ahead = [process(it) for count, some in found.items() if count > lowest for it in some]
                    sizes = {str(count): len(some) for count, some in found.items()}
                    behind = list(map(process, found[lowest]))
                    self.stalls.append(Stall(_safe(comm["hash"]), _safe(operation), sizes, behind, ahead))

    def _trim(self) -> None:
        merged: dict[tuple[str, int], Process] = {}
        for it in self.missing:
            known = merged.setdefault((it.host, it.pid), it)
            known.rank, known.is_dead = it.rank if known.rank is None else known.rank, known.is_dead or it.is_dead
        self.missing = list(merged.values())[: 8 * _MOST_LISTED]
        del self.stalls[_MOST_STALLS:]
        # Being ahead matters only for a process that is behind elsewhere: it waits there, and so is a victim.
        ahead = {(it.host, it.pid) for stall in self.stalls for it in stall.ahead}
        for stall in self.stalls:
            stall.behind = sorted(stall.behind, key=lambda it: (it.host, it.pid) in ahead)[:_MOST_LISTED]
        behind = {(it.host, it.pid) for stall in self.stalls for it in stall.behind}
        for stall in self.stalls:
            stall.ahead = [it for it in stall.ahead if (it.host, it.pid) in behind]
            behind -= {(it.host, it.pid) for it in stall.ahead}


def _safe(text: str) -> str:
    return re.sub(r"[^\w.:%-]", "", text[:100], flags=re.ASCII)


class _TextReader:
    def __init__(self, report: Ras, text: str) -> None:
        self._report, self._lines = report, [line[:300].strip() for line in text.splitlines()]
        head = text[:100_000].replace("\r", "")
        totals = _TOTALS.search(head)
        self._whole = {row[1] for row in _GROUP_ROW.finditer(head) if totals and row[2] == totals[1]}
        self._section = self._communicator = ""
        self._is_whole = False
        self._listed: dict[int, list[Process]] = {}
        self._stall: Stall | None = None
        self._count = 0

    def read(self) -> None:
        for line in self._lines:
            section, operation = _SECTION.match(line), _OPERATION.match(line)
            if section or operation:
                self._close_stall()
            if section:
                self._is_whole, self._communicator, self._section = section[1] in self._whole, section[2], section[3]
            elif operation and operation[1] and self._communicator:
                self._stall = Stall(self._communicator, operation[1])
            elif self._section in ("INCOMPLETE", "DEAD"):
                self._missing(line)
            elif self._stall:
                self._counted(line, self._stall)
        self._close_stall()

    def _process(self, line: str) -> Process | None:
        found = _RANK.match(line)
        return Process(found[3], int(found[2]), int(found[1]) if self._is_whole else None) if found else None

    def _missing(self, line: str) -> None:
        missing, process, rank = self._report.missing, _PROCESS.match(line), _MISSING_RANK.match(line)
        ranked = self._process(line)
        if process:
            missing.append(Process(process[2], int(process[1]), is_dead=self._section == "DEAD"))
        elif ranked:
            missing.append(ranked)
        elif rank and self._is_whole and len(missing) == 1:
            missing[0].rank = int(rank[1])

    def _counted(self, line: str, stall: Stall) -> None:
        count, process = _COUNT.match(line), self._process(line)
        if count:
            self._count = int(count[2] or 0)
            stall.counts[str(self._count)] = int(count[1] or 1)
        if process:
            self._listed.setdefault(self._count, []).append(process)

    def _close_stall(self) -> None:
        stall = self._stall
        if stall and len(stall.counts) > 1:
            stall.behind = self._listed.pop(min(map(int, stall.counts)), [])
            stall.ahead = [it for some in self._listed.values() for it in some]
            self._report.stalls.append(stall)
        self._stall, self._listed = None, {}


def ask(timeout: float, port: int = 28028) -> str:
    """The report of the job on this machine, as JSON if its NCCL has that. Empty if nothing answers in time."""
    deadline = time.monotonic() + timeout
    # NCCL listens on whichever address `localhost` has first.
    for address in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((address, port), max(timeout, 0.01)) as connection:
            return _converse(connection, deadline)
        if time.monotonic() >= deadline:
            break
    return ""


def _converse(connection: socket.socket, deadline: float) -> str:
    def answer(command: str, *, is_last: bool = False) -> bytes:
        connection.sendall(f"{command}\n".encode())
        received = bytearray()
        while len(received) < _MOST_BYTES and (is_last or not received.endswith(b"\n")):
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            connection.settimeout(left)
            piece = connection.recv(1 << 16)
            if not piece:
                break
            received += piece
        return bytes(received)

    if not answer("CLIENT PROTOCOL 2").upper().startswith(b"SERVER PROTOCOL "):
        return ""
    # RAS takes up to five seconds more than this when a process does not answer. Zero would mean no limit.
    answer(f"TIMEOUT {max(1, min(5, int(deadline - time.monotonic()) - 6))}")
    # An older NCCL refuses this, and goes on to send text.
    answer("SET FORMAT json")
    return answer("VERBOSE STATUS", is_last=True).decode(errors="replace")
