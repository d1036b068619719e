"""The Slurm scheduler client.

Slurm has no conditional write, so each write has a read before it and a check after it.
"""

from __future__ import annotations

import os
import pwd
import re
import time
from dataclasses import replace
from typing import Callable, Sequence

from ..base import host
from ..model.job import Job
from ..model.marker import Marker
from ..model.outcome import Reason, Stop
from . import slurm_events
from .scheduler import NodeState, Tag, fence_lifted
from .slurm_client import GOING_OFF, Client, Node, Reservations
from .slurm_jobs import Jobs

# One node: scontrol would expand a list, a range or ALL.
_NODE_NAME = re.compile(r"(?!all$)\w[\w.-]*", re.IGNORECASE | re.ASCII)
# After a kill, the next run has this long to finish a release before jobs may start.
_RELEASE_SECONDS = 600
# Slurm's times are whole seconds.
_ROUNDING_SECONDS = 1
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
        ours = list(filter(reservations.is_active, (self._for_act, self._for_release)))
        state.is_reserved = bool(ours)
        if ours and not node.fenced:
            state.leftover = f"the reservation {ours[-1]}, from a run that was cut short"
            state.is_half_released = ours == [self._for_release]
        return state

    def survey(self) -> dict[str, NodeState]:
        reservations = Reservations(self._client)
        nodes = Node.each(self._client.call("scontrol", "--all", "show", "node"))
        return {
            name: replace(
                it.state(reservations.maintenance(name)), fenced_by=it.reason_set_by, since=it.since, is_busy=it.is_busy
            )
            for name, it in nodes.items()
        }

    def tag(self, tag: Tag) -> None:
        """Store the tag in the node's comment, since a node in service has no reason."""
        comment = self._show().comment
        if tag.put_in(comment) != comment:
            self._update(f"Comment={tag.put_in(comment)}")

    def fence(self, reason: str) -> None:
        previous = self._last_read or self.read()
        has_events, log = slurm_events.is_recorded(self._client), slurm_events.Log(self._client, self._node)
        if self._for_release in previous.leftover:
            self._restore_foreign_drain(self._lifted_by_killed_release(Reservations(self._client)))
        elif Marker.parse(previous.reason):
            self._restore_foreign_drain(log.lost_reason())
        log.mark()
        before = self._show()
        if has_events and _has_just_become_idle(before):
            # Slurm's events would show someone's drain that ended in this second as one that we overwrote.
            if any(not it.is_ours for it in slurm_events.read(self._client, self._node)[-1:]):
                time.sleep(1)
            log.mark()
            before = self._show()
        _require_unchanged(previous, before)
        keep_drained = ["ResumeAfter=-1"] * (before.field("ResumeAfterTime") not in ("", "None"))
        # Without a state this cannot drain a node that was just resumed, nor overwrite the event of a person's drain.
        only_renames = "DRAIN" in before.flags and not (keep_drained and not Marker.parse(before.reason))
        self._update(*([] if only_renames else ["State=DRAIN", *keep_drained]), f"Reason={reason}")
        after = self._show()
        self._last_read = NodeState(after.shown, fenced=True, reason=reason)
        _require_unchanged(self._last_read, after)
        self._restore_foreign_drain(log.foreign_reason(reason))
        if has_events and not after.is_busy:
            self._restore_foreign_drain(self._replaced_by_fence(reason, before, has_event=not only_renames))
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
                events = self._events_up_to_release()
                self._restore_foreign_drain(slurm_events.replaced(events, before.reason, _last_written(before)))
        except Stop as stop:
            if stop.reason is not Reason.SCHEDULER_UNAVAILABLE:
                reservations.delete(self._for_release)
            raise
        reservations.delete(self._for_release)

    def missing_permission(self) -> str:
        uid = os.getuid()
        if uid == 0 or self._client.config.get("SlurmUser", "").endswith(f"({uid})"):
            return ""
        user = pwd.getpwuid(uid).pw_name
        level = self._client.run("sacctmgr", "--noheader", "--parsable2", "show", "user", user, "format=AdminLevel")
        advice = "Give it AdminLevel=Administrator, or set runbook_scheduler_become."
        return "" if level.output.startswith("Admin") else f"Slurm does not let the user {user} drain nodes. {advice}"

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
        lifted = self._lifted_by_killed_release(reservations)
        if lifted:
            self._drain_again(lifted)
        return any([reservations.delete(self._for_act), reservations.delete(self._for_release)])

    def checkpoint(self, job: Job, signal: str) -> bool:
        return self._jobs.signal(job, signal)

    def move(self, job: Job) -> str:
        return self._jobs.move(job)

    def requeue_on_exit(self, jobs: Sequence[Job], until: float) -> None:
        self._jobs.requeue_on_exit(jobs, until)

    def require_replaceable(self) -> None:
        if not {"SuspendProgram", "ResumeProgram"} <= self._client.config.keys():
            raise Stop(Reason.NO_PROVIDER, "Slurm cannot replace the node: it has no SuspendProgram and ResumeProgram.")

    def hand_back(self, seconds: float) -> None:
        """Have power saving end the fenced machine and start another. Goes on from where a killed run stopped."""
        ours = NodeState("", fenced=True, reason=(self._last_read or self.read()).reason)
        reason, deadline = f"Reason={ours.reason}", time.monotonic() + seconds

        def await_flags(what: str, is_reached: Callable[[set[str]], object]) -> None:
            """Slurm lifts the drain as it powers a node down, and 22.05 erases the reason as it powers it up."""
            node = host.poll(self._show, lambda it: is_reached(it.flags), deadline - time.monotonic(), longest_pause=1)
            if not is_reached(node.flags):
                advice = "Read the log of slurmctld, and run replace_node again."
                raise Stop(Reason.PROVIDER_FAILED, f"After {seconds:g} s the node is not {what}. {advice}")
            if node.fenced and not (node.reason and "DRAIN" in node.flags):
                self._update("State=DRAIN", reason)
            _require_unchanged(ours, self._show())

        if self._show().flags.isdisjoint(GOING_OFF):
            self._update("State=POWER_DOWN", reason)
            await_flags("powering down", GOING_OFF.intersection)
        await_flags("powered down", lambda flags: flags & GOING_OFF == {"POWERED_DOWN"})
        self._update("State=POWER_UP", reason)
        await_flags("powering up", lambda flags: "POWERED_DOWN" not in flags)

    def _replaced_by_fence(self, marker: str, before: Node, *, has_event: bool) -> str:
        """The reason of someone's drain that our fence overwrote, in this run or in one that was killed."""
        events = slurm_events.read(
            self._client, self._node, (lambda it: it.is_ours and not it.end) if has_event else None
        )
        return slurm_events.replaced(events, marker, _last_written(before)) if events and not events[-1].end else ""

    def _events_up_to_release(self) -> list[slurm_events.Event]:
        node = self._show()
        if node.fenced or node.is_busy:
            return []
        # A release ends the event and makes the node idle at one and the same time.
        return slurm_events.read(self._client, self._node, lambda it: it.end == node.field("LastBusyTime"))

    def _lifted_by_killed_release(self, reservations: Reservations) -> str:
        """The marker is gone, and with it what it had adopted. So only a drain since the reservation counts."""
        if not reservations.is_active(self._for_release):
            return ""
        began = reservations.ends_at(self._for_release) - _RELEASE_SECONDS - _ROUNDING_SECONDS
        events = [it for it in self._events_up_to_release() if it.started_at >= began]
        return slurm_events.replaced(events, "", began) or slurm_events.Log(self._client, self._node).lost_reason()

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


def _last_written(node: Node) -> float:
    """When a run of ours last wrote the reason; now, if the reason is not ours."""
    return node.since if Marker.parse(node.reason) and node.since else time.time()


def _has_just_become_idle(node: Node) -> bool:
    return not node.fenced and time.time() < node.since + _ROUNDING_SECONDS


def _require_unchanged(previous: NodeState, now: Node) -> None:
    if previous.fenced and not now.fenced:
        raise fence_lifted()
    if (previous.fenced, previous.reason) == (now.fenced, now.reason):
        return
    # A killed run's last task can outlive it, and write at the same moment.
    marker = Marker.parse(now.reason)
    if marker:
        raise Stop(Reason.LEASE_LOST, f"Run {marker.run} has just written the fence, so this one stops. Run again.")
    raise Stop(Reason.FOREIGN_FENCE, f'Someone else has just taken the node out: "{now.reason}". Ask them.')
