"""Gives back what a repair took from the node. Every repayment can be repeated safely."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from functools import partial
from typing import Sequence

from ..base import driver_root, host
from ..base.outcome import Reason
from ..base.probe import Probe
from ..base.settings import Settings
from ..diagnosis.symptoms import missing_gpus
from ..evidence import mig
from ..evidence.snapshot import Snapshot
from . import lease, ledger
from .ledger import Debt, DebtKind, Ledger
from .run import Run

_WORDING = {
    DebtKind.SERVICE: "service {}",
    DebtKind.MODULE: "module {}",
    DebtKind.PERSISTENCE: "persistence mode of {:.12}",
    DebtKind.POWER_LIMIT: "power limit of {:.12}",
    DebtKind.MIG: "MIG layout of {:.12}",
}


@dataclass
class Repaid:
    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def describe(owed: Sequence[Debt]) -> str:
    return ", ".join(_WORDING[debt.kind].format(debt.target) for debt in owed)


def summarise(done: Sequence[str]) -> str:
    """Eight GPUs' worth of one setting is one item."""
    kinds = [item.rpartition(" of ")[0] for item in done]
    items = (f"{it} of {kinds.count(it)} GPUs" if it and kinds.count(it) > 1 else item for it, item in zip(kinds, done))
    return ", ".join(dict.fromkeys(items))


def incur(debt: Debt, run: Run, settings: Settings) -> None:
    """An older debt for the same thing stands, since it knows the true prior state."""
    with lease.held(run, settings) as book:
        if not any((owed.kind, owed.target) == (debt.kind, debt.target) for owed in book.debts):
            book.debts.append(debt)


def forget_replaced_gpus(book: Ledger, snapshot: Snapshot, settings: Settings) -> None:
    """With every slot filled, a GPU that is not there has been swapped for another."""
    if "NVML" not in snapshot.unread and not any(missing_gpus(snapshot, book.memory, settings.expected_gpus)):
        present = {gpu.uuid for gpu in snapshot.gpus}
        book.debts = [it for it in book.debts if not it.is_to_a_gpu or it.target in present]


def repay(run: Run, settings: Settings) -> Repaid:
    """Last taken, first restored. What fails stays in the ledger for the next run."""
    repaid, book = Repaid(), ledger.load()
    if book.unjudged and book.unjudged.awaits_boot:
        return repaid  # They are owed to the boot that is to come.
    timed_out_here = any((it.run, it.result) == (run.id, Reason.RESET_TIMED_OUT.value) for it in book.attempts)
    driver_is_stuck = timed_out_here or any(probe.is_running() for probe in book.stuck_probes)
    settled = []
    for debt in reversed(book.debts):
        # A full disk must not keep a service stopped. The lease is checked before anything is written.
        with contextlib.suppress(ledger.Unwritable):
            lease.confirm(run, settings)
        if driver_is_stuck and debt.kind is not DebtKind.SERVICE:
            error, timed_out = "not tried, because the driver is stuck", True
        else:
            error, timed_out = _restore(debt, settings.command_timeout)
        driver_is_stuck |= timed_out and debt.kind is not DebtKind.SERVICE
        if error:
            repaid.failed.append(f"{describe([debt])} ({error})")
            continue
        repaid.done.append(describe([debt]))
        settled.append(debt)
    if any(debt.mig for debt in settled):
        _have_slurm_count_again(settings.command_timeout)
    if settled:
        with lease.held(run, settings) as current:
            current.debts = [debt for debt in current.debts if debt not in settled]
    return repaid


def _have_slurm_count_again(timeout: float) -> None:
    """slurmd counts MIG devices only as it starts, which after a boot is before they are back."""
    if host.run(["systemctl", "is-enabled", "--quiet", "slurmd.service"], timeout).ok:
        # If this fails, the release reads the node's state back and refuses.
        host.run(["systemctl", "restart", "slurmd.service"], timeout)


def _restore(debt: Debt, timeout: float) -> tuple[str, bool]:
    if debt.mig:
        report = Probe(partial(mig.restore, debt.target, debt.mig), timeout).report()
        return report.error or "", report.timed_out
    argv = {
        DebtKind.SERVICE: ["systemctl", "start", f"{debt.target}.service"],
        DebtKind.MODULE: ["modprobe", debt.target],
        DebtKind.PERSISTENCE: ["nvidia-smi", "-i", debt.target, "-pm", "1"],
        DebtKind.POWER_LIMIT: ["nvidia-smi", "-i", debt.target, "-pl"],
    }[debt.kind]
    run = driver_root.run if argv[0] == "nvidia-smi" else host.run
    command = run([*argv, *debt.arguments], timeout)
    return "" if command.ok else command.complaint, command.status is None
