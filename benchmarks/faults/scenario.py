"""What a seed stands for: each node's faults, and what disturbs its repair, and when."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypeVar

from .phases import Phase

T = TypeVar("T")


class Kind(StrEnum):
    KILL_RUNNER = auto()
    KILL_PLAYBOOK = auto()
    CUT_CONNECTION = auto()
    FILL_RUNNERS_DISK = auto()
    FILL_NODES_DISK = auto()
    STOP_SCHEDULER = auto()
    RUN_BY_HAND = auto()
    PLAYBOOK_BY_HAND = auto()
    UNDRAIN = auto()
    DRAIN = auto()


# The lab's faults, and how many of each are in a deck.
_FAULTS = {
    ("xid119",): 5,
    ("xid119", "long_job"): 3,
    ("xid119", "stuck_job"): 1,
    ("xid119", "stray_process"): 1,
    ("xid119", "admin_drain"): 1,
    ("xid119", "nhc_drain"): 1,
    ("xid119", "reset_unsupported"): 1,
    ("remap_pending",): 2,
    ("remap_failure",): 1,
    ("sxid_fatal",): 1,
    ("driver_mismatch",): 3,
    ("xid79",): 2,
    ("xid79", "stuck_job"): 1,
    ("xid79", "reboot_hangs"): 1,
    ("xid79_cold",): 1,
    ("unreachable",): 1,
    ("incurable",): 1,
    ("incurable", "reboot_hangs"): 1,
    ("incurable", "unreachable"): 1,
    ("overheat",): 1,
    ("xid13",): 1,
}
# About how often a reset's commands wait for the observer in each phase: before each, and after.
_MOMENTS = dict(zip(Phase, (10, 2, 8, 10, 2, 8, 8, 4), strict=True))
_EACH_INCIDENT = 2
_OUTAGE_SECONDS = (1, 12)


@dataclass(frozen=True)
class Disturbance:
    kind: Kind
    # It strikes at this moment of the phase, counted from 0; or at the next, if the phase has fewer.
    phase: Phase
    moment: int
    # How long an outage lasts.
    seconds: int

    def __str__(self) -> str:
        return f"{self.kind} at {self.phase}+{self.moment}"


@dataclass(frozen=True)
class Case:
    number: int
    faults: tuple[str, ...]
    disturbances: tuple[Disturbance, ...]

    @property
    def node(self) -> str:
        return f"gpu{self.number:02}"

    def has(self, kind: Kind) -> bool:
        return any(it.kind is kind for it in self.disturbances)

    def __str__(self) -> str:
        return f"{self.node} ({', '.join(self.faults)}; {', '.join(map(str, self.disturbances))})"


def draw(seed: int, count: int) -> list[Case]:
    """Dealt from decks, so that a short run has every kind, and a long one every kind in every phase."""
    chance = random.Random(seed)
    faults = _deal([faults for faults, copies in _FAULTS.items() for _ in range(copies)], chance)
    kinds = _deal(list(Kind), chance)
    phases = {
        kind: _deal([it for it in Phase if kind is not Kind.UNDRAIN or it > Phase.FENCE], chance) for kind in Kind
    }

    def disturbance(kind: Kind) -> Disturbance:
        phase = next(phases[kind])
        return Disturbance(kind, phase, chance.randrange(_MOMENTS[phase]), chance.randint(*_OUTAGE_SECONDS))

    return [
        Case(number, next(faults), tuple(disturbance(next(kinds)) for _ in range(_EACH_INCIDENT)))
        for number in range(1, count + 1)
    ]


def _deal(cards: Sequence[T], chance: random.Random) -> Iterator[T]:
    while True:
        yield from chance.sample(cards, len(cards))
