"""The history that is added to a diagnosis. It is stored with the look, so fields can only be added."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from pydantic import BaseModel

_TRENDS_TOLD = 8


class Cause(StrEnum):
    GPU = auto()
    STORAGE = auto()
    FABRIC = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Trend:
    # A PCI address where one is known, or else the exporter's UUID.
    gpu: str
    measure: str
    # For a counter these are the rise in an hour.
    usual: float | None
    now: float | None
    # Since when it has been abnormal without a break. None if it is normal.
    since: datetime | None
    summary: str


@dataclass(frozen=True)
class Slowdown:
    cause: Cause
    since: datetime
    summary: str


class History(BaseModel):
    began_at: datetime | None = None
    # What shows that it began then.
    began_with: str | None = None
    trends: list[Trend] = []
    slowdown: Slowdown | None = None
    # Why some or all of it is missing.
    problems: list[str] = []

    @property
    def explained_slowdown(self) -> Slowdown | None:
        return self.slowdown if self.slowdown and self.slowdown.cause is not Cause.UNKNOWN else None

    @property
    def highlights(self) -> list[str]:
        """For a person who has to decide."""
        abnormal = [trend.summary for trend in self.trends if trend.since and trend.summary != self.began_with]
        return [
            *([f"it began at {self.began_at:%F %T} UTC: {self.began_with}"] if self.began_at else []),
            *([self.slowdown.summary] if self.slowdown and self.slowdown.summary != self.began_with else []),
            *(f"history is missing: {problem}" for problem in self.problems),
            *abnormal[:_TRENDS_TOLD],
        ]
