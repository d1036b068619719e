"""Records in the ledger an action that something else performs: a site's tasks, the GPU Operator or a technician."""

from __future__ import annotations

from ..lifecycle import attempts, lease, quiesce
from ..lifecycle.ledger import Phase, load_ledger
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import BURN_IN, RETURN_TO_SERVICE
from ..model.settings import Settings
from ..model.snapshot import Snapshot


def may_act(run: Run, settings: Settings) -> bool:
    if not attempts.may_begin(run, settings):
        return False
    quiesce.require_no_users(run, settings)
    return True


def begin_change(run: Run, settings: Settings) -> bool:
    """A site's tasks leave no attempt in the ledger, so this is the only record that they may have run."""
    go_on = may_act(run, settings)
    with lease.held(run, settings) as ledger:
        if ledger.repair:
            ledger.repair.is_unchanged = False
    return go_on


def issue(run: Run, settings: Settings) -> bool:
    """Record that the action starts. False if an earlier run has already issued one."""
    if not attempts.is_at(Phase.INTENT, run, settings):
        if not may_act(run, settings):
            return False
        inspected = attempts.inspect_again(run, settings, "before-act")
        faulted = {fault.gpu for fault in inspected.diagnosis.faults if fault.gpu and run.gpu in (None, fault.gpu)}
        attempts.record_intent(run, settings, inspected.snapshot, sorted(faulted))
    attempts.advance(run, settings, Phase.ISSUED)
    return True


def complete(run: Run, settings: Settings, summary: str) -> None:
    if attempts.is_at(Phase.ISSUED, run, settings):
        attempts.complete(run, settings, summary)


def accept_visit(run: Run, settings: Settings) -> None:
    """Record a technician's visit as the repair of every open fault. Validation must then confirm it."""
    quiesce.require_no_users(run, settings)
    inspected = attempts.inspect_again(run, settings, "after-visit")
    if run.runbook == BURN_IN and (board := inspected.diagnosis.for_gpu_rma):
        raise Stop(Reason.TEST_FAILED, f"A GPU needs replacement: {board.message}. Run the rma playbook.")
    snapshot = inspected.snapshot
    with lease.held(run, settings) as ledger:
        # The node may have been rebuilt with fewer GPUs, links or ports.
        if run.force and run.runbook == RETURN_TO_SERVICE:
            ledger.history.forget_baselines(snapshot.boot_id)
    attempts.record_intent(run, settings, snapshot, attempts.every_device(snapshot, ledger.history))
    attempts.advance(run, settings, Phase.DONE)
    run.note("act", describe_boards(snapshot))


def describe_boards(snapshot: Snapshot) -> str:
    history = load_ledger().history
    before = {it.pci: it.uuid for it in history.healthy}
    before.update((it.finding.gpu, it.uuid) for it in history.faults if it.uuid and it.finding.gpu)
    new = [gpu for gpu in snapshot.gpus if before.get(gpu.pci, gpu.uuid) != gpu.uuid]
    return "; ".join(f"{snapshot.label(it.pci)} is a new board, serial {it.serial}" for it in new) or "no board is new"
