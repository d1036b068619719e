"""The fault run draws its disturbances from a seed, and strikes with each at its moment."""

from collections import Counter

import pytest

from benchmarks.faults import scenario
from benchmarks.faults.disturbances import Call
from benchmarks.faults.observer import Progress
from benchmarks.faults.phases import ACTS, Phase
from benchmarks.faults.scenario import Disturbance, Kind


def test_a_seed_stands_for_one_run_with_every_kind_in_every_phase_and_a_kill_before_each_act():
    cases = scenario.draw(7, 200)
    assert cases[:48] == scenario.draw(7, 48) != scenario.draw(8, 48)
    disturbances = [it for case in cases if case.ladder for it in case.disturbances]
    planned = Counter((it.kind, it.phase) for it in disturbances if not it.act)
    assert len(planned) == len(scenario.ANYWHERE) * len(Phase) - len([Phase.LOOK, Phase.FENCE])
    assert {it.act for it in disturbances if it.kind is Kind.KILL_STEP} == set(ACTS)


def strikes(disturbance, commands):
    progress = Progress([disturbance])
    calls = [Call("gpu01", command, moment, 0) for command in commands for moment in ("before", "after")]
    return [(call.moment, call.command) for call in calls if progress.advance(call)]


@pytest.mark.parametrize(
    ("aim", "struck"),
    [
        ({"moment": 1}, [("after", "systemctl stop a")]),
        ({"moment": 9}, [("before", "nvidia-smi --gpu-reset")]),
        ({"moment": 0, "act": "reboot"}, [("before", "shutdown -r")]),
        ({"moment": 0, "act": "power_cycle"}, []),
    ],
)
def test_a_disturbance_strikes_once_at_its_moment_or_the_next_or_else_before_its_act(aim, struck):
    commands = ("dmesg", "systemctl stop a", "nvidia-smi --gpu-reset", "shutdown -r")
    assert strikes(Disturbance(Kind.UNDRAIN, Phase.PREPARE, seconds=1, **aim), commands) == struck
