"""The demo command: the real runner and playbooks, or with --serve the real service, on a temporary lab."""

from __future__ import annotations

import logging
import os
import random
import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml
from rich.text import Text

from ..engine import correlation, views
from ..engine.controller import Controller, Overrides
from ..executors.local import LocalExecutor
from ..inventory.hosts import Inventory
from ..lab.fleet import Lab
from ..model import job_views
from ..model.incident import Incident, State
from ..model.investigation import Investigation, JobSignal
from ..model.signal import Fault, Signal
from ..service import workers
from ..service.auth import SENDER
from ..service.context import Context
from ..settings import Settings, load
from ..store.database import Store
from . import jobs, run, serve
from .incidents import summary
from .lab import status_table
from .terminal import Exit, Terminal, login_name, text


class _Scenario(NamedTuple):
    title: str
    description: str
    faults: tuple[str, ...]
    expected: State


_SCENARIOS = {
    "gpu01": _Scenario(
        "A fault is repaired",
        "An alert says Xid 119. GPU 3 has hung, and a job is still running.",
        ("xid119", "long_job"),
        State.RECOVERED,
    ),
    "gpu02": _Scenario(
        "A false alarm is left alone",
        "The same alert, but all that the node has logged is a user's bug.",
        ("xid13",),
        State.NO_ACTION,
    ),
    "gpu03": _Scenario(
        "A node is held",
        "The fault is real, but a person has drained this node for other work.",
        ("xid119", "admin_drain"),
        State.HELD,
    ),
}


def run_scenarios(terminal: Terminal) -> Exit:
    """Run a failed job and each scenario, and print them. Fail if one does not end as expected."""
    show = terminal.console.print
    with tempfile.TemporaryDirectory(prefix="gpu-runbooks-demo-") as folder:
        lab = Lab.create(Path(folder), nodes=len(_SCENARIOS) + 1)
        settings = _settings_of(lab)
        inventory = Inventory.load(settings)
        job, repairs = _trace_the_job(terminal, lab, settings, inventory)
        incidents = _handle_alerts(terminal, lab, settings, inventory)
        show(text("What the lab itself recorded", "bold cyan"), status_table(lab))
        show(text("\nTo try your own faults: gpu-runbooks lab create lab"))
        documents = [views.incident(incident) for incident in (*incidents, *repairs)]
        terminal.emit({"jobs": [job_views.investigation(job)], "incidents": documents, "nodes": lab.show()})
    expected = [*(scenario.expected for scenario in _SCENARIOS.values()), State.RECOVERED]
    as_expected = [incident.state for incident in (*incidents, *repairs)] == expected and job.running_at
    return Exit.OK if as_expected else Exit.NEEDS_ATTENTION


def _settings_of(lab: Lab) -> Settings:
    # Ignore a database URL from the environment: it would be the site's real database.
    return load(lab.config).model_copy(update={"database_url": None})


def _trace_the_job(
    terminal: Terminal, lab: Lab, settings: Settings, inventory: Inventory
) -> tuple[Investigation, list[Incident]]:
    for fault in ("xid79", "kills_job"):
        lab.inject(lab.names[-1], fault, gpu=3)
    said = "Job 20001 has died of an NCCL timeout on 4 nodes. The demo approves what follows."
    terminal.console.print(_heading(1, "A failed job is traced to its node", said))
    overrides = Overrides(login_name(), by_command=True)
    (job,), incidents = run.handle_signals(terminal, settings, inventory, [], overrides, [JobSignal(job="20001")])
    terminal.console.print(jobs.summary(job), *map(summary, incidents), "")
    return job, incidents


def _handle_alerts(terminal: Terminal, lab: Lab, settings: Settings, inventory: Inventory) -> list[Incident]:
    for node, fault in ((node, fault) for node, scenario in _SCENARIOS.items() for fault in scenario.faults):
        lab.inject(node, fault, gpu=3)
    first, *others = (Signal(node=node, fault=Fault.XID, xid=119) for node in _SCENARIOS)
    background, incidents = Controller(Store.of(settings), settings, inventory, LocalExecutor(settings)), []
    with background.store.writing() as tx:
        correlation.receive(tx, [(first, None)], login_name())
    # The later scenarios run in the background meanwhile, which halves the wait.
    with ThreadPoolExecutor(1) as pool:
        later = [pool.submit(background.handle, [signal], login_name()) for signal in others]
        try:
            for number, scenario in enumerate(_SCENARIOS.values()):
                terminal.console.print(_heading(number + 2, scenario.title, scenario.description))
                if number:
                    incidents += later[number - 1].result()
                else:
                    incidents += run.handle_signals(terminal, settings, inventory, [first], Overrides())[1]
                terminal.console.print(summary(incidents[-1]), "")
        finally:
            background.executor.closing.set()
    return incidents


def _heading(number: int, title: str, description: str) -> Text:
    return text(f"{number}. {title}\n", "bold cyan") + text(description, "not bold default")


_NODES, _RACK_SIZE = 24, 6
_INJECT_EVERY_SECONDS = 15
_MAX_IN_PROGRESS, _MAX_AWAITING_OPERATOR = 2, 3
# The lab faults to inject, and the fault and Xid of the alert to send for them.
_Injection = tuple[tuple[str, ...], Fault, int | None]
_NEED_OPERATOR: tuple[_Injection, ...] = (
    (("xid79", "long_job"), Fault.GPU_LOST, 79),
    (("remap_failure",), Fault.REMAP_FAILURE, 64),
    (("driver_hang",), Fault.DRIVER_HANG, None),
)
_ROUTINE: tuple[_Injection, ...] = (
    (("xid119", "long_job"), Fault.XID, 119),
    (("xid13",), Fault.XID, 13),
    (("remap_pending",), Fault.REMAP_PENDING, 48),
    (("xid119",), Fault.XID, 119),
)


def serve_live(terminal: Terminal, port: int) -> None:
    """Serve the console on a lab, and keep injecting faults until interrupted."""
    with tempfile.TemporaryDirectory(prefix="gpu-runbooks-demo-") as folder:
        lab, token = Lab.create(Path(folder), _NODES), secrets.token_hex(8)
        injectors: list[threading.Thread] = []

        def on_ready(context: Context, address: str) -> None:
            terminal.console.print(text(f"The console is at {address}/\nSign in with the token {token}", "bold"))
            terminal.console.print(text("Faults keep arriving. Ctrl-C ends the demo and removes its lab."))
            if terminal.console.is_terminal and {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            injections = _inject_faults(terminal, lab, context)
            injectors.append(
                workers.repeat("faults", lambda: next(injections), _INJECT_EVERY_SECONDS, context.stopping)
            )

        logging.disable(logging.INFO)
        serve.serve(_live_settings(lab, token), "127.0.0.1", port, on_ready)
        injectors[0].join()


def _live_settings(lab: Lab, token: str) -> Settings:
    (lab.folder / "host_vars").mkdir()
    for number, node in enumerate(lab.names):
        (lab.folder / f"host_vars/{node}.yml").write_text(f"runbook_rack: rack-{1 + number // _RACK_SIZE}\n")
    (lab.folder / "approver").write_text(token)
    (lab.folder / "sender").write_text(secrets.token_hex())
    more = {
        "service": {"approvers": {"demo": "approver"}, "token_file": "sender", "stop_grace": 1},
        # Loose limits, because the demo injects faults far more often than a real fleet has them.
        "fleet": {"out_of_service": 8, "breaker": 10, "breaker_window": 120, "same_fault_window": 1},
        "rack": {"out_of_service": 4, "breaker": 6, "breaker_window": 120, "same_fault_window": 1},
    }
    lab.config.write_text(lab.config.read_text() + yaml.safe_dump(more))
    return _settings_of(lab)


def _inject_faults(terminal: Terminal, lab: Lab, context: Context) -> Iterator[None]:
    """Inject at most one fault per step, with limits so that incidents and unanswered approvals do not pile up."""
    rng, turn = random.Random(0), 0
    while True:
        with context.store.reading() as tx:
            unresolved = tx.counts.unresolved()
        in_progress = sum(it.state == "open" for it in unresolved)
        if in_progress < _MAX_IN_PROGRESS:
            needs_operator = turn % 3 == 0 and len(unresolved) - in_progress < _MAX_AWAITING_OPERATOR
            faults, fault, xid = (
                _NEED_OPERATOR[turn // 3 % 3] if needs_operator else _ROUTINE[(turn - 1) % len(_ROUTINE)]
            )
            taken = {it.node for it in unresolved}
            node, gpu = rng.choice([it for it in lab.names if it not in taken]), rng.randrange(8)
            for name in faults:
                lab.inject(node, name, gpu)
            signal = Signal(node=node, gpu=str(gpu), fault=fault, xid=xid, detail=f"The demo injected {faults[0]}.")
            with context.store.writing() as tx:
                correlation.receive(tx, [(signal, None)], SENDER.name)
            terminal.console.print(text(f"{node}: {faults[0]}", "dim"))
            turn += 1
        yield
