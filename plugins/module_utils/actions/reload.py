"""Reloads the NVIDIA driver: stops services, unloads the modules, and restores both in reverse order."""

from __future__ import annotations

from ..base import host
from ..components.nvidia import modules
from ..evidence import services
from ..lifecycle import attempts, guards, lease, quiesce, rollback
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Phase, RollbackItem, RollbackKind, load_ledger
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import preconditions


def preview(run: Run, settings: Settings) -> None:
    guards.stop_switch(settings)
    snapshot = Inspection.of(load_ledger(), settings).snapshot
    units = quiesce.running((*services.stoppable(settings.services), *services.DRIVERS_OWN), snapshot)
    steps = [
        *([f"stop {', '.join(units)}"] if units else []),
        "restart the driver's pod" if snapshot.driver.in_container else f"unload {', '.join(snapshot.driver.modules)}",
        f"load driver {snapshot.driver.on_disk} and restore the prior state",
    ]
    run.note("act", f"would {'; '.join(steps)}")


def prepare(run: Run, settings: Settings) -> Snapshot | None:
    """Stops the services; the fence is checked again after it. None if nothing is left to do."""
    if not attempts.may_begin(run, settings):
        return None
    quiesce.require_no_users(run, settings)
    inspected = attempts.inspect_again(run, settings, "before-reload")
    snapshot, history = inspected.snapshot, load_ledger().history
    if not inspected.diagnosis.faults and not run.force:
        run.note("act", "the fault has gone, so the driver was not reloaded")
        return None
    preconditions.for_reload(run, snapshot, inspected.diagnosis)
    with lease.action_lock():
        attempts.record_intent(run, settings, snapshot, attempts.every_device(snapshot, history))
        with attempts.restoring_on_failure(run, settings):
            # The rollback runs in reverse: the driver's own daemons, then the GPUs' settings, then the monitors.
            quiesce.stop_services(quiesce.running(services.stoppable(settings.services), snapshot), run, settings)
            quiesce.save_all_gpu_settings(snapshot, history, run, settings)
            quiesce.stop_services(quiesce.running(services.DRIVERS_OWN, snapshot), run, settings)
            if not snapshot.driver.in_container:
                quiesce.require_released(list, settings)
    return snapshot


def perform(run: Run, snapshot: Snapshot, settings: Settings) -> bool:
    if not attempts.is_at(Phase.INTENT, run, settings):
        return False
    with lease.action_lock():
        with attempts.restoring_on_failure(run, settings):
            quiesce.require_released(list, settings)
            guards.stop_switch(settings)
            for name in modules.not_on_disk(modules.loaded(), settings.probe_timeout):
                advice = "Unload it yourself, or run drain_and_reboot."
                raise Stop(
                    Reason.MODULE_IN_USE, f"{name} uses the driver, and modprobe could not load it again. {advice}"
                )
            attempts.advance(run, settings, Phase.ISSUED)
            for module in modules.loaded():
                _require_unloadable(settings)
                _unload(module.name, snapshot, run, settings)
        attempts.complete(run, settings, f"reloaded the driver, {snapshot.driver.loaded} to {snapshot.driver.on_disk}")
    return True


def _require_unloadable(settings: Settings) -> None:
    """Stop as early as the kernel's counts allow: after an upgrade, a module that is unloaded stays so."""
    pinned = host.poll(lambda: modules.pinned(modules.loaded()), lambda it: not it, settings.holder_grace)
    if pinned:
        advice = "Find what uses it, or run drain_and_reboot."
        raise Stop(Reason.MODULE_IN_USE, f"The kernel module {pinned[0]} is in use. {advice}")


def _unload(module: str, snapshot: Snapshot, run: Run, settings: Settings) -> None:
    options = snapshot.driver.drm_options if module == modules.DRM else []
    rollback.record(RollbackItem(RollbackKind.MODULE, module, options), run, settings)
    unloaded = host.run(["rmmod", module], settings.command_timeout)
    if unloaded.status is None:
        raise Stop(Reason.RESET_TIMED_OUT, f"{unloaded.complaint}, so the driver is stuck. Run drain_and_reboot.")
    if not unloaded.ok:
        reason = Reason.MODULE_IN_USE if "in use" in f"{unloaded.output}{unloaded.errors}" else Reason.PREPARE_FAILED
        raise Stop(reason, f"{unloaded.complaint}. Find what uses it, or run drain_and_reboot.")
