"""ECC, NVLink and throttling trends, and those among them that the runner's own looks have seen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Verdict

from ..store.faults import Look
from ..telemetry.boards import Measure

# What each kind adds to a node's hazard for the week. A judgement: the trace has no telemetry to fit it to.
HAZARD = 0.05
LOOKS_COUNT_FOR = timedelta(days=7)


class Kind(StrEnum):
    ECC = auto()
    NVLINK = auto()
    THROTTLING = auto()


@dataclass(frozen=True)
class Omen:
    node: str
    kind: Kind
    summary: str


_BY_RULE = {
    **dict.fromkeys(("ecc_rate", "ecc_contained"), Kind.ECC),
    "nvlink_errors": Kind.NVLINK,
    **dict.fromkeys(("cooling", "hw_slowdown", "power_brake"), Kind.THROTTLING),
}
_BY_MEASURE: dict[str, Kind] = {
    **dict.fromkeys((Measure.ECC_CORRECTED, Measure.ECC_UNCORRECTED), Kind.ECC),
    **dict.fromkeys((Measure.NVLINK_CRC_ERRORS, Measure.NVLINK_REPLAYS, Measure.NVLINK_RECEIVE_ERRORS), Kind.NVLINK),
    Measure.SM_CLOCK: Kind.THROTTLING,
}


def of_look(look: Look) -> Iterator[Omen]:
    """None from a look that found a fault: that counts as a failure, and its trends ended with the repair."""
    if look.diagnosis.faults:
        return
    when = f"(seen on {look.at:%F})"
    for finding in look.diagnosis.findings:
        if finding.rule in _BY_RULE and finding.verdict is not Verdict.HEALTHY:
            yield Omen(look.node, _BY_RULE[finding.rule], f"{finding.message} {when}")
    for trend in look.history.trends if look.history else ():
        if trend.since and trend.measure in _BY_MEASURE:
            yield Omen(look.node, _BY_MEASURE[trend.measure], f"{trend.summary} {when}")
