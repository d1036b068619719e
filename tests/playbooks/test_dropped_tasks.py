"""Ansible silently skips a task that it cannot start. The collection's guard fails the playbook instead."""

import re

import pytest

from tests.support.commands import break_node, hook, machine, patched_ansible, playbook, set_variables, unable_to_start


@pytest.mark.parametrize("strategy", ["linear", "free"])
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
        ("burn_in", "Check the settings"),
        ("health_check", "Check the budget's settings"),
    ],
)
def test_a_plays_first_tasks_are_covered_too(lab, runbook, task):
    done = playbook(lab, runbook, "-e", "runbook_spare=parked", env=unable_to_start(task))
    assert f'could not start the task "{task}"' in done.stderr
    assert lab.show()["gpu01"]["in_service"]


@pytest.mark.parametrize(
    ("name", "removal"),
    [
        ("_queue_task", "del Base._queue_task"),
        ("_pending_results", "Base._pending_results = property(lambda self: self.renamed, lambda self, value: None)"),
    ],
)
def test_nothing_runs_on_an_ansible_that_lacks_what_the_guard_wraps(lab, tmp_path, name, removal):
    scripts = patched_ansible(tmp_path, "from ansible.plugins.strategy import StrategyBase as Base", removal)
    break_node(lab, "xid119")
    done = playbook(lab, "gpu_reset", scripts=scripts)
    assert (done.returncode != 0, machine(lab).actions, machine(lab).drain_reason) == (True, [], None)
    assert re.search(rf"refuses to run on .* no StrategyBase\.{name}: .* Install ansible-core", done.stderr), (
        done.stderr
    )
