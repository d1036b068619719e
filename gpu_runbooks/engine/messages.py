"""The text of notifications. Each says what happened, what was done and what is needed."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..model.incident import BlockReason, EndReason, Incident, State
from ..store.audit import Notification, Tier
from ..store.controls import Breaker, Pause
from ..store.incidents import Mute
from . import escalation
from .budgets import Scope

_NAMES_SHOWN = 30
_RUN_AGAIN = re.compile(r"\b[Rr]un again")
_TRAILING_RUN_AGAIN = re.compile(r" ?Run again[^.]*\.|(?:,? and|;) run again[^.]*")
_PHASES_SHOWN = ("fence", "drain", "act", "restore", "release")
# These holds page nobody: a person knows already, or the node is safely out of service until morning.
_HELD_WITHOUT_PAGE = (
    Reason.QUARANTINED.value,
    Reason.CASE_FILED.value,
    Reason.FOREIGN_FENCE.value,
    Reason.STOP_SWITCH.value,
    EndReason.APPROVAL_REJECTED,
    EndReason.ONLY_INVESTIGATED,
)
# Other waits notify nobody: they clear by themselves, were requested, or are covered by the breaker's page.
_WAIT_TIERS: dict[str, Tier] = {
    Reason.APPROVAL_NEEDED.value: Tier.PAGE,
    BlockReason.BUDGET_OUT_OF_SERVICE: Tier.PAGE,
    BlockReason.EXECUTOR_UNAVAILABLE: Tier.PAGE,
    BlockReason.OBSERVING: Tier.PAGE,
    Reason.JOBS_RUNNING.value: Tier.NOTIFY,
    Reason.SSH_DOWN.value: Tier.NOTIFY,
}
# By then the scheduler would have noticed a dead node. So the node is up, with an alert that we cannot check.
_SSH_DOWN_PAGES_AFTER = timedelta(minutes=15)


def for_incident(incident: Incident, now: datetime) -> Notification | None:
    """The notification for the incident's current state, or None if that state notifies nobody."""
    if incident.reason == EndReason.DEGRADED:
        return _file_server(incident, now)
    tier = _tier(incident)
    if tier is None or (incident.order and incident.order.rollout and not _needs_a_person(incident)):
        return None
    key, happened, needed = f"{incident.name} {incident.state} {incident.reason}", incident.findings, _needed(incident)
    if incident.reason == BlockReason.EXECUTOR_UNAVAILABLE:
        key = f"{incident.reason} {now:%F %H}"
    elif incident.reason == Reason.SSH_DOWN.value and now - incident.waiting_since >= _SSH_DOWN_PAGES_AFTER:
        # One jump host serves many nodes, so page once a day for all of them.
        key, tier = f"{incident.reason} {now:%F}", Tier.PAGE
    elif incident.reason == EndReason.JOB_SLOWED:
        # Every node of the job ends this way, and one notification is enough.
        key = f"{incident.reason} {[job.id for job in incident.attempts[-1].run.jobs] or incident.node} {now:%F %H}"
    elif (request := incident.pending_request) and incident.reason == Reason.APPROVAL_NEEDED.value:
        key += f" {request.id}"
        happened += [line for line in request.evidence if line not in happened]
        needed += f" The request expires at {moment(request.expires_at)}."
    title = f"{incident.node}: {ending(incident.state, incident.reason)}, incident {incident.id}"
    return Notification(key, tier, title, body("; ".join(happened) or "a fault was reported", _done(incident), needed))


def _file_server(incident: Incident, now: datetime) -> Notification | None:
    """Every node that has the mount ends this way, so there is one page a day for all of them."""
    diagnosis = incident.attempts[-1].run.diagnosis
    shared = next((it for it in diagnosis.findings if it.rule == "file_server"), None) if diagnosis else None
    if shared is None:
        return None
    title = f"A shared file system fails on {incident.node} and other nodes, incident {incident.id}"
    text = body(shared.message, "Nothing. No node is fenced for it.", shared.advice)
    return Notification(f"{shared.target} {now:%F}", Tier.PAGE, title, text)


def page_of(notification: Notification) -> str:
    """The console's page about it."""
    named = re.search(r", (incident|investigation) (\d+)$", notification.title)
    return f"{'incidents' if named[1] == 'incident' else 'jobs'}/{named[2]}" if named else ""


def ending(state: str, reason: str) -> str:
    if reason == Reason.CHECK_MODE.value:
        return "faulty, and only observed"
    return state if reason == state else f"{state} ({reason})"


def tripped(it: Breaker, scope: Scope, rack: str | None) -> Notification:
    done = f"No further node of {scope.title} is fenced or repaired. Repairs that have begun will finish."
    command = "gpu-runbooks breaker reset" + (f" --rack {rack}" if rack else "") + f" --trip {it.trip}"
    needed = f"Look for a common cause, such as power, cooling, a switch or a new driver. Then run `{command}`."
    title = f"The breaker of {scope.title} is open"
    return Notification(
        f"{title} {it.opened_at}", Tier.PAGE, title, body(f"{it.cause}: {names(it.nodes)}", done, needed)
    )


def breaker(it: Breaker) -> str:
    return f"The breaker of the {it.scope} is open (trip {it.trip}): {it.cause or 'nodes failed together'}."


def pause(it: Pause) -> str:
    end = f"until {moment(it.until)}" if it.until else "until it is resumed"
    return f"{it.actor} has paused the {it.scope} {end} (pause {it.id})" + (f": {it.comment}" if it.comment else ".")


def mute(it: Mute) -> str:
    return f"{it.node}: incident {it.incident} was cancelled, so its alerts are dropped until {moment(it.until)}"


def unheeded(incident: Incident, said: str) -> str:
    """What payloads have asked for in vain, unless `said` has it already."""
    notes = (
        f" A payload asked for {it.runbook}, which was not run: "
        f"an approver can order it with `{escalation.command_for(it)}`."
        for it in escalation.unheeded(incident)
    )
    return "".join(it for it in notes if it not in said)


def for_the_service(message: str, incident: Incident, *, goes_on: bool) -> str:
    """A playbook's advice is for someone who ran it by hand."""
    if goes_on and _RUN_AGAIN.search(message):
        return f"{_TRAILING_RUN_AGAIN.sub('', message)} The service goes on by itself."
    order = incident.active_order
    again = "retry the incident" if not order else "resume the rollout" if order.rollout else "order it again"
    return _RUN_AGAIN.sub(lambda it: again.capitalize() if it[0][0] == "R" else again, message)


def with_comment(text: str, comment: str) -> str:
    return f"{text}: {comment}" if comment else text


def fence_note(incident: Incident) -> str:
    return " The node stays fenced." if incident.may_be_fenced else ""


def body(happened: str, done: str, needed: str) -> str:
    return f"What happened: {happened}\nWhat was done: {done}\nWhat is needed: {needed}"


def names(items: list[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def moment(when: datetime) -> str:
    return f"{when:%F %R} UTC"


def _needs_a_person(incident: Incident) -> bool:
    return incident.state is State.HELD or bool(incident.pending_request or incident.signals)


def _tier(incident: Incident) -> Tier | None:
    match incident.state:
        case State.WAITING:
            return _WAIT_TIERS.get(incident.reason)
        case State.HELD:
            return Tier.NOTIFY if incident.reason in _HELD_WITHOUT_PAGE or incident.is_only_observed else Tier.PAGE
        case State.NO_ACTION:
            # False alarms are counted in the digest.
            return Tier.NOTIFY if incident.reason in (Reason.CHECK_MODE.value, EndReason.JOB_SLOWED) else None
        case _:
            return Tier.NOTIFY


def _done(incident: Incident) -> str:
    actions = []
    for attempt in (attempt for attempt in incident.repairs if not attempt.grant.is_dry):
        actions += [f"{attempt.tried} acted, in a run that was interrupted"] * attempt.run.resumes
        actions += [step.summary for step in attempt.run.steps if step.phase in _PHASES_SHOWN]
    return "; ".join(dict.fromkeys(actions)) or "Nothing was changed."


def _needed(incident: Incident) -> str:
    if incident.reason == Reason.CHECK_MODE.value:
        return f"Repair the node by hand, or leave observe mode. {incident.message}"
    if incident.reason == Reason.JOBS_RUNNING.value:
        jobs = "; ".join(job.label for job in incident.attempts[-1].run.jobs[:_NAMES_SHOWN]) or "its work"
        return f"Nothing yet. The node is fenced, and is repaired after {jobs}."
    needs_no_action = incident.state is State.RECOVERED or (incident.state is State.CANCELLED and not incident.is_out)
    return f"Nothing. {incident.message}" if needs_no_action else incident.message
