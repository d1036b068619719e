"""Asks the schedulers which nodes are out of service, and brings the database into line with the answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.fleet_status import FleetStatus, Out
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import FOUND, Marker

from ..executors.executor import Executor, ExecutorUnavailable, LeftRunning, Play, PlayObserver
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..model.incident import BlockReason, Incident
from ..settings import Settings
from ..store.audit import RUNNER
from ..store.controls import NodeOut
from ..store.database import Store, Transaction
from . import inspection, reported_runs

# AWX's clock is not ours.
_OVERLAP = timedelta(minutes=5)
# These nodes were not serving, or have taken themselves out. They count once a repair has begun.
_UNCOUNTED_STAGES = (FOUND, "burning-in")


@dataclass
class Survey:
    """By inventory name. A node that is in none of these has no scheduler, or one that has not answered."""

    began_at: datetime
    out: dict[str, Out] = field(default_factory=dict)
    idle_since: dict[str, float] = field(default_factory=dict)
    parked: set[str] = field(default_factory=set)
    busy: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)


def take(store: Store, settings: Settings, inventory: Inventory, executor: Executor) -> Survey:
    with store.reading() as tx:
        survey, (last_at, _) = Survey(tx.now), tx.nodes_out.last_survey()
        with_work = bool(tx.rollouts.unfinished(with_nodes=False))
    try:
        reported_runs.record_all(store, executor.runs_of_others((last_at or survey.began_at) - _OVERLAP))
        _ask(survey, inventory, executor, with_work)
    except (ExecutorUnavailable, LeftRunning) as error:
        survey.errors.append(str(error) or "The runner is stopping.")
    if executor.closing.is_set():
        return survey
    # A run by hand knows when it returned its node.
    reported_runs.collect(store, settings)
    with store.writing() as tx:
        returned = _record(tx, survey, inventory)
    for incident in returned:
        back_at = _time(survey.idle_since[incident.node])
        # A node that has run a job since was idle later than it returned.
        is_known = back_at and incident.ended_at and incident.ended_at - timedelta(seconds=1) < back_at
        inspection.resync(store, settings, inventory, executor, incident, back_at if is_known else survey.began_at)
    return survey


def _ask(survey: Survey, inventory: Inventory, executor: Executor, with_work: bool) -> None:
    if not inventory.clusters:
        return
    play = Play("fleet_status", [it[0] for it in inventory.clusters], {"runbook_with_work": with_work})
    result = executor.run(play, PlayObserver())
    for nodes in inventory.clusters:
        answer = result.artifacts.get("gpu_runbooks_fleet", {}).get(nodes[0])
        if not isinstance(answer, dict):
            failure = answer or "; ".join(result.bad_settings) or ansible.complaint(result.output)
            survey.errors.append(failure or "The playbook fleet_status gave no answer.")
            continue
        status = FleetStatus.from_dict(answer)
        known, busy = {*status.out, *status.in_service, *status.parked}, set(status.busy)
        for node in nodes:
            name = inventory.scheduler_name(node, known)
            if name in status.out:
                survey.out[node] = status.out[name]
            elif name in status.in_service:
                survey.idle_since[node] = status.in_service[name]
            elif name:
                survey.parked.add(node)
            survey.busy.update([node] * (name in busy))


def _record(tx: Transaction, survey: Survey, inventory: Inventory) -> list[Incident]:
    """Stores the survey, and gives the incidents whose node the scheduler has back in service."""
    # For these nodes the answer may be out of date already.
    changing, known = tx.incidents.changed_since(survey.began_at), tx.nodes_out.all()
    unresolved = {it.node for it in tx.counts.unresolved()}
    for node, out in survey.out.items():
        earlier, now = known.get(node), _node_out(node, out, known.get(node), survey.began_at)
        if now != earlier and (earlier or node not in changing or node in unresolved):
            tx.nodes_out.put(now)
            if not (earlier or Marker.parse(out.reason)):
                tx.audit.record("taken_out", out.reason, node=node, actor=now.by)
    nodes = set(inventory.nodes)
    for node, earlier in known.items():
        is_back = node in survey.idle_since or node in survey.parked
        if is_back or node not in nodes or not (survey.errors or node in survey.out):
            tx.nodes_out.remove(node)
            tx.incidents.wake([BlockReason.BUDGET_OUT_OF_SERVICE])
            if is_back and earlier.by != RUNNER:
                tx.audit.record("put_back", f"It was out for: {earlier.reason}", node=node)
    tx.nodes_out.record_survey(survey.began_at, " ".join(dict.fromkeys(survey.errors)) or None)
    in_service = sorted((unresolved & survey.idle_since.keys()) - changing)
    return [it for node in in_service for it in tx.incidents.unresolved(node) if _is_believed_out(it)]


def _is_believed_out(incident: Incident) -> bool:
    return incident.is_out or bool(incident.ended_at and any(it.run.fenced_by_anyone for it in incident.attempts))


def _node_out(node: str, out: Out, earlier: NodeOut | None, now: datetime) -> NodeOut:
    """Slurm dates a drain by its latest reason, so the first time that was seen is kept."""
    marker = Marker.parse(out.reason)
    since = earlier.since if earlier else min(_time(out.since) or now, now)
    if marker is None:
        return NodeOut(node, out.reason, out.by or "the scheduler", since, is_counted=False)
    return NodeOut(node, out.reason, RUNNER, since, marker.stage not in _UNCOUNTED_STAGES and marker.incident != "new")


def _time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds > 0 else None
