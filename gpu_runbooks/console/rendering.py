"""Template rendering, with the status labels, links and filters that the pages share."""

from __future__ import annotations

import re
from datetime import datetime
from enum import StrEnum
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..documents import storable
from ..model.incident import Incident, State
from ..store.queries import IncidentListItem

ROOT = "/console"
_ACRONYMS = re.compile(r"\b(gpu|rma|ecc)\b")
_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Status(StrEnum):
    """The status label of an incident or a node, most urgent first."""

    APPROVAL = "Needs approval"
    HELD = "Held"
    OUT = "Left fenced"
    DRAINED = "Out in the scheduler"
    WORKING = "In progress"
    WAITING = "Waiting"
    OBSERVED = "Observed only"
    MITIGATED = "Mitigated"
    RECOVERED = "Recovered"
    RETURNED = "Returned"
    CANCELLED = "Cancelled"
    NO_ACTION = "No action"
    CLEAR = "No open incident"


NODE_STATUSES = (Status.APPROVAL, Status.HELD, Status.OUT, Status.WORKING, Status.WAITING, Status.CLEAR)


def status_of(incident: Incident | IncidentListItem) -> Status:
    # An approved incident keeps the reason approval_needed until a worker is free, so check for a pending request.
    has_request = incident.has_request if isinstance(incident, IncidentListItem) else bool(incident.pending_request)
    match incident.state, incident.reason:
        case State.WAITING, Reason.APPROVAL_NEEDED.value if has_request:
            return Status.APPROVAL
        case State.NO_ACTION, Reason.CHECK_MODE.value:
            return Status.OBSERVED
        case State.HELD | State.CANCELLED, _ if incident.returned_at:
            return Status.RETURNED
        case State.OPEN, _:
            return Status.WORKING
        case state, _:
            return Status[state.upper()]


def status_of_node(unresolved: IncidentListItem) -> Status:
    """Return a node's status from its unresolved incident. An incident that ended otherwise has left it fenced."""
    status = status_of(unresolved)
    return status if status in NODE_STATUSES else Status.OUT


def link(page: str, *names: object, **query: object) -> str:
    path = "/".join([f"{ROOT}/{page}", *(quote(str(name), safe="") for name in names)])
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _between(start: datetime, end: datetime) -> str:
    return duration((end - start).total_seconds())


def _sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def _humanise(name: object) -> str:
    return _sentence(_ACRONYMS.sub(lambda word: word[0].upper(), str(name).replace("_", " ")))


def _short_message(line: IncidentListItem) -> str:
    """Return the incident's message, without an approval request's command-line instructions."""
    return line.message.partition(" `")[0] if status_of(line) is Status.APPROVAL else line.message


def _without_marker(reason: str) -> str:
    marker = Marker.parse(reason)
    return f"{marker.stage}: {marker.why}" if marker else reason


_templates.globals |= {"link": link, "between": _between, "status_of": status_of, "Status": Status}
_templates.filters |= {
    "humanise": _humanise,
    "short_message": _short_message,
    "without_marker": _without_marker,
    "stamp": lambda it: it[:16].replace("T", " "),
    "sentence": _sentence,
    "duration": duration,
    "number": "{:,}".format,
}


def render(template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(storable(_templates.get_template(template).render(status=status, **values)), status)


def redirect(page: str) -> Response:
    """Redirect to a console page. The target stays under the console's root, whatever `page` is."""
    return RedirectResponse(ROOT + page, 303)
