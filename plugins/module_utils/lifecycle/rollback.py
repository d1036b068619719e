"""Restores the services, modules and GPU settings that a repair changed. Each restore is idempotent."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Sequence

from ..base import host
from ..base.probe import Probe
from ..components.nvidia import driver, modules, nvml
from ..components.nvidia.node_checks import missing_gpus
from ..model.outcome import Reason
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from . import lease
from .ledger import Ledger, LedgerUnwritable, RollbackItem, RollbackKind, load_ledger

_LABELS = {
    RollbackKind.SERVICE: "service {}",
    RollbackKind.MODULE: "module {}",
    RollbackKind.PERSISTENCE: "persistence mode of {:.12}",
    RollbackKind.POWER_LIMIT: "power limit of {:.12}",
    RollbackKind.MIG: "MIG layout of {:.12}",
}


@dataclass
class Restored:
    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class _Result(NamedTuple):
    error: str = ""
    timed_out: bool = False
    # Restoring it now would hide a fault from validation.
    is_postponed: bool = False


def describe(items: Sequence[RollbackItem]) -> str:
    return ", ".join(_LABELS[item.kind].format(item.target) for item in items)


def summarise(done: Sequence[str]) -> str:
    """List what was restored, with one entry for a setting that several GPUs share."""
    kinds = [item.rpartition(" of ")[0] for item in done]
    items = (f"{it} of {kinds.count(it)} GPUs" if it and kinds.count(it) > 1 else item for it, item in zip(kinds, done))
    return ", ".join(dict.fromkeys(items))


def record(item: RollbackItem, run: Run, settings: Settings) -> None:
    """Add an item to the rollback list. An older one for the same target stays, since it has the original state."""
    with lease.held(run, settings) as ledger:
        if not any((it.kind, it.target) == (item.kind, item.target) for it in ledger.rollback):
            ledger.rollback.append(item)


def forget_replaced_gpus(ledger: Ledger, snapshot: Snapshot, settings: Settings) -> None:
    """Drop the items of replaced GPUs. If no slot is empty, a GPU that is absent has been replaced."""
    if "NVML" not in snapshot.unread and not any(missing_gpus(snapshot, ledger.history, settings.expected_gpus)):
        present = {gpu.uuid for gpu in snapshot.gpus}
        ledger.rollback = [it for it in ledger.rollback if not it.is_gpu_setting or it.target in present]


def restore(run: Run, settings: Settings) -> Restored:
    """Roll back in reverse order. An item stays in the ledger for the next run if it fails, or without the lease."""
    restored, ledger = Restored(), load_ledger()
    if ledger.unvalidated and ledger.unvalidated.awaits_boot:
        return restored  # The items are restored after the pending reboot.
    timed_out_here = any((it.run, it.result) == (run.id, Reason.RESET_TIMED_OUT.value) for it in ledger.attempts)
    driver_is_stuck = timed_out_here or any(probe.is_running() for probe in ledger.stuck_probes)
    undone = []
    for item in reversed(ledger.rollback):
        # A full disk must not keep a service stopped. The lease is checked before anything is written.
        if run.epoch:
            with contextlib.suppress(LedgerUnwritable):
                lease.confirm(run, settings)
        if driver_is_stuck and item.kind is not RollbackKind.SERVICE:
            result = _Result("not tried, because the driver is stuck", timed_out=True)
        else:
            result = _restore_item(item, settings.command_timeout)
        driver_is_stuck |= result.timed_out and item.kind is not RollbackKind.SERVICE
        if result.error:
            restored.failed.append(f"{describe([item])} ({result.error})")
        elif not result.is_postponed:
            restored.done.append(describe([item]))
            undone.append(item)
    if any(item.mig for item in undone):
        _restart_slurmd(settings.command_timeout)
    if undone and run.epoch:
        with lease.held(run, settings) as current:
            current.rollback = [item for item in current.rollback if item not in undone]
    return restored


def _restart_slurmd(timeout: float) -> None:
    """slurmd counts MIG devices only as it starts, which after a boot is before they are back."""
    if host.run(["systemctl", "is-enabled", "--quiet", "slurmd.service"], timeout).ok:
        # If this fails, the release reads the node's state back and refuses.
        host.run(["systemctl", "restart", "slurmd.service"], timeout)


def _restore_item(item: RollbackItem, timeout: float) -> _Result:
    if item.mig:
        report = Probe(partial(nvml.restore_mig, item.target, item.mig), timeout).report()
        return _Result(report.error or "", report.timed_out, is_postponed=False in report.items)
    argv = {
        RollbackKind.SERVICE: ["systemctl", "start", f"{item.target}.service"],
        RollbackKind.MODULE: ["modprobe", item.target],
        RollbackKind.PERSISTENCE: ["nvidia-smi", "-i", item.target, "-pm", "1"],
        RollbackKind.POWER_LIMIT: ["nvidia-smi", "-i", item.target, "-pl"],
    }[item.kind]
    run = driver.run if argv[0] == "nvidia-smi" else host.run
    command = run([*argv, *item.arguments], timeout)
    if command.ok and item.kind is RollbackKind.MODULE and not item.target.startswith("nvidia"):
        return _Result(modules.renew_device_file(item.target, timeout))
    return _Result("" if command.ok else command.complaint, command.status is None)
