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
from ..model.incident import BlockReason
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
    """All in one playbook."""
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
            _record_back_in_service(tx, incident.id, incident.version, None)
            return True
        if Admission(tx, settings, inventory).pause_of(incident.node):
            return True
    try:
        result = executor.run(Play(Runbook.INVESTIGATE, [incident.node], check=True), PlayObserver())
    except (ExecutorUnavailable, LeftRunning):
        return False
    run = outcome_of(result, incident.node, Run(Runbook.INVESTIGATE)).run
    if run.scheduler_read and not run.fenced_by_anyone:
        with store.writing() as tx:
            _record_back_in_service(tx, incident.id, incident.version, run)
        if any(attempt.run.stand_in for attempt in incident.repairs):
            _refill_pools(executor, incident.node)
    return not executor.closing.is_set()


def _refill_pools(executor: Executor, node: str) -> None:
    """Updates the spare pool after a resume by hand. If this fails, the next run on a node of the pool does it."""
    with contextlib.suppress(ExecutorUnavailable, LeftRunning):
        executor.run(Play("spares", [node], {"runbook_spare": "listed"}), PlayObserver())


def _record_back_in_service(tx: Transaction, incident_id: int, version: int, run: Run | None) -> None:
    """Stops counting the node as out of service. `run` is its inspection, or None if it has left the inventory."""
    incident = tx.incidents.get(incident_id)
    if incident.version != version:
        return  # The node may have been fenced again since the inspection.
    if incident.ended_at is None:
        # The incident's next run finds the fence gone, and cancels the incident.
        tx.incidents.change(incident.id, is_out=False, wake_at=tx.now)
        tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])
    elif incident.wake_at:
        return
    elif run is None:
        transitions.record_return(tx, incident, "The node has left the inventory.", "left_inventory")
    elif not transitions.record_in_service(tx, incident, run):
        # The node was counted as out of service only because an interrupted run might have fenced it.
        tx.incidents.change(incident.id, is_out=False)
        tx.audit.record(
            "not_fenced", "The node is in service, but its health is not proven.", incident.id, incident.node
        )
        tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])
