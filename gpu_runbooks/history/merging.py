"""What a file adds to the incidents that were imported before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from .formulas import printable
from .records import Record

Identity = tuple[str, datetime, str]


@dataclass
class Merged:
    new: list[Record] = field(default_factory=list)
    # By id: those that have since been resolved, or corrected.
    changed: dict[int, Record] = field(default_factory=dict)


def merge(stored: Mapping[int, Record], read: Iterable[Record]) -> Merged:
    """An incident is its node, start and fault. Only within one file do different ends make different incidents."""
    known: dict[Identity, dict[datetime | None, int]] = defaultdict(dict)
    for number, record in stored.items():
        known[_identity(record)][_second(record.resolved_at)] = number
    given: dict[Identity, dict[datetime | None, Record]] = defaultdict(dict)
    for record in read:
        given[_identity(record)].setdefault(_second(record.resolved_at), record)
    merged = Merged()
    for identity, by_end in given.items():
        # An older export, in which it was still open, says nothing new.
        if len(by_end) > 1 or known[identity]:
            by_end.pop(None, None)
        unmatched = [number for end, number in known[identity].items() if end not in by_end]
        for record in (it for end, it in by_end.items() if end not in known[identity]):
            if unmatched:
                number = unmatched.pop()
                merged.changed[number] = replace(record, rack=record.rack or stored[number].rack)
            else:
                merged.new.append(record)
    return merged


def _identity(record: Record) -> Identity:
    fault = " ".join(printable(record.fault or "").split())
    return record.node.lower(), record.started_at.replace(microsecond=0), fault


def _second(moment: datetime | None) -> datetime | None:
    """A spreadsheet drops the fractions."""
    return moment and moment.replace(microsecond=0)
