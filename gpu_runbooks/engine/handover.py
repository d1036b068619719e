"""What the next person on call needs: what has changed, what waits for whom, and people's notes."""

from __future__ import annotations

from datetime import datetime, timedelta

from typing_extensions import TypedDict

from ..documents import in_utc
from ..errors import BadInput
from ..model.incident import BlockReason, State
from ..model.order import RolloutState, Turn
from ..settings.sections import seconds_in
from ..store.database import Transaction
from . import messages, views

DEFAULT_SINCE = "12h"
_MOST = 200
_WORTH_READING = (
    *("approval_granted", "approval_rejected", "rejection_withdrawn", "retried", "cancel_requested", "ordered"),
    *("ran_by_hand", "taken_out", "put_back", "paused", "resumed", "breaker_opened", "breaker_reset"),
    *("rollout_started", "rollout_stopped", "rollout_resumed", "rollout_cancelled", "rollout_done"),
    *("rma_numbered", "rma_closed", "settings_reloaded", "settings_refused"),
)
_LIFTED_BY_A_PERSON = (BlockReason.PAUSED, BlockReason.BREAKER_OPEN, BlockReason.OBSERVING)
APPROVER, PERSON, NOBODY = "an approver", "a person", "nobody"


class Waiting(TypedDict):
    # An approver, a person, or nobody if it goes on by itself.
    waits_for: str
    what: str
    # Its page in the console.
    page: str
    message: str


class Changed(TypedDict):
    id: int
    node: str
    state: str
    message: str
    opened_at: str | None
    returned_at: str | None


class Handover(TypedDict):
    since: str | None
    waiting: list[Waiting]
    notes: list[views.EntryView]
    incidents: list[Changed]
    actions: list[views.EntryView]
    nodes_out: list[views.NodeOutView]
    # A list above has reached its limit, and lacks the oldest entries.
    is_shortened: bool


def parse_since(text: str, now: datetime) -> datetime:
    try:
        seconds = seconds_in(text)
        return now - timedelta(seconds=seconds) if seconds else in_utc(datetime.fromisoformat(text.strip()))
    except (ValueError, OverflowError):
        raise BadInput("since: expected a length such as 12h or 2d, or a time such as 2027-01-31T18:00Z") from None


def view(tx: Transaction, since: datetime) -> Handover:
    changed = tx.lists.changed_since(since, _MOST)
    notes, actions = tx.audit.since(since, _MOST, ["note"]), tx.audit.since(since, _MOST, _WORTH_READING)
    return {
        "since": views.stamp(since),
        "waiting": sorted(_waiting(tx), key=lambda it: (APPROVER, PERSON, NOBODY).index(it["waits_for"])),
        "notes": list(map(views.entry, notes)),
        "incidents": [
            Changed(
                id=it.id,
                node=it.node,
                state="returned" if it.returned_at else it.state,
                message=it.message,
                opened_at=views.stamp(it.opened_at),
                returned_at=views.stamp(it.returned_at),
            )
            for it in reversed(changed)
        ],
        "actions": list(map(views.entry, actions)),
        "nodes_out": views.nodes_out(tx),
        "is_shortened": _MOST in (len(changed), len(notes), len(actions)),
    }


def _waiting(tx: Transaction) -> list[Waiting]:
    rows = [(NOBODY if it.until else PERSON, f"Pause {it.id}", "", messages.pause(it)) for it in tx.pauses.active()]
    rows += [(PERSON, f"Breaker of the {it.scope}", "", messages.breaker(it)) for it in tx.breakers.open().values()]
    for it in reversed(tx.lists.unresolved()):
        is_stuck = it.state in (State.HELD, State.CANCELLED) or it.reason in _LIFTED_BY_A_PERSON
        who = APPROVER if it.has_request else PERSON if is_stuck else NOBODY
        rows.append((who, f"Incident {it.id} on {it.node}", f"incidents/{it.id}", it.message or "It is in progress."))
    asking = (job for job in tx.investigations.unfinished() if job.is_asking)
    rows += [(APPROVER, f"Job {job.job}", f"jobs/{job.id}", job.message) for job in asking]
    for rollout in tx.rollouts.unfinished():
        progress = f"{len(rollout.at(Turn.CHANGED))} of {len(rollout.nodes)} nodes have the change. {rollout.message}"
        who = PERSON if rollout.state is RolloutState.STOPPED else NOBODY
        rows.append((who, f"Rollout {rollout.id} of {rollout.change}", f"rollouts/{rollout.id}", progress.strip()))
    return [{"waits_for": who, "what": what, "page": page, "message": message} for who, what, page, message in rows]
