"""What follows a job's verdict, and which of its nodes a test may take now."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import timedelta

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import WELL, JobReport, Phase
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Blame
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ...inventory.hosts import Inventory
from ...model.investigation import Investigation
from ...settings import Settings
from ...store.database import Transaction
from ..admission import FleetUsage

DAY = timedelta(days=1)
_NODES_AT_ONCE, _SUSPECTS_TESTED, _FOR_A_PAIR_TEST = 8, 2, 3
# The causes with no suspect that a node's network path may explain.
_FOR_PAIRS = ("timeout", "network", "stalled")
# Those with a suspect that only a test in pairs can show.
_OF_THE_NETWORK = ("ib_port_error", "ib_local_error", "node_unreachable", "node_silent", "rank_behind")
_REMEMBERED, _USERS_FOR_A_DEEP_TEST = 14 * DAY, 3


def suspected(report: JobReport) -> list[str]:
    """The nodes that look well and are not cleared. Only a job that has failed leaves its nodes idle."""
    verdict = report.verdict
    if report.confirmed or report.job.phase is not Phase.FAILED:
        return []
    if verdict.blame is Blame.NODE:
        nodes = verdict.nodes[:_SUSPECTS_TESTED]
    else:
        nodes = list(report.nodes) if verdict.blame is Blame.UNKNOWN and verdict.cause in _FOR_PAIRS else []
    return [it for it in nodes if report.nodes.get(it) in WELL]


def repeat_suspects(tx: Transaction, investigation: Investigation) -> list[str]:
    """Those of its suspects that the failed jobs of the most different users share, if they stand out."""
    users: dict[str, set[str]] = defaultdict(set)
    for it in (*tx.investigations.since(tx.now - _REMEMBERED), investigation):
        for node in it.suspected:
            users[node].add(it.user)
        # A deep test that the node has passed starts its count afresh.
        for node in (node for node, reason in it.tested.items() if it.is_deep_test and reason == Reason.TESTED.value):
            users[node].clear()
    most = max((len(users[it]) for it in investigation.suspected), default=0)
    nodes = [it for it in investigation.suspected if len(users[it]) == most]
    return nodes if most >= _USERS_FOR_A_DEEP_TEST and len(nodes) <= _SUSPECTS_TESTED else []


def tests_left(tx: Transaction, investigation: Investigation, settings: Settings) -> tuple[int, str]:
    """How many more nodes may be fenced for a test today, and the setting that says so."""
    by_user = Counter[str]()
    for it in tx.investigations.since(tx.now - DAY):
        by_user[it.user] += len(it.tested) + len(it.testing)
    return min(
        (settings.jobs.tests_per_user_day - by_user[investigation.user], "tests_per_user_day"),
        (settings.jobs.tests_per_day - by_user.total(), "tests_per_day"),
    )


def batch(
    tx: Transaction, investigation: Investigation, settings: Settings, inventory: Inventory, most: int
) -> list[str]:
    """The next nodes to test, within the out-of-service budgets. Pairs need three, so others of the job may join in."""
    usage, racks = FleetUsage(tx, settings, inventory), inventory.with_domains(tx.domains.all()).racks
    busy = {it.node for it in tx.counts.unresolved()}
    room: dict[str | None, int] = {}
    chosen: list[str] = []
    states = investigation.report.nodes if investigation.report else {}
    well = [node for node, it in states.items() if it in WELL and node in inventory.nodes]
    partners = [it for it in well if it not in investigation.untested] * needs_pairs(investigation)
    for node in (it for it in (*investigation.untested, *partners) if it not in busy):
        scopes = {None, racks.get(node)}
        for scope in scopes - room.keys():
            load = usage.load(scope)
            room[scope] = 0 if load.is_tripped else load.scope.out_of_service - load.out_of_service
        is_wanted = node in investigation.untested or 0 < len(chosen) < _FOR_A_PAIR_TEST
        if is_wanted and len(chosen) < min(most, _NODES_AT_ONCE) and all(room[it] > 0 for it in scopes):
            chosen.append(node)
            room |= {it: room[it] - 1 for it in scopes}
    # Fewer would be fenced for nothing.
    is_too_few = needs_pairs(investigation) and len(chosen) < _FOR_A_PAIR_TEST <= len(well)
    return [] if is_too_few else chosen


def needs_pairs(investigation: Investigation) -> bool:
    verdict = investigation.report and investigation.report.verdict
    return bool(verdict and not investigation.is_deep_test and verdict.cause in (*_FOR_PAIRS, *_OF_THE_NETWORK))
