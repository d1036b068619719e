"""Slurm's records of a node's drains, which show one that a write of ours has replaced.

slurmctld's log has every drain, but only on the controller. slurmdbd's events can be read anywhere, and by a later run,
but have no drain of a busy node, and only the last of those in one second.
"""

from __future__ import annotations

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from ..base import host
from ..model.marker import Marker, quoted
from .slurm_client import Client

_EVENT = re.compile(r"^(\d{4}-[\dT:-]+)\|(?:(\d{4}-[\dT:-]+)|\w*)\|", re.MULTILINE)
# Slurm's own events, which are nobody's drain.
_POWER_SAVING = ("Powered down", "Powered down after SuspendTimeout")
# The database keeps no more of a reason.
_LONGEST_REASON = 255
# slurmctld sends its events from a queue.
_LAG_SECONDS = 5
# Minutes of a large cluster's log, which is as long as it takes the next run to follow one that was killed.
_RECENT_BYTES = 4 << 20


class Event(NamedTuple):
    start: str
    # Empty while it lasts.
    end: str
    reason: str

    @property
    def started_at(self) -> float:
        return datetime.fromisoformat(self.start).timestamp()

    @property
    def is_ours(self) -> bool:
        is_truncated = len(self.reason) >= _LONGEST_REASON - 1 and self.reason.startswith("gpu-runbooks[")
        return is_truncated or Marker.parse(self.reason) is not None


class _Line(NamedTuple):
    stamp: str
    # Empty where the node was put back in service.
    reason: str


class Log:
    """One node's lines in slurmctld's log. There are none where this host cannot read that file."""

    def __init__(self, client: Client, node: str) -> None:
        self._file = Path(client.config.get("SlurmctldLogFile", ""))
        said = r"reason set to: (.*)|state set to (?!.*(?:DRAIN|DOWN|FAIL)).*"
        self._line = re.compile(rf"^\[([^\]\n]*)\] update_node: node {re.escape(node)} (?:{said})", re.MULTILINE)
        self._offset = 0

    @property
    def is_readable(self) -> bool:
        return os.access(self._file, os.R_OK) and self._file.is_file()

    def mark(self) -> None:
        self._offset = self._size()

    def foreign_reason(self, own: str = "") -> str:
        """The latest since `mark`."""
        reasons = (line.reason for line in reversed(self._lines_from(self._offset)))
        return next((it for it in reasons if it and it != own and not Marker.parse(it)), "")

    def last_reason(self) -> str:
        return next((line.reason for line in reversed(self._recent_lines()) if line.reason), "")

    def lost_reason(self) -> str:
        """Someone's drain that a run replaced or lifted and never put back, because it was killed or cut off."""
        lines = self._recent_lines()
        foreign = [at for at, line in enumerate(lines) if line.reason and not Marker.parse(line.reason)]
        if not foreign or foreign[-1] == len(lines) - 1:
            return ""
        theirs, following, *later = lines[foreign[-1] :]
        if not _are_back_to_back(theirs, following):
            return ""
        if following.reason:
            is_adopted = _same(_adopted(following.reason), theirs.reason) and bool(_adopted(following.reason))
            return theirs.reason if not is_adopted and all(line.reason for line in later) else ""
        came_upon_ours = foreign[-1] > 0 and Marker.parse(lines[foreign[-1] - 1].reason)
        return theirs.reason if came_upon_ours and not later else ""

    def _recent_lines(self) -> list[_Line]:
        return self._lines_from(max(0, self._size() - _RECENT_BYTES))

    def _size(self) -> int:
        if not self.is_readable:
            return 0
        # Over NFS, only a file that has just been opened has its true size.
        with self._file.open("rb") as stream:
            return stream.seek(0, os.SEEK_END)

    def _lines_from(self, offset: int) -> list[_Line]:
        if not self.is_readable:
            return []
        with self._file.open("rb") as stream:
            stream.seek(offset)
            return [_Line(*line) for line in self._line.findall(stream.read().decode(errors="replace"))]


def _are_back_to_back(first: _Line, second: _Line) -> bool:
    """False with a LogTimeFormat that is not ISO 8601."""
    try:
        earlier, later = (datetime.fromisoformat(line.stamp[:19]) for line in (first, second))
    except ValueError:
        return False
    return (later - earlier).total_seconds() <= _LAG_SECONDS


def is_recorded(client: Client) -> bool:
    return client.config.get("AccountingStorageType", "").endswith("slurmdbd")


def read(client: Client, node: str, is_current: Callable[[Event], bool] | None = None) -> list[Event]:
    """Oldest first, once the newest is current. Empty if slurmdbd does not answer, or has fallen behind."""
    selection = (f"Clusters={client.config['ClusterName']}", f"Nodes={node}", "Start=now-30days", "End=now+1days")
    argv = (
        "sacctmgr",
        "--noheader",
        "--parsable2",
        "show",
        "event",
        *selection,
        "format=TimeStart,TimeEnd,Reason",
    )

    def query() -> list[Event] | None:
        command = host.run(argv, min(client.timeout, 2 * _LAG_SECONDS))
        return parse(command.output) if command.ok else None

    def is_fresh(events: list[Event]) -> bool:
        return not is_current or (bool(events) and is_current(events[-1]))

    events = host.poll(query, lambda it: it is None or is_fresh(it), _LAG_SECONDS, longest_pause=0.5)
    return events if events and is_fresh(events) else []


def parse(text: str) -> list[Event]:
    _, *parts = _EVENT.split(text)
    rows = zip(parts[::3], parts[1::3], parts[2::3])
    events = sorted(Event(start, end or "", reason.rstrip("\n")) for start, end, reason in rows)
    return [it for it in events if it.reason not in _POWER_SAVING]


def replaced(events: Sequence[Event], marker: str, last_written: float) -> str:
    """The reason of someone else's drain, in the node's latest time out of service, that no marker has adopted.

    `last_written` is the time of our previous write, which may have replaced that drain too.
    """
    outage = list(events[-1:])
    for event in reversed(events[:-1]):
        if event.end != outage[0].start:
            break
        outage.insert(0, event)
    foreign = [index for index, event in enumerate(outage) if event.reason and not event.is_ours]
    if not foreign:
        return ""
    earlier, (theirs, *later) = outage[: foreign[-1]], outage[foreign[-1] :]
    adopted = _adopted(later[0].reason if later else marker)
    if not adopted:
        return theirs.reason
    # A marker goes on quoting an earlier drain. It may also quote a text that no event has, if only that was edited.
    quotes_earlier = any(_same(adopted, _adopted(it.reason) if it.is_ours else it.reason) for it in earlier)
    # A takeover only renames the drain, which makes no event. Then the marker itself, which is whole, must match.
    is_adopted = _same(adopted, theirs.reason) if later else _letters(adopted) == _letters(quoted(theirs.reason))
    is_new = not later and theirs.started_at >= last_written - _LAG_SECONDS
    return theirs.reason if (quotes_earlier or is_new) and not is_adopted else ""


def _adopted(marker: str) -> str:
    return re.sub(
        r"( ; down since @\d+)?( ; power cut)?( ; replacing \S+)? #\w{4}$", "", marker.partition(" ; was: ")[2]
    )


def _same(adopted: str, reason: str) -> bool:
    """A marker drops some characters, and the database cuts a long one short."""
    one, other = _letters(adopted), _letters(reason)
    return bool(other) and (other.startswith(one) or one.startswith(other))


def _letters(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text)
