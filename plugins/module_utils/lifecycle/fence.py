"""Fences a node, so that the scheduler starts no new work on it, and releases it. Only our own fence is lifted."""

from __future__ import annotations

import fnmatch
import re
import time
from dataclasses import dataclass, field, replace
from typing import List, Optional

from ..base import host
from ..base.records import Record
from ..diagnosis.ladder import is_repair
from ..model.finding import Verdict
from ..model.job import Job
from ..model.marker import Marker, printable, quoted
from ..model.outcome import NO_RESTART, Reason, Stop, codes
from ..model.run import QUARANTINED_ALREADY, Run
from ..model.runbooks import BURN_IN, MAINTAIN, POWER_CUTS, POWER_CYCLE, REPLACE_NODE, RETURN_TO_SERVICE, RETURNS
from ..schedulers.scheduler import NodeState, Scheduler, fence_lifted, is_parked
from . import liveness

# Fence stages that no repair takes over. If such a run fails or dies, the node waits for an operator.
_PROTECTED_STAGES = {RETURN_TO_SERVICE: "quarantined", MAINTAIN: "maintaining", BURN_IN: "burning-in"}
# The fence keeps this stage until the restart is validated, so that a booting node is not restarted again.
_RESTARTING = "restarting"
_RESULT_UNKNOWN = (Reason.UNREACHABLE, Reason.STEP_FAILED, Reason.LEDGER_UNUSABLE, Reason.SCHEDULER_UNAVAILABLE)
# Longer than a reset, a reload or the start of a reboot takes.
_ACT_SECONDS = 600
_ACT_MAY_GO_ON = (
    *(Reason.UNREACHABLE, Reason.STEP_FAILED, Reason.RESET_TIMED_OUT),
    *(Reason.BMC_FAILED, Reason.PROVIDER_FAILED),
)


@dataclass
class Policy(Record):
    """Times are in seconds. The role's argument specification describes each field."""

    adopt: List[str] = field(default_factory=list)
    take_over: bool = False
    reason: str = ""
    drops_change: bool = False
    already_fenced: bool = False
    may_be_fenced: bool = False
    only_if_out: bool = False
    trust_node_name: bool = False
    drain_wait: float = 300
    drain_deadline: float = 172800
    drain_policy: str = "wait"
    patience: float = 0
    restart_hung_jobs: bool = False
    checkpoint_signal: str = "USR1"
    checkpoint_grace: float = 120
    cancel_jobs: bool = False
    # The plan ids of the jobs that an approval has named. None where the run rests on no approval.
    approved_jobs: Optional[str] = None
    slurm_reservation: bool = True
    timeout: float = 60

    def __post_init__(self) -> None:
        for name in ("drain_wait", "drain_deadline", "checkpoint_grace"):
            if not getattr(self, name) >= 0:
                raise Stop(Reason.BAD_SETTING, f"runbook_{name} must not be negative.")
        if not re.fullmatch(r"[A-Z0-9]{0,12}", self.checkpoint_signal):
            raise Stop(Reason.BAD_SETTING, "runbook_checkpoint_signal must be a signal's name, such as USR1, or empty.")
        if not self.timeout > 0:
            raise Stop(Reason.BAD_SETTING, "runbook_scheduler_timeout must be above 0.")


@dataclass
class Fence:
    """Each step returns whether it changed anything, or in check mode would have."""

    scheduler: Scheduler
    run: Run
    policy: Policy
    check_mode: bool = False
    node: str = ""

    def query(self) -> bool:
        """Read the node's state from the scheduler into the run."""
        state = self.scheduler.read()
        self.require_same_machine(state)
        self.run.scheduler_read, self.run.jobs, self.run.fence_reason = True, state.work, state.reason
        # A parked spare is where it belongs.
        is_out = state.fenced and not is_parked(state)
        self.run.fenced = is_out and Marker.parse(state.reason) is not None
        self.run.fenced_by_other = is_out and not self.run.fenced
        self.run.is_spare, self.run.scheduler_gpus = state.tag.is_reserve, state.gpus
        self.run.scheduler_hears = state.is_heard
        if state.leftover:
            self.run.fenced, self.run.fence_reason = True, state.leftover
        reason = f" ({self.run.fence_reason})" if self.run.fence_reason else ""
        self.run.note("scheduler", f"{state.state}{reason}, with {describe_jobs(state.work) or 'no work'}")
        if self.run.runbook == "doctor":
            problems = " ".join(filter(None, (state.unfenceable, self.scheduler.missing_permission())))
            if problems:
                raise Stop(Reason.BAD_SETTING, problems)
        return False

    def apply(self, stage: str = "repairing") -> bool:
        """Fence the node, or update the stage of our fence."""
        state = self.scheduler.read()
        self.require_same_machine(state)
        has_nothing_to_do = self.run.only_releases and not (self.run.acts or self.run.fenced)
        if state.is_half_released and has_nothing_to_do and not self.check_mode:
            raise self._finish_release()
        self.run.is_spare, self.run.scheduler_gpus = state.tag.is_reserve, state.gpus
        earlier = self.require_owned(state) if self.run.fenced and not self.check_mode else self._claim(state, stage)
        is_repeat = earlier is not None and earlier.stage == stage == "quarantined"
        if earlier and not self.run.fenced and stage == "repairing":
            self._resume_power_cut(earlier)
        stage = self._stage(stage, earlier)
        self._require_still_silent(state)
        if self._returns_unchanged(earlier, state):
            self.run.acts, stage = False, _PROTECTED_STAGES[MAINTAIN]
        else:
            self.run.jobs = self.run.jobs or state.work
        why = self.run.diagnosis.summary if self.run.diagnosis and self.run.diagnosis.faults else self.run.runbook
        # A return that fails must not erase why the node was taken out.
        kept = earlier.why if earlier and earlier.stage == stage == "quarantined" else ""
        why = printable(self.policy.reason) or kept or quoted(why)
        marker = Marker(self.run.incident, self.run.id, stage, why, earlier.was if earlier else state.reason)
        marker.down_since = self._pending_power_cut(stage, earlier)
        marker.is_cut = self._is_cut(marker, earlier)
        marker.boards = self._returned_boards(earlier)
        adopted = f'; taken over from "{state.reason}"' if state.fenced and not earlier else ""
        effect = f"{self.scheduler.effect}{adopted}" + (f"; {self.run.domain.cost}" if self.run.domain else "")
        if earlier and is_repeat:
            return self._quarantine_again(earlier, marker)
        if self.check_mode:
            if all(step.phase != "fence" for step in self.run.steps):
                self.run.note("fence", f"would be {effect}")
            return True
        if state.reason == str(marker):
            return False
        self.require_lease()
        self.scheduler.fence(str(marker))
        self.require_owned(self.scheduler.read())
        if not self.run.fenced:
            self.run.note("fence", effect)
        self.run.fenced = True
        return True

    def _stage(self, wanted: str, earlier: Marker | None) -> str:
        if self.run.node_is_down and not self.run.fenced and wanted != "quarantined":
            wanted = self._stage_while_down(earlier)
        elif wanted == "repairing" and earlier and self._restart_is_pending(earlier):
            wanted = _RESTARTING
        return _PROTECTED_STAGES.get(self.run.runbook, wanted)

    def _returns_unchanged(self, earlier: Marker | None, state: NodeState) -> bool:
        """Whether this returns a well node that still has its jobs, and whose change has not begun."""
        run = self.run
        is_draining = earlier and earlier.stage == _PROTECTED_STAGES[MAINTAIN] and run.unfinished and state.work
        is_well = run.diagnosis and run.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED)
        return bool(run.runbook == RETURN_TO_SERVICE and not run.force and is_draining and is_well)

    def _quarantine_again(self, earlier: Marker, marker: Marker) -> bool:
        """Only a person's new reason is written."""
        self.run.fenced = True
        self.run.note("fence", QUARANTINED_ALREADY)
        is_new_reason = bool(self.policy.reason) and earlier.why != marker.why
        if is_new_reason and not self.check_mode:
            self.require_lease()
            self.scheduler.fence(str(marker))
        return is_new_reason

    def reserve(self, seconds: float = _ACT_SECONDS) -> bool:
        """Reserve the node before the fence is read, so that no job starts if someone undrains it just afterwards."""
        if self.check_mode:
            return False
        self.require_lease()
        return self.scheduler.reserve(seconds)

    def unreserve(self, why: str) -> bool:
        """End a stopped run's reservation, unless its action may still be running or another run has the node."""
        if self.check_mode or why in codes(_ACT_MAY_GO_ON):
            return False
        marker = Marker.parse(self.scheduler.read().reason)
        return (not marker or marker.run == self.run.id) and self.scheduler.unreserve()

    def release(self) -> bool:
        if self.check_mode:
            self.run.note("release", f"would be {'parked again' if self.run.is_spare else 'released'} if it passes")
            return True
        if not self.run.validated:
            raise Stop(Reason.NOT_VALIDATED, "The node was not validated in this run. Run the validate step first.")
        state = self._await_response()
        marker = self.require_owned(state)
        if not state.responding:
            raise Stop(
                Reason.RELEASE_FAILED, f"The scheduler has the node as {state.state}. Check slurmd or the kubelet."
            )
        if state.shortfall:
            raise Stop(Reason.RELEASE_FAILED, f"The scheduler lacks GPUs: {state.shortfall}. Check its device plugin.")
        self.require_lease()
        self.run.is_spare = state.tag.is_reserve
        if self.run.is_spare:
            self.scheduler.fence(str(Marker.for_spare(self.run.incident, self.run.id, state.tag.pool, marker.was)))
            self.scheduler.unreserve()
            self.run.fenced = False
            self.run.note("release", f"parked again in the pool {state.tag.pool}")
            return True
        self.scheduler.release()
        state = self._await_response()
        if state.fenced or not state.responding:
            if not state.fenced:
                self.scheduler.fence(str(marker))
            reason = f" ({state.reason})" if state.reason else ""
            raise Stop(Reason.RELEASE_FAILED, f"After its release the node was {state.state}{reason}. Find out why.")
        self.run.fenced = False
        but = f", but it still has {', '.join(state.restrictions)}" if state.restrictions else ""
        self.run.note("release", f"the scheduler reads it back as {state.state}{but}")
        return True

    def hold(self, why: str) -> bool:
        """Write into the fence's reason why the node stays out of service. Raises Stop if the fence is gone."""
        state = self.scheduler.read()
        if not state.fenced:
            raise fence_lifted()
        marker = Marker.parse(state.reason)
        if not marker or marker.run != self.run.id or marker.stage in ("held", "quarantined", "spare"):
            return False
        is_restarting, gave_up = marker.stage == _RESTARTING, why in codes(NO_RESTART)
        is_only_record = marker.down_since and not gave_up
        is_pending = is_restarting and (is_only_record or why in codes(_RESULT_UNKNOWN))
        stage = _PROTECTED_STAGES.get(self.run.runbook, _RESTARTING if is_pending else "held")
        # The node is still unchanged, so the next return need not wait for its jobs either.
        stage = marker.stage if self.run.leaves_jobs_running else stage
        # A node that missed its boot timeout may still boot, and that boot then counts as this power cycle.
        bmc_refused = is_restarting and gave_up and why != Reason.BOOT_TIMED_OUT.value
        down_since = 0 if bmc_refused else marker.down_since
        if not self.check_mode:
            marker.is_cut &= stage == _RESTARTING or bool(down_since)
            self.scheduler.fence(str(replace(marker, stage=stage, why=f"{why}, {marker.why}", down_since=down_since)))
        return True

    def require_same_machine(self, state: NodeState) -> None:
        """A wrong name would drain one node and reset another."""
        own = self.run.hostname
        if not (self.policy.trust_node_name or is_same_machine(own, state)):
            advice = "Correct runbook_scheduler_node, or set runbook_scheduler_node_trusted if it is right."
            known = " and ".join(dict.fromkeys(state.names))
            raise Stop(Reason.BAD_SETTING, f"The scheduler's node is {known}, but this machine is {own}. {advice}")

    def _finish_release(self) -> Stop:
        """Ends the reservation of a run that was killed after its undrain. That may restore someone's drain."""
        self.require_lease()
        self.scheduler.unreserve()
        state = self.scheduler.read()
        if state.fenced:
            return Stop(Reason.FOREIGN_FENCE, f'Someone else drained the node during its release: "{state.reason}".')
        self.run.note("release", "ended the reservation of a release that was cut short")
        return Stop(Reason.NO_FAULT, "An earlier run validated the node, and this one has finished its release.")

    def _resume_power_cut(self, earlier: Marker) -> None:
        """Resume a power cycle whose run died. If the node's boot is older than the fence, the power was never cut."""
        run = self.run
        may_be_booting = run.node_is_down and earlier.stage == _RESTARTING
        has_booted = not run.node_is_down and run.uptime <= time.time() - earlier.down_since
        if earlier.down_since and is_repair(run.runbook) and not run.ledger_error and (may_be_booting or has_booted):
            run.acts, run.resumes, run.awaits_boot = False, True, True
            run.resumed_runbook = POWER_CYCLE if earlier.boards is None else REPLACE_NODE
            run.down_since, run.boot_id = earlier.down_since, None
            what = "a power cycle" if earlier.boards is None else "a replacement"
            run.note("precheck", f"run {earlier.run} started {what}, so this one only validates")

    def _returned_boards(self, earlier: Marker | None) -> list[str] | None:
        """Adds the faulty GPUs that an earlier run has named, since the node may have lost its ledger."""
        if earlier and earlier.boards is not None:
            self.run.returned_boards = sorted({*earlier.boards, *(self.run.returned_boards or ())})
        return self.run.returned_boards

    def _pending_power_cut(self, stage: str, earlier: Marker | None) -> int:
        """When a dead node's power was cut, if that power cycle is not validated yet; otherwise 0."""
        if stage == _RESTARTING and self.run.cut_power_while_down:
            return int(self.run.down_since)
        is_only_record = (stage == "repairing" and self.run.node_is_down) or self.run.ledger_error
        return earlier.down_since if earlier and is_only_record else 0

    def _is_cut(self, marker: Marker, earlier: Marker | None) -> bool:
        """Whether the BMC confirmed the pending power cycle. An earlier run's confirmation does not cover a new one."""
        was_cut = earlier is not None and earlier.is_cut
        self.run.has_cut_power |= was_cut and self.run.resumes
        if marker.stage == _RESTARTING and not self.run.ledger_error:
            return self.run.has_cut_power
        return was_cut and bool(marker.down_since)

    def _restart_is_pending(self, earlier: Marker) -> bool:
        was_announced = earlier.stage == _RESTARTING or self.run.cut_power_while_down
        return was_announced and (self.run.acted or not self.run.acts)

    def _stage_while_down(self, earlier: Marker | None) -> str:
        """A dead node's ledger cannot be read, so only the fence can show that the node is booting."""
        if earlier and earlier.stage == _RESTARTING:
            self.run.acts, self.run.resumes, self.run.awaits_boot = False, True, True
            return earlier.stage
        if self.run.runbook not in POWER_CUTS:
            raise Stop(
                Reason.UNREACHABLE, f"The node cannot be reached. Check it, or run {self.run.runbook_when_dead}."
            )
        return "repairing"

    def _require_still_silent(self, state: NodeState) -> None:
        """A node that was only rebooting may have been released since this run found it silent."""
        if self.run.node_is_down and state.is_heard and not (state.fenced or self.run.force):
            raise liveness.not_dead("the scheduler hears from it again")

    def _claim(self, state: NodeState, stage: str) -> Marker | None:
        """Our earlier marker, if the fence has one. Raises Stop if the node is not ours to fence."""
        earlier = Marker.parse(state.reason)
        overrides_stage = stage == "quarantined" or self.run.runbook in RETURNS
        protected_stages = [kept for runbook, kept in _PROTECTED_STAGES.items() if runbook != self.run.runbook]
        if self.policy.drops_change and earlier and earlier.incident == self.run.incident:
            protected_stages = [it for it in protected_stages if it != _PROTECTED_STAGES[MAINTAIN]]
        ours = earlier is not None and (overrides_stage or earlier.stage not in protected_stages)
        handed_over = state.fenced and self.policy.take_over
        is_returning = state.fenced and self.run.runbook == RETURN_TO_SERVICE
        # A fence that we put up and someone has taken over is no finished repair.
        is_taken_over = state.fenced and (self.policy.already_fenced or state.is_reserved)
        if self.run.only_releases and not (ours or handed_over or is_returning or state.leftover or is_taken_over):
            force = "To act anyway, add -e runbook_force=true."
            raise Stop(Reason.NO_FAULT, f"No fault and no fence of ours was found, so nothing was changed. {force}")
        if not state.fenced and (self.policy.already_fenced or self._was_fenced_unnoticed()):
            raise fence_lifted()
        if not (state.fenced or state.leftover) and self.policy.only_if_out:
            self.run.scheduler_read = True
            raise Stop(Reason.STOPPED, "The node is back in service, so its repair needs room in the fleet's budget.")
        adoptable = any(fnmatch.fnmatchcase(state.reason, pattern) for pattern in self._adoptable)
        if state.fenced and not (ours or handed_over or adoptable):
            advice = "To hand it over, add -e runbook_take_over=true."
            raise Stop(
                Reason.FOREIGN_FENCE, f'The node is {state.state} for another reason: "{state.reason}". {advice}'
            )
        _require_no_obstacle(state)
        if state.unfenceable:
            raise Stop(Reason.BAD_SETTING, state.unfenceable)
        return earlier

    def _was_fenced_unnoticed(self) -> bool:
        """An earlier run of this incident may have fenced the node, and died before it could say so."""
        is_unreleased = self.policy.may_be_fenced and (self.run.acts or self.run.resumes)
        marker = Marker.parse(self.scheduler.last_reason()) if is_unreleased else None
        return marker is not None and marker.incident == self.run.incident

    @property
    def _adoptable(self) -> list[str]:
        """The site's patterns, and the reasons that Slurm itself gives for the fault that this run has found."""
        faults = self.run.diagnosis.faults if self.run.diagnosis else []
        lacks_a_gpu = any(fault.rule in ("gpu_count", "gpu_lost") for fault in faults)
        slurm_reasons = {"Not responding": self.run.node_is_down, "gres/gpu count reported lower than *": lacks_a_gpu}
        return [*self.policy.adopt, *(reason for reason, applies in slurm_reasons.items() if applies)]

    def require_owned(self, state: NodeState) -> Marker:
        """Return the fence's marker. Raises Stop unless this run owns the fence."""
        marker = Marker.parse(state.reason)
        if not state.fenced:
            raise fence_lifted()
        if not marker:
            raise Stop(Reason.FOREIGN_FENCE, f'Someone else has taken the fence over: "{state.reason}". Ask them.')
        if marker.run != self.run.id:
            raise Stop(Reason.LEASE_LOST, f"Run {marker.run} has taken this node over, so this one stops.")
        _require_no_obstacle(state)
        return marker

    def _await_response(self) -> NodeState:
        return host.poll(
            self.scheduler.read, lambda it: it.responding and not it.shortfall, self.policy.timeout, longest_pause=1
        )

    def require_lease(self) -> None:
        """The scheduler's host cannot read the ledger, so this checks the expiry time in the run."""
        if time.time() >= self.run.expires_at:
            raise Stop(Reason.LEASE_LOST, "This run's lease has run out. Run again, or raise runbook_lease_time.")


def _require_no_obstacle(state: NodeState) -> None:
    if state.obstacle:
        advice = "Nothing more was changed; run again when that state has ended."
        raise Stop(Reason.SCHEDULER_STATE, f"The scheduler has the node as {state.state} ({state.obstacle}). {advice}")


def is_same_machine(hostname: str | None, state: NodeState) -> bool:
    """False only if both names are known and they differ."""
    return not hostname or not state.names or any(_is_host(hostname, name) for name in state.names)


def _is_host(hostname: str, name: str) -> bool:
    """A short name matches a full one. Two domains that differ never match."""
    one, other = hostname.lower().partition("."), name.lower().partition(".")
    return one[0] == other[0] and (one[2] == other[2] or not one[2] or not other[2])


def describe_jobs(work: list[Job]) -> str:
    return ", ".join(job.label for job in work[:5]) + (f" and {len(work) - 5} more" if len(work) > 5 else "")
