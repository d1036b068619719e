"""Opens an investigation for each job that is reported, within the limits that keep a storm of failures cheap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from ..model.investigation import Investigation, JobSignal, Stage, array_of
from ..settings.sections import JobLimits
from ..store.database import Transaction

_HOUR = timedelta(hours=1)
# Every node of a job reports its stall, and goes on reporting it.
_STALLS_JOIN_FOR = timedelta(minutes=30)


@dataclass
class JobReceipt:
    # The investigation that each job's signals went to.
    investigations: dict[str, int] = field(default_factory=dict)
    # Why each of the others has none.
    refusals: list[str] = field(default_factory=list)


def receive(tx: Transaction, signals: Iterable[JobSignal], actor: str, limits: JobLimits | None) -> JobReceipt:
    """A person's own command has no limits."""
    receipt, recent = JobReceipt(), tx.investigations.since(tx.now - _HOUR)
    unfinished = {it.job: it for it in tx.investigations.unfinished()}
    for signal in {it.job: it for it in signals}.values():
        known = unfinished.get(signal.job)
        # A job that we have requeued and that is reported again has failed again.
        if known and (known.stage is not Stage.WATCH or signal.fault):
            receipt.investigations[signal.job] = known.id
        elif refusal := limits and _refusal(tx, signal, recent, limits):
            receipt.refusals.append(f"job {signal.job} is not investigated: {refusal}")
        else:
            recent.append(tx.investigations.open(signal.job, signal.user or ""))
            receipt.investigations[signal.job] = recent[-1].id
            tx.audit.record("job_reported", f"job {signal.job}: {signal.detail or 'no detail'}"[:300], actor=actor)
    return receipt


def _refusal(tx: Transaction, signal: JobSignal, recent: Sequence[Investigation], limits: JobLimits) -> str:
    if signal.fault and any(it.job == signal.job and it.opened_at > tx.now - _STALLS_JOIN_FOR for it in recent):
        return "it has just been investigated"
    counts = {
        "per_array_hour": sum(array_of(it.job) == array_of(signal.job) for it in recent),
        "per_user_hour": sum(it.user == signal.user for it in recent),
        "per_hour": len(recent),
    }
    return next((f"jobs.{name} is used up" for name, used in counts.items() if used >= getattr(limits, name)), "")
