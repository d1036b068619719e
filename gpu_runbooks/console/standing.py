"""One word for how an incident, or its node, stands."""

from __future__ import annotations

from enum import StrEnum

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..engine.incident import Incident, State
from ..store.lists import Line


class Standing(StrEnum):
    """The most urgent first."""

    APPROVAL = "Needs approval"
    HELD = "Held"
    OUT = "Left fenced"
    WORKING = "In progress"
    WAITING = "Waiting"
    OBSERVED = "Observed only"
    MITIGATED = "Mitigated"
    RECOVERED = "Recovered"
    RETURNED = "Returned"
    CANCELLED = "Cancelled"
    NO_ACTION = "No action"
    CLEAR = "No open incident"


OF_NODES = (Standing.APPROVAL, Standing.HELD, Standing.OUT, Standing.WORKING, Standing.WAITING, Standing.CLEAR)


def standing_of(incident: Incident | Line) -> Standing:
    # Once approved, it keeps its reason until a worker is free.
    has_request = incident.has_request if isinstance(incident, Line) else bool(incident.request)
    match incident.state, incident.reason:
        case State.WAITING, Reason.APPROVAL_NEEDED.value if has_request:
            return Standing.APPROVAL
        case State.NO_ACTION, Reason.CHECK_MODE.value:
            return Standing.OBSERVED
        case State.HELD, _ if incident.returned_at:
            return Standing.RETURNED
        case State.OPEN, _:
            return Standing.WORKING
        case state, _:
            return Standing[state.upper()]


def standing_of_node(unresolved: Line) -> Standing:
    standing = standing_of(unresolved)
    return standing if standing in OF_NODES else Standing.OUT
