"""A node's recent metrics from Prometheus. They are stored with an inspection, so never rename or remove a field."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from pydantic import BaseModel

_TRENDS_SHOWN = 8


class Cause(StrEnum):
    """What has slowed a job."""

    GPU = auto()
    STORAGE = auto()
    FABRIC = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Trend:
    """One metric of one GPU, compared with its usual value."""

    # A PCI address where one is known, or else the exporter's UUID.
    gpu: str
    measure: str
    # For a counter, `usual` and `now` are the increase per hour.
    usual: float | None
    now: float | None
    # Since when the metric has been abnormal without a break. None if it is normal.
    since: datetime | None
    summary: str


@dataclass(frozen=True)
class Slowdown:
    cause: Cause
    since: datetime
    summary: str


class History(BaseModel):
    began_at: datetime | None = None
    # The evidence for `began_at`, the time at which the fault began.
    began_with: str | None = None
    trends: list[Trend] = []
    slowdown: Slowdown | None = None
    # Why some or all of the metrics are missing.
    problems: list[str] = []

    @property
    def explained_slowdown(self) -> Slowdown | None:
        return self.slowdown if self.slowdown and self.slowdown.cause is not Cause.UNKNOWN else None

    @property
    def highlights(self) -> list[str]:
        """The lines that are added to the evidence of an approval request."""
        abnormal = [trend.summary for trend in self.trends if trend.since and trend.summary != self.began_with]
        return [
            *([f"the fault began at {self.began_at:%F %T} UTC: {self.began_with}"] if self.began_at else []),
            *([self.slowdown.summary] if self.slowdown and self.slowdown.summary != self.began_with else []),
            *(f"history is missing: {problem}" for problem in self.problems),
            *abnormal[:_TRENDS_SHOWN],
        ]
