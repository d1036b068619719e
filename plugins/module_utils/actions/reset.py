"""Plans and performs a GPU reset: which GPUs it must cover, what must be stopped first, and the rollback afterwards."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Collection, List, Sequence

from ..base import host
from ..base.records import Record
from ..components.nvidia import driver, stress
from ..components.nvidia.modules import DRM
from ..evidence import services
from ..lifecycle import attempts, guards, lease, quiesce
from ..lifecycle.inspection import Inspection
from ..lifecycle.ledger import Phase, RollbackItem, RollbackKind, load_ledger
from ..model.finding import Diagnosis, Finding
from ..model.load_test import Level
from ..model.node_history import KnownGpu
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import FABRIC_MANAGER, IMEX, Architecture, Gpu, Holder, Snapshot

_EXIT_UNSUPPORTED = 3
# Bad argument, no permission, and no such program: nothing was tried on the GPU.
_EXIT_NOT_TRIED = (2, 4, 127)
_IN_USE = ("in use by another", "being used by one or more other processes")


@dataclass
class ResetPlan(Record):
    gpus: List[Gpu] = field(default_factory=list)
    # Resets the NVSwitches too, which nvidia-smi does only when it is given no GPU.
    whole_fabric: bool = False
    stop_services: List[str] = field(default_factory=list)
    unload_drm: bool = False
    # Faults that may be over already, and need only a test.
    retirable: List[Finding] = field(default_factory=list)

    @property
    def argv(self) -> list[str]:
        chosen = [] if self.whole_fabric else ["-i", ",".join(gpu.uuid for gpu in self.gpus)]
        return ["nvidia-smi", "--gpu-reset", *chosen]

    @property
    def target(self) -> str:
        if self.whole_fabric:
            return f"all {len(self.gpus)} GPUs and the NVSwitches"
        return ", ".join(f"GPU {gpu.index} ({gpu.pci})" for gpu in self.gpus)

    @property
    def actions(self) -> list[str]:
        persistent = [str(gpu.index) for gpu in self.gpus if gpu.persistence]
        return [
            *([f"stop {', '.join(self.stop_services)}"] if self.stop_services else []),
            *([f"turn persistence mode off on GPU {', '.join(persistent)}"] if persistent else []),
            *([f"unload {DRM}"] if self.unload_drm else []),
            f"reset {self.target}",
        ]

    def describe(self) -> str:
        tests = ["test whether the old fault is over, and reset if it is not"] if self.retirable else []
        return "; ".join([*tests, *([*self.actions, "restore the prior state"] if self.gpus else [])])


def plan_reset(
    run: Run, snapshot: Snapshot, diagnosis: Diagnosis, site_units: Sequence[str], failed_test: Collection[str] = ()
) -> ResetPlan:
    """Raises Stop where a reset cannot help or cannot be done safely."""
    _require_curable(run, snapshot, diagnosis)
    faults = [fault for fault in diagnosis.faults if not run.gpu or fault.gpu in (run.gpu, None)]
    curable = [fault for fault in faults if fault.yields_to_reset]
    retirable = [fault for fault in curable if fault.retirable and not run.force and fault.gpu not in failed_test]
    wanted = {fault.gpu for fault in curable if fault.gpu and fault not in retirable} | set(failed_test)
    is_gpu_unnamed = any(fault.rule == "reset_requested" and fault not in retirable for fault in curable)
    if (run.force or is_gpu_unnamed) and not wanted:
        wanted = {run.gpu} if run.gpu else {gpu.pci for gpu in snapshot.gpus}
    if not wanted:
        return ResetPlan(retirable=retirable)

    unknown = wanted - {gpu.pci for gpu in snapshot.gpus} - set(snapshot.switches)
    if unknown:
        raise Stop(Reason.WRONG_RUNBOOK, f"The driver cannot address {min(unknown)} to reset it. Run drain_and_reboot.")
    whole_fabric = _needs_whole_fabric(wanted, snapshot)
    gpus = snapshot.gpus if whole_fabric else _with_peers(wanted, snapshot)
    for gpu in gpus:
        _require_resettable(gpu, snapshot)
    if whole_fabric and snapshot.fabric_manager_runs and snapshot.services.get(FABRIC_MANAGER) != "active":
        why = "Resetting the NVSwitches needs Fabric Manager stopped, and it runs in a container."
        raise Stop(Reason.RESET_UNSUPPORTED, f"{why} Run drain_and_reboot.")
    units = [*services.stoppable(site_units), IMEX, *([FABRIC_MANAGER] if whole_fabric else [])]
    return ResetPlan(
        gpus,
        whole_fabric,
        stop_services=quiesce.running(units, snapshot),
        unload_drm=DRM in snapshot.driver.modules,
        retirable=[fault for fault in retirable if fault.gpu not in {gpu.pci for gpu in gpus}],
    )


def _require_curable(run: Run, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
    guards.require_curable(run, diagnosis, "A reset", is_curable=all(it.yields_to_reset for it in diagnosis.faults[:1]))
    sources = ("NVML", "device holders", "services", "driver versions", "kernel log", "PCI bus", "boot id")
    snapshot.require(*sources, what="a reset")


def _require_resettable(gpu: Gpu, snapshot: Snapshot) -> None:
    label = snapshot.label(gpu.pci)
    if gpu.vgpu_guest and gpu.uses_mig:
        raise Stop(
            Reason.RESET_UNSUPPORTED, f"{label} is a vGPU with MIG, which cannot be reset. Run drain_and_reboot."
        )
    if gpu.mig and gpu.mig.enabled != gpu.mig.enabled_after_reset:
        advice = "Finish or withdraw it with nvidia-smi -mig, then run again."
        raise Stop(Reason.MIG_CHANGE_PENDING, f"A reset would apply a pending MIG mode change on {label}. {advice}")


def _resets_alone(gpu: Gpu, snapshot: Snapshot) -> bool:
    """Whether the GPU can be reset without its NVLink peers. An unknown generation counts as the oldest."""
    generation = gpu.architecture or max(other.architecture or 0 for other in snapshot.gpus)
    if generation >= Architecture.HOPPER:
        return True
    return generation >= Architecture.AMPERE and (not snapshot.switches or snapshot.fabric_manager_runs)


def _needs_whole_fabric(wanted: set[str], snapshot: Snapshot) -> bool:
    if not snapshot.switches:
        return False
    alone = all(_resets_alone(gpu, snapshot) for gpu in snapshot.gpus if gpu.pci in wanted)
    return not alone or not wanted.isdisjoint(snapshot.switches)


def _with_peers(wanted: set[str], snapshot: Snapshot) -> list[Gpu]:
    """Add the NVLink peers that must be reset too.

    Links are read from both ends, since a faulty GPU may hide its own.
    """
    joined = [
        {gpu.pci, *(peer for peer in gpu.nvlinks or () if snapshot.gpu(peer))}
        for gpu in snapshot.gpus
        if not _resets_alone(gpu, snapshot)
    ]
    group = set(wanted)
    for _ in joined:
        group = group.union(*(ends for ends in joined if ends & group))
    return [gpu for gpu in snapshot.gpus if gpu.pci in group]


def preview(run: Run, settings: Settings) -> None:
    guards.stop_switch(settings)
    inspected = Inspection.of(load_ledger(), settings)
    run.note("act", f"would {plan_reset(run, inspected.snapshot, inspected.diagnosis, settings.services).describe()}")


def prepare(run: Run, settings: Settings) -> ResetPlan | None:
    """Frees the GPUs, which can take minutes; the fence is checked again after it. None if nothing is left to do."""
    if not attempts.may_begin(run, settings):
        return None
    quiesce.require_no_users(run, settings)
    inspected = attempts.inspect_again(run, settings, "before-reset")
    plan = _plan_with_tests(run, inspected, settings)
    retired = sorted({fault.gpu for fault in plan.retirable if fault.gpu})
    devices = [*(gpu.pci for gpu in plan.gpus), *(inspected.snapshot.switches if plan.whole_fabric else ()), *retired]
    with lease.action_lock():
        attempts.record_intent(run, settings, inspected.snapshot, devices, retired)
        if not plan.gpus:
            attempts.advance(run, settings, Phase.DONE)
            run.note("act", "the fault is over and the GPUs pass a test, so no reset was needed")
            return None
        with attempts.restoring_on_failure(run, settings):
            _quiesce(run, plan, inspected.snapshot, settings)
    return plan


def perform(run: Run, plan: ResetPlan, settings: Settings) -> bool:
    """Whether anything was reset."""
    if not attempts.is_at(Phase.INTENT, run, settings):
        return False
    with lease.action_lock() as lock:
        with attempts.restoring_on_failure(run, settings):
            quiesce.require_released(partial(_blocking_holders, plan, settings), settings)
            guards.stop_switch(settings)
            attempts.advance(run, settings, Phase.ISSUED)
            _require_success(driver.run(plan.argv, settings.command_timeout, keep_open=[lock]), plan)
        attempts.complete(run, settings, f"reset {plan.target}")
    return True


def _plan_with_tests(run: Run, inspected: Inspection, settings: Settings) -> ResetPlan:
    plan = plan_reset(run, inspected.snapshot, inspected.diagnosis, settings.services)
    to_test = [gpu for gpu in inspected.snapshot.gpus if any(fault.gpu == gpu.pci for fault in plan.retirable)]
    trials = stress.run(to_test, Level.QUICK, settings.probe_timeout)
    passed = {it.pci for it in trials} - {it.pci for it in trials if not it.passed}
    unproven = {gpu.pci for gpu in to_test} - passed
    return plan_reset(run, inspected.snapshot, inspected.diagnosis, settings.services, unproven)


def _quiesce(run: Run, plan: ResetPlan, snapshot: Snapshot, settings: Settings) -> None:
    """Stop what holds the GPUs. Monitors stop first, so the rollback starts them last."""
    quiesce.stop_services(plan.stop_services, run, settings)
    for gpu in plan.gpus:
        peers_persist = "persistence" in gpu.unread and any(other.persistence for other in snapshot.gpus)
        known = replace(KnownGpu.of(gpu), persistence=gpu.persistence or peers_persist)
        guards.stop_switch(settings)
        quiesce.save_gpu_settings(known, run, settings)
        if known.persistence:
            # A faulty GPU that cannot change mode may still reset. The check for open handles below decides.
            command = driver.run(["nvidia-smi", "-i", gpu.uuid, "-pm", "0"], settings.command_timeout)
            if command.status is None:
                raise Stop(
                    Reason.RESET_TIMED_OUT, f"{command.complaint}, so the driver is stuck. Run drain_and_reboot."
                )
    if plan.unload_drm:
        # Not modprobe -r, which goes on to unload the modules beneath.
        item = RollbackItem(RollbackKind.MODULE, DRM, snapshot.driver.drm_options)
        quiesce.require_success(quiesce.change(item, ["rmmod", DRM], run, settings))
    quiesce.require_released(partial(_blocking_holders, plan, settings), settings)


def _blocking_holders(plan: ResetPlan, settings: Settings, holders: Sequence[Holder]) -> list[Holder]:
    """Users' processes on any GPU, and whatever else still has one of the plan's GPUs open."""
    minors = {gpu.minor for gpu in plan.gpus}
    working = services.users(holders, settings.services)
    # Fabric Manager takes part in the reset of a single GPU.
    daemons = [it for it in holders if not services.is_fabric_manager(it) and not minors.isdisjoint(it.minors)]
    return working or (list(holders) if plan.whole_fabric else daemons)


def _require_success(reset: host.Command, plan: ResetPlan) -> None:
    printed = f"{reset.output} {reset.errors}".lower()
    if reset.ok:
        return
    if reset.status is None:
        raise Stop(Reason.RESET_TIMED_OUT, f"The reset of {plan.target} did not return. Run drain_and_reboot.")
    if any(phrase in printed for phrase in _IN_USE):
        raise Stop(Reason.DEVICE_BUSY, f"{reset.complaint}. Find the client (a kernel module counts) and run again.")
    if reset.status == _EXIT_UNSUPPORTED or "not supported" in printed:
        raise Stop(Reason.RESET_UNSUPPORTED, f"This platform cannot reset {plan.target}. Run drain_and_reboot.")
    if reset.status in _EXIT_NOT_TRIED:
        raise Stop(Reason.PREPARE_FAILED, f"{reset.complaint}. Nothing was reset; fix that and run again.")
    raise Stop(Reason.RESET_FAILED, f"{reset.complaint}. Run drain_and_reboot.")
