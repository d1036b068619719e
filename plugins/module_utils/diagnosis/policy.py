"""A site's thresholds and rule overrides."""

from __future__ import annotations

import difflib
import math
import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Iterable, Mapping

from ..model.finding import Confidence, Finding, Verdict
from ..model.outcome import Reason, Stop
from ..model.runbooks import POWER_CAP, STRENGTH, is_site_runbook
from ..model.settings import Settings
from .rules.named import RULES

_CODE_RULE = re.compile(r"s?xid_(0|[1-9]\d{0,5})", re.ASCII)
_ACTIONS = {
    "ignore": Verdict.HEALTHY,
    "watch": Verdict.DEGRADED,
    "person": Verdict.UNKNOWN,
    **dict.fromkeys(STRENGTH, Verdict.FAULTY),
    POWER_CAP: Verdict.DEGRADED,
}


@dataclass
class Thresholds:
    """docs/diagnosis.md explains each threshold and its default."""

    hot_celsius: float = 85
    hot_memory_celsius: float = 92
    hot_margin: float = 2
    hot_over_peers: float = 20
    fan_percent: float = 85
    ecc_per_hour: float = 100
    nvlink_errors_per_hour: float = 60
    pcie_replays_per_hour: float = 480
    errors_over_peers: float = 4
    retired_pages: float = 63
    busy_percent: float = 50
    idle_percent: float = 5
    slow_percent: float = 70
    peer_margin_percent: float = 10
    port_flaps: float = 2
    port_errors_per_hour: float = 120
    drive_resets_per_day: float = 2
    dimm_errors_per_day: float = 50
    aer_errors_per_hour: float = 100
    crashes_per_week: float = 2

    @classmethod
    def of(cls, thresholds: Mapping[Any, object]) -> Thresholds:
        return cls(**dict(_threshold(str(name), str(value)) for name, value in thresholds.items()))


@dataclass
class Policy:
    overrides: Mapping[str, str] = field(default_factory=dict)
    thresholds: Thresholds = field(default_factory=Thresholds)

    @classmethod
    def of(cls, settings: Settings, component_rules: Iterable[str]) -> Policy:
        """Raises Stop for an unknown name or value, because a mistyped override would be ignored silently."""
        known = [*RULES, *component_rules]
        overrides = dict(_override(str(name), str(action), known) for name, action in settings.rules.items())
        return cls(overrides, Thresholds.of(settings.thresholds))

    def apply(self, finding: Finding) -> Finding:
        action = self.overrides.get(finding.rule)
        if not action:
            return finding
        return replace(
            finding,
            verdict=_ACTIONS.get(action, Verdict.FAULTY),
            runbook=action if action in STRENGTH or is_site_runbook(action) else None,
            confidence=Confidence.LOW if action == "person" else Confidence.HIGH,
            evidence=[*finding.evidence, f"the site's runbook_rules say {finding.rule}: {action}"],
            advice="",
            may_settle=finding.may_settle and action not in ("ignore", "watch"),
        )


def _override(name: str, action: str, known: list[str]) -> tuple[str, str]:
    name = f"xid_{name}" if name.isdecimal() else name
    if name not in known and not _CODE_RULE.fullmatch(name):
        raise _unknown("runbook_rules", "rule", name, [*known, "xid_119", "sxid_20034"])
    if action not in _ACTIONS and not is_site_runbook(action):
        raise Stop(Reason.BAD_SETTING, f"runbook_rules: {name} must be one of {', '.join(_ACTIONS)} or site_NAME.")
    return name, action


def _threshold(name: str, text: str) -> tuple[str, float]:
    names = [known.name for known in fields(Thresholds)]
    if name not in names:
        raise _unknown("runbook_thresholds", "threshold", name, names)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not value > 0:
        raise Stop(Reason.BAD_SETTING, f"runbook_thresholds: {name} must be a number above 0.")
    return name, value


def _unknown(variable: str, kind: str, name: str, known: Iterable[str]) -> Stop:
    guess = "".join(f" Is {close} meant?" for close in difflib.get_close_matches(name[:60], list(known), 1))
    return Stop(Reason.BAD_SETTING, f"{variable}: there is no {kind} {name[:60]!r}.{guess}")
