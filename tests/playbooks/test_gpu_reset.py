"""The playbook by hand. tests/node has the guards one by one; these show that the role wires them in."""

import re
import shlex

import pytest

from gpu_runbooks.lab.fleet import Lab, Scheduler
from gpu_runbooks.lab.standins import disk
from tests.support.commands import (
    SCRIPTS,
    break_node,
    contents,
    hook,
    kill,
    machine,
    playbook,
    playbook_argv,
    set_variables,
    start,
    until,
)


def test_check_mode_shows_the_plan_and_changes_nothing(lab):
    break_node(lab, "xid119", "stuck_job")
    before = contents(lab.folder)
    done = playbook(lab, "gpu_reset", "--check")
    assert done.returncode == 0, done.stdout
    assert re.search(r"would ensure that job 20001 .* is waited for", done.stdout)
    assert "reset GPU 3 (0000:5d:00)" in done.stdout
    assert contents(lab.folder) == before


def test_the_string_false_does_not_force(lab):
    done = playbook(lab, "gpu_reset", "-e", "runbook_force=false")
    assert (done.returncode, "no_action (no_fault)" in done.stdout, "changed=0" in done.stdout) == (0, True, True)


def test_forced_on_gpu_0_with_no_scheduler_and_every_hook_in_order(tmp_path):
    lab = Lab.create(tmp_path / "lab", 1, scheduler=Scheduler.NONE)
    names = ("before_drain", "before_act", "after_act", "validation", "on_hold")
    note = "echo {} $(grep -c '\"reset\"' ../../state.json) $(ls ../etc/gpu-runbooks) >> hooks"
    set_variables(lab, **{f"runbook_{name}": hook(tmp_path, name, {"raw": note.format(name)}) for name in names})
    done = playbook(lab, "gpu_reset", "-e", '{"runbook_force": "yes", "runbook_gpu": 0}')
    assert done.returncode == 0, done.stdout
    assert "advisory" in done.stdout
    assert "act: reset GPU 0 (0000:18:00);" in done.stdout
    ran = (lab.node("gpu01") / "root/root/hooks").read_text().splitlines()
    assert ran == ["before_drain 0 fence", "before_act 0 fence", "after_act 1 fence", "validation 1 fence"]
    assert lab.show()["gpu01"]["in_service"]


def test_a_failed_site_check_holds_the_node_and_its_secret_stays_out_of_the_outcome(lab, tmp_path):
    break_node(lab, "xid119")
    set_variables(
        lab,
        runbook_validation=hook(tmp_path, "check", {"name": "NCCL", "fail": {"msg": "hunter2"}, "no_log": True}),
        runbook_on_hold=hook(tmp_path, "hold", {"fail": {"msg": "told of {{ runbook_outcome.reason }}"}}),
    )
    done = playbook(lab, "gpu_reset")
    assert done.returncode != 0
    assert "told of hook_failed" in done.stdout
    assert "blocked (hook_failed)" in done.stdout
    assert "hunter2" not in done.stdout.partition("Show the summary")[2]
    assert "] held: hook_failed" in lab.show()["gpu01"]["drain_reason"]


def test_an_undrain_during_a_hook_cancels_before_the_act(lab, tmp_path):
    break_node(lab, "xid119")
    set_variables(
        lab, runbook_before_act=hook(tmp_path, "undrain", {"raw": "scontrol update NodeName=gpu01 State=RESUME"})
    )
    assert "cancelled (fence_lifted)" in playbook(lab, "gpu_reset").stdout
    assert (lab.show()["gpu01"]["actions"], lab.show()["gpu01"]["in_service"]) == ([], True)


def test_a_run_that_stops_for_another_reason_after_an_undrain_does_not_call_the_node_fenced(lab, tmp_path):
    break_node(lab, "xid119")
    undrain_and_fail = {"raw": "scontrol update NodeName=gpu01 State=RESUME; exit 1"}
    set_variables(lab, runbook_before_act=hook(tmp_path, "undrain", undrain_and_fail))
    summary = playbook(lab, "gpu_reset").stdout.partition("Show the summary")[2]
    assert "cancelled (fence_lifted)" in summary
    assert "failed. Read its output, fix the cause and run again. The node is no longer fenced." in summary
    assert lab.show()["gpu01"]["in_service"]


def test_a_node_that_stops_answering_stays_fenced(lab, tmp_path):
    break_node(lab, "xid119")
    inject = [f"{SCRIPTS}/gpu-runbooks", "lab", "inject", str(lab.folder), "gpu01", "ssh_down"]
    cut = {"raw": shlex.join(inject), "delegate_to": "localhost"}
    set_variables(lab, runbook_before_act=hook(tmp_path, "cut", cut))
    done = playbook(lab, "gpu_reset")
    assert (done.returncode != 0, "unknown (unreachable)" in done.stdout) == (True, True), done.stdout
    assert "] held: unreachable" in lab.show()["gpu01"]["drain_reason"]


@pytest.mark.parametrize(
    ("limit", "variable", "reason"),
    [
        ("gpu_nodes", "runbook_force=true", "too_many_nodes"),
        ("gpu01", "runbook_stop=true", "stop_switch"),
        ("gpu01", "runbook_scheduler=unset", "bad_setting"),
    ],
)
def test_refusals_change_nothing(lab, limit, variable, reason):
    break_node(lab, "xid119")
    before = contents(lab.folder)
    done = playbook(lab, "gpu_reset", "-e", variable, limit=limit)
    assert (done.returncode != 0, f"blocked ({reason})" in done.stdout) == (True, True), done.stdout
    assert contents(lab.folder) == before


def test_a_node_with_the_controllers_boot_id_is_refused(lab):
    with disk.change(lab.node("gpu01")) as node, open("/proc/sys/kernel/random/boot_id") as ours:  # noqa: PTH123
        node.boot_id = ours.read().strip()
    assert "blocked (is_controller)" in playbook(lab, "gpu_reset").stdout


def test_after_kill_9_the_next_run_waits_for_the_orphan_and_does_not_reset_again(lab):
    break_node(lab, "xid119")
    with disk.change(lab.node("gpu01")) as node:
        node.delays["nvidia-smi --gpu-reset"] = 6
    first = start(*playbook_argv(lab, "gpu_reset"))
    ledger = lab.node("gpu01") / "root/var/lib/gpu-runbooks/ledger.json"
    until(lambda: ledger.exists() and '"issued"' in ledger.read_text())
    kill(first)

    done = playbook(lab, "gpu_reset")
    assert "recovered (validated)" in done.stdout, done.stdout
    assert (machine(lab).actions, set(machine(lab).services.values())) == (["reset"], {"active"})
    assert lab.show()["gpu01"]["in_service"]


def test_a_failed_task_after_the_act_is_run_again_before_any_release(lab, tmp_path):
    break_node(lab, "xid119")
    set_variables(lab, runbook_after_act=hook(tmp_path, "clocks", {"fail": {"msg": "no"}}))
    assert all("blocked (hook_failed)" in playbook(lab, "gpu_reset").stdout for _ in range(2))
    assert (lab.show()["gpu01"]["actions"], lab.show()["gpu01"]["in_service"]) == (["reset"], False)


@pytest.mark.parametrize("value", [["/nowhere.yml"], "check.yml"])
def test_a_hook_that_is_no_list_of_files_is_refused_before_the_fence(lab, value):
    break_node(lab, "xid119")
    set_variables(lab, runbook_validation=value)
    assert "blocked (bad_setting): runbook_validation" in playbook(lab, "gpu_reset").stdout
    assert lab.show()["gpu01"]["in_service"]
