"""The fence for a health check's deep test. It takes only an idle node, and gives way to any work."""

from __future__ import annotations

from dataclasses import replace

from ..base.outcome import Reason, Stop
from ..diagnosis.finding import HEALTH_CHECK
from .fence import Fence, listing
from .marker import Marker
from .scheduler import NodeState

# Slurm calls such a node idle, while it keeps it for a job or a reservation.
_SPOKEN_FOR = {"PLANNED", "RESERVED"}


def left_by_a_test(reason: str) -> Marker | None:
    """The marker of an earlier deep test that was killed, or could prove nothing."""
    marker = Marker.parse(reason)
    return marker if marker and marker.why.endswith(HEALTH_CHECK) and marker.stage in ("repairing", "held") else None


def borrow(fence: Fence) -> bool:
    run, state = fence.run, fence.scheduler.read()
    earlier = left_by_a_test(state.reason)
    hindrance = None if earlier else _hindrance(state)
    if hindrance:
        raise Stop(Reason.NOT_IDLE, f"Not tested: {hindrance}.")
    replace(fence, policy=replace(fence.policy, adopt=[], take_over=False)).put_up()
    if fence.check_mode:
        return True
    state = fence.scheduler.read()
    fence.own(state)
    if not state.work:
        return True
    if earlier and earlier.stage == "held":
        raise Stop(Reason.DEVICE_BUSY, f"Its last test proved nothing, and {listing(state.work)} is on it. Run again.")
    # Nothing has been done to the node, so it goes back as it came, without a validation.
    fence.scheduler.release()
    run.fenced = False
    run.note("release", "the fence was lifted again")
    raise Stop(Reason.NOT_IDLE, f"Not tested: {listing(state.work)} began before the fence was up.")


def _hindrance(state: NodeState) -> str | None:
    if state.fenced:
        return f'it is out of service for "{state.reason}"'
    if state.work:
        return f"it runs {listing(state.work)}"
    is_unavailable = state.obstacle or not state.responding or _SPOKEN_FOR.intersection(state.state.split("+"))
    return f"the scheduler has it as {state.state}" if is_unavailable else None
