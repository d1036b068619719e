"""Inspections outside an incident's own steps: for `diagnose`, and the resync that finds nodes resumed by hand."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.rule import could_not_check
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

from ..errors import BadInput
from ..executors.executor import Executor, ExecutorUnavailable, LeftRunning, Play, PlayObserver
from ..inventory.hosts import Inventory
from ..model.attempt import Attempt, Grant
from ..model.incident import LEFT_THE_INVENTORY, BlockReason, Incident
from ..model.node_report import NodeReport
from ..model.signal import Runbook
from ..settings import Settings
from ..store.database import Store, Transaction
from ..telemetry import node_history
from . import transitions
from .admission import Admission
from .execution import outcome_of


class _SnapshotObserver(PlayObserver):
    def __init__(self) -> None:
        self.snapshots: dict[str, Mapping[str, Any]] = {}

    def on_result_of(self, node: str, result: Mapping[str, Any]) -> None:
        if "snapshot" in result:
            self.snapshots[node] = result["snapshot"]


def inspect_nodes(
    executor: Executor, settings: Settings, inventory: Inventory, nodes: Sequence[str]
) -> list[NodeReport]:
    """Inspects all the nodes in one playbook."""
    observer = _SnapshotObserver()
    result = executor.run(Play(Runbook.INVESTIGATE, nodes), observer)

    def report(node: str) -> NodeReport:
        outcome = outcome_of(result, node, Run(Runbook.INVESTIGATE))
        if outcome.reason is Reason.BAD_SETTING:
            raise BadInput(outcome.message)
        run = outcome.run
        diagnosis = run.diagnosis or Diagnosis.of([could_not_check(outcome.message)])
        names = {name for full in (node, run.hostname or node) for name in (full, full.partition(".")[0])}
        snapshot = Snapshot.from_dict(observer.snapshots.get(node, {}))
        # The history takes many queries, and only one node's screen shows it.
        source = None if nodes[1:] else settings.prometheus
        history = node_history.fetch(source, inventory, node, run, snapshot, datetime.now(UTC)) if source else None
        return NodeReport(node, snapshot, diagnosis, run.jobs if run.scheduler_read else None, names, history)

    return list(map(report, nodes))


def resync_all(store: Store, settings: Settings, inventory: Inventory, executor: Executor) -> None:
    began = store.clock()
    while resync_one(store, settings, inventory, executor, began):
        pass


def resync_one(store: Store, settings: Settings, inventory: Inventory, executor: Executor, before: datetime) -> bool:
    """Inspects one out-of-service node that was last checked before `before`, in case a person has resumed it.

    Returns False if there is no such node, or if no playbook can run.
    """
    with store.writing() as tx:
        incident = tx.incidents.take_for_resync(before)
        if incident is None:
            return False
        if incident.node not in inventory.nodes:
            _record_back_in_service(tx, incident, None)
            return True
    return resync(store, settings, inventory, executor, incident) and not executor.closing.is_set()


def resync(
    store: Store,
    settings: Settings,
    inventory: Inventory,
    executor: Executor,
    incident: Incident,
    back_at: datetime | None = None,
) -> bool:
    """Inspects the node, and records its return if it is in service. False if no playbook can run.

    `back_at` is the scheduler's word that the node has returned. That is enough if it cannot be inspected.
    """
    with store.reading() as tx:
        is_paused = Admission(tx, settings, inventory).pause_of(incident.node)
    look = Attempt(0, Runbook.INVESTIGATE, store.clock(), len(incident.signals), Run(Runbook.INVESTIGATE), Grant.dry())
    observer = _SnapshotObserver()
    if not is_paused:
        try:
            result = executor.run(Play(Runbook.INVESTIGATE, [incident.node], check=True), observer)
        except (ExecutorUnavailable, LeftRunning):
            return False
        outcome = outcome_of(result, incident.node, look.run)
        look.run, look.reason, look.message, look.ended_at = outcome.run, outcome.reason, outcome.message, store.clock()
    if (look.run.scheduler_read or back_at) and not look.run.fenced_by_anyone:
        with store.writing() as tx:
            has_returned = _record_back_in_service(tx, incident, look.run, back_at)
            if has_returned and (seen := observer.snapshots.get(incident.node)):
                # A technician may have replaced a board.
                tx.attempts.add_ended(incident.id, look, Snapshot.from_dict(seen))
        if any(attempt.run.stand_in for attempt in incident.repairs) and not is_paused:
            _refill_pools(executor, incident.node)
    return True


def _refill_pools(executor: Executor, node: str) -> None:
    """Updates the spare pool after a resume by hand. If this fails, the next run on a node of the pool does it."""
    with contextlib.suppress(ExecutorUnavailable, LeftRunning):
        executor.run(Play("spares", [node], {"runbook_spare": "listed"}), PlayObserver())


def _record_back_in_service(tx: Transaction, seen: Incident, run: Run | None, at: datetime | None = None) -> bool:
    """Stops counting the node as out of service, and says whether that has resolved the incident.

    `run` is its inspection, or None if it has left the inventory.
    """
    incident = tx.incidents.get(seen.id)
    if incident.version != seen.version or incident.claim:
        return False  # The node may have been fenced again since the inspection.
    if incident.ended_at is None:
        transitions.wake_without_fence(tx, incident)
        return False
    if run is None:
        transitions.record_return(tx, incident, LEFT_THE_INVENTORY, "left_inventory")
    elif not transitions.record_in_service(tx, incident, run, at):
        # The node was counted as out of service only because an interrupted run might have fenced it.
        tx.incidents.change(incident.id, is_out=False)
        said = "The node is in service, but its health is not proven."
        tx.audit.record("not_fenced", said, incident.id, incident.node)
        tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])
        return False
    transitions.pass_on_signals(tx, incident)
    return True
