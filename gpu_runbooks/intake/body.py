"""Detects a body's format and parses its entries one by one, so that a bad entry does not reject the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import documents
from ..documents import storable
from ..errors import BadInput, TooLarge
from ..inventory.hosts import Inventory
from ..model.investigation import JobSignal
from ..model.signal import Signal
from . import alerts, gpud, nvsentinel
from .entry import NodeResolver, ParsedSignal

MAX_ENTRIES = 10_000
_MAX_REASON = 1000


@dataclass
class Skipped:
    reason: str
    # False for a valid entry that needs no action, such as a resolved alert.
    is_bad: bool = True


@dataclass
class Intake:
    signals: list[Signal] = field(default_factory=list)
    # One key for each signal, equal for repeats of one occurrence. None where repeats cannot be recognised.
    keys: list[str | None] = field(default_factory=list)
    jobs: list[JobSignal] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    # The body is in a monitor's format, not our own payload's.
    is_webhook: bool = False

    @property
    def is_bad(self) -> bool:
        """Any bad entry makes a payload bad.

        A webhook body may mix in unrelated alerts, so one good entry is enough.
        """
        return any(entry.is_bad for entry in self.skipped) and not (self.is_webhook and self.signals)

    def skip(self, reason: str, is_bad: bool) -> None:
        self.skipped.append(Skipped(storable(reason[:_MAX_REASON]), is_bad))


@dataclass(frozen=True)
class _Entries:
    # What error messages call an entry. None if the body is its only entry.
    noun: str | None
    entries: list[Any]
    # Returns the signal, or the reason to skip the entry.
    read: Callable[[Any, NodeResolver], ParsedSignal | JobSignal | str]


def take(body: Any, inventory: Inventory, node_labels: Sequence[str], node: str | None = None) -> Intake:
    """Parses a body. `node` is the default for entries that name no node."""
    nodes = NodeResolver(inventory, node_labels, node)
    found = _recognise(body, nodes)
    if len(found.entries) > MAX_ENTRIES:
        raise TooLarge(f"the body has {len(found.entries):,} entries, and the limit is {MAX_ENTRIES:,}")
    intake = Intake(is_webhook=found.read is not _read_payload)
    for number, entry in enumerate(found.entries, 1):
        where = f"{found.noun} {number}: " if found.noun else ""
        try:
            parsed = found.read(entry, nodes)
        except BadInput as error:
            intake.skip(f"{where}{error}", is_bad=True)
            continue
        if isinstance(parsed, ParsedSignal):
            intake.signals.append(parsed.signal)
            intake.keys.append(parsed.key)
        elif isinstance(parsed, JobSignal):
            intake.jobs.append(parsed)
        else:
            intake.skip(f"{where}{parsed}", is_bad=False)
    if found.read is alerts.read and body.get("truncatedAlerts") not in (None, 0, "0"):
        intake.skip("the sender left alerts out; raise its max_alerts", is_bad=False)
    return intake


def _recognise(body: Any, nodes: NodeResolver) -> _Entries:
    for name, noun, read in (("alerts", "alert", alerts.read), ("events", "event", nvsentinel.read)):
        if isinstance(body, dict) and name in body:
            if not isinstance(body[name], list):
                raise BadInput(f"{name}: expected a list")
            return _Entries(noun, body[name], read)
    entries = body if isinstance(body, list) else [body]
    if any(map(gpud.is_component, entries)):
        return _Entries("state", gpud.states(entries, nodes), gpud.read)
    if any(map(nvsentinel.is_event, entries)):
        return _Entries("event" if entries is body else None, entries, nvsentinel.read)
    return _Entries("entry" if entries is body else None, entries, _read_payload)


def _read_payload(entry: Any, nodes: NodeResolver) -> ParsedSignal | JobSignal:
    if isinstance(entry, dict) and "job" in entry and not entry.get("node"):
        return documents.validate(JobSignal, {name: value for name, value in entry.items() if name != "node"})
    given = documents.validate(
        Signal, {"node": nodes.given} | entry if nodes.given and isinstance(entry, dict) else entry
    )
    signal = given.model_copy(update={"node": nodes.named(given.node, "node")})
    # Without a start time, an identical payload may be about a new fault.
    return ParsedSignal(signal, signal.model_dump(exclude_none=True) if signal.started_at else None)
