"""The incidents and show commands, and how any command describes an incident."""

from __future__ import annotations

from rich.console import RenderableType
from rich.text import Text

from ..engine import messages, next_steps, views
from ..engine.reported_runs import store_with_reports
from ..errors import choose
from ..model.approval import Approval, ApprovalStatus
from ..model.attempt import Attempt
from ..model.incident import Incident, State
from ..settings import load
from .terminal import Terminal, duration, labelled, table, text

_COLOURS = {
    State.RECOVERED: "green",
    State.NO_ACTION: "green",
    State.MITIGATED: "green",
    State.HELD: "red",
    State.CANCELLED: "red",
}
_HEADINGS = {
    "fence": "Done",
    "drain": "Done",
    "act": "Done",
    "restore": "Done",
    "validate": "Proof",
    "release": "Proof",
}
_SIGNALS_SHOWN = 10


def summary(incident: Incident, stored: bool = True) -> RenderableType:
    """Summarise an incident: its findings, repairs, validation, approvals and result."""
    found = incident.findings
    lines: dict[str, list[str]] = {"Found": found[:5] + [f"and {len(found) - 5} more"] * (len(found) > 5)}
    history = incident.history.highlights if incident.history else []
    lines["History"] = history[:5]
    for step in (step for attempt in incident.repairs for step in attempt.run.steps if step.phase in _HEADINGS):
        lines.setdefault(_HEADINGS[step.phase], []).append(step.summary)
    if request := incident.pending_request:
        lines["Evidence"] = [line for line in request.evidence if line not in (*found, *history)]
    lines["Approval"] = [f"{it.summary}: {_approval_status(it)}" for it in incident.approvals]
    # A held incident keeps its old message while it is inspected again.
    result = "" if incident.state is State.OPEN else incident.message
    lines["Result"] = [result or f"Another process is handling this incident; see `show {incident.id}`."]
    lines["Next"] = [f"{it.title}: {it.command}" for it in next_steps.of(incident) if stored]
    return labelled(headline(incident, stored), {label: list(dict.fromkeys(its)) for label, its in lines.items()})


def headline(incident: Incident, stored: bool = True) -> Text:
    took = f" in {elapsed(incident)}" if incident.ended_at else ""
    name = f"Incident {incident.id}" if stored else "Check"
    reason = f" ({incident.reason})" if incident.reason else ""
    return text(f"{name} on {incident.node}: ", "bold") + state_label(incident) + text(f"{reason}{took}")


def state_label(incident: Incident) -> Text:
    if incident.returned_at:
        return text("returned", "green")
    return text(incident.state, _COLOURS.get(incident.state, "yellow"))


def elapsed(incident: Incident) -> str | None:
    end = incident.returned_at or incident.ended_at
    return duration((end - incident.opened_at).total_seconds()) if end else None


def _approval_status(approval: Approval) -> str:
    if approval.status is ApprovalStatus.PENDING:
        return f"pending until {messages.moment(approval.expires_at)}"
    return approval.status + (f" by {approval.approver}" if approval.approver else "")


def list_incidents(terminal: Terminal, node: str | None, state: str | None, limit: int | None) -> None:
    with store_with_reports(load(terminal.config)).reading() as tx:
        found = tx.incidents.latest(limit, node, choose(State, state, "--state") if state else None)
    rows = (
        (
            it.id,
            it.node,
            state_label(it),
            it.reason,
            ", ".join(it.runbooks),
            f"{it.opened_at:%F %R}",
            elapsed(it),
        )
        for it in found
    )
    headings = ("ID", "Node", "State", "Reason", "Runbooks", "Opened (UTC)", "Took")
    shown = table(headings, rows) if found else text("No incidents.")
    terminal.emit({"incidents": [views.incident(incident) for incident in found]}, shown)


def show(terminal: Terminal, incident_id: int, with_output: bool) -> None:
    with store_with_reports(load(terminal.config)).reading() as tx:
        incident = tx.incidents.get(incident_id)
        document = views.detail(tx, incident, with_output=with_output)
    signals = [*document["related_signals"], *document["signals"]]
    signal_lines = [
        ", ".join(f"{name} {value}" for name, value in signal.items()) for signal in signals[-_SIGNALS_SHOWN:]
    ]
    shown = [summary(incident), text(f"\nSignals: {len(signals)}", "bold"), *map(text, signal_lines)]
    for attempt, details in zip(incident.attempts, document["attempts"], strict=True):
        shown += [*_attempt(attempt), *([text(details["output"])] if with_output else [])]
    terminal.emit({"incidents": [document]}, *shown)


def _attempt(attempt: Attempt) -> list[RenderableType]:
    ending = attempt.reason.value if attempt.reason else "running"
    rows = [
        (
            phase,
            duration(seconds),
            "; ".join(step.summary for step in attempt.run.steps if step.phase == phase) or ending,
        )
        for phase, seconds in attempt.phases.items()
    ]
    return [
        text(f"\n{attempt.runbook} at {views.stamp(attempt.started_at)}: {ending}", "bold"),
        table(("",) * 3, rows),
    ]
