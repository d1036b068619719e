"""Applies the fleet guards (pauses, breakers and budgets) to one step of one incident."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from operator import itemgetter

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import MITIGATIONS

from ..inventory.hosts import Inventory
from ..model.incident import Activity, BlockReason, Incident
from ..settings import Settings
from ..store.controls import Pause
from ..store.database import Transaction
from ..store.queries import IncidentRow
from . import budgets, messages
from .budgets import FLEET, FailureTimes, Refusal, Scope, ScopeUsage, TripCause, longest_window, rack_scope_name

# Reports that come later than this after a node's fault was confirmed do not hold its repair back.
_SAME_TIME = timedelta(minutes=1)


class FleetUsage:
    def __init__(self, tx: Transaction, settings: Settings, inventory: Inventory) -> None:
        self._tx, self._now, self._settings, self._inventory = tx, tx.now, settings, inventory
        self._breakers = tx.breakers.all()
        longest = max(settings.fleet.breaker_window, settings.rack.breaker_window)
        self._by_rack: dict[str | None, list[IncidentRow]] = defaultdict(list)
        for brief in tx.counts.current(tx.now - timedelta(seconds=longest)):
            self._by_rack[inventory.racks.get(brief.node)].append(brief)

    def loads(self) -> list[ScopeUsage]:
        """Of the fleet, and of the racks where anything is going on."""
        racks = {*filter(None, self._by_rack), *filter(self._is_tripped, self._inventory.rack_sizes)}
        return [self.load(rack) for rack in (None, *sorted(racks))]

    def load(
        self,
        rack: str | None,
        *,
        besides: str | None = None,
        is_awaited: Callable[[IncidentRow], bool] = lambda brief: False,
    ) -> ScopeUsage:
        """Without a rack, the fleet's. `besides` is a node that is not to count against a budget."""
        others = [it for it in self._briefs(rack) if it.node != besides]
        scope = self._scope(rack)
        unexamined = (it for it in others if it.examined_at is None and is_awaited(it))
        confirmed = (node for _, node, _ in self._counted(self._briefs(rack), scope.breaker_window))
        return ScopeUsage(
            scope,
            in_repair=len({it.node for it in others if self._is_in_repair(it)}),
            out_of_service=len({it.node for it in others if it.is_out}),
            confirmed=self._causes(rack, confirmed),
            unexamined=self._causes(rack, (it.node for it in unexamined)),
            is_tripped=self._is_tripped(rack),
        )

    def spread(self, rack: str | None, fault: str | None) -> TripCause | None:
        """What trips that breaker, now that a node has failed with this fault."""
        scope = self._scope(rack)
        window, failures = longest_window(scope), FailureTimes(scope)
        recent = self._tx.counts.confirmed(self._now - timedelta(seconds=window))
        inside = (it for it in recent if not rack or self._inventory.racks.get(it.node) == rack)
        counted = sorted(self._counted(inside, window), key=itemgetter(0))
        for at, node, its_fault in counted:
            failures.add(self._cause(rack, node), its_fault, at.timestamp())
        if (spread := failures.spread(fault, self._now.timestamp())) is None:
            return None
        # By name, also where a whole rack has counted as one.
        since = self._now - timedelta(seconds=spread.seconds)
        nodes = {node for at, node, its_fault in counted if at > since and spread.fault in (None, its_fault)}
        return replace(spread, nodes=sorted(nodes))

    def _counted(self, briefs: Iterable[IncidentRow], window: int) -> Iterator[tuple[datetime, str, str | None]]:
        for it in briefs:
            if it.confirmed_at and it.confirmed_at > self._counts_from(window, it):
                yield it.confirmed_at, it.node, it.fault

    def _briefs(self, rack: str | None) -> list[IncidentRow]:
        return self._by_rack.get(rack, []) if rack else [it for its in self._by_rack.values() for it in its]

    def _scope(self, rack: str | None) -> Scope:
        if rack is None:
            return Scope.of(FLEET, self._settings.fleet, len(self._inventory.nodes))
        return Scope.of(rack_scope_name(rack), self._settings.rack, self._inventory.rack_sizes[rack])

    def _causes(self, rack: str | None, nodes: Iterable[str]) -> int:
        return len({self._cause(rack, node) for node in nodes})

    def _cause(self, rack: str | None, node: str) -> str:
        """To the fleet, a rack whose own breaker is open is one failure."""
        its = self._inventory.racks.get(node)
        return rack_scope_name(its) if not rack and its and self._is_tripped(its) else node

    def _counts_from(self, window: int, brief: IncidentRow) -> datetime:
        """What a person has seen when they reset either breaker counts for neither again."""
        names = (FLEET, rack_scope_name(self._inventory.racks.get(brief.node, "")))
        resets = (self._breakers[name].reset_at for name in names if name in self._breakers)
        return max([self._now - timedelta(seconds=window), *filter(None, resets)])

    def _is_tripped(self, rack: str | None) -> bool:
        breaker = self._breakers.get(rack_scope_name(rack) if rack else FLEET)
        return bool(breaker and breaker.opened_at)

    def _is_in_repair(self, brief: IncidentRow) -> bool:
        # An AWX job goes on although nobody follows it.
        is_alive = bool(self._settings.awx or (brief.claimed_until and brief.claimed_until > self._now))
        return brief.activity == Activity.REPAIR and is_alive


@dataclass
class Admission:
    tx: Transaction
    settings: Settings
    inventory: Inventory
    by_command: bool = False

    def pause_of(self, node: str) -> Pause | None:
        scopes = {FLEET, f"node {node}", *(f"group {group}" for group in self.inventory.groups_of(node))}
        return next((pause for pause in self._pauses if pause.scope in scopes), None)

    def stops_repairs_of(self, node: str) -> bool:
        rack = budgets.rack_scope_name(self.inventory.racks.get(node, ""))
        return bool(self.pause_of(node) or self.tx.breakers.open().keys() & {FLEET, rack})

    def admit_inspection(self, node: str) -> Refusal | None:
        said = f"{self.settings.fleet.investigations} nodes are being looked at already. Others go first."
        is_full = self.tx.counts.inspections_running() >= self.settings.fleet.investigations
        return self._paused(node) or (Refusal(BlockReason.BUDGET_INVESTIGATIONS, said) if is_full else None)

    def admit_repair(self, incident: Incident, runbook: str) -> Refusal | None:
        """Also counts the node as confirmed, which may trip a breaker."""
        node = incident.node
        if paused := self._paused(node):
            return paused
        fault, is_new = _fault_of(incident), incident.confirmed_at is None
        if incident.confirmed_at is None:
            incident.confirmed_at = self.tx.now
            self.tx.incidents.change(incident.id, confirmed_at=self.tx.now, fault=fault)
        # The rack first: once its breaker is open, it is one failure to the fleet.
        racks = [*filter(None, [self.inventory.racks.get(node)]), None]
        census = FleetUsage(self.tx, self.settings, self.inventory)
        for rack in racks:
            load = census.load(rack)
            if (load.trips or (is_new and not load.is_tripped)) and (spread := census.spread(rack, fault)):
                self._trip(load.scope, rack, spread)
                census = FleetUsage(self.tx, self.settings, self.inventory)
        is_awaited = partial(self._is_awaited, incident.confirmed_at + _SAME_TIME)
        loads = [census.load(rack, besides=node, is_awaited=is_awaited) for rack in racks]
        takes_out = runbook not in MITIGATIONS and not incident.is_out and not incident.was_seen_out_of_service
        return budgets.refusal(loads, takes_out=takes_out)

    def _is_awaited(self, reported_by: datetime, other: IncidentRow) -> bool:
        """Whether a node that has not been looked at yet is about to be."""
        is_abandoned = self.by_command and not other.claimed_until and other.opened_at < self.tx.now - _SAME_TIME
        return other.opened_at <= reported_by and not is_abandoned and not self.pause_of(other.node)

    @cached_property
    def _pauses(self) -> list[Pause]:
        return self.tx.pauses.active()

    def _paused(self, node: str) -> Refusal | None:
        pause = self.pause_of(node)
        return Refusal(BlockReason.PAUSED, messages.pause(pause)) if pause else None

    def _trip(self, scope: Scope, rack: str | None, spread: TripCause) -> None:
        breaker = self.tx.breakers.trip(scope.name, spread.nodes, str(spread))
        self.tx.incidents.wake([BlockReason.OTHERS_UNEXAMINED])
        notice = messages.tripped(breaker, scope, rack)
        self.tx.audit.record("breaker_opened", notice.body)
        # A rack that trips just after the fleet is the same event, which has had its page.
        fleets = self.tx.breakers.open().get(FLEET) if rack else None
        if not (
            fleets and fleets.opened_at and self.tx.now - fleets.opened_at < timedelta(seconds=scope.breaker_window)
        ):
            self.tx.outbox.add(notice)


def _fault_of(incident: Incident) -> str | None:
    """The leading finding, in words that are the same on every node."""
    if incident.is_unreachable:
        return str(Reason.UNREACHABLE.value)
    diagnoses = (it.run.diagnosis for it in reversed(incident.attempts))
    leading = (it.findings[0] for it in diagnoses if it and it.findings)
    return next((it.check if it.code is None else f"{it.check} {it.code}" for it in leading), None)
