"""Starts Fabric Manager or IMEX again after a crash."""

from __future__ import annotations

from ..base import host
from ..components.nvidia import fabric
from ..lifecycle import attempts, guards, lease, quiesce
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Phase, load_ledger
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from . import preconditions


def preview(run: Run, settings: Settings) -> None:
    guards.stop_switch(settings)
    run.note("act", f"would restart {' and '.join(_units(run, Inspection.of(load_ledger(), settings)))}")


def perform(run: Run, settings: Settings) -> bool:
    if not attempts.may_begin(run, settings):
        return False
    quiesce.require_no_users(run, settings)
    inspected = attempts.inspect_again(run, settings, "before-service-restart")
    units = _units(run, inspected)
    with lease.action_lock():
        attempts.record_intent(run, settings, inspected.snapshot, [f"service {unit}" for unit in units])
        if not units:
            attempts.advance(run, settings, Phase.DONE)
            run.note("act", "the daemon runs again, so it was not restarted")
            return False
        with attempts.restoring_on_failure(run, settings):
            guards.stop_switch(settings)
            attempts.advance(run, settings, Phase.ISSUED)
            for unit in units:
                restarted = host.run(["systemctl", "restart", f"{unit}.service"], settings.command_timeout)
                if not restarted.ok:
                    advice = f"Read `journalctl -u {unit}`, and check that its version is the driver's."
                    raise Stop(Reason.FAULT_PERSISTS, f"{restarted.complaint}. {advice}")
        attempts.complete(run, settings, f"restarted {' and '.join(units)}")
    return True


def _units(run: Run, inspected: Inspection) -> list[str]:
    """The daemons that are down. When forced, those that run, if none is down."""
    preconditions.for_service_restart(run, inspected.snapshot, inspected.diagnosis)
    running = [unit for unit in fabric.DAEMONS.values() if inspected.snapshot.services.get(unit) == "active"]
    return fabric.crashed(inspected.diagnosis) or (running if run.force else [])
