"""Stops services and waits for the GPUs to be closed. Each change is added to the rollback list first."""

from __future__ import annotations

import fnmatch
from typing import Callable, Iterable, Sequence

from ..base import host
from ..evidence import services
from ..evidence.holders import current_holders
from ..model.node_history import KnownGpu, NodeHistory
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import Holder, Snapshot
from . import guards, rollback
from .ledger import RollbackItem, RollbackKind


def running(units: Iterable[str], snapshot: Snapshot) -> list[str]:
    """The units to stop for these names and patterns, in order. Each comes after those that would stop with it."""

    def with_dependents(unit: str, above: Sequence[str] = ()) -> list[str]:
        dependents = (it for it in snapshot.dependents.get(unit, ()) if it not in above)
        return [*(name for it in dependents for name in with_dependents(it, (*above, unit))), unit]

    named = (unit for pattern in units for unit in fnmatch.filter(snapshot.services, pattern))
    ordered = dict.fromkeys(name for unit in named for name in with_dependents(unit))
    return [unit for unit in ordered if snapshot.services.get(unit) in ("active", "activating", "reloading")]


def stop_services(units: Iterable[str], run: Run, settings: Settings) -> None:
    for unit in units:
        stopped = change(
            RollbackItem(RollbackKind.SERVICE, unit), ["systemctl", "stop", f"{unit}.service"], run, settings
        )
        require_success(stopped)


def change(item: RollbackItem, argv: Sequence[str], run: Run, settings: Settings) -> host.Command:
    guards.stop_switch(settings)
    rollback.record(item, run, settings)
    return host.run(argv, settings.command_timeout)


def require_success(command: host.Command) -> None:
    if not command.ok:
        raise Stop(Reason.PREPARE_FAILED, f"{command.complaint}. Nothing more was done; fix that and run again.")


def save_gpu_settings(gpu: KnownGpu, run: Run, settings: Settings) -> None:
    """Add to the rollback list the settings that a GPU loses in a reset, a reload or a restart."""
    if gpu.lowered_power_mw:
        rollback.record(
            RollbackItem(RollbackKind.POWER_LIMIT, gpu.uuid, [f"{gpu.lowered_power_mw / 1000:g}"]), run, settings
        )
    if gpu.mig and gpu.mig.enabled:
        rollback.record(RollbackItem(RollbackKind.MIG, gpu.uuid, mig=gpu.mig), run, settings)
    if gpu.persistence:
        rollback.record(RollbackItem(RollbackKind.PERSISTENCE, gpu.uuid), run, settings)


def save_all_gpu_settings(snapshot: Snapshot, history: NodeHistory, run: Run, settings: Settings) -> None:
    """For a GPU that cannot be read, save the settings that it had when it was last healthy."""
    readable = {gpu.pci: KnownGpu.of(gpu) for gpu in snapshot.gpus if not gpu.lost and "NVML" not in snapshot.unread}
    for gpu in {**{known.pci: known for known in history.healthy}, **readable}.values():
        save_gpu_settings(gpu, run, settings)


def require_no_users(run: Run, settings: Settings, *, but_hung: bool = False) -> None:
    def users(holders: Sequence[Holder]) -> list[Holder]:
        found = services.users(holders, settings.services)
        return [it for it in found if not (but_hung and set(it.work_keys) & set(run.ended_work))]

    require_released(users, settings)


def require_released(select: Callable[[Sequence[Holder]], list[Holder]], settings: Settings) -> None:
    """Wait until none of the processes that `select` picks has a GPU open. Raises Stop after the grace period."""

    def read() -> list[Holder]:
        report = current_holders(settings.probe_timeout)
        if report.error:
            raise Stop(Reason.COULD_NOT_CHECK, f"Could not see who holds the GPUs ({report.error}). Check sudo.")
        return select(report.items)

    holders = host.poll(read, lambda found: not found, settings.holder_grace, longest_pause=0.5)
    if holders:
        names = ", ".join(map(str, holders[:5]))
        advice = "Nothing is killed: end it and run again, or list its unit in runbook_services if it is a monitor."
        raise Stop(Reason.DEVICE_BUSY, f"A GPU is held open by {names}. {advice}")
