"""The node's part in a reboot, a power cycle or a replacement: before it goes down, and once it is back."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, replace
from typing import Optional

from ..base import host
from ..base.probe import ProcessId
from ..base.records import Record
from ..components import collect
from ..components.nvidia.node_checks import missing_gpus
from ..lifecycle import attempts, guards, lease, quiesce, rollback
from ..lifecycle.ledger import (
    Attempt,
    Ledger,
    LedgerUnwritable,
    Phase,
    Repair,
    load_ledger,
    state_file,
    update_ledger,
)
from ..model.node_history import NodeHistory, Watermark
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import POWER_CUTS, POWER_CYCLE, REPLACE_NODE
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..schedulers.no_scheduler import MARKER_FILE
from . import preconditions


@dataclass
class Backup(Record):
    """What the controller keeps during the restart, for a node that comes back with an empty disk."""

    run: str
    # None for a replacement, whose ledger starts afresh.
    ledger: Optional[Ledger]
    # The fence's reason, where there is no scheduler to keep it.
    fence: Optional[str]

    @classmethod
    def take(cls, run: Run) -> Backup:
        return cls(run.id, None if run.runbook == REPLACE_NODE else load_ledger(), host.read(host.path(MARKER_FILE)))

    def restore(self) -> None:
        if self.ledger:
            # The backup was taken just before the restart was issued.
            self.ledger.attempts[-1].phase, self.ledger.attempts[-1].restarts = Phase.ISSUED, True
        with update_ledger() as empty:
            if self.fence:
                host.write_durably(host.path(MARKER_FILE), f"{self.fence}\n")
            if self.ledger and not empty.epoch:
                vars(empty).update(vars(self.ledger))


def prepare(run: Run, settings: Settings) -> bool:
    """Whether the node is to be restarted. The fence is checked again after this."""
    if not attempts.may_begin(run, settings):
        return False
    quiesce.require_no_users(run, settings, but_hung=True)
    inspected = attempts.inspect_again(run, settings, "before-restart")
    preconditions.for_restart(run, inspected.snapshot, inspected.diagnosis)
    ledger = load_ledger()
    history = ledger.history
    # If the faults no longer show, someone has restarted the node, unless a repair failed in this boot.
    failed_here = any(it.has_failed and it.mark.boot_id == inspected.snapshot.boot_id for it in ledger.attempts)
    devices = attempts.every_device(inspected.snapshot, history)
    are_stale = all(it.retirable and it.logged_at is None for it in inspected.diagnosis.faults)
    if are_stale and not run.force and not failed_here:
        faulted = sorted({it.target for it in inspected.diagnosis.faults if it.target})
        attempts.record_intent(run, settings, inspected.snapshot, faulted, retired=faulted)
        attempts.advance(run, settings, Phase.DONE)
        run.note("act", "the fault no longer shows, so the node was not restarted")
        return False
    attempts.record_intent(run, settings, inspected.snapshot, devices)
    quiesce.save_all_gpu_settings(inspected.snapshot, history, run, settings)
    return True


def issue(run: Run, settings: Settings, *, by_bmc: bool) -> None:
    """Reboot the node. With `by_bmc`, only record that the power is about to be cut."""
    if not attempts.is_at(Phase.INTENT, run, settings):
        raise Stop(Reason.PREPARE_FAILED, "This run has no restart prepared, or has issued it already. Run again.")
    with attempts.restoring_on_failure(run, settings):
        guards.stop_switch(settings)
        _log_reason(run, settings, run.runbook)
        # If a person has just lifted the fence, a job may have started. A reset would refuse; a restart would not.
        quiesce.require_no_users(run, settings, but_hung=True)
        while_booting = replace(settings, lease_time=settings.lease_time + settings.boot_timeout)
        with lease.restart_lock() as lock:
            with lease.held(run, while_booting) as ledger:
                ledger.attempts[-1].phase, ledger.attempts[-1].restarts = Phase.ISSUED, True
            run.awaits_boot = True
            if not by_bmc:
                _reboot(run, while_booting, lock)


def _reboot(run: Run, settings: Settings, lock: int) -> None:
    command = host.run(settings.reboot_command, settings.command_timeout, keep_open=[lock])
    # A signal or a timeout means that the shutdown has begun. The wait for the new boot decides.
    if (command.status or 0) > 0:
        run.awaits_boot = False
        raise Stop(Reason.PREPARE_FAILED, f"{command.complaint}. Fix that, or set runbook_reboot_command.")
    # The node is going down, and its disk may be gone already.
    with contextlib.suppress(Stop), lease.held(run, settings) as ledger:
        ledger.attempts[-1].is_accepted = True


def resume_after_boot(
    run: Run,
    settings: Settings,
    controller: ProcessId | None,
    how: str,
    down_for: float = 0,
    backup: Backup | None = None,
) -> bool:
    """Wait for the driver and restore the GPUs' settings. False while the node is still in its old boot."""
    boot_id, issued = host.boot_id(), load_ledger().unvalidated
    old_boots = {run.boot_id, issued.mark.boot_id if issued and issued.awaits_boot else None}
    if not boot_id or boot_id in old_boots:
        if (run.epoch and attempts.is_at(Phase.INTENT, run, settings)) or _was_never_rebooted(run, settings):
            raise Stop(Reason.UNREACHABLE, "The connection was lost before the restart was issued. Run again.")
        return False
    # The old boot id of a node that was found down is unknown, so its uptime must show that the boot is new.
    if run.node_is_down and run.cut_power_while_down and host.uptime() > down_for:
        if run.resumes:
            raise Stop(Reason.UNREACHABLE, "The node answers from its old boot, so its power was never cut. Run again.")
        return False
    if backup and backup.run == run.id and not load_ledger().epoch:
        backup.restore()
    # A ledger that was deleted just before the restart has no copy either, since that is in /run.
    if run.node_is_down or not load_ledger().epoch:
        _take_lease(run, settings, controller)
    snapshot = _await_driver(run, settings)
    attempt = _record_new_boot(run, snapshot, boot_id, settings)
    restored = rollback.restore(run, settings)
    run.resumes = run.resumes and attempt is not None
    run.resumed_runbook = attempt.runbook if attempt and run.resumes else None
    run.acted, run.awaits_boot, run.node_is_down, run.down_since = run.acts, False, False, 0
    run.boot_id, run.hostname = boot_id, snapshot.hostname
    restored_note = f"; restored {rollback.summarise(restored.done)}" if restored.done else ""
    how = how if attempt else "no restart is left to validate"
    run.note("act", f"{how}; the node is back in boot {boot_id[:8]} with {len(snapshot.gpus)} GPUs{restored_note}")
    return True


def _was_never_rebooted(run: Run, settings: Settings) -> bool:
    """Whether the step died after it recorded the reboot and before it ran the command."""
    issued = load_ledger().unvalidated
    if not (issued and issued.awaits_boot) or issued.runbook in POWER_CUTS:
        return False
    # A run that found the node down waits for an earlier run's reboot, and could not review it in its pre-check.
    if issued.run != run.id and not (run.node_is_down and run.resumes):
        return False
    # Read the ledger again, in case the command has returned since.
    return not (attempts.restart_is_under_way(issued, settings) or load_ledger().attempts[-1].is_accepted)


def _take_lease(run: Run, settings: Settings, controller: ProcessId | None) -> None:
    """Take the lease, which this run could not do while the node was down. Any other holder stops at its next step."""
    earlier = load_ledger().lease
    lease.acquire(run, settings, controller, earlier.run if earlier else None)
    with lease.held(run, settings) as ledger:
        ledger.repair = ledger.repair or Repair(run.id, run.incident, run.runbook, time.time())


def _record_new_boot(run: Run, snapshot: Snapshot, boot_id: str, settings: Settings) -> Attempt | None:
    """Record the new boot. Returns the restart attempt that is now to be validated."""
    recorded = {it.down_since for it in load_ledger().attempts}
    is_unrecorded = run.cut_power_while_down and int(run.down_since) not in recorded
    is_replacement = REPLACE_NODE in (run.resumed_runbook, run.runbook if run.acts else None)
    if is_unrecorded:
        _log_reason(run, settings, REPLACE_NODE if is_replacement else POWER_CYCLE)
    record = _record_replacement if is_replacement else _record_power_cut
    with lease.held(run, settings) as ledger:
        attempt = (record if is_unrecorded else _own_or_earlier_restart)(run, snapshot, ledger)
        if attempt:
            # Every line of the new boot's log is new.
            attempt.phase, attempt.mark = Phase.DONE, Watermark(boot_id, -1)
    return attempt


def _record_power_cut(run: Run, snapshot: Snapshot, ledger: Ledger) -> Attempt:
    """Record a dead node's power cycle. If a repair left the node dead, it counts as the next one for those GPUs."""
    cut, hung = attempts.intent(run, snapshot, attempts.every_device(snapshot, ledger.history)), ledger.unvalidated
    cut.runbook, cut.down_since, cut.suspects = POWER_CYCLE, int(run.down_since), (hung and hung.suspects) or []
    if hung:
        hung.result = Reason.BOOT_TIMED_OUT.value
    ledger.attempts.append(cut)
    return cut


def _record_replacement(run: Run, snapshot: Snapshot, ledger: Ledger) -> Attempt:
    """The root disk may have moved with the guest. What its ledger says of the old machine then no longer holds."""
    old, returned = ledger.history, run.returned_boards or []
    known = {*(it.uuid for it in old.healthy), *old.histories}
    if known.isdisjoint(gpu.uuid for gpu in snapshot.gpus):
        ledger.history, ledger.rollback = NodeHistory(scheduler_gpus=old.scheduler_gpus), []
    ledger.history.returned_boards = sorted({*old.returned_boards, *returned})
    # This run's own intent, or a reboot after which the node stayed dead.
    if hung := ledger.unvalidated:
        hung.result = (Reason.HANDED_BACK if hung.runbook == REPLACE_NODE else Reason.BOOT_TIMED_OUT).value
    attempt = attempts.intent(run, snapshot, attempts.every_device(snapshot, ledger.history))
    attempt.runbook, attempt.down_since, attempt.suspects = REPLACE_NODE, int(run.down_since), returned
    ledger.attempts.append(attempt)
    return attempt


def _own_or_earlier_restart(run: Run, snapshot: Snapshot, ledger: Ledger) -> Attempt | None:
    """None if the restart that the fence announced was never issued, or another run has validated it."""
    if run.acts and not (run.node_is_down or ledger.unvalidated):
        ledger.attempts.append(attempts.intent(run, snapshot, attempts.every_device(snapshot, ledger.history)))
        return ledger.attempts[-1]
    return ledger.unvalidated


def _await_driver(run: Run, settings: Settings) -> Snapshot:
    """A driver that is not on the node's disk comes from a container, which builds it at each boot."""

    def has_driver(snapshot: Snapshot) -> bool:
        return bool(snapshot.driver.on_disk) or "NVML" not in snapshot.unread

    ledger = lease.confirm(run, replace(settings, lease_time=settings.lease_time + settings.boot_timeout))
    snapshot = host.poll(lambda: collect.take(settings), has_driver, settings.boot_timeout)
    if _is_up(snapshot, ledger, settings):
        return snapshot
    return host.poll(lambda: collect.take(settings), lambda it: _is_up(it, ledger, settings), settings.settle_timeout)


def _is_up(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> bool:
    has_gpus = "NVML" not in snapshot.unread and not any(missing_gpus(snapshot, ledger.history, settings.expected_gpus))
    return has_gpus and "activating" not in snapshot.services.values()


def _log_reason(run: Run, settings: Settings, runbook: str) -> None:
    """Log the restart's reason to the journal and to a synced file, since a power cut loses unwritten journal lines."""
    why = run.diagnosis.summary if run.diagnosis and run.diagnosis.faults else "it was down, or this was forced"
    line = f"{runbook} for incident {run.incident}, run {run.id}: {why}"
    log = state_file("restarts.log")
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    try:
        host.write_durably(log, f"{host.read(log) or ''}\n{stamp} {line}\n".lstrip())
    except OSError as error:
        raise LedgerUnwritable(error) from error
    host.run(["logger", "--tag", "gpu-runbooks", "--", line], settings.probe_timeout)
