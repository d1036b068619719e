"""How much the runner may do, and what it must ask for."""

from __future__ import annotations

import re
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ..intake.signal import Runbook
from .fields import Listed, Seconds, Section


class Mode(StrEnum):
    OBSERVE = "observe"
    APPROVE = "approve"
    AUTO = "auto"


class ModeRule(Section):
    """A list that is left out matches everything."""

    mode: Mode
    groups: Annotated[list[str], Listed] = []
    runbooks: Annotated[list[Runbook], Listed] = []


def _share(value: Any) -> str:
    written = re.fullmatch(r"([1-9]\d{0,6})|(\d{1,3}(?:\.\d{1,4})?) ?%", str(value).strip(), re.ASCII)
    if not written or (written[2] and not 0 < float(written[2]) <= 100):
        raise ValueError("expected a number of nodes from 1, a share such as 5%, or a list of both")
    return written[1] or f"{written[2]}%"


Limit = Annotated[list[Annotated[str, BeforeValidator(_share)]], Listed, Field(min_length=1)]


def nodes_in(limit: Limit, nodes: int) -> int:
    """The largest that the limit lists, rounded down, and never below one."""
    return max(1, *(Fraction(it[:-1]) * nodes // 100 if it.endswith("%") else int(it) for it in limit))


class FleetLimits(Section):
    """The shares come from a real fleet's faults; see docs/replay.md. The counts keep small ones going."""

    in_repair: Limit = ["2", "2%"]
    out_of_service: Limit = ["3", "15%"]
    breaker: Limit = ["5", "1.25%"]
    breaker_window: Seconds = 900
    same_fault_window: Seconds = 21600
    investigations: int = Field(4, ge=1)


class RackLimits(Section):
    in_repair: Limit = ["1", "10%"]
    out_of_service: Limit = ["2", "50%"]
    breaker: Limit = ["3", "10%"]
    breaker_window: Seconds = 900
    same_fault_window: Seconds = 21600
