"""The run command: handles a payload's incidents in the foreground, without the service."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.status import Status

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, codes
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Step

from ..engine import reported_runs, views
from ..engine.controller import Controller, Overrides
from ..engine.execution import ProgressListener
from ..engine.jobs import foreground
from ..executors.executor import Executor
from ..executors.local import executor_of
from ..inventory.hosts import Inventory
from ..model import job_views
from ..model.incident import Incident, State
from ..model.investigation import Investigation, JobSignal, Stage
from ..model.signal import Signal
from ..notify.sender import Sender
from ..settings import Settings, load
from ..store.connections import give_to_owner
from ..store.database import Store
from . import jobs, plan
from .incidents import summary
from .terminal import Exit, Terminal, duration, login_name, text

EXITS = {
    State.HELD: Exit.NEEDS_ATTENTION,
    State.CANCELLED: Exit.NEEDS_ATTENTION,
    State.OPEN: Exit.WAITING,
    State.WAITING: Exit.WAITING,
}
_WORST_FIRST = (Exit.BAD_INPUT, Exit.NEEDS_ATTENTION, Exit.WAITING)


class _Progress(ProgressListener):
    """Prints a line for each finished step, with a spinner on a terminal."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def started(self, node: str, runbook: str) -> None:
        self._status.update(text(f"{node}: {runbook}"))

    def stepped(self, node: str, step: Step, seconds: float) -> None:
        line = text(f"{node}  {step.phase:<11} {duration(seconds):>7}  {step.summary}", "dim")
        self._status.console.print(line, no_wrap=True, overflow="ellipsis")


def run(terminal: Terminal, payload: str, node: str | None, *, approved: bool, check: bool) -> Exit:
    settings = load(terminal.config)
    intake, inventory = plan.read_payload(terminal, payload, node, settings)
    overrides = Overrides(login_name() if approved else None, check, by_command=True)
    investigations, incidents = handle_signals(terminal, settings, inventory, intake.signals, overrides, intake.jobs)
    documents = [{**views.incident(incident), **({"id": None} if check else {})} for incident in incidents]
    shown = [*map(jobs.summary, investigations), *(summary(incident, stored=not check) for incident in incidents)]
    of_jobs = {"jobs": list(map(job_views.investigation, investigations))} if investigations else {}
    document = {"incidents": documents, **of_jobs, "skipped": plan.skipped(intake)}
    terminal.emit(document, *shown or [text("Nothing to do.")])
    exits = {*(EXITS.get(incident.state) for incident in incidents), *map(_exit_for, investigations)}
    if not check and any(incident.reason == Reason.CHECK_MODE.value for incident in incidents):
        exits.add(Exit.NEEDS_ATTENTION)  # In observe mode the node is still faulty.
    if intake.is_bad or any(incident.reason == Reason.BAD_SETTING.value for incident in incidents):
        exits.add(Exit.BAD_INPUT)
    return next((code for code in _WORST_FIRST if code in exits), Exit.OK)


def _exit_for(it: Investigation) -> Exit | None:
    """A job that is queued again needs nothing more."""
    if it.stage is not Stage.DONE:
        return None if it.stage is Stage.WATCH else Exit.WAITING
    if it.reason in codes((Reason.JOB_NOT_FOUND, Reason.BAD_SETTING, Reason.TOO_MANY_NODES)):
        return Exit.BAD_INPUT
    is_left_stopped = it.report and it.report.calls_for_requeue and not it.running_at
    return Exit.NEEDS_ATTENTION if not it.report or (is_left_stopped and it.reason != Reason.CHECK_MODE.value) else None


def handle_signals(
    terminal: Terminal,
    settings: Settings,
    inventory: Inventory,
    signals: Sequence[Signal],
    overrides: Overrides,
    of_jobs: Sequence[JobSignal] = (),
) -> tuple[list[Investigation], list[Incident]]:
    if not (signals or of_jobs):
        return [], []
    with in_foreground(terminal, settings, inventory, overrides) as controller:
        investigations, incidents = foreground.handle(controller, of_jobs, login_name()) if of_jobs else ([], [])
        incidents += controller.handle(signals, login_name()) if signals else []
    return investigations, list({it.id: it for it in incidents}.values())


@contextmanager
def in_foreground(
    terminal: Terminal, settings: Settings, inventory: Inventory, overrides: Overrides
) -> Iterator[Controller]:
    """Shows the progress, stops at Ctrl-C, and sends the notifications at the end."""
    store = Store.in_memory() if overrides.check else Store.for_repairs(settings)
    executor, sender = executor_of(settings), Sender.of(store, settings.notifications)
    if not overrides.check:
        reported_runs.collect(store, settings)
    with terminal.console.status("") as status, _stopping_on_signals(executor):
        try:
            yield Controller(store, settings, inventory, executor, _Progress(status), overrides)
        finally:
            if not overrides.check:
                # The rma runbook may have written a case.
                give_to_owner(settings.state_dir)
    if executor.closing.is_set():
        terminal.emit_error(
            "interrupted; a fenced node stays fenced, and running the same command again resumes the repair"
        )
        raise SystemExit(Exit.INTERRUPTED)
    if not overrides.check:
        sender.deliver()


@contextmanager
def _stopping_on_signals(executor: Executor) -> Iterator[None]:
    """Stop the playbook on SIGINT or SIGTERM. It has its own terminal, so it would not receive them."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = {number: signal.signal(number, lambda *_: executor.closing.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
