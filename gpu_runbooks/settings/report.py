"""What the report needs to know about the site."""

from __future__ import annotations

import re
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from .fields import Listed, Seconds, Section, seconds_in

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[Day, ...] = get_args(Day)
MINUTES_A_DAY = 24 * 60

_Count = Annotated[int, Field(ge=1, le=10**8)]
_Amount = Annotated[float, Field(ge=1e-6, le=1e24, allow_inf_nan=False)]
# An asynchronous checkpoint may stop its job for less than a second.
_Length = Annotated[
    float, Field(ge=0.001, le=10**8, allow_inf_nan=False), BeforeValidator(lambda it: seconds_in(str(it)) or it)
]


class Report(Section):
    price: Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False)] | None = None
    currency: str = Field("USD", min_length=1, max_length=12)
    nodes: _Count | None = None
    gpus_per_node: _Count = 8
    blast_gpus: _Count | None = None
    time_zone: str = "UTC"
    office_hours: str = "09:00-17:00"
    office_days: Annotated[list[Day], Listed] = list(DAYS[:5])
    recurrence_window: Seconds = 7 * 86400
    job_gpus: _Count | None = None
    failure_rate: _Amount | None = None
    restart_time: _Length | None = None
    checkpoint_interval: _Length | None = None
    checkpoint_write_time: _Length | None = None
    flops_per_token: _Amount | None = None
    tokens_per_second: _Amount | None = None
    peak_flops: _Amount | None = None

    @field_validator("time_zone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            if name != "UTC":
                ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("expected a zone that this system knows, such as Europe/Berlin") from None
        return name

    @field_validator("office_hours")
    @classmethod
    def _is_a_span(cls, span: str) -> str:
        minutes_of(span)
        return span

    @field_validator("office_days", mode="before")
    @classmethod
    def _from_words(cls, days: object) -> object:
        return days.lower().replace(",", " ").split() if isinstance(days, str) else days


def minutes_of(span: str) -> tuple[int, int]:
    """From midnight to its start, and its length. It may run past the next midnight."""
    written = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d) ?- ?(?:([01]?\d|2[0-3]):([0-5]\d)|24:00)", span, re.ASCII)
    if not written:
        raise ValueError("expected two times such as 09:00-17:00")
    start, end = (int(written[place] or 0) * 60 + int(written[place + 1] or 0) for place in (1, 3))
    return start, (end - start) % MINUTES_A_DAY or MINUTES_A_DAY
