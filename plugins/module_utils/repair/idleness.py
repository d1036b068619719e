"""Whether a node's own state allows a deep test. The scheduler has its say when the node is fenced."""

from __future__ import annotations

from ..base.outcome import Stop
from ..base.settings import Settings
from ..diagnosis.finding import HEALTH_CHECK, Diagnosis, Verdict
from ..evidence import services
from ..evidence.snapshot import Snapshot
from . import guards
from .ledger import Ledger


def hindrance(snapshot: Snapshot, diagnosis: Diagnosis, book: Ledger, settings: Settings) -> str | None:
    try:
        guards.stop_switch(settings)
    except Stop:
        return "its stop switch is set"
    if book.unjudged or (book.repair and book.repair.runbook != HEALTH_CHECK):
        return "it is under repair"
    if diagnosis.verdict in (Verdict.FAULTY, Verdict.UNKNOWN):
        return "it is not known to be healthy"
    users = services.users(snapshot.holders, settings.services)
    return f"{users[0]} has a GPU open" if users else None
