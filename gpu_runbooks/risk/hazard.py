"""A self-exciting hazard, fitted to the fleet's own past. docs/risk.md has the formula and how it was chosen.

A node's failures a day are a weighted sum of five terms: a constant, three that fade since its latest failure or
return, and one that adds up its repeats. Times are days, with 0 for the time of the ranking.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import exp, inf
from operator import mul

from .failures import Failure

WEEK = 7
# Failures with less quiet between them are one trouble, such as a repair that did not hold.
QUIET_DAYS = 1
_FADES = (1, 10, 100)
_REPEATS_FADE = 100
# Each weighs as much as one failure, so they matter only while the history is thin.
PRIOR = (0.002, 0.1, 0.1, 0.1, 0.02)
_FITTED_FAILURES, _ROUNDS = 5000, 60
# Of one trouble. A node that flaps hundreds of times would otherwise teach that every failure brings another.
_FITTED_TRIES = 10

Terms = Sequence[float]


@dataclass(frozen=True, slots=True)
class Course:
    """What is kept of a node's past."""

    # Its latest failure or return.
    last: float = -inf
    # Its separate failures after the first, faded to that time.
    repeats: float = 0
    # The failures of its latest trouble.
    tries: int = 0

    def rates(self, time: float) -> Terms:
        quiet = time - self.last
        fading = (exp(-quiet / days) / days for days in _FADES)
        return (1, *fading, self.repeats * exp(-quiet / _REPEATS_FADE) / _REPEATS_FADE)

    def between(self, start: float, end: float) -> Terms:
        """The integrals of the rates."""
        early, late = self.last - start, self.last - end
        repeated = self.repeats * (exp(early / _REPEATS_FADE) - exp(late / _REPEATS_FADE))
        return (end - start, *(exp(early / days) - exp(late / days) for days in _FADES), repeated)


@dataclass(frozen=True)
class Hazard:
    weights: Terms
    courses: Mapping[str, Course]
    # From the first failure that was fitted.
    days: float

    def next_week(self, node: str) -> float:
        """The hazard over the week, H. The chance of at least one failure is 1 - exp(-H)."""
        return _dot(self.weights, self.courses.get(node, Course()).between(0, WEEK))


def fit(failures: Mapping[str, Sequence[Failure]], fleet: Collection[str]) -> Hazard:
    """A node outside `fleet` is known only because it failed, so it counts only from its first failure on."""
    starts = (it.start for its in failures.values() for it in its)
    since = min(nlargest(_FITTED_FAILURES, starts), default=0)
    seen: list[Terms] = []
    exposed = [Course().between(since, 0)] * sum(node not in failures for node in fleet)
    courses = {}
    for node, its in failures.items():
        for course, until, ends_in_failure in _stretches(its):
            is_flapping = course.tries >= _FITTED_TRIES and until - course.last <= QUIET_DAYS
            if until >= since and (course.tries or node in fleet) and not is_flapping:
                exposed.append(course.between(max(course.last, since), until))
                if ends_in_failure:
                    seen.append(course.rates(until))
            courses[node] = course
    exposure = [sum(column) for column in zip(*exposed, strict=True)]
    return Hazard(_likeliest(seen, exposure) if exposed else PRIOR, courses, -since)


def separate_starts(failures: Sequence[Failure]) -> list[float]:
    return [until for course, until, fails in _stretches(failures) if fails and until - course.last > QUIET_DAYS]


def _stretches(failures: Sequence[Failure]) -> Iterator[tuple[Course, float, bool]]:
    """From each failure or return to the next, and at last to now; and whether a failure ends the stretch."""
    moments = [(it.start, False) for it in failures] + [(it.end, True) for it in failures if it.end is not None]
    course = Course()
    for time, is_return in sorted(moments):
        yield course, time, not is_return
        is_separate = not is_return and time - course.last > QUIET_DAYS
        repeats = course.repeats * exp((course.last - time) / _REPEATS_FADE) + (is_separate and course.tries > 0)
        course = Course(time, repeats, 1 if is_separate else course.tries + (not is_return))
    yield course, 0, False


def _likeliest(seen: Sequence[Terms], exposure: Terms) -> Terms:
    """Expectation-maximisation: each failure is shared out among the terms by their part in its rate."""
    weights: Terms = PRIOR
    columns = [[rates[term] for rates in seen] for term in range(len(PRIOR))]
    for _ in range(_ROUNDS):
        shares = [1 / _dot(weights, rates) for rates in seen]
        weights = [
            (weight * _dot(column, shares) + 1) / (exposed + 1 / prior)
            for weight, column, exposed, prior in zip(weights, columns, exposure, PRIOR, strict=True)
        ]
    return weights


def _dot(left: Terms, right: Terms) -> float:
    total: float = sum(map(mul, left, right))
    return total
