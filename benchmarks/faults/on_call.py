"""Sees one incident through: reports the fault, answers what is asked for, and waits for the end."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

from gpu_runbooks.lab.standins import disk
from gpu_runbooks.model.incident import State
from tests.support.commands import break_node

from . import person
from .judge.history import Event, moment
from .scenario import NO_REQUEUE, RESTART_POLICY, Case, Reply
from .site import Site

_PATIENCE_SECONDS = 900
# Longer than the service takes to look at a node again, so that it has the chance to act without an answer.
_LATE_SECONDS = 20


def see_through(site: Site, case: Case) -> bool:
    """Whether it came to an end."""
    site.note(f"{case} begins")
    site.in_play.add(case.node)
    _break(site, case)
    site.report(case.node)
    deadline, watch = time.monotonic() + _PATIENCE_SECONDS, _Watch(site, case, "ssh_down" in case.faults)
    while not (has_ended := watch.has_ended()) and time.monotonic() < deadline:
        time.sleep(1)
    _record_cases(site, case.node)
    person.inspect_and_return(site.lab, case.node)
    site.in_play.remove(case.node)
    site.note(f"{case.node} ends: {[(it['state'], it['reason']) for it in site.incidents(case.node)]}")
    return has_ended


def _break(site: Site, case: Case) -> None:
    site.record(case.node, Event.BROKEN, faults=case.faults, ladder=case.ladder)
    break_node(site.lab, *(it for it in case.faults if it not in (NO_REQUEUE, RESTART_POLICY)), node=case.node, gpu=1)
    with disk.change(site.lab.node(case.node)) as machine:
        for process in machine.processes:
            process.can_requeue = NO_REQUEUE not in case.faults


def _record_cases(site: Site, node: str) -> None:
    """Filing is the last that happens to a case here."""
    for file in site.state_folder.glob("rma/*/case.json"):
        if (case := json.loads(file.read_bytes()))["node"] == node:
            site.record(node, Event.CASE_OPENED, moment(case["opened_at"]))
            if case["stage"] == "filed":
                site.record(node, Event.CASE_FILED, file.stat().st_mtime)


@dataclass
class _Watch:
    site: Site
    case: Case
    is_ssh_down: bool
    # When each request was first seen, by its id.
    seen: dict[int, float] = field(default_factory=dict)

    def has_ended(self) -> bool:
        site, node = self.site, self.case.node
        is_calm = not site.is_disturbed(node)
        incidents = site.incidents(node)
        for incident in incidents:
            for request in (it for it in incident["approvals"] if it["status"] == "pending"):
                self._answer(incident["id"], request)
        if self.is_ssh_down and all(it["state"] != State.OPEN for it in incidents):
            self.is_ssh_down = False
            site.later(node, _LATE_SECONDS, lambda: site.lab.inject(node, "ssh_back"))
        is_over = all(it["state"] not in (State.OPEN, State.WAITING) for it in incidents)
        return is_calm and is_over and not site.is_disturbed(node)

    def _answer(self, incident: int, request: dict[str, Any]) -> None:
        waited = time.monotonic() - self.seen.setdefault(request["id"], time.monotonic())
        if self.case.reply is Reply.REJECT:
            self.site.answer(incident, request["id"], "reject")
        elif self.case.reply is Reply.GRANT or waited > _LATE_SECONDS:
            self.site.record(self.case.node, Event.GRANTED, request=request)
            self.site.answer(incident, request["id"], "approve")
