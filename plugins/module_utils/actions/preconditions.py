"""Refuses a runbook that cannot cure the fault. runbook_force allows one without a fault, not for a worse fault."""

from __future__ import annotations

from typing import Callable, Collection

from ..components.nvidia import fabric
from ..diagnosis.ladder import rung
from ..lifecycle import guards
from ..model import runbooks
from ..model.finding import Diagnosis
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import DRIVER_RELOAD, PAGE_RETIREMENT, RMA, SERVICE_RESTART
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import reset

_PENDING = ("remap_pending", "retirement_pending")


def require(run: Run, snapshot: Snapshot, settings: Settings) -> None:
    if run.diagnosis and run.runbook == runbooks.GPU_RESET:
        reset.plan_reset(run, snapshot, run.diagnosis, settings.services)
    elif run.diagnosis and run.runbook in _CHECKS:
        _CHECKS[run.runbook](run, snapshot, run.diagnosis)


def needs_reload(diagnosis: Diagnosis) -> bool:
    """Before Ampere, bad memory is retired by page, which a reset does not activate."""
    return any(fault.rule == "retirement_pending" for fault in diagnosis.faults)


def for_reload(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    _require_among((DRIVER_RELOAD, *[PAGE_RETIREMENT] * needs_reload(diagnosis)), "A reload", run, diagnosis)
    driver = snapshot.driver
    versions = f"loaded {driver.loaded}, on disk {driver.on_disk}, library {driver.library or 'unknown'}"
    if not driver.on_disk or driver.library not in (None, driver.on_disk):
        advice = "Install one whole driver for this kernel."
        raise Stop(Reason.DRIVER_BROKEN, f"The driver would not work after a reload ({versions}). {advice}")
    if not driver.loaded:
        raise Stop(Reason.DRIVER_BROKEN, f"No driver is loaded ({versions}). Find out why, with modprobe nvidia.")
    snapshot.require("device holders", "services", "driver versions", "boot id", what="a reload")


def for_service_restart(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    # A fault that no longer shows needs only the validation.
    if not all(it.retirable and it.gpu is None for it in diagnosis.faults):
        _require_among([SERVICE_RESTART], "Restarting a daemon", run, diagnosis)
    snapshot.require("device holders", "services", "boot id", what="restarting a daemon")
    has_daemon = any(snapshot.services.get(unit) == "active" for unit in fabric.DAEMONS.values())
    if not (has_daemon or fabric.crashed(diagnosis)):
        raise Stop(Reason.WRONG_RUNBOOK, "The node runs neither Fabric Manager nor IMEX as a systemd unit.")


def for_restart(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    repairs = [it.runbook for it in diagnosis.faults if rung(it.runbook) is not None]
    curable = [it for it in repairs if it != RMA or run.runbook == runbooks.REPLACE_NODE]
    _require_among(curable, "A restart", run, diagnosis)
    snapshot.require("device holders", "boot id", what="a restart")


def _for_page_retirement(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    _require_among([PAGE_RETIREMENT, runbooks.GPU_RESET], "Retiring memory", run, diagnosis)
    if not run.force and not any(fault.rule in _PENDING for fault in diagnosis.faults):
        raise guards.wrong_runbook("No memory repair is pending", diagnosis, diagnosis.runbook)
    if needs_reload(diagnosis):
        for_reload(run, snapshot, diagnosis)
    else:
        reset.plan_reset(run, snapshot, diagnosis, ())


def _for_mitigation(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    if diagnosis.faults and not run.force:
        needs = diagnosis.runbook or "an operator"
        raise Stop(Reason.WRONG_RUNBOOK, f"The node has a fault: {diagnosis.summary}. The node needs {needs} first.")


def _for_rma(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    if not run.suspects:
        advice = "Name one with runbook_gpu and runbook_force=true, or use quarantine."
        raise Stop(Reason.GPU_NOT_FOUND, f"No board is at fault: {diagnosis.summary}. {advice}")


def _for_return(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    if diagnosis.for_gpu_rma and not run.force:
        advice = "If the vendor has cleared it, add -e runbook_force=true."
        raise Stop(
            Reason.OTHER_FAULT, f"The board that needs an RMA is still there: {diagnosis.for_gpu_rma.message}. {advice}"
        )


def _require_among(cured: Collection[str | None], what: str, run: Run, diagnosis: Diagnosis) -> None:
    guards.require_curable(run, diagnosis, what, is_curable=diagnosis.runbook in cured)


_CHECKS: dict[str, Callable[[Run, Snapshot, Diagnosis], None]] = {
    SERVICE_RESTART: for_service_restart,
    DRIVER_RELOAD: for_reload,
    PAGE_RETIREMENT: _for_page_retirement,
    **dict.fromkeys(runbooks.RESTARTS, for_restart),
    **dict.fromkeys(runbooks.MITIGATIONS, _for_mitigation),
    RMA: _for_rma,
    runbooks.RETURN_TO_SERVICE: _for_return,
}
