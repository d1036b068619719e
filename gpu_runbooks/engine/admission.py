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
from ..model.order import RolloutState
from ..model.signal import Runbook
from ..settings import Settings
from ..store.controls import Pause
from ..store.database import Transaction
from ..store.queries import IncidentRow
from . import budgets, messages
from .budgets import FLEET, FailureTimes, Refusal, Scope, ScopeUsage, TripCause, longest_window, rack_scope_name

# A repair waits for the inspection of other nodes only if they were reported within this time of its own fault being
# confirmed.
_SIMULTANEOUS = timedelta(minutes=1)


class FleetUsage:
    """Counts, from the database, how much of each budget and breaker is used in the fleet and in each rack."""

    def __init__(self, tx: Transaction, settings: Settings, inventory: Inventory) -> None:
        inventory = inventory.with_domains(tx.domains.all())
        self._tx, self._now, self._settings, self._inventory = tx, tx.now, settings, inventory
        self._breakers = tx.breakers.all()
        longest = max(settings.fleet.breaker_window, settings.rack.breaker_window)
        self._by_rack: dict[str | None, list[IncidentRow]] = defaultdict(list)
        for row in tx.counts.current(tx.now - timedelta(seconds=longest)):
            self._by_rack[inventory.racks.get(row.node)].append(row)
        # Our playbooks have fenced these, perhaps in a run that the runner has not heard of.
        self._fenced = tx.nodes_out.counted()

    def loads(self) -> list[ScopeUsage]:
        """The usage of the fleet, then that of each rack with an incident or an open breaker."""
        busy = filter(None, (*self._by_rack, *map(self._inventory.racks.get, self._fenced)))
        racks = {*busy, *filter(self._is_tripped, self._inventory.rack_sizes)}
        return [self.load(rack) for rack in (None, *sorted(racks))]

    def load(
        self,
        rack: str | None,
        *,
        besides: str | None = None,
        is_awaited: Callable[[IncidentRow], bool] = lambda row: False,
    ) -> ScopeUsage:
        """The usage of one rack, or of the fleet if `rack` is None. The node `besides` counts against no budget."""
        others = [it for it in self._rows(rack) if it.node != besides]
        fenced = (it for it in self._fenced if it != besides and rack in (None, self._inventory.racks.get(it)))
        scope = self._scope(rack)
        unexamined = (it for it in others if it.examined_at is None and is_awaited(it))
        confirmed = (node for _, node, _ in self._failures(self._rows(rack), scope.breaker_window))
        return ScopeUsage(
            scope,
            in_repair=len({it.node for it in others if self._is_in_repair(it)}),
            out_of_service=len({*(it.node for it in others if it.is_out), *fenced}),
            confirmed=self._count_failures(rack, confirmed),
            unexamined=self._count_failures(rack, (it.node for it in unexamined)),
            is_tripped=self._is_tripped(rack),
        )

    def spread(self, rack: str | None, fault: str | None) -> TripCause | None:
        """The failures that trip the rack's or the fleet's breaker, now that a node has failed with `fault`."""
        scope = self._scope(rack)
        window, failures = longest_window(scope), FailureTimes(scope)
        recent = self._tx.counts.confirmed(self._now - timedelta(seconds=window))
        inside = (it for it in recent if not rack or self._inventory.racks.get(it.node) == rack)
        counted = sorted(self._failures(inside, window), key=itemgetter(0))
        for at, node, node_fault in counted:
            failures.add(self._failure_unit(rack, node), node_fault, at.timestamp())
        if (spread := failures.spread(fault, self._now.timestamp())) is None:
            return None
        # List the nodes by name, even where a whole rack has counted as one failure.
        since = self._now - timedelta(seconds=spread.seconds)
        nodes = {node for at, node, node_fault in counted if at > since and spread.fault in (None, node_fault)}
        return replace(spread, nodes=sorted(nodes))

    def _failures(self, rows: Iterable[IncidentRow], window: int) -> Iterator[tuple[datetime, str, str | None]]:
        for it in rows:
            if it.confirmed_at and it.confirmed_at > self._counts_from(window, it):
                yield it.confirmed_at, it.node, it.fault

    def _rows(self, rack: str | None) -> list[IncidentRow]:
        return self._by_rack.get(rack, []) if rack else [it for rows in self._by_rack.values() for it in rows]

    def _scope(self, rack: str | None) -> Scope:
        if rack is None:
            return Scope.of(FLEET, self._settings.fleet, len(self._inventory.nodes))
        return Scope.of(rack_scope_name(rack), self._settings.rack, self._inventory.rack_sizes[rack])

    def _count_failures(self, rack: str | None, nodes: Iterable[str]) -> int:
        return len({self._failure_unit(rack, node) for node in nodes})

    def _failure_unit(self, rack: str | None, node: str) -> str:
        """What a failure is counted under. The fleet counts a rack whose own breaker is open as one failure."""
        own_rack = self._inventory.racks.get(node)
        return rack_scope_name(own_rack) if not rack and own_rack and self._is_tripped(own_rack) else node

    def _counts_from(self, window: int, row: IncidentRow) -> datetime:
        """The start of the window. Failures before a reset of the fleet's or the rack's breaker count for neither."""
        names = (FLEET, rack_scope_name(self._inventory.racks.get(row.node, "")))
        resets = (self._breakers[name].reset_at for name in names if name in self._breakers)
        return max([self._now - timedelta(seconds=window), *filter(None, resets)])

    def _is_tripped(self, rack: str | None) -> bool:
        breaker = self._breakers.get(rack_scope_name(rack) if rack else FLEET)
        return bool(breaker and breaker.opened_at)

    def _is_in_repair(self, row: IncidentRow) -> bool:
        # An AWX job keeps running after the runner that claimed its incident has died.
        is_alive = bool(self._settings.awx or (row.claimed_until and row.claimed_until > self._now))
        return row.activity == Activity.REPAIR and is_alive


@dataclass
class Admission:
    """Decides whether an inspection or a repair may start now. Each `admit_` method returns a refusal, or None."""

    tx: Transaction
    settings: Settings
    inventory: Inventory
    by_command: bool = False

    def pause_of(self, node: str) -> Pause | None:
        scopes = {FLEET, f"node {node}", *(f"group {group}" for group in self.inventory.groups_of(node))}
        return next((pause for pause in self._pauses if pause.scope in scopes), None)

    def stops_repairs_of(self, node: str) -> bool:
        rack = rack_scope_name(self._racks.get(node, ""))
        return bool(self.pause_of(node) or self.tx.breakers.open().keys() & {FLEET, rack})

    def stops_rollout_of(self, incident: Incident) -> bool:
        number = incident.active_order and incident.active_order.rollout
        return bool(number and self.tx.rollouts.get(number, with_nodes=False).state is not RolloutState.RUNNING)

    def admit_inspection(self, node: str) -> Refusal | None:
        message = f"{self.settings.fleet.investigations} nodes are being inspected, the limit. This one is queued."
        is_full = self.tx.counts.inspections_running() >= self.settings.fleet.investigations
        return self._paused(node) or (Refusal(BlockReason.BUDGET_INVESTIGATIONS, message) if is_full else None)

    def admit_repair(self, incident: Incident, runbook: str) -> Refusal | None:
        """Also records the node's fault as confirmed, which may trip a breaker."""
        node = incident.node
        if paused := self._paused(node):
            return paused
        if queued := self._rollout_waits(incident):
            return queued
        order, is_return = incident.active_order, runbook == Runbook.RETURN_TO_SERVICE
        is_failure = not order or (not is_return and (incident.has_faults or incident.is_unreachable))
        fault, is_new = fault_of(incident), incident.confirmed_at is None and is_failure
        if is_new:
            incident.confirmed_at = self.tx.now
            self.tx.incidents.change(incident.id, confirmed_at=self.tx.now, fault=fault)
        # The rack comes first: once its breaker is open, the fleet counts it as one failure.
        racks = [*filter(None, [self._racks.get(node)]), None]
        usage = FleetUsage(self.tx, self.settings, self.inventory)
        for rack in racks:
            load = usage.load(rack)
            if (load.trips or (is_new and not load.is_tripped)) and (spread := usage.spread(rack, fault)):
                self._trip(load.scope, rack, spread)
                usage = FleetUsage(self.tx, self.settings, self.inventory)
        is_awaited = partial(self._is_awaited, (incident.confirmed_at or self.tx.now) + _SIMULTANEOUS)
        loads = [usage.load(rack, besides=node, is_awaited=is_awaited) for rack in racks]
        is_out = (incident.is_out and incident.may_be_fenced) or incident.was_seen_out_of_service
        takes_out = runbook not in MITIGATIONS and not (is_out or is_return)
        if order and order.rollout:
            # A change leaves the last place to a repair.
            loads = [replace(it, out_of_service=it.out_of_service + (it.scope.out_of_service > 1)) for it in loads]
        return budgets.refusal(loads, takes_out=takes_out)

    def _rollout_waits(self, incident: Incident) -> Refusal | None:
        if not (incident.active_order and (number := incident.active_order.rollout)):
            return None
        rollout = self.tx.rollouts.get(number, with_nodes=False)
        if rollout.state is not RolloutState.RUNNING:
            return Refusal(BlockReason.ROLLOUT_WAITS, f"Rollout {number} is {rollout.state}, so this node waits.")
        limit = rollout.nodes_at_once
        is_full = self.tx.rollouts.playbooks_running(number) >= limit
        message = f"Rollout {number} is changing as many nodes as it may, {limit}. This one is queued."
        return Refusal(BlockReason.ROLLOUT_WAITS, message) if is_full else None

    def _is_awaited(self, reported_by: datetime, other: IncidentRow) -> bool:
        """Whether a repair should wait for the inspection of `other`, because that is about to run."""
        is_abandoned = self.by_command and not other.claimed_until and other.opened_at < self.tx.now - _SIMULTANEOUS
        return other.opened_at <= reported_by and not is_abandoned and not self.pause_of(other.node)

    @cached_property
    def _racks(self) -> dict[str, str]:
        return self.inventory.with_domains(self.tx.domains.all()).racks

    @cached_property
    def _pauses(self) -> list[Pause]:
        return self.tx.pauses.active()

    def _paused(self, node: str) -> Refusal | None:
        pause = self.pause_of(node)
        return Refusal(BlockReason.PAUSED, messages.pause(pause)) if pause else None

    def _trip(self, scope: Scope, rack: str | None, spread: TripCause) -> None:
        breaker = self.tx.breakers.trip(scope.name, spread.nodes, str(spread))
        self.tx.incidents.wake([BlockReason.OTHERS_UNEXAMINED])
        notification = messages.tripped(breaker, scope, rack)
        self.tx.audit.record("breaker_opened", notification.body)
        # A rack that trips just after the fleet is part of the same event, so nobody is paged again.
        fleet_breaker = self.tx.breakers.open().get(FLEET) if rack else None
        paged_at = fleet_breaker.opened_at if fleet_breaker else None
        if not paged_at or self.tx.now - paged_at >= timedelta(seconds=scope.breaker_window):
            self.tx.outbox.add(notification)


def fault_of(incident: Incident) -> str | None:
    """The node's leading finding, such as "xid 79", in a form that can be compared between nodes."""
    if incident.is_unreachable:
        return str(Reason.UNREACHABLE.value)
    diagnoses = (it.run.diagnosis for it in reversed(incident.attempts))
    leading = (it.findings[0] for it in diagnoses if it and it.findings)
    return next((it.check if it.code is None else f"{it.check} {it.code}" for it in leading), None)
