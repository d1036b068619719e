"""The Slurm scheduler client.

Slurm has no conditional write, so each write has a read before it and a check after it.
"""

from __future__ import annotations

import re
import time
from datetime import datetime

from ..model.job import Job
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from . import slurm_events
from .scheduler import NodeState, Tag
from .slurm_client import Client, Node, Reservations
from .slurm_jobs import Jobs

# One node: scontrol would expand a list, a range or ALL.
_NODE_NAME = re.compile(r"(?!all$)\w[\w.-]*", re.IGNORECASE | re.ASCII)
# After a kill, the next run has this long to finish a release before jobs may start.
_RELEASE_SECONDS = 600
_SET_DOWN = "Someone set it down just as gpu-runbooks drained it. Their reason is in the log of slurmctld"


class Slurm:
    effect = "drained in Slurm"

    def __init__(self, node: str, timeout: float, *, reserves: bool = True) -> None:
        if not _NODE_NAME.fullmatch(node):
            raise Stop(Reason.BAD_SETTING, f"runbook_scheduler_node: {node!r} is not the name of one Slurm node.")
        self._node, self._reserves = node, reserves
        self._client = Client(timeout)
        self._jobs = Jobs(self._client, node)
        self._for_act, self._for_release = Reservations.for_act(node), Reservations.for_release(node)
        self._unfenceable: str | None = None
        self._last_read: NodeState | None = None

    def read(self) -> NodeState:
        """Reads the fence last, so that it is fresh. A job that starts after squeue still shows in the node's state."""
        work, reservations = self._jobs.on_node(), Reservations(self._client)
        if self._unfenceable is None:
            self._unfenceable = self._client.power_saving_risk(self._node)
        node = self._show()
        state = self._last_read = node.state(reservations.maintenance(self._node))
        # PrivateData can hide jobs from squeue, but not from the node's state.
        state.work = work or [Job(f"a job that squeue does not show (the node is {node.shown})")] * node.is_busy
        state.unfenceable = self._unfenceable
        for name in filter(reservations.is_active, (self._for_act, self._for_release)):
            state.is_reserved = True
            state.leftover = "" if node.fenced else f"the reservation {name}, from a run that was cut short"
        return state

    def survey(self) -> dict[str, NodeState]:
        reservations = Reservations(self._client)
        nodes = Node.each(self._client.call("scontrol", "--all", "show", "node"))
        return {name: node.state(reservations.maintenance(name)) for name, node in nodes.items()}

    def tag(self, tag: Tag) -> None:
        """Store the tag in the node's comment, since a node in service has no reason."""
        comment = self._show().comment
        if tag.put_in(comment) != comment:
            self._update(f"Comment={tag.put_in(comment)}")

    def fence(self, reason: str) -> None:
        previous = self._last_read or self.read()
        has_events, log = slurm_events.is_recorded(self._client), slurm_events.Log(self._client, self._node)
        if self._for_release in previous.leftover:
            self._restore_foreign_drain(self._lifted_by_release("") or log.lost_reason())
        elif Marker.parse(previous.reason):
            self._restore_foreign_drain(log.lost_reason())
        log.mark()
        before = self._show()
        if has_events and self._follows_foreign_drain(before):
            time.sleep(1)
            log.mark()
            before = self._show()
        _require_unchanged(previous, before)
        # Without a state this cannot drain a node that was just resumed, nor overwrite the event of a person's drain.
        only_renames = "DRAIN" in before.flags and Marker.parse(before.reason) is not None
        keep_drained = ["ResumeAfter=-1"] * (before.field("ResumeAfterTime") not in ("", "None"))
        self._update(*([] if only_renames else ["State=DRAIN", *keep_drained]), f"Reason={reason}")
        after = self._show()
        self._last_read = NodeState(after.shown, fenced=True, reason=reason)
        _require_unchanged(self._last_read, after)
        self._restore_foreign_drain(log.foreign_reason(reason))
        if has_events and not after.is_busy:
            self._restore_foreign_drain(self._replaced_by_fence(reason, has_event=not only_renames))
        if after.base == "DOWN" != before.base and "NOT_RESPONDING" not in after.flags:
            self._restore_foreign_drain(_SET_DOWN)

    def release(self) -> None:
        """Undrain the node.

        If Slurm's records could show that this lifted someone's drain, reserve it until they are read.
        """
        previous, reservations = self._last_read or self.read(), Reservations(self._client)
        has_events, log = slurm_events.is_recorded(self._client), slurm_events.Log(self._client, self._node)
        if (has_events or log.is_readable) and self._reserves and not previous.work:
            reservations.ensure(self._for_release, self._node, _RELEASE_SECONDS)
        reservations.delete(self._for_act)
        try:
            log.mark()
            before = self._show()
            _require_unchanged(previous, before)
            # Unlike RESUME, UNDRAIN leaves a person's DOWN, and a reboot that they have asked for.
            self._update("State=RESUME" if before.base == "DOWN" else "State=UNDRAIN")
            self._restore_foreign_drain(log.foreign_reason())
            if has_events and not before.is_busy:
                self._restore_foreign_drain(self._lifted_by_release(before.reason))
        except Stop as stop:
            if stop.reason is not Reason.SCHEDULER_UNAVAILABLE:
                reservations.delete(self._for_release)
            raise
        reservations.delete(self._for_release)

    def last_reason(self) -> str:
        logged = slurm_events.Log(self._client, self._node).last_reason()
        if logged or not slurm_events.is_recorded(self._client):
            return logged
        return "".join(event.reason for event in slurm_events.read(self._client, self._node)[-1:])

    def reserve(self, seconds: float) -> bool:
        if self._reserves:
            Reservations(self._client).ensure(self._for_act, self._node, seconds)
        return self._reserves

    def unreserve(self) -> bool:
        reservations = Reservations(self._client)
        if reservations.is_active(self._for_release):
            lifted = self._lifted_by_release("") or slurm_events.Log(self._client, self._node).lost_reason()
            if lifted:
                self._drain_again(lifted)
        return any([reservations.delete(self._for_act), reservations.delete(self._for_release)])

    def checkpoint(self, job: Job, signal: str) -> bool:
        return self._jobs.signal(job, signal)

    def move(self, job: Job) -> str:
        return self._jobs.move(job)

    def _follows_foreign_drain(self, node: Node) -> bool:
        """Whether someone's drain ended in this second. Slurm's events would show it as one that we overwrote."""
        idle_since = node.field("LastBusyTime")
        if node.fenced or node.is_busy or not idle_since[:1].isdecimal():
            return False
        is_recent = time.time() < datetime.fromisoformat(idle_since).timestamp() + 1
        return is_recent and any(not it.is_ours for it in slurm_events.read(self._client, self._node)[-1:])

    def _replaced_by_fence(self, marker: str, *, has_event: bool) -> str:
        """The reason of someone's drain that our fence overwrote, in this run or in one that was killed."""
        events = slurm_events.read(
            self._client, self._node, (lambda it: it.is_ours and not it.end) if has_event else None
        )
        return slurm_events.replaced(events, marker) if events and not events[-1].end else ""

    def _lifted_by_release(self, marker: str) -> str:
        node = self._show()
        if node.fenced or node.is_busy:
            return ""
        # A release ends the event and makes the node idle at one and the same time.
        events = slurm_events.read(self._client, self._node, lambda it: it.end == node.field("LastBusyTime"))
        return slurm_events.replaced(events, marker)

    def _restore_foreign_drain(self, reason: str) -> None:
        """Restore someone's drain that we overwrote, and raise Stop. Does nothing if `reason` is empty."""
        if not reason:
            return
        self._drain_again(reason)
        raise Stop(
            Reason.FOREIGN_FENCE,
            f'Someone else drained the node just as we changed it. Their drain stands: "{reason}". Ask them.',
        )

    def _drain_again(self, reason: str) -> None:
        """A drain that someone has made since is newer, and stays."""
        now = self._show()
        if not now.fenced or Marker.parse(now.reason):
            self._update("State=DRAIN", f"Reason={reason}")

    def _show(self) -> Node:
        return Node(self._client.call("scontrol", "--all", "show", "node", self._node))

    def _update(self, *settings: str) -> None:
        self._client.call("scontrol", "update", f"NodeName={self._node}", *settings)


def _require_unchanged(previous: NodeState, now: Node) -> None:
    if previous.fenced and not now.fenced:
        raise Stop(
            Reason.FENCE_LIFTED, "Someone put the node back in service, so the repair is cancelled. Ask them why."
        )
    if (previous.fenced, previous.reason) == (now.fenced, now.reason):
        return
    # A killed run's last task can outlive it, and write at the same moment.
    marker = Marker.parse(now.reason)
    if marker:
        raise Stop(Reason.LEASE_LOST, f"Run {marker.run} has just written the fence, so this one stops. Run again.")
    raise Stop(Reason.FOREIGN_FENCE, f'Someone else has just taken the node out: "{now.reason}". Ask them.')
