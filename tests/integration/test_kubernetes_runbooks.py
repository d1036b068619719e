"""Kubernetes' taints through whole runbooks on a lab node."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubectl import RESERVATION, STARTUP
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import Kubernetes
from tests.support.commands import break_node, cli, hook, machine, playbook, set_variables


def test_the_taint_is_on_for_the_act_and_off_once_the_node_is_back(lab, kubernetes, tmp_path):
    def note_taints(name):
        save = f"kubectl get node gpu01 --output=jsonpath={{.spec.taints}} > {tmp_path / name}"
        task = {"shell": save, "environment": kubernetes.variables, "delegate_to": "localhost", "become": False}
        return hook(tmp_path, name, task)

    break_node(lab, "xid79")
    hooks = {"runbook_before_act": note_taints("before"), "runbook_after_act": note_taints("after")}
    set_variables(lab, runbook_scheduler="kubernetes", runbook_scheduler_environment=kubernetes.variables, **hooks)
    done = playbook(lab, "drain_and_reboot")
    assert (done.returncode, machine(lab).actions) == (0, ["reboot"]), done.stdout
    assert [RESERVATION in (tmp_path / name).read_text() for name in ("before", "after")] == [True, False]


def test_a_taint_that_outlasted_a_kill_and_an_uncordon_is_reported_and_released(lab, kubernetes):
    set_variables(lab, runbook_scheduler="kubernetes", runbook_scheduler_environment=kubernetes.variables)
    Kubernetes("gpu01", 20, every_pod=False, expected_gpus=8).reserve(600)
    done = playbook(lab, "health_check")
    assert "fenced" in done.stdout.partition("Show the table")[2], done.stdout
    done = playbook(lab, "return_to_service", "-e", "runbook_burn_in_level=quick")
    assert (done.returncode, kubernetes.taints()) == (0, []), done.stdout
    assert "unschedulable" not in kubernetes.node()["spec"]


@pytest.fixture
def new_node(lab, kubernetes):
    set_variables(lab, runbook_scheduler="kubernetes", runbook_scheduler_environment=kubernetes.variables)
    kubernetes.taint(f"{STARTUP}:NoSchedule", "site=training:NoSchedule")


def alert_of_a_new_node(lab, *options):
    alerts = {"alerts": [{"status": "firing", "labels": {"alertname": "GpuNodeNew", "node": "gpu01"}}]}
    (incident,) = cli(lab.config, "run", "-", *options, payload=alerts)[1]["incidents"]
    return incident


def test_an_autoscalers_new_node_loses_its_startup_taint_only_by_validation(lab, kubernetes, new_node):
    before = kubernetes.node()
    alert_of_a_new_node(lab, "--check")
    assert kubernetes.node() == before
    incident = alert_of_a_new_node(lab)
    assert (incident["state"], kubernetes.taints(), machine(lab).actions) == ("recovered", ["site"], []), incident
    assert "unschedulable" not in kubernetes.node()["spec"]
    assert alert_of_a_new_node(lab)["state"] == "no_action"


def test_a_new_node_that_fails_the_load_test_keeps_its_startup_taint(lab, kubernetes, new_node):
    break_node(lab, "bad_word")
    playbook(lab, "return_to_service", "-e", "runbook_burn_in_level=quick")
    assert (STARTUP in kubernetes.taints(), kubernetes.node()["spec"]["unschedulable"]) == (True, True)
