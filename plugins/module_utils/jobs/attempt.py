"""Keeps the errors of one file that the job neither trained through nor was started again after."""

from __future__ import annotations

from collections import Counter, deque
from itertools import dropwhile
from typing import Hashable

from .clock import is_later
from .messages import DEATHS, ENDINGS, TEARDOWNS, Kind
from .sighting import Sighting, quote

_MOST_SIGHTINGS = 60_000
# However loud the others are, there is room for this many of each kind.
_ALWAYS_ROOM = 64
_CANCELS = ENDINGS | {Kind.STEP_CANCELLED}
_LAST_WORDS = TEARDOWNS | {Kind.EXIT, Kind.BUSY, Kind.TRACEBACK}
# Slurm kills a cancelled job within this time, and starts a requeued one after it.
_REQUEUE_SECONDS = 100


class _Errors:
    """The first line of each kind, speaker and detail."""

    def __init__(self) -> None:
        self.first: dict[Hashable, Sighting] = {}
        self.kinds: Counter[Kind] = Counter()

    def add(self, it: Sighting) -> None:
        key = (it.kind, it.speaker, it.group_rank, it.named, it.detail, it.is_warning, it.is_raised)
        if key in self.first:
            self.first[key].count += it.count
        elif len(self.first) < _MOST_SIGHTINGS or self.kinds[it.kind] < _ALWAYS_ROOM:
            it.message = quote(it.message)
            self.first[key] = it
            self.kinds[it.kind] += 1


class Attempt:
    def __init__(self) -> None:
        # A step may be printed just after the error that ends the job. So an error is over only after two steps.
        self._new, self._aged = _Errors(), _Errors()
        # The last errors that seemed over, in case the steps after them were only a buffer being flushed.
        self._over = _Errors()
        self._steps = self._steps_when_over = 0
        self._recent: deque[str] = deque(maxlen=4)
        self._has_restarted = False
        # The tasks and hosts on which a process has died.
        self._dead: set[int | str | None] = set()
        self.earlier_nans: deque[Sighting] = deque(maxlen=_ALWAYS_ROOM)

    def add(self, sighting: Sighting) -> None:
        if sighting.kind is Kind.NO_GPU and sighting.is_raised and Kind.NO_GPU not in self._new.kinds:
            # Only a process that starts says this, and often before the other nodes have said anything.
            self.start(sighting)
            self._steps = self._steps_when_over = 0
        self._new.add(sighting)
        if sighting.kind in DEATHS and len(self._dead) < _MOST_SIGHTINGS:
            self._dead |= {sighting.task, sighting.named or sighting.host} - {None, ""}
        if sighting.kind in DEATHS or sighting.kind in _CANCELS:
            self._recent.clear()  # The next attempt repeats the steps since its checkpoint.

    def step(self, name: str) -> bool:
        """Gives whether it is a new one."""
        if name in self._recent:
            return False
        self._recent.append(name)
        self._steps += 1
        if self._aged.first:
            self._retire(self._aged)
        if self._aged.first or self._new.first:
            fatal = [it for it in self._new.first.values() if not it.is_warning]
            self._new, self._aged = _Errors(), _Errors()
            for sighting in fatal:
                self._aged.add(sighting)
        return True

    def start(self, sighting: Sighting) -> bool:
        """A process starts. Gives whether that opens a new attempt: other nodes may still start after one has died."""
        # A rank that ended before this start belongs to an earlier program of the job's script.
        if self._new.kinds.pop(Kind.LEFT, 0):
            self._new.first = {key: it for key, it in self._new.first.items() if it.kind is not Kind.LEFT}
        kinds = {*self._aged.kinds, *self._new.kinds}
        if not kinds & (_CANCELS | DEATHS):
            return False
        if not (kinds & _CANCELS or self._steps or self._dead & {sighting.task, sighting.host}):
            return False
        self._retire(self._aged)
        self._retire(self._new)
        self._new, self._aged = _Errors(), _Errors()
        self._steps = self._steps_when_over = 0
        self._has_restarted = True
        self._dead.clear()
        return True

    def errors(self) -> list[Sighting]:
        last = [*self._aged.first.values(), *self._new.first.values()]
        if self._is_aftermath({it.kind for it in last if not it.is_warning}):
            last = [*self._over.first.values(), *last]
        return _since_last_requeue(sorted(last, key=lambda it: it.line))

    def _retire(self, errors: _Errors) -> None:
        if self._steps > self._steps_when_over + 1:
            self._over = _Errors()
        self._steps_when_over, self._has_restarted = self._steps, False
        for sighting in errors.first.values():
            self._over.add(sighting)
            if sighting.kind is Kind.NAN and not sighting.is_warning:
                self.earlier_nans.append(sighting)

    def _is_aftermath(self, kinds: set[Kind]) -> bool:
        """Whether the last lines are only the end of the failure before them."""
        if self._has_restarted:
            return not self._steps and kinds <= _LAST_WORDS
        over = self._over.first.values()
        if Kind.EXIT not in kinds or not any(it.is_raised for it in over) or _CANCELS & set(self._over.kinds):
            return False
        # Once torchrun has reported a death, a broken connection may belong to its next try.
        is_reported = any(it.kind in DEATHS and it.local is not None for it in over)
        return kinds <= (_LAST_WORDS if is_reported else _LAST_WORDS | {Kind.CLOSED})


def _since_last_requeue(errors: list[Sighting]) -> list[Sighting]:
    """An attempt may fail before it prints a step or a known start. Then only the time tells it from the last."""
    latest = next((it.at for it in reversed(errors) if it.at and it.kind in DEATHS | ENDINGS | {Kind.TIMEOUT}), None)
    ends = [it for it in errors if it.kind in ENDINGS and is_later(it.at, latest, _REQUEUE_SECONDS)]
    if not ends:
        return errors
    later = [it for it in errors if it.line > ends[-1].line]
    # The earlier attempt's last words come first.
    noise = TEARDOWNS | DEATHS | {Kind.CLOSED, Kind.NODE_FAILURE}
    return list(dropwhile(lambda it: it.kind in noise and not is_later(ends[-1].at, it.at, _REQUEUE_SECONDS), later))
