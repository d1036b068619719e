"""Budgets and breakers as pure functions of a few counts. The runner and `replay` both use them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.incident import BlockReason
from ..settings.sections import FleetLimits, RackLimits, nodes_in

FLEET = "fleet"
# Pairs of multipliers for a breaker's limit and its window. Each step catches half the failure rate of the step before,
# since a count over a longer time strays less from its mean by chance.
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
        in_repair, out_of_service = nodes_in(limits.in_repair, nodes), nodes_in(limits.out_of_service, nodes)
        # One faulty node is never a pattern.
        breaker = max(2, nodes_in(limits.breaker, nodes))
        return cls(name, in_repair, out_of_service, breaker, limits.breaker_window, limits.same_fault_window, nodes)

    @property
    def title(self) -> str:
        return "the fleet" if self.name == FLEET else self.name


def rack_scope_name(rack: str) -> str:
    return f"rack {rack}"


@dataclass(frozen=True)
class ScopeUsage:
    """How much of a scope's limits is used, counted in distinct nodes."""

    scope: Scope
    in_repair: int = 0
    out_of_service: int = 0
    # Nodes found faulty within the breaker's window and since its last reset.
    confirmed: int = 0
    # Nodes that have been reported and not yet inspected.
    unexamined: int = 0
    is_tripped: bool = False

    @property
    def trips(self) -> bool:
        return not self.is_tripped and self.confirmed >= self.scope.breaker


def refusal(loads: Sequence[ScopeUsage], *, takes_out: bool) -> Refusal | None:
    """The first guard that refuses a repair, or None.

    The node to repair is already counted in `confirmed`. `takes_out` is false if that node is out of service already,
    or is to stay in service.
    """
    checks = (_breaker, _uninspected_nodes, *[_out_of_service] * takes_out, _in_repair)
    return next(filter(None, (check(load) for check in checks for load in loads)), None)


def _breaker(load: ScopeUsage) -> Refusal | None:
    message = f"The breaker of {load.scope.title} is open: too many nodes have failed. Find the cause, then reset it."
    return Refusal(BlockReason.BREAKER_OPEN, message) if load.is_tripped or load.trips else None


def _uninspected_nodes(load: ScopeUsage) -> Refusal | None:
    """Waits for their inspection, or the first nodes of a common failure would be rebooted before the breaker trips."""
    message = f"Other nodes of {load.scope.title} were reported at the same time. They are inspected first."
    may_trip = load.confirmed + load.unexamined >= load.scope.breaker
    return Refusal(BlockReason.OTHERS_UNEXAMINED, message) if may_trip else None


def _out_of_service(load: ScopeUsage) -> Refusal | None:
    message = (
        f"The budget of {load.scope.title} for nodes out of service, {load.scope.out_of_service}, is used up. "
        "This node stays in service until another returns, or out_of_service is raised."
    )
    return (
        Refusal(BlockReason.BUDGET_OUT_OF_SERVICE, message)
        if load.out_of_service >= load.scope.out_of_service
        else None
    )


def _in_repair(load: ScopeUsage) -> Refusal | None:
    limit = load.scope.in_repair
    message = f"The budget of {load.scope.title} for nodes in repair, {limit}, is used up. This repair is queued."
    return Refusal(BlockReason.BUDGET_IN_REPAIR, message) if load.in_repair >= load.scope.in_repair else None


@dataclass(frozen=True)
class TripCause:
    """The failures that trip a breaker: which nodes, within how many seconds."""

    nodes: list[str]
    seconds: int
    # The fault that the nodes share. None if any fault was counted.
    fault: str | None

    def __str__(self) -> str:
        window = next(f"{self.seconds // size} {unit}" for unit, size in _UNITS if self.seconds % size == 0)
        return f"{len(self.nodes)} nodes failed{f' with {self.fault}' * bool(self.fault)} within {window}"


def longest_window(scope: Scope) -> int:
    return _STEPS[-1][1] * max(scope.breaker_window, scope.same_fault_window)


class FailureTimes:
    """When each node of a scope last failed, in Unix seconds. Times are kept for each fault, and under None for all."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._latest: dict[str | None, dict[str, float]] = defaultdict(dict)
        self._times: dict[str | None, list[float]] = defaultdict(list)

    def add(self, node: str, fault: str | None, at: float) -> None:
        """Failures must be added in the order of time."""
        for kind in {None, fault}:
            latest, times = self._latest[kind], self._times[kind]
            if node in latest:
                del times[bisect_left(times, latest[node])]
            latest[node] = at
            insort(times, at)

    def spread(self, fault: str | None, now: float) -> TripCause | None:
        """The failures that trip the breaker, now that a node has failed with `fault`; or None."""
        scope = self._scope
        windows = {fault: scope.same_fault_window} | {None: scope.breaker_window}
        # Without this cap, a small fleet could never reach the higher steps.
        half_the_scope = max(scope.breaker, scope.nodes // 2)
        for more, longer in _STEPS:
            for kind, window in windows.items():
                since, times = now - longer * window, self._times[kind]
                limit = min(more * scope.breaker, half_the_scope) if kind else more * scope.breaker
                if len(times) - bisect_right(times, since) >= limit:
                    return TripCause([it for it, at in self._latest[kind].items() if at > since], longer * window, kind)
        return None
