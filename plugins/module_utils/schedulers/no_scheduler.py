"""A node where people start their own work. The fence is a file and a notice; nothing enforces it."""

from __future__ import annotations

import pwd
from typing import Sequence

from ..base import host
from ..evidence import services
from ..evidence.holders import current_holders
from ..model.job import Job
from ..model.outcome import Reason, Stop
from .scheduler import NodeState

MARKER_FILE = "/etc/gpu-runbooks/fence"
_WHY_LOST = "no scheduler would start it again"


class NoScheduler:
    effect = f"advisory only, since there is no scheduler: wrote {MARKER_FILE} and told logged-in users"

    def __init__(self, site_units: Sequence[str], timeout: float) -> None:
        self._site_units = site_units
        self._timeout = timeout
        self._marker = host.path(MARKER_FILE)

    def read(self) -> NodeState:
        holders = current_holders(self._timeout)
        if holders.error:
            raise Stop(Reason.COULD_NOT_CHECK, f"Could not see who uses the GPUs ({holders.error}). Check sudo.")
        work = [
            Job(f"{it} on this node", str(it.pid), _owner(it.uid), key=it.work_keys[0], why_lost=_WHY_LOST)
            for it in services.users(holders.items, self._site_units)
        ]
        fenced = self._marker.exists()
        return NodeState("fenced" if fenced else "open", fenced, host.read(self._marker) or "", work)

    def fence(self, reason: str) -> None:
        is_new = not self._marker.exists()
        host.write_durably(self._marker, f"{reason}\n")
        if is_new:
            self._notify_users(
                f"This node is taken out for work on its GPUs. Please end your GPU work and start no more. {reason}"
            )

    def release(self) -> None:
        self._marker.unlink()
        self._notify_users("The work on the GPUs is over, and this node can be used again.")

    def missing_permission(self) -> str:
        return ""

    def last_reason(self) -> str:
        return ""

    def reserve(self, seconds: float) -> bool:
        return False

    def unreserve(self) -> bool:
        return False

    def checkpoint(self, job: Job, signal: str) -> bool:
        return False

    def move(self, job: Job) -> str:
        command = host.run(["kill", "-TERM", job.id], self._timeout)
        return "" if command.ok else command.complaint

    def _notify_users(self, notice: str) -> None:
        # The result is ignored, so that a node without wall is still repaired.
        host.run(["wall", notice], self._timeout)


def _owner(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # A container's user.
        return f"uid {uid}"
