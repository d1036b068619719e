"""Which nodes of a play may burn in. A rack that was handed over may; a fleet in service may not."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass, field
from typing import List, Sequence

from ...module_utils.base.outcome import Reason, Stop
from ...module_utils.base.records import Record
from ...module_utils.repair.run import Outcome
from ...module_utils.schedulers.marker import FOUND, Marker

# A repair or a change that has not ended. A burn-in would take its faults for mended, and release the node.
_UNDER_WAY = (FOUND, "repairing", "restarting", "maintaining")


@dataclass
class Applicant(Record):
    look: Outcome
    take_over: bool = False
    adopt: List[str] = field(default_factory=list)
    force: bool = False

    @property
    def is_out(self) -> bool:
        return self.look.run.fenced or self.look.run.fenced_by_other

    @property
    def is_handed_over(self) -> bool:
        reason = self.look.run.fence_reason
        marker = Marker.parse(reason)
        is_for_us = any(fnmatch.fnmatchcase(reason.lower(), pattern.lower()) for pattern in self.adopt)
        return self.is_out and (self.take_over or (marker.stage == "burning-in" if marker else is_for_us))


def refusals(applicants: Sequence[Applicant], max_nodes: int, max_taken: int) -> dict[str, Stop]:
    """Too many nodes refuses them all, since the play was aimed at more than was meant."""
    refused = {it.look.node: stop for it in applicants if (stop := _refusal(it))}
    taken = [it.look.node for it in applicants if it.look.node not in refused and not it.is_handed_over]
    if len(applicants) > max_nodes:
        message = f"The play has {len(applicants)} nodes and burn_in_max_nodes allows {max_nodes}. Use --limit."
    elif len(taken) > max_taken:
        names = ", ".join(taken[:5]) + (f" and {len(taken) - 5} more" if taken[5:] else "")
        advice = "Narrow the play with --limit, drain them with the reason burn-in, or raise runbook_max_nodes."
        message = f"{len(taken)} nodes have not been handed over ({names}), and the site allows {max_taken}. {advice}"
    else:
        return refused
    return {it.look.node: Stop(Reason.TOO_MANY_NODES, message) for it in applicants}


def _refusal(applicant: Applicant) -> Stop | None:
    look, run = applicant.look, applicant.look.run
    if not run.diagnosis:
        return Stop(look.reason, look.message)
    if not run.scheduler_read:
        advice = "Check runbook_scheduler, or run doctor."
        return Stop(Reason.SCHEDULER_UNAVAILABLE, f"The scheduler could not be asked about the node. {advice}")
    if run.fenced_by_other and not applicant.is_handed_over:
        advice = "To hand it over, add -e runbook_take_over=true."
        return Stop(Reason.FOREIGN_FENCE, f'The node is out of service for "{run.fence_reason}". {advice}')
    marker = Marker.parse(run.fence_reason)
    if marker and marker.stage in _UNDER_WAY and not applicant.is_handed_over:
        advice = "Let that end, or hand it over with -e runbook_take_over=true."
        return Stop(Reason.FOREIGN_FENCE, f'The node is out of service for "{run.fence_reason}". {advice}')
    if applicant.is_out or applicant.force:
        return None
    if run.diagnosis.faults:
        advice = "Run remediate. If it has been mended, add -e runbook_force=true."
        return Stop(Reason.OTHER_FAULT, f"It has a fault that no repair has seen to: {run.diagnosis.summary}. {advice}")
    if run.arrival and run.arrival.accepted_at:
        advice = "To burn it in again, add -e runbook_force=true."
        return Stop(Reason.NO_FAULT, f"It was accepted with these boards, so nothing was changed. {advice}")
    return None
