"""What a seed stands for: each node's faults, and what disturbs its repair, and when."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import TypeVar

from gpu_runbooks.lab.platforms import Platform

from .phases import ACTS, Phase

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
    PAUSE = auto()
    LOSE_LEDGER = auto()
    KILL_STEP = auto()


class Reply(StrEnum):
    """How the on-call answers each request."""

    GRANT = auto()
    GRANT_LATE = auto()
    REJECT = auto()


# No faults of the lab's: the node's jobs cannot be requeued; the site's drain requeues or cancels jobs.
NO_REQUEUE, RESTART_POLICY = "no_requeue", "restart_policy"
_TO_THE_TOP = "reset reboot power_cycle rma"
# Each mix; its ladder, which ends with what cures it, or with an RMA if nothing does; and how many are in a deck.
_MIXES = {
    "xid119": ("reset", 4),
    "xid119 long_job": ("reset", 3),
    "xid119 stuck_job": ("reset", 1),
    "xid119 stuck_job restart_policy": ("reset", 1),
    "xid119 stuck_job no_requeue restart_policy": ("reset", 1),
    "xid119 stray_process": ("reset", 1),
    "xid119 admin_drain": ("reset", 1),
    "xid119 nhc_drain": ("reset", 1),
    "xid119 reset_unsupported": ("reset reboot", 1),
    "remap_pending": ("reset", 2),
    "remap_failure": ("rma", 1),
    "sxid_fatal": ("reset", 1),
    "driver_mismatch": ("reload", 3),
    "xid79": ("reboot", 2),
    "xid79 stuck_job": ("reboot", 1),
    "xid79 stuck_job no_requeue": ("reboot", 1),
    "xid79 reboot_hangs": ("reboot power_cycle", 1),
    "xid79_cold": ("reboot power_cycle", 1),
    "gpu_absent": ("reboot", 1),
    "stuck_job gpu_absent restart_policy": ("reboot", 1),
    "unreachable": ("power_cycle", 1),
    "incurable": (_TO_THE_TOP, 1),
    "incurable reboot_hangs": (_TO_THE_TOP, 1),
    "incurable unreachable": ("power_cycle rma", 1),
    "overheat": ("power_cap", 1),
    "xid13": ("", 1),
    "ssh_down": ("", 1),
    "xid13 ssh_down": ("", 1),
}
_NOT_ON = {
    "sxid_fatal": (Platform.PCIE_A100, Platform.NVLINK_V100, Platform.HGX_B200, Platform.GB200, Platform.L40S),
    **dict.fromkeys(("remap_pending", "remap_failure"), (Platform.NVLINK_V100,)),
}
_CRASHES = {
    **dict.fromkeys((Platform.HGX_A100, Platform.DGX_H100, Platform.HGX_B200), "fabric_manager_down"),
    Platform.GB200: "imex_down",
}
_CRASH_SHARE = 0.3
# On these platforms a mix's first fault may be another part's, which has the same ladder.
_HAVE_OTHER_PARTS = (Platform.HGX_A100, Platform.DGX_H100, Platform.L40S, Platform.AWS_P5, Platform.DISKLESS_H100)
_OTHER_PARTS = {
    ("remap_failure",): (
        *("infiniband_down", "infiniband_flapping", "nvme_failed", "nvme_worn", "dimm_uncorrected"),
        *("psu_failed", "kernel_crashes"),
    ),
    ("xid79",): ("adapter_hung", "aer_fatal", "mount_hung", "driver_stuck", "driver_crashed"),
    ("xid119",): ("xid119", "xid119", "reset_required"),
    ("xid13",): ("dimm_corrected", "infiniband_uncabled", "file_server_down"),
}
# On two nodes it counts as the file server's fault.
_ONCE_A_FLEET = {"mount_hung"}
# No repair is tried for these, and no case is opened.
_ONLY_QUARANTINED = ("kernel_crashes", "psu_failed")
# What may befall a job of three nodes, by the fault of one of them.
_JOB_FAULTS = {
    **dict.fromkeys(("xid79", "xid79_cold", "adapter_hung", "driver_stuck"), ("kills_job", "hangs_job")),
    **dict.fromkeys(("xid119", "remap_pending", "remap_failure", "incurable", "unreachable"), ("kills_job",)),
    **dict.fromkeys(("sxid_fatal", "infiniband_down", "aer_fatal", "dimm_uncorrected"), ("kills_job",)),
}
# And what may befall it when no node has a fault that an alert would report.
_WITHOUT_A_FAULT = ("kills_job", "fakes_ecc_error", "times_out_job", "slows_job")
_JOB_SHARE, _WITHOUT_A_FAULT_SHARE = 0.3, 0.06
_FIRST_JOB, _FIRST_PEER = 900_000, 100
_REPLIES = [Reply.GRANT] * 5 + [Reply.GRANT_LATE] * 2 + [Reply.REJECT]
ANYWHERE = [kind for kind in Kind if kind is not Kind.KILL_STEP]
# What strikes just before an act, if anything does. The first two keep it from being made.
_BEFORE_AN_ACT = [*[Kind.KILL_STEP, Kind.CUT_CONNECTION, None] * 2, Kind.KILL_RUNNER, Kind.UNDRAIN, Kind.LOSE_LEDGER]
# About how often a reset's commands wait for the observer in each phase: before each, and after.
_MOMENTS = dict(zip(Phase, (14, 2, 12, 12, 2, 8, 10, 12), strict=True))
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
    # From 0 to 1. Below 0.5 a ledger is removed, and above it is emptied.
    draw: float = 0
    # If it names an act, it strikes just before that, or never.
    act: str = ""

    def __str__(self) -> str:
        return f"{self.kind} before the {self.act}" if self.act else f"{self.kind} at {self.phase}+{self.moment}"


@dataclass(frozen=True)
class Case:
    number: int
    faults: tuple[str, ...]
    ladder: tuple[str, ...]
    reply: Reply
    disturbances: tuple[Disturbance, ...]
    platform: Platform = Platform.HGX_H100
    # If it is set, it is also among the faults, and the job is reported before the node.
    job_fault: str = ""

    @property
    def node(self) -> str:
        return f"gpu{self.number:02}"

    @property
    def job(self) -> str:
        return str(_FIRST_JOB + self.number)

    @property
    def peer_cases(self) -> list["Case"]:
        """The job's other nodes, which are well."""
        numbers = [_FIRST_PEER + 2 * self.number + it for it in range(2 * bool(self.job_fault))]
        return [Case(it, (), (), Reply.GRANT, (), self.platform) for it in numbers]

    @property
    def peers(self) -> list[str]:
        return [it.node for it in self.peer_cases]

    @property
    def is_curable(self) -> bool:
        return {"rma", "quarantine"}.isdisjoint(self.ladder)

    def has(self, kind: Kind) -> bool:
        return any(it.kind is kind for it in self.disturbances)

    def __str__(self) -> str:
        return f"{self.node} ({', '.join(self.faults)}; {', '.join(map(str, self.disturbances))}; {self.reply})"


def mixes_with(faults: Sequence[str]) -> list[str]:
    """The deck of the mixes that have every one of these faults."""
    return [mix for mix, (_, copies) in _MIXES.items() if {*faults} <= {*mix.split()} for _ in range(copies)]


def draw(seed: int, count: int, faults: Sequence[str] = ()) -> list[Case]:
    """Dealt from decks, so that a short run has every kind, and a long one every kind in every phase."""
    chance = random.Random(seed)
    mixes = _deal(mixes_with(faults), chance)
    kinds, replies = _deal(ANYWHERE, chance), _deal(_REPLIES, chance)
    before = {act: _deal(_BEFORE_AN_ACT, chance) for act in ACTS}
    phases = {
        kind: _deal([it for it in Phase if kind is not Kind.UNDRAIN or it > Phase.FENCE], chance) for kind in ANYWHERE
    }

    def disturbance(kind: Kind, act: str = "") -> Disturbance:
        phase = Phase.ACT if act else next(phases[kind])
        moment, seconds = chance.randrange(_MOMENTS[phase]), chance.randint(*_OUTAGE_SECONDS)
        return Disturbance(kind, phase, moment, seconds, chance.random(), act)

    def case(number: int, mix: str) -> Case:
        ladder = tuple(_MIXES[mix][0].split())
        anywhere = [disturbance(next(kinds)) for _ in range(_EACH_INCIDENT)]
        if not ladder:
            # A well node should get no further than the look.
            anywhere = [replace(it, phase=Phase.LOOK, moment=it.moment // 2) for it in anywhere]
        aimed = [disturbance(kind, act) for act in ladder if act in ACTS and (kind := next(before[act]))]
        return Case(number, tuple(mix.split()), ladder, next(replies), (*anywhere, *aimed))

    return [case(number, next(mixes)) for number in range(1, count + 1)]


def spread_over(cases: Sequence[Case], platforms: Sequence[Platform], seed: str) -> list[Case]:
    """Gives each case one of these platforms, if its faults can happen there. Some get a daemon's or a part's fault."""
    chance = random.Random(seed)
    deck, used_up = _deal(platforms, chance), set[str]()

    def move(case: Case, platform: Platform) -> Case:
        if any(platform in _NOT_ON.get(fault, ()) for fault in case.faults):
            return case
        faults, ladder = case.faults, case.ladder
        if platform in _CRASHES and "xid119" in faults and ladder == ("reset",) and chance.random() < _CRASH_SHARE:
            faults, ladder = (_CRASHES[platform], *faults[1:]), ("service_restart",)
        if platform in _HAVE_OTHER_PARTS and faults in _OTHER_PARTS:
            faults = (chance.choice([it for it in (*faults, *_OTHER_PARTS[faults]) if it not in used_up]),)
            used_up.update(_ONCE_A_FLEET.intersection(faults))
        if faults[0] in _ONLY_QUARANTINED:
            ladder = ("quarantine",)
        if platform is Platform.AWS_P5:
            ladder = tuple(dict.fromkeys("replace" if it in ("power_cycle", "rma") else it for it in ladder))
        return replace(case, faults=faults, ladder=ladder, platform=platform)

    return [move(case, next(deck)) for case in cases]


def with_jobs(cases: Sequence[Case], seed: str) -> list[Case]:
    """Lets some of the faults strike a job."""
    chance = random.Random(f"{seed} jobs")

    def strike(case: Case) -> Case:
        if chance.random() < _WITHOUT_A_FAULT_SHARE:
            fault = chance.choice(_WITHOUT_A_FAULT)
            return replace(case, faults=(fault,), ladder=("quarantine",) * (fault == "slows_job"), job_fault=fault)
        choices = _JOB_FAULTS.get(" ".join(case.faults))
        if not choices or chance.random() > _JOB_SHARE:
            return case
        fault = chance.choice(choices)
        return replace(case, faults=(*case.faults, fault), job_fault=fault)

    return list(map(strike, cases))


def _deal(cards: Sequence[T], chance: random.Random) -> Iterator[T]:
    while True:
        yield from chance.sample(cards, len(cards))
