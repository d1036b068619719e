"""The simulation runs the same tasks as ansible-playbook, in the same order, with the same effect."""

import json
import re

import pytest

from benchmarks.faults.scenario import Case, Reply
from benchmarks.simulation.world import World
from tests.support.commands import break_node, keep_gpus, machine, playbook

ALLOWED = {"runbook_allow_reboot": True}


def with_ansible(lab, name, faults, variables):
    keep_gpus(lab, 2)
    break_node(lab, *faults, gpu=1)
    output = playbook(lab, name, "--extra-vars", json.dumps(variables)).stdout
    tasks = re.findall(r"^TASK \[(?:\S+ : )?(.*)\] \**\n((?:(?!TASK \[).*\n)*)", output, re.MULTILINE)
    ran = [task for task, said in tasks if re.search(r"^(ok|changed|fatal|failed): ", said, re.MULTILINE)]
    reason = re.findall(r'"\w+ \((\w+)\): ', output)[-1]
    return [it for it in ran if not it.startswith("Validating arguments")], reason, machine(lab).actions


def simulated(name, faults, variables):
    cases = [Case(1, faults, (), Reply.GRANT, ()), Case(2, (), (), Reply.GRANT, ())]
    with World.of("any seed", cases) as world:
        play = world.controller.playbook("gpu01", variables, False, lambda _: None)

        def main():
            world.add_nodes()
            world.break_node(cases[0])
            world.kernel.spawn("playbook", lambda: play.run(name), machine="laptop", node="gpu01").ended.wait()

        world.kernel.run(main)
    return play.trace, play.artifacts["gpu_runbooks"]["gpu01"]["reason"], world.cluster.nodes["gpu01"].machine.actions


@pytest.mark.parametrize(
    ("name", "faults", "variables", "reason"),
    [
        ("gpu_reset", "xid119 stuck_job", {"runbook_drain_policy": "restart"}, "repaired"),
        ("gpu_reset", "xid119 admin_drain", {}, "foreign_fence"),
        ("remediate", "driver_mismatch", {}, "repaired"),
        ("remediate", "xid79", {}, "approval_needed"),
        ("drain_and_reboot", "xid79_cold", {}, "fault_persists"),
        ("remediate", "unreachable", ALLOWED, "repaired"),
        ("remediate", "remap_failure", ALLOWED, "case_filed"),
        ("power_cap", "overheat", {}, "power_limit_set"),
        ("investigate", "ssh_down", {}, "ssh_down"),
    ],
)
def test_the_simulation_keeps_to_the_real_playbook(lab, name, faults, variables, reason):
    real = with_ansible(lab, name, tuple(faults.split()), variables)
    assert real[1] == reason
    assert simulated(name, tuple(faults.split()), variables) == real
