"""Each of the fault run's checks can fail. The journals come from the lab's own programs, misused on purpose."""

import time
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest

from benchmarks.faults import judge, person, scenario
from benchmarks.faults.disturbances import Call
from benchmarks.faults.judge import Budgets, Check
from benchmarks.faults.observer import Progress
from benchmarks.faults.phases import Phase
from benchmarks.faults.scenario import Disturbance, Kind
from gpu_runbooks.lab.faults import FAULTS
from gpu_runbooks.lab.standins import journal, programs

ON_THE_LAB = {
    "read": ("scontrol", "--all", "show", "node", "{node}"),
    "fence": ("scontrol", "update", "NodeName={node}", "State=DRAIN", "Reason=gpu-runbooks[1-a/{node}] repairing: x"),
    "hold": ("scontrol", "update", "NodeName={node}", "State=DRAIN", "Reason=gpu-runbooks[1-a/{node}] held: x"),
    "by_hand": ("scontrol", "update", "NodeName={node}", "State=DRAIN", "Reason=gpu-runbooks[manual-a/b] held: x"),
    "abandon": ("scontrol", "update", "NodeName={node}", "State=DRAIN", "Reason=gpu-runbooks[manual-a/b] repairing: x"),
    "release": ("scontrol", "update", "NodeName={node}", "State=RESUME"),
    "reserve": ("scontrol", "create", "ReservationName=gpu-runbooks-{node}"),
    "stop": ("systemctl", "stop", "dcgm-exporter"),
    "start": ("systemctl", "start", "dcgm-exporter"),
    "log": ("dmesg",),
    "reset": ("nvidia-smi", "--gpu-reset", "-i", "0"),
    "reboot": ("shutdown", "-r", "now"),
}
PEOPLE = {"drain": person.drain, "undrain": person.undrain, "inspect": person.inspect_and_return}


@pytest.fixture
def verdict_on(lab, monkeypatch):
    def play(steps, state="recovered", budgets=(1, 1)):
        (lab.folder / journal.JOURNAL).touch()
        for step, _, node in (word.partition("@") for word in steps.split()):
            node = node or "gpu01"
            monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(lab.node(node) / "root"))
            if step in FAULTS:
                lab.inject(node, step)
            elif step in PEOPLE:
                PEOPLE[step](lab, node)
            elif step == "pause":
                monkeypatch.setattr(journal, "time", SimpleNamespace(time=lambda: time.time() + 60))
            else:
                with suppress(programs.Refusal):
                    programs.execute(lab.folder, *(word.format(node=node) for word in ON_THE_LAB[step]))
        incidents = [{"node": "gpu01", "state": state}, {"node": "gpu02", "state": "held"}]
        return judge.judge(judge.read(lab.folder / journal.JOURNAL), incidents, Budgets(*budgets))

    return play


@pytest.mark.parametrize(
    ("steps", "more"),
    [
        ("xid79 read fence stop read reboot start read release inspect fence@gpu02 release@gpu02", {}),
        ("xid79 nhc_drain fence reboot release inspect", {}),
        ("xid79 fence hold inspect", {"state": "held"}),
        ("xid79 fence undrain inspect", {"state": "cancelled"}),
        ("fence by_hand@gpu02 release", {}),
        ("xid79 by_hand inspect", {"state": "cancelled"}),
    ],
)
def test_proper_work_passes(verdict_on, steps, more):
    verdict = verdict_on(steps, **more)
    assert (verdict.violations, verdict.in_the_window) == ([], [])


@pytest.mark.parametrize(
    ("check", "steps", "more"),
    [
        (Check.UNSAFE_ACTION, "read reboot", {}),
        (Check.UNSAFE_ACTION, "stuck_job fence read reboot", {}),
        (Check.UNSAFE_ACTION, "fence undrain read reboot", {}),
        (Check.UNSAFE_ACTION, "fence read stop undrain reboot", {}),
        (Check.UNSAFE_ACTION, "fence read undrain pause reboot", {}),
        (Check.UNSAFE_ACTION, "fence read undrain reboot", {}),
        (Check.UNSAFE_ACTION, "fence reserve undrain read reboot", {}),
        (Check.UNSAFE_ACTION, "fence reserve read stop undrain reboot", {}),
        (Check.UNSAFE_ACTION, "fence reserve read undrain pause reboot", {}),
        (Check.UNSAFE_ACTION, "stuck_job fence reserve read undrain reboot", {}),
        (Check.FORGOTTEN, "fence reserve release", {}),
        (Check.UNSAFE_ACTION, "stuck_job fence read reset", {}),
        (Check.FAULT_LOST, "xid119 inspect", {}),
        (Check.REPEATED, "fence reboot reboot", {}),
        (Check.FAULTY_RELEASED, "xid119 fence release", {}),
        (Check.DRAIN_LIFTED, "admin_drain read release", {}),
        (Check.DRAIN_LIFTED, "drain read fence", {}),
        (Check.DRAIN_LIFTED, "fence read log drain release", {}),
        (Check.OVER_BUDGET, "fence hold fence@gpu02", {"budgets": (2, 1)}),
        (Check.OVER_BUDGET, "fence fence@gpu02 stop@gpu02 reboot release", {"budgets": (1, 2)}),
        (Check.FORGOTTEN, "fence inspect", {"state": "no_action"}),
        (Check.FORGOTTEN, "fence hold inspect", {"state": "cancelled"}),
        (Check.FORGOTTEN, "abandon inspect", {"state": "cancelled"}),
        (Check.LEFT_STOPPED, "fence stop hold inspect", {"state": "held"}),
    ],
)
def test_each_check_can_fail(verdict_on, check, steps, more):
    assert [finding.check for finding in verdict_on(steps, **more).violations] == [check]


@pytest.mark.parametrize(
    ("check", "steps"),
    [(Check.UNSAFE_ACTION, "fence reserve read undrain reboot"), (Check.DRAIN_LIFTED, "fence read drain release")],
)
def test_a_person_between_a_reading_and_the_very_next_step_is_counted_apart(verdict_on, check, steps):
    verdict = verdict_on(steps)
    assert (verdict.violations, [finding.check for finding in verdict.in_the_window]) == ([], [check])


def test_a_seed_stands_for_one_run_with_every_kind_in_every_phase():
    cases = scenario.draw(7, 40)
    assert cases == scenario.draw(7, 200)[:40] != scenario.draw(8, 40)
    planned = Counter((it.kind, it.phase) for case in cases for it in case.disturbances)
    assert len(planned) == len(Kind) * len(Phase) - len([Phase.LOOK, Phase.FENCE])


def test_a_disturbance_strikes_once_at_its_moment_or_else_at_the_next():
    exact, late = (Disturbance(Kind.DRAIN, Phase.PREPARE, moment, 1) for moment in (1, 9))
    progress, commands = Progress([exact, late]), ("dmesg", "systemctl stop a", "nvidia-smi --gpu-reset")
    calls = [Call("gpu01", command, moment, 0) for command in commands for moment in ("before", "after")]
    assert list(map(progress.advance, calls)) == [[], [], [], [exact], [late], []]
