"""Whether the fleet can afford one more repair, as a pure function of a few counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from ..settings.guards import FleetLimits, RackLimits, nodes_in

FLEET = "fleet"


class Gate(StrEnum):
    """What a fleet guard makes an incident wait for. These are public, like the runbooks' reason codes."""

    PAUSED = auto()
    BREAKER_OPEN = auto()
    OTHERS_UNEXAMINED = auto()
    BUDGET_INVESTIGATIONS = auto()
    BUDGET_IN_REPAIR = auto()
    BUDGET_OUT_OF_SERVICE = auto()
    OBSERVING = auto()
    EXECUTOR_UNAVAILABLE = auto()


@dataclass(frozen=True)
class Refusal:
    gate: Gate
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
class Load:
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


def refusal(loads: Sequence[Load], *, takes_out: bool) -> Refusal | None:
    """The node that asks is among the confirmed. takes_out is false if it is out already, or is to stay in service."""
    checks = (_breaker, _others, *[_out_of_service] * takes_out, _in_repair)
    return next(filter(None, (check(load) for check in checks for load in loads)), None)


def _breaker(load: Load) -> Refusal | None:
    said = f"The breaker of {load.scope.title} is open: too many nodes have failed. Find the cause, then reset it."
    return Refusal(Gate.BREAKER_OPEN, said) if load.is_tripped or load.trips else None


def _others(load: Load) -> Refusal | None:
    """Otherwise the first few nodes of a common failure would be rebooted before it shows as one."""
    said = f"Other nodes of {load.scope.title} were reported at the same time. They are looked at first."
    may_trip = load.confirmed + load.unexamined >= load.scope.breaker
    return Refusal(Gate.OTHERS_UNEXAMINED, said) if may_trip else None


def _out_of_service(load: Load) -> Refusal | None:
    said = (
        f"The budget of {load.scope.title} for nodes out of service, {load.scope.out_of_service}, is used up. "
        "This one stays in service until another returns, or out_of_service is raised."
    )
    return Refusal(Gate.BUDGET_OUT_OF_SERVICE, said) if load.out_of_service >= load.scope.out_of_service else None


def _in_repair(load: Load) -> Refusal | None:
    said = f"The budget of {load.scope.title} for nodes in repair, {load.scope.in_repair}, is used up. Others go first."
    return Refusal(Gate.BUDGET_IN_REPAIR, said) if load.in_repair >= load.scope.in_repair else None
