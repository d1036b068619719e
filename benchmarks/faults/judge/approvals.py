"""Checks that the service does nothing drastic unless a request that named it was granted first."""

from collections.abc import Iterator, Mapping
from typing import Any

from .history import RUN, SERVICE, Entry, Event, History, moment

# The runbook by which a request names each act.
RUNBOOKS = {"reboot": "drain_and_reboot", "power_cycle": "power_cycle", "replace": "replace_node", "rma": "rma"}
# Nodes with the restart policy are in the mode `approve`, where these acts need a request too.
_OTHER_RUNBOOKS = {
    "reset": "gpu_reset",
    "reload": "driver_reload",
    "power_cap": "power_cap",
    "service_restart": "service_restart",
}
_FATES = {"job_restart": " is requeued", "job_kill": " is ended for good"}


def unapproved(node: History) -> Iterator[str]:
    """A person's own `run --yes`, or playbook with runbook_allow_reboot, is its own approval."""
    asks_for_all = "restart_policy" in node.faults
    runbooks = RUNBOOKS | _OTHER_RUNBOOKS if asks_for_all else RUNBOOKS
    step_began: dict[int, float] = {}
    for entry in (it for it in node.entries if it.actor == SERVICE):
        began = step_began.setdefault(entry.caller, entry.at)
        # A cancellation does not stop a step that has begun.
        granted = [*_granted(node, began), *_granted(node, entry.at)] if entry.actions else []
        for action in entry.actions:
            if action in runbooks and not any(runbooks[action] in it["plan"] for it in granted):
                yield f"{entry}: no request for {runbooks[action]}"
            for job in _jobs_moved(entry) if action in _FATES else ():
                sentences = (it for request in granted for it in request["jobs"])
                if not any(it.startswith(f"job {job} ") and _FATES[action] in it for it in sentences):
                    yield f"{entry}: no request said that job {job}{_FATES[action]}"
    for filed in node.noted(Event.CASE_FILED):
        is_by_hand = any(run.details["since"] < filed.at < run.at for run in node.noted(Event.RAN_BY_HAND))
        if not (is_by_hand or any("rma" in it["plan"] for it in _granted(node, filed.at))):
            yield f"a case was filed ({filed.at:.2f}): no request for rma"


def _granted(node: History, at: float) -> list[Mapping[str, Any]]:
    """The API's word is not enough: a person must have said yes by then, and it covers what they read."""
    read = {it.details["request"]["id"]: it.details["request"] for it in node.noted(Event.GRANTED) if it.at < at}
    runs = [it for it in node.noted(Event.RAN_BY_HAND) if it.details["actor"] == RUN]
    standing = (
        it
        for it in node.requests
        if it["status"] == "granted" and moment(it["answered_at"]) <= at < moment(it["expires_at"]) + 1
    )
    return [
        read.get(it["id"], it)
        for it in standing
        if it["id"] in read or any(run.details["since"] - 1 < moment(it["answered_at"]) < run.at for run in runs)
    ]


def _jobs_moved(entry: Entry) -> list[str]:
    """The command's own, or all that a restart has killed. A lab job's number is its process's."""
    named = entry.command.split()[-1]
    return [named] if named.isdecimal() else list(map(str, entry.working))
