"""A lab with a journal, and `serve` on it, started again after each death as systemd would."""

import contextlib
import json
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import httpx
import yaml

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.standins import journal
from tests.support.commands import keep_gpus, set_variables
from tests.support.service import APPROVERS_TOKEN, Service, configure

from . import disks
from .judge.budgets import Budgets
from .judge.history import Event
from .scenario import RESTART_POLICY, Case, Kind

BUDGETS = Budgets(in_repair=3, out_of_service=5)
# Each GPU costs a process in every load test, and the guards are the same for two as for eight.
_GPUS = 2
_NOT_NOW = 503
_AS_APPROVER = {"Authorization": f"Bearer {APPROVERS_TOKEN}"}


class Site:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.journal, self.state_folder = lab, lab.folder / journal.JOURNAL, lab.folder / "state"
        # Its scratch files are on the disk that fills up, too.
        self.service = Service(lab, wrapper=["env", f"TMPDIR={self.state_folder / 'tmp'}"])
        self._timers: dict[str, list[threading.Timer]] = defaultdict(list)
        # The nodes that are broken, and not yet inspected.
        self.in_play: set[str] = set()
        self._closing, self._began = threading.Event(), time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def running(cls, folder: Path, cases: list[Case]) -> Iterator[Self]:
        site = cls(_make_lab(folder, cases))
        site.journal.touch()
        with contextlib.ExitStack() as stack:
            stack.enter_context(disks.mounted(site.state_folder, 64 + len(cases)))
            (site.state_folder / "tmp").mkdir()
            for case in cases:
                if case.has(Kind.FILL_NODES_DISK):
                    stack.enter_context(disks.mounted(site.ledger_folder(case.node), 4))
            stack.enter_context(site._supervised())
            yield site

    def ledger_folder(self, node: str) -> Path:
        return self.lab.node(node) / "root/var/lib/gpu-runbooks"

    def note(self, text: str) -> None:
        sys.stderr.write(f"{time.monotonic() - self._began:6.0f} s  {text}\n")

    def record(self, node: str, event: Event, at: float | None = None, **details: object) -> None:
        """For the judge."""
        line = {"node": node, "event": event, "at": at or time.time(), "details": details}
        with self.journal.open("ab", buffering=0) as stream:
            stream.write(f"{json.dumps(line)}\n".encode())

    def later(self, node: str, seconds: float, work: Callable[[], object]) -> None:
        timer = threading.Timer(seconds, work)
        timer.start()
        self._timers[node].append(timer)

    def is_disturbed(self, node: str) -> bool:
        return any(timer.is_alive() for timer in self._timers[node])

    def kill_runner(self) -> bool:
        was_running = self.service.process.poll() is None
        self.service.process.kill()
        return was_running

    def report(self, node: str) -> None:
        self._ask("POST", "diagnoses", json={"node": node}).raise_for_status()

    def incidents(self, node: str | None = None) -> list[dict[str, Any]]:
        wanted = {"node": node} if node else {"limit": 10_000}
        return self._ask("GET", "incidents", params=wanted).raise_for_status().json()["incidents"]

    def answer(self, incident: int, request: int, verb: str) -> None:
        """It may have been withdrawn meanwhile, so a conflict is no error."""
        answer = self._ask("POST", f"incidents/{incident}/{verb}", json={"approval": request}, headers=_AS_APPROVER)
        if answer.status_code != httpx.codes.CONFLICT:
            answer.raise_for_status()

    def pause(self, node: str, seconds: int) -> bool:
        """One try, since a command is held up meanwhile."""
        body = {"node": node, "until": f"{seconds}s"}
        try:
            answer = self.service.client.post("/api/v1/pause", json=body, headers=_AS_APPROVER)
        except httpx.TransportError:
            return False
        return answer.status_code != _NOT_NOW and answer.raise_for_status().is_success

    def _ask(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Until there is an answer, as Alertmanager does."""
        for _ in range(300):
            with contextlib.suppress(httpx.TransportError):
                answer = self.service.client.request(method, f"/api/v1/{path}", **options)
                if answer.status_code != _NOT_NOW:
                    return answer
            time.sleep(1)
        raise TimeoutError(f"the service has stopped answering; see {self.service.log}")

    @contextlib.contextmanager
    def _supervised(self) -> Iterator[None]:
        def restart_after_each_death() -> None:
            while not self._closing.wait(0.2):
                if self.service.process.poll() is not None:
                    self.service.launch()

        self.service.start()
        supervisor = threading.Thread(target=restart_after_each_death)
        supervisor.start()
        try:
            yield
        finally:
            self._closing.set()
            supervisor.join()
            self.service.process.terminate()
            self.service.process.wait()


def _make_lab(folder: Path, cases: list[Case]) -> Lab:
    lab = Lab.create(folder, max(case.number for case in cases))
    # One GPU of two looks like a GPU that Slurm offers twice, so a node that is to lack one starts with all eight.
    for case in (it for it in cases if "gpu_absent" not in it.faults):
        keep_gpus(lab, _GPUS, case.node)
    (folder / "approver.token").write_text(APPROVERS_TOKEN)
    configure(
        lab,
        # Otherwise the policy alone would allow a reset's drain to move jobs, and no request would name them.
        modes=[{"groups": [RESTART_POLICY], "mode": "approve"}],
        fleet={**BUDGETS._asdict(), "breaker": 10_000},
        service={"approvers": {"oncall": "approver.token"}, "takeover_after": 10, "review_every": 15, "drain_wait": 5},
    )
    inventory = yaml.safe_load(lab.inventory.read_text())
    inventory["all"]["children"][RESTART_POLICY] = {
        "hosts": {case.node: {} for case in cases if RESTART_POLICY in case.faults},
        "vars": {"runbook_drain_policy": "restart", "runbook_drain_patience": 0, "runbook_cancel_jobs": True},
    }
    lab.inventory.write_text(yaml.safe_dump(inventory))
    for case in cases:
        # A machine that is busy with several repairs must not pass for a hung driver.
        set_variables(lab, case.node, runbook_probe_timeout=30)
    return lab
