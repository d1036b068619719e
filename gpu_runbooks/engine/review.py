"""Notices that a person has put a node back in service, which frees its place in the budget."""

from __future__ import annotations

import contextlib
from datetime import datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.repair.run import Run

from ..intake.signal import Runbook
from ..settings import Settings
from ..site.executor import Executor, Follower, LeftRunning, Play, Unavailable
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.database import Store
from . import settling
from .admission import Gate
from .gatekeeper import Gatekeeper
from .outcomes import outcome_of


def all_now(store: Store, settings: Settings, inventory: Inventory, executor: Executor) -> None:
    began = store.clock()
    while one(store, settings, inventory, executor, began):
        pass


def one(store: Store, settings: Settings, inventory: Inventory, executor: Executor, before: datetime) -> bool:
    """Reviews a node that has been left alone since that time. False if there is none, or no way to."""
    with store.writing() as books:
        incident = books.incidents.take_for_review(before)
        if incident is None:
            return False
        if incident.node not in inventory.nodes:
            _free(books, incident.id, incident.version, None)
            return True
        if Gatekeeper(books, settings, inventory).pause_of(incident.node):
            return True
    try:
        played = executor.run(Play(Runbook.INVESTIGATE, [incident.node], check=True), Follower())
    except (Unavailable, LeftRunning):
        return False
    run = outcome_of(played, incident.node, Run(Runbook.INVESTIGATE)).run
    if run.scheduler_read and not (run.fenced or run.fenced_by_other):
        with store.writing() as books:
            _free(books, incident.id, incident.version, run)
        if any(attempt.run.stand_in for attempt in incident.repairs):
            _refill_pools(executor, incident.node)
    return not executor.closing.is_set()


def _refill_pools(executor: Executor, node: str) -> None:
    """A resume by hand runs no playbook. If this one fails, the next run on any node of the pool does its work."""
    with contextlib.suppress(Unavailable, LeftRunning):
        executor.run(Play("spares", [node], {"runbook_spare": "listed"}), Follower())


def _free(books: Books, incident_id: int, version: int, look: Run | None) -> None:
    """Without a look, the node has left the inventory."""
    incident = books.incidents.get(incident_id)
    if incident.version != version:
        return  # It may have been fenced again since the look.
    if incident.ended_at is None:
        # Its next run finds the fence gone, and cancels.
        books.incidents.change(incident.id, is_out=False, wake_at=books.now)
        books.incidents.wake([Gate.BUDGET_OUT_OF_SERVICE])
    elif incident.wake_at:
        return
    elif look is None:
        settling.note_return(books, incident, "The node has left the inventory.", "left_inventory")
    elif not settling.note_in_service(books, incident, look):
        # It was charged for in case a run that was cut short had fenced it.
        books.incidents.change(incident.id, is_out=False)
        books.audit.record("not_fenced", "The node is in service, and not proven well.", incident.id, incident.node)
        books.incidents.wake([Gate.BUDGET_OUT_OF_SERVICE])
