"""What a playbook is allowed to do on a node: the modes, and the approvals that stand."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason

from ..errors import BadInput
from ..intake.signal import Runbook
from ..settings import Mode, Settings
from ..site.inventory import Inventory
from . import reconciler
from .approval import moves_in
from .incident import Grant, Incident


@dataclass(frozen=True)
class Permission:
    settings: Settings
    inventory: Inventory

    def mode(self, node: str, runbook: str) -> Mode:
        groups = self.inventory.groups_of(node)
        matching = (
            rule.mode
            for rule in self.settings.modes
            if (not rule.groups or not groups.isdisjoint(rule.groups))
            and (not rule.runbooks or runbook in rule.runbooks)
        )
        return next(matching, self.settings.mode)

    def grant(self, incident: Incident, runbook: str, now: datetime, *, says_yes: bool = False) -> Grant:
        node = incident.node
        if runbook == Runbook.INVESTIGATE:
            # A look writes to the node's ledger, which is of use only where some runbook may follow.
            return Grant(is_dry=all(self.mode(node, it) is Mode.OBSERVE for it in Runbook))
        if self.mode(node, runbook) is Mode.OBSERVE:
            return Grant.dry()
        approved, rejection = _approved(incident, now), incident.standing_rejection

        def needs_nobody(name: str) -> bool:
            is_rejected = rejection is not None and name in rejection.plan
            return self.mode(node, name) is Mode.AUTO and name not in self.settings.needs_approval and not is_rejected

        def allows(name: str) -> bool:
            return self.mode(node, name) is not Mode.OBSERVE and (says_yes or name in approved or needs_nobody(name))

        judged = [it.reason for it in incident.repairs if it.reason and not reconciler.goes_on(it)]
        judged = [reason for reason in judged if reason is not Reason.ACT_UNPROVEN]
        when_down = says_yes or judged[-1:] == [Reason.BOOT_TIMED_OUT] or Runbook.POWER_CYCLE in approved
        shown = [job for it in incident.approvals if it.stands(now) for job in it.jobs]
        return Grant(
            # Approval of a power cycle that the ladder has reached is none for a node that has missed one look.
            acts=allows(runbook) and (when_down or not incident.is_silent),
            when_down=when_down,
            restarts_jobs=allows(Runbook.RESTART_JOB),
            jobs=sorted(moves_in(shown)) if approved and not says_yes else None,
        )


def _approved(incident: Incident, now: datetime) -> set[str]:
    reboots = (it for it in incident.repairs if it.tried == Runbook.DRAIN_AND_REBOOT)
    reboot_has_failed = any(it.reason and it.reason.status.climbs for it in reboots)
    plans = (it.plan for it in incident.approvals if it.stands(now))
    return {
        name
        for plan in plans
        for name in plan
        # In a reboot's plan, the power cycle is only for when the reboot fails.
        if reboot_has_failed or name != Runbook.POWER_CYCLE or Runbook.DRAIN_AND_REBOOT not in plan
    }


def checked(settings: Settings, inventory: Inventory) -> Inventory:
    """A misspelt group or an unreadable rack would leave a guard off without a word."""
    for group in (group for rule in settings.modes for group in rule.groups):
        if group not in inventory.groups:
            raise BadInput(f"modes: the inventory has no group {group!r}")
    _ = inventory.racks
    return inventory


def load_checked(settings: Settings) -> Inventory:
    return checked(settings, Inventory.load(settings))
