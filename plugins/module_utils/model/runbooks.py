"""The runbooks' names, and what kind of runbook each is."""

from __future__ import annotations

import re

GPU_RESET = "gpu_reset"
DRIVER_RELOAD = "driver_reload"
REBOOT = "drain_and_reboot"
POWER_CYCLE = "power_cycle"
RMA = "rma"
QUARANTINE = "quarantine"
POWER_CAP = "power_cap"
PAGE_RETIREMENT = "page_retirement"
RESTART_JOB = "restart_job"
RETURN_TO_SERVICE = "return_to_service"
MAINTAIN = "maintain"
HEALTH_CHECK = "health_check"
BURN_IN = "burn_in"
# These test a node that has no known fault, and have limits of their own on how many nodes.
TESTS = (HEALTH_CHECK, BURN_IN)
# A person vouches for the node, so these take its open faults for mended until they show again.
RETURNS = (RETURN_TO_SERVICE, BURN_IN)
RESTARTS = (REBOOT, POWER_CYCLE)
# These leave the node in service.
MITIGATIONS = (POWER_CAP, RESTART_JOB)
_SITE_RUNBOOK = re.compile(r"site_[a-z0-9_]{1,50}")
# Weakest first. Quarantine repairs nothing, so any repair that another finding asks for comes before it.
STRENGTH = (POWER_CAP, QUARANTINE, GPU_RESET, PAGE_RETIREMENT, DRIVER_RELOAD, REBOOT, POWER_CYCLE, RMA)


def is_site_runbook(runbook: str | None) -> bool:
    return bool(_SITE_RUNBOOK.fullmatch(runbook or ""))
