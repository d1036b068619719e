"""Left to itself, Ansible passes over a task that it cannot start."""

import pytest

from tests.support.commands import break_node, hook, machine, playbook, set_variables, unable_to_start


@pytest.mark.parametrize("strategy", ["linear", pytest.param("free", marks=pytest.mark.thorough)])
def test_nothing_is_done_without_approval(lab, strategy, monkeypatch):
    monkeypatch.setenv("ANSIBLE_STRATEGY", strategy)
    break_node(lab, "xid119")
    done = playbook(lab, "gpu_reset", "-e", "runbook_approved=false", env=unable_to_start("Wait for approval"))
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == ([], False)
    assert done.returncode != 0
    assert 'could not start the task "Wait for approval" for gpu01' in done.stderr


def test_a_node_is_released_only_once_the_sites_check_has_run(lab, tmp_path):
    break_node(lab, "xid119")
    set_variables(lab, runbook_validation=hook(tmp_path, "check", {"name": "Our check", "raw": "true"}))
    done = playbook(lab, "gpu_reset", env=unable_to_start("Our check"))
    assert (done.returncode != 0, lab.show()["gpu01"]["in_service"]) == (True, False)
    assert playbook(lab, "gpu_reset").returncode == 0
    assert (machine(lab).actions, lab.show()["gpu01"]["in_service"]) == (["reset"], True)


@pytest.mark.parametrize(
    ("runbook", "task"),
    [
        ("spares", "Refuse to park or remove more nodes than the site allows"),
        ("investigate", "Read and diagnose the node"),
        ("burn_in", "Refuse settings that mean nothing"),
        ("health_check", "Refuse a budget that means nothing"),
    ],
)
def test_a_plays_first_tasks_are_covered_too(lab, runbook, task):
    done = playbook(lab, runbook, "-e", "runbook_spare=parked", env=unable_to_start(task))
    assert f'could not start the task "{task}"' in done.stderr
    assert lab.show()["gpu01"]["in_service"]
