"""The node's part in a reboot or a power cycle: before it goes down, and once it is back."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from ..base import host
from ..base.outcome import Reason, Stop
from ..base.process import ProcessId
from ..base.settings import Settings
from ..diagnosis.finding import POWER_CYCLE
from ..diagnosis.memory import Watermark
from ..diagnosis.symptoms import missing_gpus
from ..evidence import collect
from ..evidence.snapshot import Snapshot
from ..repair import debts, guards, interrupted, lease, ledger
from ..repair.ledger import Attempt, Ledger, Phase, Repair
from ..repair.run import Run
from . import attempt, fitness, freeing


def prepare(run: Run, settings: Settings) -> bool:
    """Whether the node is to be restarted. The fence is checked again after this."""
    if not attempt.may_begin(run, settings):
        return False
    freeing.require_no_users(run, settings, but_hung=True)
    seen = attempt.look_again(run, settings, "before-restart")
    fitness.for_restart(run, seen.snapshot, seen.diagnosis)
    book = ledger.load()
    memory = book.memory
    # Someone else has restarted it since, unless a repair has failed in this very boot.
    failed_here = any(it.has_failed and it.mark.boot_id == seen.snapshot.boot_id for it in book.attempts)
    devices = attempt.every_device(seen.snapshot, memory)
    from_before = all(it.retirable and it.logged_at is None for it in seen.diagnosis.faults)
    if from_before and not run.force and not failed_here:
        faulted = sorted({it.gpu for it in seen.diagnosis.faults if it.gpu})
        attempt.record_intent(run, settings, seen.snapshot, faulted, retired=faulted)
        attempt.advance(run, settings, Phase.DONE)
        run.note("act", "the fault no longer shows, so the node was not restarted")
        return False
    attempt.record_intent(run, settings, seen.snapshot, devices)
    freeing.owe_every_gpus_settings(seen.snapshot, memory, run, settings)
    return True


def issue(run: Run, settings: Settings, *, by_bmc: bool) -> None:
    """With by_bmc it only writes down that the power is about to be cut."""
    if not attempt.is_at(Phase.INTENT, run, settings):
        raise Stop(Reason.PREPARE_FAILED, "This run has no restart prepared, or has issued it already. Run again.")
    with attempt.restoring_on_failure(run, settings):
        guards.stop_switch(settings)
        _say_why(run, settings, run.runbook)
        # If a person has just lifted the fence, a job may have started. A reset would refuse; a restart would not.
        freeing.require_no_users(run, settings, but_hung=True)
        while_booting = replace(settings, lease_time=settings.lease_time + settings.boot_timeout)
        with lease.restart_lock() as lock:
            with lease.held(run, while_booting) as book:
                book.attempts[-1].phase, book.attempts[-1].restarts = Phase.ISSUED, True
            run.awaits_boot = True
            if not by_bmc:
                _reboot(run, while_booting, lock)


def _reboot(run: Run, settings: Settings, lock: int) -> None:
    command = host.run(settings.reboot_command, settings.command_timeout, keep_open=[lock])
    # A signal or a timeout is the shutdown itself, which the wait for the new boot judges.
    if (command.status or 0) > 0:
        run.awaits_boot = False
        raise Stop(Reason.PREPARE_FAILED, f"{command.complaint}. Fix that, or set runbook_reboot_command.")
    # The node is going down, and its disk may be gone already.
    with contextlib.suppress(Stop), lease.held(run, settings) as book:
        book.attempts[-1].is_accepted = True


def come_back(run: Run, settings: Settings, controller: ProcessId | None, how: str, down_for: float = 0) -> bool:
    """False while the node is still in the boot that it was to leave."""
    boot_id, issued = host.boot_id(), ledger.load().unjudged
    left = {run.boot_id, issued.mark.boot_id if issued and issued.awaits_boot else None}
    if not boot_id or boot_id in left:
        if run.epoch and (attempt.is_at(Phase.INTENT, run, settings) or _was_never_rebooted(run, settings)):
            raise Stop(Reason.UNREACHABLE, "The connection was lost before the restart was issued. Run again.")
        return False
    # The boot id of a node that was found down is not known, but a boot from before that is not the new one.
    if run.node_is_down and run.cut_power_while_down and host.uptime() > down_for:
        if run.resumes:
            raise Stop(Reason.UNREACHABLE, "The node answers from its old boot, so its power was never cut. Run again.")
        return False
    if run.node_is_down:
        _take_over(run, settings, controller)
    book = lease.confirm(run, settings)
    snapshot = host.poll(lambda: collect.take(settings), lambda it: _is_up(it, book, settings), settings.settle_timeout)
    made = _enter_new_boot(run, snapshot, boot_id, settings)
    repaid = debts.repay(run, settings)
    run.resumes = run.resumes and made is not None
    run.resumed_runbook = made.runbook if made and run.resumes else None
    run.acted, run.awaits_boot, run.node_is_down, run.down_since = run.acts, False, False, 0
    run.boot_id, run.hostname = boot_id, snapshot.hostname
    restored = f"; restored {debts.summarise(repaid.done)}" if repaid.done else ""
    how = how if made else "no restart is left to judge"
    run.note("act", f"{how}; the node is back in boot {boot_id[:8]} with {len(snapshot.gpus)} GPUs{restored}")
    return True


def _was_never_rebooted(run: Run, settings: Settings) -> bool:
    """The step died between writing the reboot down and giving its command."""
    issued = ledger.load().unjudged
    if not (issued and issued.awaits_boot and issued.run == run.id) or issued.runbook == POWER_CYCLE:
        return False
    # Read again, in case that the command has returned since.
    return not (interrupted.restart_is_under_way(issued, settings) or ledger.load().attempts[-1].is_accepted)


def _take_over(run: Run, settings: Settings, controller: ProcessId | None) -> None:
    """This run began while the ledger was out of reach. Any lease there is a dead run's, or a rival's, which stops."""
    earlier = ledger.load().lease
    lease.acquire(run, settings, controller, earlier.run if earlier else None)
    with lease.held(run, settings) as book:
        book.repair = book.repair or Repair(run.id, run.incident, run.runbook, time.time())


def _enter_new_boot(run: Run, snapshot: Snapshot, boot_id: str, settings: Settings) -> Attempt | None:
    """Gives the restart that is now to be judged."""
    entered = {it.down_since for it in ledger.load().attempts}
    is_news = run.cut_power_while_down and int(run.down_since) not in entered
    if is_news:
        _say_why(run, settings, POWER_CYCLE)
    with lease.held(run, settings) as book:
        made = _enter_power_cut(run, snapshot, book) if is_news else _own_or_earlier_restart(run, snapshot, book)
        if made:
            # Every line of the new boot's log is new.
            made.phase, made.mark = Phase.DONE, Watermark(boot_id, -1)
    return made


def _enter_power_cut(run: Run, snapshot: Snapshot, book: Ledger) -> Attempt:
    """It is the next rung for the boards of a repair that the node did not come back from."""
    cut, hung = attempt.intent(run, snapshot, attempt.every_device(snapshot, book.memory)), book.unjudged
    cut.runbook, cut.down_since, cut.suspects = POWER_CYCLE, int(run.down_since), (hung and hung.suspects) or []
    if hung:
        hung.result = Reason.BOOT_TIMED_OUT.value
    book.attempts.append(cut)
    return cut


def _own_or_earlier_restart(run: Run, snapshot: Snapshot, book: Ledger) -> Attempt | None:
    """None if the restart that the fence announced was never issued, or another run has judged it."""
    if run.acts and not (run.node_is_down or book.unjudged):
        book.attempts.append(attempt.intent(run, snapshot, attempt.every_device(snapshot, book.memory)))
        return book.attempts[-1]
    return book.unjudged


def _is_up(snapshot: Snapshot, book: Ledger, settings: Settings) -> bool:
    has_gpus = "NVML" not in snapshot.unread and not any(missing_gpus(snapshot, book.memory, settings.expected_gpus))
    return has_gpus and "activating" not in snapshot.services.values()


def _say_why(run: Run, settings: Settings, runbook: str) -> None:
    """In a file of our own too, since a power cut loses what the journal had not written."""
    why = run.diagnosis.summary if run.diagnosis and run.diagnosis.faults else "it was down, or this was forced"
    line = f"{runbook} for incident {run.incident}, run {run.id}: {why}"
    log = ledger.file("restarts.log")
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    try:
        host.write_durably(log, f"{host.read(log) or ''}\n{stamp} {line}\n".lstrip())
    except OSError as error:
        raise ledger.Unwritable(error) from error
    host.run(["logger", "--tag", "gpu-runbooks", "--", line], settings.probe_timeout)
