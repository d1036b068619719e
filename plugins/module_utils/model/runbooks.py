"""The table of runbooks: each one's name, kind and place on the escalation ladder."""

from __future__ import annotations

import re
from enum import Enum
from typing import Callable, NamedTuple

_SITE_RUNBOOK = re.compile(r"site_[a-z0-9_]{1,50}")


class RunbookSpec(NamedTuple):
    # When findings name different runbooks, the highest strength wins. None if no finding can name this one.
    strength: int | None = None
    # Its step on the escalation ladder. None if it repairs nothing.
    rung: int | None = None
    # It needs approval unless the site's settings say otherwise.
    is_drastic: bool = False
    # Needing it again soon is normal, so a repeat does not escalate.
    is_routine: bool = False
    restarts_node: bool = False
    # Something outside the node turns it off, so it also works on a node that is dead.
    cuts_power: bool = False
    # It leaves the node in service.
    is_mitigation: bool = False
    # It tests a node that has no known fault, and has its own limit on the number of nodes.
    is_test: bool = False
    # An operator vouches for the node, so its open faults count as fixed unless they show again.
    is_return: bool = False


class Runbook(str, Enum):
    """Behaves like StrEnum, which Python 3.8 lacks."""

    spec: RunbookSpec

    SERVICE_RESTART = "service_restart", RunbookSpec(strength=2, rung=0)
    GPU_RESET = "gpu_reset", RunbookSpec(strength=3, rung=0)
    DRIVER_RELOAD = "driver_reload", RunbookSpec(strength=5, rung=0, is_routine=True)
    DRAIN_AND_REBOOT = "drain_and_reboot", RunbookSpec(strength=6, rung=1, is_drastic=True, restarts_node=True)
    POWER_CYCLE = "power_cycle", RunbookSpec(strength=7, rung=2, is_drastic=True, restarts_node=True, cuts_power=True)
    # No finding names it. On a cloud guest the ladder has it in place of the power cycle and the RMA.
    REPLACE_NODE = "replace_node", RunbookSpec(rung=3, is_drastic=True, restarts_node=True, cuts_power=True)
    PAGE_RETIREMENT = "page_retirement", RunbookSpec(strength=4, rung=0, is_routine=True)
    POWER_CAP = "power_cap", RunbookSpec(strength=0, is_mitigation=True)
    # Quarantine repairs nothing, so any repair that another finding asks for is stronger.
    QUARANTINE = "quarantine", RunbookSpec(strength=1)
    RMA = "rma", RunbookSpec(strength=8, rung=3, is_drastic=True)
    RESTART_JOB = "restart_job", RunbookSpec(is_drastic=True, is_mitigation=True)
    RETURN_TO_SERVICE = "return_to_service", RunbookSpec(is_return=True)
    INVESTIGATE = "investigate", RunbookSpec()
    HEALTH_CHECK = "health_check", RunbookSpec(is_test=True)
    BURN_IN = "burn_in", RunbookSpec(is_test=True, is_return=True)
    REMEDIATE = "remediate", RunbookSpec()
    MAINTAIN = "maintain", RunbookSpec()

    def __new__(cls, name: str, *spec: RunbookSpec) -> Runbook:
        member = str.__new__(cls, name)
        member._value_, (member.spec,) = name, spec
        return member

    def __str__(self) -> str:
        return str.__str__(self)


def is_site_runbook(runbook: str | None) -> bool:
    return bool(_SITE_RUNBOOK.fullmatch(runbook or ""))


def spec_of(runbook: str | None) -> RunbookSpec:
    """A site's own runbook takes the place of the GPU reset."""
    name = GPU_RESET if is_site_runbook(runbook) else runbook
    return next((it.spec for it in Runbook if it == name), RunbookSpec())


def _names(matches: Callable[[RunbookSpec], bool]) -> tuple[str, ...]:
    return tuple(str(it) for it in Runbook if matches(it.spec))


# The collection uses plain strings, because Ansible templates and serialises them.
SERVICE_RESTART = str(Runbook.SERVICE_RESTART)
GPU_RESET = str(Runbook.GPU_RESET)
DRIVER_RELOAD = str(Runbook.DRIVER_RELOAD)
REBOOT = str(Runbook.DRAIN_AND_REBOOT)
POWER_CYCLE = str(Runbook.POWER_CYCLE)
REPLACE_NODE = str(Runbook.REPLACE_NODE)
RMA = str(Runbook.RMA)
QUARANTINE = str(Runbook.QUARANTINE)
POWER_CAP = str(Runbook.POWER_CAP)
PAGE_RETIREMENT = str(Runbook.PAGE_RETIREMENT)
RESTART_JOB = str(Runbook.RESTART_JOB)
RETURN_TO_SERVICE = str(Runbook.RETURN_TO_SERVICE)
MAINTAIN = str(Runbook.MAINTAIN)
HEALTH_CHECK = str(Runbook.HEALTH_CHECK)
BURN_IN = str(Runbook.BURN_IN)

TESTS = _names(lambda spec: spec.is_test)
RETURNS = _names(lambda spec: spec.is_return)
RESTARTS = _names(lambda spec: spec.restarts_node)
POWER_CUTS = _names(lambda spec: spec.cuts_power)
MITIGATIONS = _names(lambda spec: spec.is_mitigation)
DRASTIC = _names(lambda spec: spec.is_drastic)
# The runbooks that a finding can name, weakest first.
STRENGTH = tuple(sorted(_names(lambda spec: spec.strength is not None), key=lambda name: spec_of(name).strength or 0))
