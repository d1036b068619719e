"""The plan command, and the payload reading that it shares with run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import asdict, astuple, replace

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Policy

from .. import documents
from ..engine.escalation import Suggestion, suggest
from ..intake import body
from ..inventory import cache
from ..inventory.hosts import Inventory, Listing, validate_inventory
from ..settings import Settings, load
from .terminal import Exit, Terminal, read_input, table, text


def plan(terminal: Terminal, payload: str, node: str | None) -> Exit:
    intake, inventory = read_payload(terminal, payload, node, load(terminal.config), cache.listing)

    @functools.cache
    def policy_of(node: str) -> Policy:
        return registry.policy_of(replace(inventory.diagnosis_settings(node), thresholds={}))

    decisions = suggest(intake.signals, policy_of)
    decisions += [Suggestion(None, None, "investigate_job", f"job {it.job} names no node yet") for it in intake.jobs]
    shown = table(("Node", "GPU", "Runbook", "Why"), map(astuple, decisions)) if decisions else text("Nothing to do.")
    terminal.emit({"decisions": [asdict(decision) for decision in decisions], "skipped": skipped(intake)}, shown)
    return Exit.BAD_INPUT if intake.is_bad else Exit.OK


def read_payload(
    terminal: Terminal,
    payload: str,
    node: str | None,
    settings: Settings,
    lister: Callable[[Settings], Listing] = Listing.load,
) -> tuple[body.Intake, Inventory]:
    document = read_input(payload, "the payload", documents.read)
    inventory = validate_inventory(settings, Inventory.of(lister(settings), settings))
    intake = body.take(document, inventory, settings.node_labels, node)
    for entry in intake.skipped:
        terminal.warn(entry.reason, "error" if entry.is_bad and intake.is_bad else "skipped")
    return intake, inventory


def skipped(intake: body.Intake) -> list[dict[str, str]]:
    return [{"reason": entry.reason} for entry in intake.skipped]
