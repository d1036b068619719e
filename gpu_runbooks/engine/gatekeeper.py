"""Applies the fleet guards to one step of one incident."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import MITIGATIONS

from ..settings import Settings
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.controls import Pause
from ..store.figures import Brief
from ..telling import wording
from . import admission
from .admission import FLEET, Gate, Refusal, Scope
from .census import Census
from .incident import Incident
from .spread import Spread

# Reports that come later than this after a node's fault was confirmed do not hold its repair back.
_SAME_TIME = timedelta(minutes=1)


@dataclass
class Gatekeeper:
    books: Books
    settings: Settings
    inventory: Inventory
    by_command: bool = False

    def pause_of(self, node: str) -> Pause | None:
        scopes = {FLEET, f"node {node}", *(f"group {group}" for group in self.inventory.groups_of(node))}
        return next((pause for pause in self._pauses if pause.scope in scopes), None)

    def stops_repairs_of(self, node: str) -> bool:
        rack = admission.rack_scope_name(self.inventory.racks.get(node, ""))
        return bool(self.pause_of(node) or self.books.breakers.open().keys() & {FLEET, rack})

    def refusal_of_look(self, node: str) -> Refusal | None:
        said = f"{self.settings.fleet.investigations} nodes are being looked at already. Others go first."
        is_full = self.books.figures.looks_running() >= self.settings.fleet.investigations
        return self._paused(node) or (Refusal(Gate.BUDGET_INVESTIGATIONS, said) if is_full else None)

    def refusal_of_repair(self, incident: Incident, runbook: str) -> Refusal | None:
        """Also counts the node as confirmed, which may trip a breaker."""
        node = incident.node
        if paused := self._paused(node):
            return paused
        fault, is_new = _fault_of(incident), incident.confirmed_at is None
        if incident.confirmed_at is None:
            incident.confirmed_at = self.books.now
            self.books.incidents.change(incident.id, confirmed_at=self.books.now, fault=fault)
        # The rack first: once its breaker is open, it is one failure to the fleet.
        racks = [*filter(None, [self.inventory.racks.get(node)]), None]
        census = Census(self.books, self.settings, self.inventory)
        for rack in racks:
            load = census.load(rack)
            if (load.trips or (is_new and not load.is_tripped)) and (spread := census.spread(rack, fault)):
                self._trip(load.scope, rack, spread)
                census = Census(self.books, self.settings, self.inventory)
        is_awaited = partial(self._is_awaited, incident.confirmed_at + _SAME_TIME)
        loads = [census.load(rack, besides=node, is_awaited=is_awaited) for rack in racks]
        takes_out = runbook not in MITIGATIONS and not incident.is_out and not incident.was_seen_out
        return admission.refusal(loads, takes_out=takes_out)

    def _is_awaited(self, reported_by: datetime, other: Brief) -> bool:
        """Whether a node that has not been looked at yet is about to be."""
        is_abandoned = self.by_command and not other.claimed_until and other.opened_at < self.books.now - _SAME_TIME
        return other.opened_at <= reported_by and not is_abandoned and not self.pause_of(other.node)

    @cached_property
    def _pauses(self) -> list[Pause]:
        return self.books.pauses.active()

    def _paused(self, node: str) -> Refusal | None:
        pause = self.pause_of(node)
        return Refusal(Gate.PAUSED, wording.pause(pause)) if pause else None

    def _trip(self, scope: Scope, rack: str | None, spread: Spread) -> None:
        breaker = self.books.breakers.trip(scope.name, spread.nodes, str(spread))
        self.books.incidents.wake([Gate.OTHERS_UNEXAMINED])
        notice = wording.tripped(breaker, scope, rack)
        self.books.audit.record("breaker_opened", notice.body)
        # A rack that trips just after the fleet is the same event, which has had its page.
        fleets = self.books.breakers.open().get(FLEET) if rack else None
        if not (
            fleets and fleets.opened_at and self.books.now - fleets.opened_at < timedelta(seconds=scope.breaker_window)
        ):
            self.books.outbox.add(notice)


def _fault_of(incident: Incident) -> str | None:
    """The leading finding, in words that are the same on every node."""
    if incident.is_silent:
        return str(Reason.UNREACHABLE.value)
    diagnoses = (it.run.diagnosis for it in reversed(incident.attempts))
    leading = (it.findings[0] for it in diagnoses if it and it.findings)
    return next((it.check if it.code is None else f"{it.check} {it.code}" for it in leading), None)
