"""Whether a job's GPUs have become less busy, and whether that is down to a GPU, to storage or to the fabric."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds

from .boards import Board, Measure
from .curve import Curve
from .history import Cause, Slowdown
from .trends import OFF_ITS_PEERS, moment

# "Now" is the median of this long, so that one slow step is no drop.
NOW_SECONDS = 120
_BEFORE_SECONDS = 1800
_DROPPED_TO = 0.8
_RISEN_TO = 1.5
# Ranks that wait for one rank's data do so in NCCL, so storage needs to explain only this much of that wait.
_SHARE_OF_THE_WAIT = 0.5


@dataclass(frozen=True)
class Change:
    before: float
    now: float

    @property
    def rise(self) -> float:
        return self.now - self.before

    @property
    def has_risen(self) -> bool:
        return self.rise > 0 and self.now >= self.before * _RISEN_TO

    def __str__(self) -> str:
        return f"from {self.before:.3g} to {self.now:.3g}"


@dataclass(frozen=True)
class Drop:
    since: float
    utilisation: Change


class _Pace(NamedTuple):
    board: Board
    clock: float
    load: float


def drop_of(boards: Iterable[Board], now: float, limits: Thresholds) -> Drop | None:
    """That of the GPU which has lost most."""
    curves = (board.curves[Measure.UTILISATION] for board in boards if Measure.UTILISATION in board.curves)
    drops = filter(None, (_drop(curve, now, limits) for curve in curves))
    return min(drops, key=lambda drop: drop.utilisation.rise, default=None)


def _drop(curve: Curve, now: float, limits: Thresholds) -> Drop | None:
    level = curve.median(now - NOW_SECONDS, now)
    if level is None:
        return None
    busy = max(limits.busy_percent, level / _DROPPED_TO)

    def is_low(time: float) -> bool:
        around = curve.median(time - NOW_SECONDS / 2, time + NOW_SECONDS / 2) or 0
        # Work after an idle stretch is another job's, which owes nothing to the one before.
        is_between_jobs = around < limits.idle_percent <= level
        return time > now - NOW_SECONDS or (around < busy and not is_between_jobs)

    low_from = curve.start_of_last_run(is_low)
    before = low_from and curve.median(low_from - NOW_SECONDS * 2, low_from - 1)
    return Drop(low_from, Change(before, level)) if low_from and before and before >= busy else None


def straggler(boards: Sequence[Board], now: float) -> str | None:
    """In words, a GPU of the job that is no less busy than the others, at a lower clock."""
    paces = [_Pace(it, _level(it, Measure.SM_CLOCK, now), _level(it, Measure.UTILISATION, now)) for it in boards]
    for model in sorted({board.model for board in boards}):
        working = [it for it in paces if it.board.model == model and it.clock and it.load]
        if len(working) > 2:
            clock, load = median(it.clock for it in working), median(it.load for it in working)
            slowest = min((it for it in working if it.load >= load), key=lambda it: it.clock)
            if slowest.clock < clock * (1 - OFF_ITS_PEERS):
                board = slowest.board
                return f"{board.name} on {board.host} runs at {slowest.clock:.0f} MHz, the others at {clock:.0f}"
    return None


def _level(board: Board, measure: Measure, now: float) -> float:
    return (board.curves[measure].median(now - NOW_SECONDS, now) or 0) if measure in board.curves else 0


def explain(
    drop: Drop, sick_gpu: str | None, nccl: Iterable[Curve], data_load: Iterable[Curve], now: float
) -> Slowdown:
    """A sick GPU comes first and storage second, since each makes the other ranks wait in NCCL."""
    waits, loads = (_changes(curves, drop.since, now) for curves in (nccl, data_load))
    wait = waits[len(waits) // 2] if waits else None
    load = next((it for it in reversed(loads) if it.has_risen), None)
    if sick_gpu:
        cause, why = Cause.GPU, f"a GPU is the cause: {sick_gpu}"
    elif load and wait and load.rise >= wait.rise * _SHARE_OF_THE_WAIT:
        cause, why = Cause.STORAGE, f"storage is the likely cause: data-load time rose {load}"
    elif wait and wait.has_risen and loads:
        cause, why = Cause.FABRIC, f"the fabric is the likely cause: NCCL time rose {wait}"
    elif wait and wait.has_risen:
        cause, why = Cause.UNKNOWN, f"NCCL time rose {wait}, but with no data-load time storage cannot be ruled out"
    elif load and not wait:
        cause, why = Cause.UNKNOWN, f"data-load time rose {load}, but with no NCCL time the fabric cannot be ruled out"
    else:
        cause, why = Cause.UNKNOWN, "no job metric explains it"
    since = moment(drop.since)
    return Slowdown(cause, since, f"utilisation fell {drop.utilisation}% at {since:%F %R} UTC; {why}")


def _changes(curves: Iterable[Curve], since: float, now: float) -> list[Change]:
    """Smallest first. A job that hangs stops reporting, and so has none."""
    pairs = ((it.median(since - _BEFORE_SECONDS, since - 1), it.median(now - NOW_SECONDS, now)) for it in curves)
    known = (Change(before, level) for before, level in pairs if before is not None and level is not None)
    return sorted(known, key=lambda change: change.rise)
