"""Allows one run on a node at a time. The lease keeps others out, and its epoch stops a run that was replaced."""

from __future__ import annotations

import contextlib
import fcntl
import time
from typing import Iterator

from ..base import host
from ..base.probe import ProcessId
from ..model.outcome import Reason, Stop
from ..model.run import Run
from ..model.settings import Settings
from .ledger import Lease, Ledger, Phase, load_ledger, lock_file, state_file, update_ledger


class LeaseHeld(Stop):
    """Names the holder, so that the controller can tell whether that playbook is still alive."""

    def __init__(self, holder: Lease) -> None:
        left = holder.expires_at - time.time()
        message = f"Run {holder.run} of {holder.runbook} has this node. Wait until it ends, or {left:.0f} s if it died."
        super().__init__(Reason.LEASE_HELD, message)
        self.holder = holder

    def as_result(self) -> dict[str, object]:
        return {**super().as_result(), "holder": self.holder.to_dict()}


def require_free(ledger: Ledger, dead_run: str | None) -> None:
    if ledger.lease and ledger.lease.run != dead_run and ledger.lease.expires_at > time.time():
        raise LeaseHeld(ledger.lease)


def acquire(run: Run, settings: Settings, owner: ProcessId | None, dead_run: str | None) -> None:
    with update_ledger() as ledger:
        require_free(ledger, dead_run)
        ledger.epoch += 1
        ledger.lease = Lease(run.id, run.runbook, _expiry(run, settings), owner, run.incident)
    run.epoch, run.expires_at = ledger.epoch, ledger.lease.expires_at


@contextlib.contextmanager
def held(run: Run, settings: Settings) -> Iterator[Ledger]:
    """Renew the lease and yield the ledger for writing. Raises Stop if another run has taken the lease."""
    with update_ledger() as ledger:
        if not ledger.lease or (ledger.lease.run, ledger.epoch) != (run.id, run.epoch):
            raise Stop(
                Reason.LEASE_LOST, "A later run has taken this node over, so this one stops. See that run's output."
            )
        run.expires_at = ledger.lease.expires_at = _expiry(run, settings)
        yield ledger


def _expiry(run: Run, settings: Settings) -> float:
    return time.time() + settings.lease_time + run.lockstep


def confirm(run: Run, settings: Settings) -> Ledger:
    with held(run, settings) as ledger:
        return ledger


@contextlib.contextmanager
def action_lock() -> Iterator[int]:
    """Held while a module acts. A child process inherits it, and keeps it if the module is killed."""
    with lock_file("action.lock") as lock:
        if not host.poll(lambda: host.try_lock(lock.fileno()), bool, 2):
            raise Stop(Reason.RESET_TIMED_OUT, "An earlier action is still stuck in the driver. Run drain_and_reboot.")
        yield lock.fileno()


@contextlib.contextmanager
def restart_lock() -> Iterator[int]:
    """Held while a reboot is issued. Not the action lock, which a reset that is stuck in the driver keeps."""
    with lock_file("restart.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock.fileno()


def is_restart_locked() -> bool:
    if not state_file("restart.lock").exists():
        return False
    with state_file("restart.lock").open() as lock:
        return not host.try_lock(lock.fileno())


def await_orphan(settings: Settings) -> None:
    """Wait for a killed playbook's module, which may still be acting, before the node is inspected."""
    attempts = load_ledger().attempts
    # An attempt with a result has timed out, and a process that still holds the lock is stuck for good.
    if not attempts or attempts[-1].result is not None or not state_file("action.lock").exists():
        return
    with state_file("action.lock").open() as lock:
        free = host.poll(lambda: host.try_lock(lock.fileno(), fcntl.LOCK_SH), bool, settings.command_timeout)
    if not free and attempts[-1].phase is not Phase.DONE:
        message = f"Run {attempts[-1].run} died, and what it started is still going. Run again, or reboot if it lasts."
        raise Stop(Reason.ACTION_IN_FLIGHT, message)
