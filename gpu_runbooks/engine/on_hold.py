"""Runs a site's runbook_on_hold tasks once the runner has held a node. A playbook cannot know that it was the last."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from datetime import timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Outcome
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

from ..executors.executor import Executor, ExecutorUnavailable, LeftRunning, Play, PlayObserver
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..model.incident import Incident, State
from ..settings import Settings
from ..store.claims import Claim
from ..store.database import Store
from .admission import Admission

_AFTER_A_PAUSE = timedelta(seconds=30)
# The start of anything that Ansible would evaluate.
_TEMPLATE = re.compile(r"\{(?=[{%#])|#(?=jinja2)")


def run_if_due(
    store: Store, settings: Settings, inventory: Inventory, executor: Executor, claim: Claim, incident_id: int
) -> None:
    """It is marked as done before it starts, so that a kill never makes it run twice."""
    with store.reading() as tx:
        if not tx.incidents.get(incident_id).on_hold_at:
            return
    with store.writing() as tx:
        incident = tx.incidents.get(incident_id)
        if not (incident.on_hold_at and tx.claims.renew(incident_id, claim)):
            return
        is_paused = Admission(tx, settings, inventory).pause_of(incident.node)
        tx.incidents.change(incident_id, on_hold_at=tx.now + _AFTER_A_PAUSE if is_paused else None)
        # AWX may set the variable where the runner's inventory does not show it.
        has_tasks = incident.node in inventory.nodes and (settings.awx or inventory.may_have_on_hold(incident.node))
        if is_paused or incident.state is not State.HELD or not has_tasks:
            return
        hold = _packed(incident, tx.attempts.latest_snapshot(incident.node))
    with contextlib.suppress(LeftRunning):
        try:
            result = executor.run(Play("on_hold", [incident.node], {"runbook_hold": hold}), PlayObserver())
            failure = None if result.artifacts.get("gpu_runbooks_on_hold") else ansible.complaint(result.output)
        except ExecutorUnavailable as error:
            failure = str(error)
        with store.writing() as tx:
            if failure or not settings.awx:
                said = f"runbook_on_hold has failed: {failure}" if failure else "runbook_on_hold has run."
                tx.audit.record("on_hold", said, incident_id, incident.node)


def _packed(incident: Incident, snapshot: Snapshot | None) -> str:
    """The outcome and the snapshot in base64. They hold a node's own text, so template markers are broken up."""
    last = next(iter(incident.repairs[-1:]), incident.attempts[-1])
    reason = last.reason or Reason.INTERRUPTED
    outcome = Outcome(incident.node, reason.status, reason, incident.message, last.run).published()
    outcome |= {"reason": incident.reason, "held": True, "is_new_hold": True}
    text = json.dumps({"outcome": outcome, "found": {"snapshot": snapshot.to_dict() if snapshot else {}}})
    return base64.b64encode(_TEMPLATE.sub(r"\g<0> ", text).encode()).decode()
