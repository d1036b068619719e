"""Sees one incident through: reports the fault, grants what is asked for, and waits for the end."""

import time

from gpu_runbooks.engine.incident import State
from tests.support.commands import break_node

from . import person
from .scenario import Case
from .site import Site

_PATIENCE_SECONDS = 900


def see_through(site: Site, case: Case) -> bool:
    """Whether it came to an end."""
    site.note(f"{case} begins")
    break_node(site.lab, *case.faults, node=case.node, gpu=1)
    site.report(case.node)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (has_ended := _has_ended(site, case.node)) and time.monotonic() < deadline:
        time.sleep(1)
    person.inspect_and_return(site.lab, case.node)
    site.note(f"{case.node} ends: {[(it['state'], it['reason']) for it in site.incidents(case.node)]}")
    return has_ended


def _has_ended(site: Site, node: str) -> bool:
    is_calm = not site.is_disturbed(node)
    incidents = site.incidents(node)
    for incident in incidents:
        if any(approval["status"] == "pending" for approval in incident["approvals"]):
            site.approve(incident["id"])
    return (
        is_calm
        and not site.is_disturbed(node)
        and all(it["state"] not in (State.OPEN, State.WAITING) for it in incidents)
    )
