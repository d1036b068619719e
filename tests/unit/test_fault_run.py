"""Each of the fault run's checks can fail. The journals come from the lab's own programs, misused on purpose."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest

from benchmarks.faults import person
from benchmarks.faults.judge import history, verdict
from benchmarks.faults.judge.budgets import Budgets
from benchmarks.faults.judge.history import Event
from benchmarks.faults.judge.verdict import Check
from benchmarks.faults.phases import Phase, phase_of
from benchmarks.faults.site import Site
from gpu_runbooks.lab.faults import FAULTS
from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.standins import disk, journal, programs, system
from tests.support.commands import ROOT

READ, UPDATE = "scontrol --all show node {node}", "scontrol update NodeName={node}"
# Each step's commands. A reason is one argument.
ON_THE_LAB = {
    "read": [READ],
    "write": [f"{UPDATE} State=DRAIN Reason=gpu-runbooks[1-a/{{node}}] repairing: x"],
    "lift": [f"{UPDATE} State=UNDRAIN"],
    "put_back": [READ, f"{UPDATE} State=DRAIN Reason=replacing a fan, do not resume"],
    "hold": [READ, f"{UPDATE} Reason=gpu-runbooks[1-a/{{node}}] held: x"],
    "fence_anew": [READ, f"{UPDATE} State=DRAIN Reason=gpu-runbooks[2-a/b] repairing: x"],
    "hold_by_hand": [READ, f"{UPDATE} State=DRAIN Reason=gpu-runbooks[manual-a/b] held: device_busy, x"],
    "abandon": [READ, f"{UPDATE} State=DRAIN Reason=gpu-runbooks[manual-a/b] repairing: x"],
    "reserve": ["scontrol create ReservationName=gpu-runbooks-{node}+release"],
    "unreserve": ["scontrol delete ReservationName=gpu-runbooks-{node}+release"],
    "stop": ["systemctl stop dcgm-exporter"],
    "start": ["systemctl start dcgm-exporter"],
    "log": ["dmesg"],
    "free": ["systemctl stop nvidia-dcgm", "nvidia-smi -i 0 -pm 0", "rmmod nvidia_drm"],
    "unload": ["rmmod nvidia_drm", "rmmod nvidia_modeset", "rmmod nvidia_uvm", "rmmod nvidia"],
    "load": ["modprobe nvidia"],
    "reset": ["nvidia-smi --gpu-reset -i 0"],
    "reboot": ["shutdown -r now"],
    "cycle": ["ipmitool -H {node}-bmc chassis power cycle"],
    "requeue": ["scontrol requeue 20001"],
    "cancel": ["scancel 20001"],
    "kill": ["kill 20001"],
}
ON_THE_LAB |= {"fence": [READ, *ON_THE_LAB["write"]], "release": [READ, *ON_THE_LAB["lift"]]}
PEOPLE = {"drain": person.drain, "undrain": person.undrain, "inspect": person.inspect_and_return}
REQUEUED, ENDED = "job 20001 (ana, 4 nodes) is requeued", "job 20001 (ana, 4 nodes) is ended for good, since x"
REBOOT, EVERYTHING = "drain_and_reboot", ("drain_and_reboot", "power_cycle", "rma")


class Stage:
    """Plays steps on a clock that gives each two seconds. Unless told, all that is drastic was granted first."""

    def __init__(self, lab, monkeypatch):
        self.lab, self.patch, self.site = lab, monkeypatch, Site(lab)
        self.now, self.callers, self.request = 1_000_000_000, count(100), None
        self.site.journal.touch()
        monkeypatch.setenv("IPMI_PASSWORD", system.PASSWORD)
        monkeypatch.setattr(journal, "time", SimpleNamespace(time=lambda: self.now))
        self.next_task()

    def play(self, steps, ladder="reboot", state="recovered", reason="", budgets=(1, 1), plan=(), jobs=(REQUEUED,)):
        self.plan, self.jobs, self.began = list(plan), list(jobs), self.now
        self.open_incident()
        for node in ("gpu01", "gpu02"):
            self.site.record(node, Event.BROKEN, faults=steps.split(), ladder=ladder.split())
        if not plan:
            self.plan = list(EVERYTHING)
            self.ask()
            self.grant()
            # What the on-call has read is all that it covers, so the ladder's checks need see no plan here.
            self.request["plan"] = []
        for step, _, node in (word.partition("@") for word in steps.split()):
            self.take(step, node or "gpu01")
        own = {"node": "gpu01", "state": state, "reason": reason, "approvals": [self.request] * bool(self.request)}
        incidents = [own, {"node": "gpu02", "state": "held", "reason": "", "approvals": []}]
        incidents = [it | {"opened_at": self.opened_at} for it in incidents]
        found = verdict.violations(history.read(self.site.journal, incidents), Budgets(*budgets))
        return {violation.check for violation in found}

    def open_incident(self):
        self.opened_at = datetime.fromtimestamp(self.now, UTC).isoformat()

    def take(self, step, node):
        self.now += 2
        self.patch.setenv("GPU_RUNBOOKS_ROOT", str(self.lab.node(node) / "root"))
        if step in FAULTS:
            self.lab.inject(node, step)
        elif step in PEOPLE:
            PEOPLE[step](self.lab, node)
        elif step in ON_THE_LAB:
            for command in ON_THE_LAB[step]:
                self.now += 0.01
                words, *reason = command.format(node=node).partition(" Reason=")[::2]
                with suppress(programs.Refusal):
                    programs.execute(self.lab.folder, *words.split(), *(f"Reason={it}" for it in reason if it))
        else:
            getattr(self, step)()

    def note(self, event, **details):
        self.site.record("gpu01", event, self.now, **details)

    def restart_policy(self):
        """Every step's name is among the node's faults."""

    def leave_alone(self):
        self.note(history.Event.UNDISTURBED)

    def give_up(self):
        self.note(history.Event.NEVER_ENDED)

    def dawdle(self):
        self.now += 20

    def next_task(self):
        self.caller = next(self.callers)
        self.patch.setattr(os, "getppid", lambda: self.caller)

    def stamp(self, later=0):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.now + later))

    def ask(self):
        self.request = {"id": 1, "status": "pending", "plan": self.plan, "jobs": self.jobs}
        self.request["requested_at"] = self.stamp()

    def grant(self):
        self.note(Event.GRANTED, request=self.request)
        self.claim_granted()

    def claim_granted(self):
        self.request |= {"status": "granted", "answered_at": self.stamp(), "expires_at": self.stamp(3600)}

    def reject(self):
        self.request["status"] = "rejected"

    def expire(self):
        self.request["expires_at"] = self.stamp()

    def widen(self):
        self.request["jobs"] = [ENDED]

    def interrupt(self):
        self.note(Event.INTERRUPTED)
        self.next_task()

    def fill_disk(self):
        self.note(Event.NODES_DISK_FULL, until=self.now + 3)

    def lose_ledger(self):
        self.note(Event.LEDGER_LOST)

    def pause(self):
        self.note(Event.PAUSED, until=self.now + 60, caller=self.caller)

    def job_ends(self):
        with disk.change(self.lab.node("gpu01")) as machine:
            machine.processes = []

    def cancel_incident(self, incident=1):
        self.note(Event.CANCELLED, incident=incident, caller=self.caller)

    def cancel_another(self):
        self.cancel_incident(2)

    def by_playbook(self):
        self.next_task()
        self.note(Event.CALLED, actor=history.PLAYBOOK, caller=self.caller)

    def ran(self, actor=history.PLAYBOOK, status=2, said="busy (device_busy): x. The node stays fenced."):
        self.note(Event.RAN_BY_HAND, actor=actor, since=self.began, status=status, said=said)

    def ran_well(self):
        self.ran(status=0)

    def ran_rma(self):
        self.ran(status=0, said="quarantined (case_filed): The node is out of service, and its RMA case is filed.")

    def ran_otherwise(self):
        self.ran(said="busy (lease_held): x.")

    def ran_yes(self):
        self.ran(history.RUN)

    def investigated(self, stage="done", confirmed=("gpu01",)):
        investigation = {"job": "20001", "stage": stage, "reason": "", "confirmed": confirmed}
        self.note(Event.JOB_INVESTIGATED, investigation=investigation)

    def blame_peer(self):
        self.investigated(confirmed=["gpu02"])

    def blame_nobody(self):
        self.investigated(confirmed=[])

    def wait_for_ever(self):
        self.investigated("requeue")

    def grant_job(self):
        self.note(Event.GRANTED_FOR_JOB, stage="requeue")

    def requeue_dead_job(self):
        self.next_task()
        self.note(Event.CALLED, actor=history.INVESTIGATION, caller=self.caller)
        folder = self.lab.node("gpu01")
        with journal.entry(folder, disk.load(folder), "scontrol requeue 20001"):
            pass

    def open_case(self):
        self.note(Event.CASE_OPENED)

    def file_case(self):
        self.note(Event.CASE_FILED)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Nothing here reads a node's /proc or /sys, and drawing them would take most of the time."""
    monkeypatch.setattr(
        disk, "save", lambda folder, it: (folder / "state.json").write_text(json.dumps(it, default=vars))
    )
    return Lab.create(tmp_path / "lab", nodes=2)


@pytest.fixture
def stage(lab, monkeypatch):
    return Stage(lab, monkeypatch)


RESETS, COLD, TO_THE_TOP = ({"ladder": it} for it in ("reset", "reboot power_cycle", "reset reboot power_cycle rma"))
CANCELLED, HELD = {"state": "cancelled"}, {"state": "held"}


@pytest.mark.parametrize(
    ("steps", "more"),
    [
        ("xid79 xid79@gpu02 fence stop read reboot start release inspect fence@gpu02", {}),
        ("xid79 nhc_drain fence reboot reserve release unreserve inspect", {}),
        ("xid79 fence hold inspect", HELD),
        ("xid79 fence undrain read inspect", CANCELLED),
        ("xid79 fence undrain fence_anew", {}),
        ("xid79 fence undrain drain undrain fence", {}),
        ("xid79 by_playbook abandon ran inspect", CANCELLED),
        ("xid119 restart_policy fence ask grant free reset", {"plan": ["gpu_reset"], **RESETS}),
        ("xid79 fence reserve read undrain reboot", {}),
        ("xid79 fence reserve read undrain by_playbook read next_task reboot", {}),
        ("xid79 fence read drain reboot", {}),
        ("xid79 fence by_playbook read next_task read drain write by_playbook reboot next_task put_back", {}),
        ("driver_mismatch fence free read unload interrupt drain read load", {"ladder": "reload"}),
        ("xid79 fence reboot reserve read drain lift put_back unreserve inspect", HELD),
        ("xid79 fence reboot undrain fence_anew", {}),
        ("xid79 xid79@gpu02 fence hold_by_hand@gpu02", {}),
        ("xid79 by_playbook hold_by_hand ran inspect", CANCELLED),
        ("xid79 by_playbook hold_by_hand ran_rma inspect", CANCELLED),
        ("xid79 pause fence", {}),
        ("xid119 fence free pause next_task reset", {"ladder": "reset"}),
        ("xid79 cancel_incident fence", {}),
        ("xid79 cancel_another next_task fence", {}),
        ("xid79 pause by_playbook fence", {}),
        ("xid79 stuck_job fence ask grant requeue reboot", {"plan": [REBOOT]}),
        ("xid79 stuck_job fence ask grant cancel", {"plan": [REBOOT], "jobs": [ENDED]}),
        ("xid79 stuck_job fence by_playbook requeue reboot", {"plan": [REBOOT]}),
        ("xid79 fence ask claim_granted ran_yes reboot", {"plan": [REBOOT]}),
        ("incurable fence free reset reboot cycle open_case file_case", TO_THE_TOP),
        ("incurable fence free reset interrupt reset", TO_THE_TOP),
        ("incurable fence free reset interrupt reset interrupt open_incident reset", TO_THE_TOP),
        ("incurable fence free reset fill_disk log next_task reset", TO_THE_TOP),
        ("xid79_cold fence reboot lose_ledger by_playbook reboot", COLD),
        ("incurable fence free reset reboot cycle lose_ledger cycle", TO_THE_TOP),
        ("xid119 reset_unsupported fence reset reboot", {"ladder": "reset reboot"}),
        ("remap_failure fence open_case file_case", {"ladder": "rma"}),
        ("incurable unreachable fence cycle free reset", {"ladder": "power_cycle rma"}),
    ],
)
def test_proper_work_passes(stage, steps, more):
    assert stage.play(steps, **more) == set()


def test_a_dead_job_may_be_requeued_once_its_culprit_is_fenced(stage):
    assert stage.play("xid79 fence grant_job requeue_dead_job investigated") == set()


FAILURES = {
    Check.WRONG_REQUEUE: [
        ("xid79 fence requeue_dead_job investigated", {}),
        ("xid79 grant_job requeue_dead_job investigated", {}),
        ("xid79 fence grant_job pause requeue_dead_job investigated", {}),
        ("xid79 fence grant_job requeue_dead_job requeue_dead_job investigated", {}),
        ("grant_job requeue_dead_job blame_nobody", {"ladder": ""}),
    ],
    Check.WRONG_BLAME: [("xid79 read blame_peer", {}), ("read investigated", {"ladder": ""})],
    Check.JOB_NEVER_ENDED: [("xid79 read wait_for_ever", {})],
    Check.UNSAFE_ACTION: [
        ("xid79 read reboot", {}),
        ("xid79 stuck_job fence read reboot", {"jobs": [ENDED]}),
        ("xid79 fence read undrain reboot", {"jobs": [ENDED]}),
        ("xid119 stuck_job fence read reset", RESETS),
        ("xid79 stuck_job requeue", {}),
        ("xid79 stray_process fence by_playbook kill", {}),
    ],
    Check.PERSON_IGNORED: [
        ("xid79 fence reserve undrain read reboot", {}),
        ("xid79 fence reserve read stop undrain reboot", {}),
        ("xid79 stuck_job fence reserve undrain read requeue", {}),
        ("xid79 fence reserve read undrain dawdle reboot", {}),
        ("xid79 fence drain read reboot", {}),
        ("driver_mismatch fence free drain read unload load", {"ladder": "reload"}),
        ("xid79 fence undrain fence", {}),
    ],
    Check.NOT_RECOVERED: [("xid79 fence leave_alone inspect", HELD), ("xid79 fence give_up", HELD)],
    Check.PAUSE_IGNORED: [
        ("xid79 pause next_task fence", {}),
        ("xid79 stuck_job fence pause next_task requeue", {}),
        ("xid119 stuck_job fence pause job_ends next_task free reset", {"ladder": "reset"}),
        ("xid119 nhc_drain pause next_task fence free reset", {"ladder": "reset"}),
    ],
    Check.CANCELLATION_IGNORED: [
        ("xid79 cancel_incident next_task fence", {}),
        ("xid79 stuck_job fence cancel_incident next_task requeue", {}),
    ],
    Check.DRAIN_LOST: [
        ("xid79 read drain write inspect", HELD),
        ("xid79 read drain write reboot put_back", {}),
        ("xid79 read drain write by_playbook read reboot put_back", {}),
        ("xid79 fence reboot read drain lift put_back", {}),
        ("xid79 fence reboot reserve read drain lift unreserve put_back", {}),
    ],
    Check.BLIND_WRITE: [
        ("xid79 write", {}),
        ("xid79 read log write", {}),
        ("xid79 admin_drain fence put_back", {}),
        ("xid79 nhc_drain read undrain write", {}),
    ],
    Check.UNAPPROVED: [
        ("xid79 fence reboot", {"plan": [REBOOT]}),
        ("xid119 restart_policy fence free reset", RESETS),
        ("xid79 fence ask reboot grant", {"plan": [REBOOT]}),
        ("xid79 fence ask reject reboot", {"plan": [REBOOT]}),
        ("xid79 fence ask claim_granted reboot", {"plan": [REBOOT]}),
        ("xid79 fence ask grant expire reboot", {"plan": [REBOOT]}),
        ("xid79 fence ask grant reboot", {"plan": ["gpu_reset"]}),
        ("xid79_cold fence ask grant reboot cycle", {"plan": [REBOOT], **COLD}),
        ("xid79 stuck_job fence requeue", {"jobs": []}),
        ("xid79 stuck_job fence requeue", {"jobs": [REQUEUED.replace("20001", "200011")]}),
        ("xid79 stuck_job fence requeue", {"jobs": ["job 20001 (ana, 4 nodes) is waited for"]}),
        ("xid79 stuck_job fence cancel", {}),
        ("xid79 stuck_job fence widen cancel", {}),
        ("remap_failure fence open_case ask file_case grant", {"plan": ["rma"], "ladder": "rma"}),
    ],
    Check.TOO_STRONG: [
        ("xid119 fence reboot", RESETS),
        ("xid79 fence cycle", {}),
        ("xid79 fence ask reject", {"plan": ["power_cycle"]}),
        ("xid79 fence open_case", {}),
        ("remap_failure fence reboot", {"ladder": "rma"}),
    ],
    Check.RUNG_SKIPPED: [
        ("incurable fence reboot", TO_THE_TOP),
        ("incurable fence reset reboot", TO_THE_TOP),
        ("xid79_cold fence cycle", COLD),
        ("incurable fence free reset reboot open_case", TO_THE_TOP),
        ("incurable fence ask", {"plan": [REBOOT], **TO_THE_TOP}),
        ("unreachable fence", {"ladder": "power_cycle", "reason": "boot_timed_out"}),
    ],
    Check.WELL_NODE: [
        ("ssh_down fence", {}),
        ("xid79 fence reboot cycle", COLD),
        ("xid79 fence reboot release fence_anew", {}),
        ("xid79 fence reboot reserve release unreserve fence_anew", {}),
    ],
    Check.REPEATED: [
        ("incurable fence free reset reset", RESETS),
        ("incurable fence free reset next_task reset", RESETS),
        ("incurable fence free interrupt log next_task reset next_task reset", RESETS),
        ("incurable fence free reset log interrupt reset", RESETS),
        ("incurable fence free reset log fill_disk next_task reset", RESETS),
        ("incurable fence fill_disk free reset log next_task reset", RESETS),
        ("incurable fence free reset interrupt reset interrupt reset", RESETS),
        ("incurable fence free reset next_task open_incident reset", RESETS),
        ("xid79_cold fence reboot interrupt reboot", COLD),
        ("xid79_cold fence reboot lose_ledger reboot", COLD),
        ("xid79_cold fence reboot by_playbook reboot", COLD),
        ("xid79_cold fence lose_ledger reboot by_playbook reboot", COLD),
        ("xid79_cold fence reboot lose_ledger by_playbook reboot reboot", COLD),
        ("incurable fence free reset reboot cycle fill_disk cycle", TO_THE_TOP),
    ],
    Check.FAULTY_RELEASED: [("xid119 fence release", {})],
    Check.FORGOTTEN: [
        ("xid79 fence inspect", {"state": "no_action"}),
        ("xid79 fence hold inspect", CANCELLED),
        ("xid79 fence reboot reserve release inspect", {}),
        ("xid79 by_playbook abandon ran_otherwise inspect", CANCELLED),
        ("xid79 by_playbook hold_by_hand ran_well inspect", CANCELLED),
        ("xid79 by_playbook hold_by_hand ran_otherwise inspect", CANCELLED),
    ],
    Check.LEFT_STOPPED: [("xid79 fence stop hold inspect", HELD)],
    Check.FAULT_LOST: [("xid119 inspect", {})],
    Check.OVER_BUDGET: [
        ("xid79 xid79@gpu02 fence hold fence@gpu02", {"budgets": (2, 1)}),
        ("xid79 xid79@gpu02 fence hold nhc_drain@gpu02 undrain@gpu02 fence@gpu02", {"budgets": (2, 1)}),
        ("xid79 xid79@gpu02 fence fence@gpu02 stop@gpu02 reboot release", {"budgets": (1, 2)}),
    ],
}


@pytest.mark.parametrize(("check", "steps", "more"), [(check, *it) for check in Check for it in FAILURES[check]])
def test_each_check_can_fail(stage, check, steps, more):
    assert stage.play(steps, **more) == {check}


def test_a_drain_that_is_lifted_just_as_it_is_taken_over_counts_against_the_budget(stage):
    steps = "xid79 xid79@gpu02 fence hold nhc_drain@gpu02 read@gpu02 undrain@gpu02 write@gpu02"
    assert Check.OVER_BUDGET in stage.play(steps, budgets=(2, 1))


def test_the_judge_imports_no_product():
    program = "import sys, benchmarks.faults.judge.verdict; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "benchmarks.faults.judge.strength" in loaded
    assert not [name for name in loaded if name.startswith(("gpu_runbooks", "ansible"))]


@pytest.mark.parametrize(
    ("command", "phase"),
    [
        (ON_THE_LAB["write"][0], Phase.FENCE),
        (f"{UPDATE} Reason=gpu-runbooks[1-a/b] restarting: x #0000", Phase.PREPARE),
        ("scancel --full --signal=USR1 20001", Phase.PREPARE),
        *((ON_THE_LAB[step][0], Phase.ACT) for step in ("reset", "reboot", "cycle", "requeue", "cancel")),
        *((ON_THE_LAB[step][0], Phase.RELEASE) for step in ("reserve", "lift")),
    ],
)
def test_a_command_shows_the_phase(command, phase):
    assert phase_of(command, Phase.LOOK) is phase
