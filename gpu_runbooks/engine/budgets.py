"""Budgets and breakers as pure functions of a few counts. The runner and `replay` both use them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.incident import BlockReason
from ..settings.sections import FleetLimits, RackLimits, nodes_in

FLEET = "fleet"
# Times the limit, and times the window. Each step catches half the pace of the one before: the longer the time, the
# less a count strays from its mean by chance.
_STEPS = ((1, 1), (2, 4), (4, 16), (8, 64))
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class Refusal:
    reason: BlockReason
    message: str


@dataclass(frozen=True)
class Scope:
    """The fleet or one rack, and its limits in nodes."""

    name: str
    in_repair: int
    out_of_service: int
    breaker: int
    breaker_window: int
    same_fault_window: int = 0
    nodes: int = 0

    @classmethod
    def of(cls, name: str, limits: FleetLimits | RackLimits, nodes: int) -> Scope:
        counts = (nodes_in(limit, nodes) for limit in (limits.in_repair, limits.out_of_service))
        # One faulty node is never a pattern.
        breaker = max(2, nodes_in(limits.breaker, nodes))
        return cls(name, next(counts), next(counts), breaker, limits.breaker_window, limits.same_fault_window, nodes)

    @property
    def title(self) -> str:
        return "the fleet" if self.name == FLEET else self.name


def rack_scope_name(rack: str) -> str:
    return f"rack {rack}"


@dataclass(frozen=True)
class ScopeUsage:
    """What is going on in a scope, in distinct nodes."""

    scope: Scope
    in_repair: int = 0
    out_of_service: int = 0
    # Found faulty within the breaker's window and since its last reset.
    confirmed: int = 0
    # Reported within that time, and not yet looked at.
    unexamined: int = 0
    is_tripped: bool = False

    @property
    def trips(self) -> bool:
        return not self.is_tripped and self.confirmed >= self.scope.breaker


def refusal(loads: Sequence[ScopeUsage], *, takes_out: bool) -> Refusal | None:
    """The node that asks is among the confirmed. takes_out is false if it is out already, or is to stay in service."""
    checks = (_breaker, _others, *[_out_of_service] * takes_out, _in_repair)
    return next(filter(None, (check(load) for check in checks for load in loads)), None)


def _breaker(load: ScopeUsage) -> Refusal | None:
    said = f"The breaker of {load.scope.title} is open: too many nodes have failed. Find the cause, then reset it."
    return Refusal(BlockReason.BREAKER_OPEN, said) if load.is_tripped or load.trips else None


def _others(load: ScopeUsage) -> Refusal | None:
    """Otherwise the first few nodes of a common failure would be rebooted before it shows as one."""
    said = f"Other nodes of {load.scope.title} were reported at the same time. They are looked at first."
    may_trip = load.confirmed + load.unexamined >= load.scope.breaker
    return Refusal(BlockReason.OTHERS_UNEXAMINED, said) if may_trip else None


def _out_of_service(load: ScopeUsage) -> Refusal | None:
    said = (
        f"The budget of {load.scope.title} for nodes out of service, {load.scope.out_of_service}, is used up. "
        "This one stays in service until another returns, or out_of_service is raised."
    )
    return (
        Refusal(BlockReason.BUDGET_OUT_OF_SERVICE, said) if load.out_of_service >= load.scope.out_of_service else None
    )


def _in_repair(load: ScopeUsage) -> Refusal | None:
    said = f"The budget of {load.scope.title} for nodes in repair, {load.scope.in_repair}, is used up. Others go first."
    return Refusal(BlockReason.BUDGET_IN_REPAIR, said) if load.in_repair >= load.scope.in_repair else None


@dataclass(frozen=True)
class TripCause:
    nodes: list[str]
    seconds: int
    # None where the nodes count whatever their faults.
    fault: str | None

    def __str__(self) -> str:
        window = next(f"{self.seconds // size} {unit}" for unit, size in _UNITS if self.seconds % size == 0)
        return f"{len(self.nodes)} nodes failed{f' with {self.fault}' * bool(self.fault)} within {window}"


def longest_window(scope: Scope) -> int:
    return _STEPS[-1][1] * max(scope.breaker_window, scope.same_fault_window)


class FailureTimes:
    """When each node of a scope last failed, in Unix seconds: at all, under None, and with each fault."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._latest: dict[str | None, dict[str, float]] = defaultdict(dict)
        self._times: dict[str | None, list[float]] = defaultdict(list)

    def add(self, node: str, fault: str | None, at: float) -> None:
        """In the order of time."""
        for kind in {None, fault}:
            latest, times = self._latest[kind], self._times[kind]
            if node in latest:
                del times[bisect_left(times, latest[node])]
            latest[node] = at
            insort(times, at)

    def spread(self, fault: str | None, now: float) -> TripCause | None:
        """What trips the breaker, now that a node has failed with this fault."""
        scope = self._scope
        windows = {fault: scope.same_fault_window} | {None: scope.breaker_window}
        # Or a small fleet could never reach the higher steps.
        most = max(scope.breaker, scope.nodes // 2)
        for more, longer in _STEPS:
            for kind, window in windows.items():
                since, times = now - longer * window, self._times[kind]
                limit = min(more * scope.breaker, most) if kind else more * scope.breaker
                if len(times) - bisect_right(times, since) >= limit:
                    return TripCause([it for it, at in self._latest[kind].items() if at > since], longer * window, kind)
        return None
