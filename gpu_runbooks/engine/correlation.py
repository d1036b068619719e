"""Gives each new signal its incident, and drops what has been heard before."""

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
# For this long after a node is found faulty, stalls on the other nodes of its jobs are put down to it.
EXPLAINS_STALLS_FOR = timedelta(hours=1)
# For this long after an incident has closed, echoes of its signals still belong to it.
_TAKES_ECHOES_FOR = timedelta(minutes=5)
# Under a flood this keeps a request cheap, and a miss costs only a look.
_ECHOES_COMPARED_WITH = 32


@dataclass
class Receipt:
    # The incident that each node's signals went to.
    incidents: dict[str, int] = field(default_factory=dict)
    stored: int = 0
    duplicates: int = 0
    # The cancellations for which some of the duplicates were dropped.
    mutes: list[Mute] = field(default_factory=list)


def receive(tx: Transaction, keyed: Sequence[Keyed], actor: str, quiet: timedelta = timedelta()) -> Receipt:
    """A signal whose key has come within the `quiet` time is a duplicate. One without a key never is."""
    keys = [key for _, key in keyed if key]
    heard, muted = tx.signals.heard(keys, tx.now - quiet), tx.signals.muted(keys)
    by_node: dict[str, list[Keyed]] = defaultdict(list)
    for signal, key in dict.fromkeys(keyed):
        if key not in heard and key not in muted:
            by_node[signal.node].append((signal, key))
    receipt = Receipt({node: _file(tx, node, its, actor, quiet) for node, its in by_node.items()})
    receipt.stored = sum(map(len, by_node.values()))
    receipt.duplicates = len(keyed) - receipt.stored
    receipt.mutes = sorted(set(muted.values()))
    return receipt


def only_stalls(signals: Sequence[Signal]) -> bool:
    return all(signal.fault is Fault.JOB_STALL and signal.runbook is None for signal in signals)


def _file(tx: Transaction, node: str, keyed: list[Keyed], actor: str, quiet: timedelta) -> int:
    signals = [signal for signal, _ in keyed]
    kinds = Counter(f"Xid {it.xid}" if it.xid else it.fault or "no fault named" for it in signals)
    said = ", ".join(f"{kind} x{count}" if count > 1 else kind for kind, count in kinds.most_common(10))
    if only_stalls(signals) and (cause := tx.signals.cause_of_stall(node, tx.now - EXPLAINS_STALLS_FOR)):
        tx.signals.add(cause, keyed, related=True)
        tx.audit.record("signal_related", f"{said}: it shares a job with the faulty node", cause, node, actor=actor)
        return cause
    listening = tx.incidents.accepting_signals(node) or _closed_incident_for_duplicates(tx, node, signals, quiet)
    incident_id, state = listening or (tx.incidents.open(node), State.OPEN)
    tx.signals.add(incident_id, keyed)
    # A drain or an approval is not hurried by another alert, but a request is heeded at once.
    if state is State.HELD or (state is State.WAITING and any(signal.runbook for signal in signals)):
        tx.incidents.change(incident_id, wake_at=tx.now)
    tx.audit.record("signal_joined" if listening else "opened", said, incident_id, node, actor=actor)
    return incident_id


def _closed_incident_for_duplicates(
    tx: Transaction, node: str, signals: list[Signal], quiet: timedelta
) -> tuple[int, State] | None:
    """The closed incident that they all echo. Like a repeat, an echo is heard again after the quiet time."""
    closed = tx.incidents.recently_succeeded(node, tx.now - _TAKES_ECHOES_FOR)
    known = set(tx.signals.latest(closed[0], _ECHOES_COMPARED_WITH, tx.now - quiet)) if closed else set()
    return closed if all(signal.echoes(known) for signal in signals) else None
