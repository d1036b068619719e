"""For the run command: takes jobs and their nodes' incidents as far as they can go without the service."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ...model.incident import Incident
from ...model.investigation import Investigation, JobSignal, Stage
from .. import job_intake
from ..controller import Controller
from .controller import JobController
from .steps import JobReason

_POLL_SECONDS = 0.3


def handle(repairs: Controller, signals: Sequence[JobSignal], actor: str) -> tuple[list[Investigation], list[Incident]]:
    jobs = JobController(repairs.store, repairs.settings, repairs.inventory, repairs.executor, repairs.overrides)
    with repairs.store.writing() as tx:
        numbers = job_intake.receive(tx, signals, actor, limits=None).investigations.values()
    results = [_see_through(jobs, repairs, number) for number in numbers]
    return [it for it, _ in results], list({it.id: it for _, incidents in results for it in incidents}.values())


def _see_through(jobs: JobController, repairs: Controller, number: int) -> tuple[Investigation, list[Incident]]:
    investigation, has_ended = jobs.drive(number, until=Stage.WATCH), threading.Event()

    def requeue_once_fenced() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            if jobs.drive(number, until=Stage.WATCH).reason != JobReason.AWAITING_FENCE:
                return

    # The job does not wait for the repair.
    with ThreadPoolExecutor(1) as pool:
        requeue = pool.submit(requeue_once_fenced) if investigation.reason == JobReason.AWAITING_FENCE else None
        try:
            incidents = repairs.resume(list(investigation.incidents.values()))
        finally:
            has_ended.set()
    if requeue:
        requeue.result()
    with repairs.store.reading() as tx:
        investigation = tx.investigations.get(number)
    has_more = investigation.stage is Stage.WATCH or investigation.reason == JobReason.AWAITING_FENCE
    if has_more and jobs.drive(number).stage is Stage.WATCH:
        jobs.drive(number)
    with repairs.store.reading() as tx:
        return tx.investigations.get(number), incidents
