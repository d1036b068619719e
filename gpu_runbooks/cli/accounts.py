"""An incident, told to a person."""

from __future__ import annotations

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from ..engine.approval import Answer, Approval
from ..engine.incident import Incident, State
from ..telling import wording
from .terminal import duration, table, text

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


def short(incident: Incident, stored: bool = True) -> RenderableType:
    """What was found, what was done, the proof, and how long it took."""
    found = incident.found
    lines: dict[str, list[str]] = {"Found": found[:5] + [f"and {len(found) - 5} more"] * (len(found) > 5)}
    history = incident.history.highlights if incident.history else []
    lines["History"] = history[:5]
    for step in (step for attempt in incident.repairs for step in attempt.run.steps if step.phase in _HEADINGS):
        lines.setdefault(_HEADINGS[step.phase], []).append(step.summary)
    if request := incident.request:
        lines["Evidence"] = [line for line in request.evidence if line not in (*found, *history)]
    lines["Approval"] = [f"{it.summary}: {_standing(it)}" for it in incident.approvals]
    lines["Result"] = [incident.message or f"Another process is working on it; `show {incident.id}` follows it."]
    rows = [(text(heading, "bold"), "\n".join(dict.fromkeys(said))) for heading, said in lines.items() if said]
    return Group(Text(), headline(incident, stored), Padding(table(("", ""), rows), (0, 0, 0, 2), expand=False))


def headline(incident: Incident, stored: bool = True) -> Text:
    took = f" in {elapsed(incident)}" if incident.ended_at else ""
    name = f"Incident {incident.id}" if stored else "Check"
    reason = f" ({incident.reason})" if incident.reason else ""
    return text(f"{name} on {incident.node}: ", "bold") + state(incident) + text(f"{reason}{took}")


def state(incident: Incident) -> Text:
    return text(incident.state, _COLOURS.get(incident.state, "yellow"))


def elapsed(incident: Incident) -> str | None:
    return duration((incident.ended_at - incident.opened_at).total_seconds()) if incident.ended_at else None


def _standing(approval: Approval) -> str:
    if approval.status is Answer.PENDING:
        return f"pending until {wording.moment(approval.expires_at)}"
    return approval.status + (f" by {approval.approver}" if approval.approver else "")
