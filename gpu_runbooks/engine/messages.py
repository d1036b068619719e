"""What a notice says: what happened, what was done and what is needed."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..model.incident import BlockReason, EndReason, Incident, State
from ..store.audit import Notification, Tier
from ..store.controls import Breaker, Pause
from ..store.incidents import Mute
from .budgets import Scope

_NAMES_SHOWN = 30
_DEEDS = ("fence", "drain", "act", "restore", "release")
# A person knows already, or the node is safely out and nothing gets worse by morning.
_HELD_QUIETLY = (
    Reason.QUARANTINED.value,
    Reason.CASE_FILED.value,
    Reason.FOREIGN_FENCE.value,
    Reason.STOP_SWITCH.value,
    EndReason.APPROVAL_REJECTED,
    EndReason.ONLY_INVESTIGATED,
)
# The other waits pass by themselves, were asked for, or have the breaker's one page.
_WAITS_TOLD: dict[str, Tier] = {
    Reason.APPROVAL_NEEDED.value: Tier.PAGE,
    BlockReason.BUDGET_OUT_OF_SERVICE: Tier.PAGE,
    BlockReason.EXECUTOR_UNAVAILABLE: Tier.PAGE,
    BlockReason.OBSERVING: Tier.PAGE,
    Reason.JOBS_RUNNING.value: Tier.NOTIFY,
    Reason.SSH_DOWN.value: Tier.NOTIFY,
}
# By then the scheduler has noticed a node that has just died, so what is left is an alert that nobody can check.
_SSH_DOWN_PAGES_AFTER = timedelta(minutes=15)


def settled(incident: Incident, now: datetime) -> Notification | None:
    tier = _tier(incident)
    if tier is None:
        return None
    key, happened, needed = f"{incident.name} {incident.state} {incident.reason}", incident.findings, _needed(incident)
    if incident.reason == BlockReason.EXECUTOR_UNAVAILABLE:
        key = f"{incident.reason} {now:%F %H}"
    elif incident.reason == Reason.SSH_DOWN.value and now - incident.waiting_since >= _SSH_DOWN_PAGES_AFTER:
        # One jump host is behind many nodes.
        key, tier = f"{incident.reason} {now:%F}", Tier.PAGE
    elif incident.reason == EndReason.JOB_SLOWED:
        # Every node of the job ends so, and one notice will do.
        key = f"{incident.reason} {[job.id for job in incident.attempts[-1].run.jobs] or incident.node} {now:%F %H}"
    elif (request := incident.pending_request) and incident.reason == Reason.APPROVAL_NEEDED.value:
        key += f" {request.id}"
        happened += [line for line in request.evidence if line not in happened]
        needed += f" The request expires at {moment(request.expires_at)}."
    title = f"{incident.node}: {ending(incident.state, incident.reason)}, incident {incident.id}"
    return Notification(key, tier, title, account("; ".join(happened) or "a signal came", _done(incident), needed))


def incident_of(notice: Notification) -> str | None:
    named = re.search(r", incident (\d+)$", notice.title)
    return named[1] if named else None


def ending(state: str, reason: str) -> str:
    if reason == Reason.CHECK_MODE.value:
        return "faulty, and only observed"
    return state if reason == state else f"{state} ({reason})"


def tripped(it: Breaker, scope: Scope, rack: str | None) -> Notification:
    done = f"No further node of {scope.title} is fenced or repaired. A repair that has begun to act is finished."
    command = "gpu-runbooks breaker reset" + (f" --rack {rack}" if rack else "") + f" --trip {it.trip}"
    needed = f"Look for a common cause, such as power, cooling, a switch or a new driver. Then run `{command}`."
    title = f"The breaker of {scope.title} is open"
    return Notification(
        f"{title} {it.opened_at}", Tier.PAGE, title, account(f"{it.cause}: {names(it.nodes)}", done, needed)
    )


def breaker(it: Breaker) -> str:
    return f"The breaker of the {it.scope} is open (trip {it.trip}): {it.cause or 'nodes failed together'}."


def pause(it: Pause) -> str:
    end = f"until {moment(it.until)}" if it.until else "until it is resumed"
    return f"{it.actor} has paused the {it.scope} {end} (pause {it.id})" + (f": {it.comment}" if it.comment else ".")


def mute(it: Mute) -> str:
    return f"{it.node}: incident {it.incident} was cancelled, so its alerts are dropped until {moment(it.until)}"


def whereabouts(incident: Incident) -> str:
    return " The node stays fenced." if incident.may_be_fenced else ""


def account(happened: str, done: str, needed: str) -> str:
    return f"What happened: {happened}\nWhat was done: {done}\nWhat is needed: {needed}"


def names(items: list[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def moment(when: datetime) -> str:
    return f"{when:%F %R} UTC"


def _tier(incident: Incident) -> Tier | None:
    match incident.state:
        case State.WAITING:
            return _WAITS_TOLD.get(incident.reason)
        case State.HELD:
            return Tier.NOTIFY if incident.reason in _HELD_QUIETLY or incident.is_only_observed else Tier.PAGE
        case State.NO_ACTION:
            # False alarms are counted in the digest.
            return Tier.NOTIFY if incident.reason in (Reason.CHECK_MODE.value, EndReason.JOB_SLOWED) else None
        case _:
            return Tier.NOTIFY


def _done(incident: Incident) -> str:
    deeds = []
    for attempt in (attempt for attempt in incident.repairs if not attempt.grant.is_dry):
        deeds += [f"{attempt.tried} acted, in a run that was cut short"] * attempt.run.resumes
        deeds += [step.summary for step in attempt.run.steps if step.phase in _DEEDS]
    return "; ".join(dict.fromkeys(deeds)) or "Nothing was changed."


def _needed(incident: Incident) -> str:
    if incident.reason == Reason.CHECK_MODE.value:
        return f"Repair it by hand, or leave observe mode. {incident.message}"
    if incident.reason == Reason.JOBS_RUNNING.value:
        jobs = "; ".join(job.label for job in incident.attempts[-1].run.jobs[:_NAMES_SHOWN]) or "its work"
        return f"Nothing yet. The node is fenced, and is repaired after {jobs}."
    needs_nobody = incident.state is State.RECOVERED or (incident.state is State.CANCELLED and not incident.is_out)
    return f"Nothing. {incident.message}" if needs_nobody else incident.message
