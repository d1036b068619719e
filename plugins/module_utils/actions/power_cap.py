"""Lowers a hot GPU's power limit, or restores it. The node stays in service."""

from __future__ import annotations

from dataclasses import replace

from ..components import collect
from ..components.nvidia import driver
from ..lifecycle import guards, lease
from ..lifecycle.ledger import load_ledger
from ..model.node_history import Cap, KnownGpu
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.runbooks import POWER_CAP
from ..model.settings import Settings
from ..model.snapshot import Gpu, Snapshot


def apply(run: Run, snapshot: Snapshot, percent: float, settings: Settings, check_mode: bool) -> None:
    if not 0 < percent < 100:
        raise Stop(Reason.BAD_SETTING, "runbook_power_cap_percent must be above 0 and below 100.")
    hot = {it.gpu for it in (run.diagnosis.findings if run.diagnosis else ()) if it.runbook == POWER_CAP}
    chosen = [gpu for gpu in snapshot.gpus if (gpu.pci == run.gpu if run.gpu else gpu.pci in hot or not hot)]
    wanted = [(gpu, _capped(gpu, percent, snapshot)) for gpu in chosen]
    lower = [(gpu, limit) for gpu, limit in wanted if limit < (gpu.power_limit_mw or 0)]
    if not lower and hot:
        raise Stop(Reason.CAP_INEFFECTIVE, "The GPU is hot although it is capped already. Quarantine the node.")
    if not lower:
        raise Stop(Reason.NO_FAULT, "The power limit is that low already, so nothing was changed.")
    for gpu, limit in lower:
        if not check_mode:
            with lease.held(run, settings) as ledger:
                earlier = ledger.history.caps.get(gpu.uuid)
                prior = earlier.prior_mw if earlier else gpu.power_limit_mw or 0
                ledger.history.caps[gpu.uuid] = Cap(prior, limit, snapshot.taken_at)
        _set(gpu, limit, run, snapshot, settings, check_mode)


def lift(run: Run, snapshot: Snapshot, settings: Settings, check_mode: bool) -> None:
    caps = load_ledger().history.caps
    capped = [gpu for gpu in snapshot.gpus if gpu.uuid in caps and run.gpu in (None, gpu.pci)]
    if not capped:
        raise Stop(Reason.NO_FAULT, "There is no cap of ours to lift, so nothing was changed.")
    for gpu in capped:
        _set(gpu, caps[gpu.uuid].prior_mw, run, snapshot, settings, check_mode)
        if not check_mode:
            with lease.held(run, settings) as ledger:
                del ledger.history.caps[gpu.uuid]


def _capped(gpu: Gpu, percent: float, snapshot: Snapshot) -> int:
    if not gpu.default_power_limit_mw:
        raise Stop(Reason.CAP_INEFFECTIVE, f"{snapshot.label(gpu.pci)} has no power limit to set. Have it inspected.")
    return max(round(gpu.default_power_limit_mw * percent / 100_000) * 1000, gpu.min_power_limit_mw or 0)


def _set(gpu: Gpu, limit: int, run: Run, snapshot: Snapshot, settings: Settings, check_mode: bool) -> None:
    guards.stop_switch(settings)
    change = (
        f"the power limit of {snapshot.label(gpu.pci)} from {(gpu.power_limit_mw or 0) / 1000:g} to {limit / 1000:g} W"
    )
    if not check_mode:
        command = driver.run(["nvidia-smi", "-i", gpu.uuid, "-pl", f"{limit / 1000:g}"], settings.command_timeout)
        # nvidia-smi can say "not supported" and exit 0, so the limit is read back.
        after = collect.take(settings).gpu(gpu.pci) if command.ok else None
        if not after or after.power_limit_mw != limit:
            raise Stop(Reason.CAP_INEFFECTIVE, f"Could not set {change}: {command.complaint}. Check the GPU.")
        with lease.held(run, settings) as ledger:
            # A repair restores the limit from this baseline if the GPU cannot be read.
            ledger.history.healthy = [
                replace(it, lowered_power_mw=KnownGpu.of(after).lowered_power_mw) if it.uuid == gpu.uuid else it
                for it in ledger.history.healthy
            ]
    run.note("act", f"would set {change}" if check_mode else f"set {change}")
