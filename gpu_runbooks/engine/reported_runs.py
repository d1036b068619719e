"""Records the playbooks that people have run by hand or from AWX."""

from __future__ import annotations

import contextlib
import json
import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Status
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import ReportedRun
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

from ..errors import BadInput
from ..model.attempt import Attempt, Grant
from ..model.incident import Incident, State
from ..model.signal import Signal
from ..settings import Settings
from ..store.database import Store, StoreDown, Transaction
from . import transitions
from .admission import fault_of
from .reconciler import END_STATES

_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_LATEST_TIME = 32e9
_INCIDENTS_SEARCHED = 5
_log = logging.getLogger(__name__)


def parse(document: Any) -> ReportedRun:
    try:
        report = ReportedRun.from_dict(document)
        report.snapshot = report.snapshot and Snapshot.from_dict(report.snapshot).to_dict()
        names = report.outcome.node, report.outcome.run.id, report.outcome.run.runbook
        is_valid = all(map(_NAME.fullmatch, names)) and 0 < report.started_at <= report.ended_at < _LATEST_TIME
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        is_valid = False
    if not is_valid or report.format != 1:
        raise BadInput("this is not the report of a run, as this release's playbooks write it")
    # These would mark a board as faulty on any node, and anyone with a token can report a run.
    report.outcome.run.returned_boards = None
    return report


def store_with_reports(settings: Settings) -> Store:
    """For a command that reads. It first takes in the runs that were reported while no service ran."""
    if _files(settings):
        with contextlib.suppress(StoreDown):
            collect(Store.of(settings), settings)
    return Store.for_reading(settings)


def collect(store: Store, settings: Settings) -> bool:
    """Takes in the reports that playbooks have left in `state_dir`. False if there were none."""
    reports = {}
    for file in _files(settings):
        # A file that cannot be read stays: root may not have given it to the service's user yet.
        with contextlib.suppress(OSError):
            try:
                reports[file] = parse(json.loads(file.read_bytes()))
            except (BadInput, ValueError):
                _log.warning("%s is not the report of a run, and is set aside.", file)
                file.rename(file.with_suffix(".bad"))
    _record_in_order(store, reports.values())
    for file in reports:
        with contextlib.suppress(OSError):
            file.unlink()
    return bool(reports)


def _files(settings: Settings) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(settings.state_dir.glob("runs/[!.]*.json"))
    return []


def record_all(store: Store, documents: Iterable[Any]) -> None:
    reports = []
    for document in documents:
        with contextlib.suppress(BadInput):
            reports.append(parse(document))
    _record_in_order(store, reports)


def _record_in_order(store: Store, reports: Iterable[ReportedRun]) -> None:
    for report in sorted(reports, key=lambda it: it.ended_at):
        with store.writing() as tx:
            record(tx, report)


def record(tx: Transaction, report: ReportedRun) -> int | None:
    """Gives the incident that the run belongs to. Planned work that has gone well has only an audit entry."""
    outcome, run = report.outcome, report.outcome.run
    if not tx.attempts.is_new_report(run.id):
        return None
    ended_at = min(datetime.fromtimestamp(report.ended_at, UTC), tx.now)
    started_at = min(datetime.fromtimestamp(report.started_at, UTC), ended_at)
    phases = {"act": round((ended_at - started_at).total_seconds(), 2)}
    attempt = Attempt(
        0, run.runbook, started_at, 0, run, Grant(acts=True), ended_at, outcome.reason, outcome.message, phases
    )
    snapshot = Snapshot.from_dict(report.snapshot) if report.snapshot else None
    has_released = attempt.has_released and outcome.status is Status.RECOVERED
    incident = _incident_at(tx, outcome.node, started_at, ended_at) or _open(tx, report, attempt, ended_at)
    said = f"{run.runbook}: {outcome.reason.value}: {outcome.message}"
    tx.audit.record("ran_by_hand", said, incident.id if incident else None, outcome.node, actor=report.by[:100])
    if incident:
        _join(tx, incident, attempt, snapshot, has_released)
    if has_released:
        _record_release(tx, report, ended_at)
    return incident.id if incident else None


def _join(tx: Transaction, incident: Incident, attempt: Attempt, snapshot: Snapshot | None, has_released: bool) -> None:
    """The runner believes a report no further than this: it inspects the node before anything else."""
    is_outdated = any(it.started_at > (attempt.ended_at or tx.now) for it in incident.repairs)
    if is_outdated or incident.claim or incident.active_order or not (incident.ended_at or has_released):
        return
    seen = incident.attempts[-1].signals_seen if incident.attempts else 0
    tx.attempts.add_ended(incident.id, replace(attempt, signals_seen=seen), snapshot)
    ending = {"reason": attempt.reason.value if attempt.reason else "", "message": attempt.message}
    if not incident.ended_at:
        transitions.withdraw_request(tx, incident)
        tx.signals.add(incident.id, [(Signal(node=incident.node), None)])
        tx.incidents.change(incident.id, returned_at=attempt.ended_at, wake_at=tx.now)
    elif has_released and not incident.is_unresolved and not incident.returned_at:
        # The runner had found the fence gone before it heard why.
        tx.incidents.change(incident.id, state=State.RECOVERED, **ending)
    elif incident.state is State.HELD and attempt.run.fenced and not incident.returned_at:
        tx.incidents.change(incident.id, is_out=not attempt.run.is_spare, has_been_held=True, **ending)


def _incident_at(tx: Transaction, node: str, started_at: datetime, ended_at: datetime) -> Incident | None:
    """The incident whose outage the run has worked on. An alert that merely came at the same time has none."""
    for it in reversed(tx.incidents.latest(_INCIDENTS_SEARCHED, node)):
        was_unresolved = it.is_unresolved or (it.returned_at or it.ended_at or started_at) > started_at
        if was_unresolved and it.opened_at <= ended_at and (it.has_begun_repair or it.state is State.HELD or it.is_out):
            return it
    return None


def _open(tx: Transaction, report: ReportedRun, attempt: Attempt, ended_at: datetime) -> Incident | None:
    outcome, run = report.outcome, report.outcome.run
    is_failure = run.node_is_down or bool(run.diagnosis and run.diagnosis.faults)
    state = END_STATES.get(outcome.status, State.HELD if run.fenced else State.CANCELLED)
    if not (is_failure or run.fenced or state is State.MITIGATED):
        return None
    fault = fault_of(Incident(0, outcome.node, state, attempt.started_at, attempts=[attempt]))
    failure = {"confirmed_at": attempt.started_at, "fault": fault} if is_failure else {}
    ending: dict[str, Any] = {
        "state": state,
        "reason": outcome.reason.value,
        "message": outcome.message,
        "ended_at": ended_at,
    }
    ending |= {"is_out": state is State.HELD and not run.is_spare, "reviewed_at": tx.now}
    if state is State.HELD and not tx.incidents.accepting_signals(outcome.node):
        ending["listens_to"] = outcome.node
    number = tx.incidents.add_ended(outcome.node, attempt.started_at, **ending, **failure)
    tx.audit.record("opened", f"{run.runbook} by hand", number, outcome.node, actor=report.by[:100])
    return tx.incidents.get(number)


def _record_release(tx: Transaction, report: ReportedRun, at: datetime) -> None:
    """A report may come late, so it says nothing of an incident that has run a repair since."""
    node, how = report.outcome.node, f"{report.by[:100]} has returned the node with {report.outcome.run.runbook}."
    for it in tx.incidents.unresolved(node):
        if it.claim or max([it.opened_at, *(attempt.started_at for attempt in it.repairs)]) > at:
            continue
        if it.ended_at:
            transitions.record_return(tx, it, how, at=at)
            transitions.pass_on_signals(tx, it)
        elif it.is_out:
            transitions.wake_without_fence(tx, it)
    if (out := tx.nodes_out.all().get(node)) and out.since <= at:
        tx.nodes_out.remove(node)
