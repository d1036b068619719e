"""The reservations that keep jobs off a node for as long as its drain alone cannot be relied on."""

from __future__ import annotations

import time
from dataclasses import dataclass
from datetime import datetime

from ..base.outcome import Reason, Stop
from . import hostlist
from .slurm_client import Client

_PREFIX = "gpu-runbooks-"


@dataclass
class Reservation:
    name: str
    nodes: set[str]
    flags: set[str]
    ends_at: float
    is_active: bool


class Reservations:
    """All that Slurm has at one moment."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._all = {it["ReservationName"]: _reservation(it) for it in client.records("reservations")}

    @staticmethod
    def for_act(node: str) -> str:
        return f"{_PREFIX}{node}"

    @staticmethod
    def for_release(node: str) -> str:
        """No node's name has a plus sign."""
        return f"{_PREFIX}{node}+release"

    def is_active(self, name: str) -> bool:
        return name in self._all and self._all[name].is_active

    def maintenance(self, node: str) -> bool | None:
        """Whether someone else has it in maintenance; None if no reservation says.

        The node's own flag comes late, is cleared for a while when any of its reservations is deleted, and may be ours.
        """
        flagged = [it for it in self._all.values() if it.is_active and "MAINT" in it.flags and node in it.nodes]
        return any(not it.name.startswith(_PREFIX) for it in flagged) if flagged else None

    def ensure(self, name: str, node: str, seconds: float) -> None:
        """One that is there is made to last, since deleting it would leave a gap."""
        until = [f"EndTime=now+{seconds:.0f}seconds"]
        # The jobs of a reservation with OVERLAP give way only to one with MAINT.
        needs_maint = any(
            "OVERLAP" in it.flags
            and not it.name.startswith(_PREFIX)
            and (node in it.nodes or it.flags & {"FLEX", "ANY_NODES"})
            for it in self._all.values()
        )
        if self.is_active(name):
            ours = self._all[name]
            changes = until * (ours.ends_at < time.time() + seconds - 1)
            changes += ["Flags=MAINT"] * (needs_maint and "MAINT" not in ours.flags)
            if changes:
                self._change("update", name, *changes)
            return
        self.delete(name)
        flags = "Flags=OVERLAP,IGNORE_JOBS" + ",MAINT" * needs_maint
        self._change("create", name, f"Nodes={node}", "StartTime=now", "Users=root", flags, *until)
        self._all[name] = Reservation(name, {node}, set(), time.time() + seconds, is_active=True)

    def delete(self, name: str) -> bool:
        """Whether it was there."""
        if not self._all.pop(name, None):
            return False
        self._change("delete", name)
        return True

    def _change(self, verb: str, name: str, *settings: str) -> None:
        command = self._client.run("scontrol", verb, f"ReservationName={name}", *settings)
        has_gone = verb == "delete" and "reservation is invalid" in f"{command.output}{command.errors}"
        if not (command.ok or has_gone):
            advice = "Check Slurm, or turn runbook_slurm_reservation off."
            raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint}. {advice}")


def _reservation(record: dict[str, str]) -> Reservation:
    ends_at = datetime.fromisoformat(record["EndTime"]).timestamp()
    nodes, flags = set(hostlist.expand(record["Nodes"])), set(record["Flags"].split(","))
    return Reservation(
        record["ReservationName"], nodes, flags, ends_at, record["State"] == "ACTIVE" and time.time() < ends_at
    )
