"""Attaches each new signal to an incident, opening one if need be, and drops duplicates."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from ..model.incident import State
from ..model.signal import Fault, Signal
from ..store.database import Transaction
from ..store.incidents import Mute

Keyed = tuple[Signal, str | None]
# For this long after a node is found faulty, stalls on the other nodes of its jobs are blamed on it.
EXPLAINS_STALLS_FOR = timedelta(hours=1)
# For this long after an incident has closed, late duplicates of its signals still join it.
_LATE_DUPLICATES_FOR = timedelta(minutes=5)
# The limit keeps a request cheap in an alert storm. A missed duplicate costs only an inspection.
_SIGNALS_COMPARED = 32


@dataclass
class Receipt:
    # The incident that each node's signals went to.
    incidents: dict[str, int] = field(default_factory=dict)
    stored: int = 0
    duplicates: int = 0
    # The cancelled incidents whose mute has dropped some of the duplicates.
    mutes: list[Mute] = field(default_factory=list)


def receive(tx: Transaction, keyed: Sequence[Keyed], actor: str, quiet: timedelta = timedelta()) -> Receipt:
    """Stores the signals. One whose key was seen within the `quiet` time is a duplicate; one without a key never is."""
    keys = [key for _, key in keyed if key]
    repeats, muted = tx.signals.keys_seen(keys, tx.now - quiet), tx.signals.muted(keys)
    by_node: dict[str, list[Keyed]] = defaultdict(list)
    for signal, key in dict.fromkeys(keyed):
        if key not in repeats and key not in muted:
            by_node[signal.node].append((signal, key))
    receipt = Receipt({node: _attach(tx, node, node_signals, actor, quiet) for node, node_signals in by_node.items()})
    receipt.stored = sum(map(len, by_node.values()))
    receipt.duplicates = len(keyed) - receipt.stored
    receipt.mutes = sorted(set(muted.values()))
    return receipt


def only_stalls(signals: Sequence[Signal]) -> bool:
    return all(signal.fault is Fault.JOB_STALL and signal.runbook is None for signal in signals)


def _attach(tx: Transaction, node: str, keyed: list[Keyed], actor: str, quiet: timedelta) -> int:
    signals = [signal for signal, _ in keyed]
    kinds = Counter(f"Xid {it.xid}" if it.xid else it.fault or "no fault named" for it in signals)
    summary = ", ".join(f"{kind} x{count}" if count > 1 else kind for kind, count in kinds.most_common(10))
    if only_stalls(signals) and (cause := tx.signals.cause_of_stall(node, tx.now - EXPLAINS_STALLS_FOR)):
        tx.signals.add(cause, keyed, related=True)
        tx.audit.record(
            "signal_related", f"{summary}: this node shares a job with the faulty node", cause, node, actor=actor
        )
        return cause
    existing = tx.incidents.accepting_signals(node) or _closed_incident_for_duplicates(tx, node, signals, quiet)
    incident_id, state = existing or (tx.incidents.open(node), State.OPEN)
    tx.signals.add(incident_id, keyed)
    # Another alert does not wake an incident that waits, but a request for a runbook does.
    if state is State.HELD or (state is State.WAITING and any(signal.runbook for signal in signals)):
        tx.incidents.change(incident_id, wake_at=tx.now)
    tx.audit.record("signal_joined" if existing else "opened", summary, incident_id, node, actor=actor)
    return incident_id


def _closed_incident_for_duplicates(
    tx: Transaction, node: str, signals: list[Signal], quiet: timedelta
) -> tuple[int, State] | None:
    """The just-closed incident that already has all of these signals, from within the `quiet` time; or None."""
    closed = tx.incidents.recently_succeeded(node, tx.now - _LATE_DUPLICATES_FOR)
    known = set(tx.signals.latest(closed[0], _SIGNALS_COMPARED, tx.now - quiet)) if closed else set()
    return closed if all(signal.echoes(known) for signal in signals) else None
