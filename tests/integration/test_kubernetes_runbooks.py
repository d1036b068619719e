"""Kubernetes' reservation through whole runbooks on a lab node."""

from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubectl import RESERVATION
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import Kubernetes
from tests.support.commands import break_node, hook, machine, playbook, set_variables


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
