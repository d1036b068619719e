import os
import signal

from gpu_runbooks.lab.standins import disk
from tests.support.commands import (
    SCRIPTS,
    break_node,
    cli,
    contents,
    execute,
    keep_gpus,
    machine,
    playbook,
    run_argv,
    set_variables,
    start,
    until,
)


def test_check_stores_and_changes_nothing(lab):
    break_node(lab, "xid119")
    before = contents(lab.folder)
    status, answer = cli(lab.config, "run", "-", "--check", payload={"node": "gpu01"})
    assert (status, answer["incidents"][0]["id"], answer["incidents"][0]["runbooks"]) == (0, None, ["gpu_reset"])
    assert cli(lab.config, "incidents") == (0, {"incidents": []})
    assert contents(lab.folder) == before


def test_approval_history_and_text_that_stays_text(lab, tmp_path):
    trap = f'{{{{ lookup("pipe", "touch {tmp_path}/ran") }}}}'
    break_node(lab, "xid119")
    with disk.change(lab.node("gpu01")) as node:
        node.drain_reason = f"NHC: {trap}"
    lab.config.write_text(lab.config.read_text().replace("mode: auto", "mode: approve"))
    labels = {"Hostname": "GPU01.example.org", "alertname": trap, "gpu": trap, "xid": trap}
    body = {"alerts": [{"status": "firing", "labels": labels, "annotations": {"summary": "[red]\x1b[2J[/]"}}]}

    status, answer = cli(lab.config, "run", "-", payload=body)
    assert (status, answer["incidents"][0]["reason"]) == (3, "approval_needed")
    assert (lab.show()["gpu01"]["in_service"], lab.show()["gpu01"]["actions"]) == (False, [])
    assert cli(lab.config, "run", "-", "--yes", payload=body)[0] == 0

    (incident,) = cli(lab.config, "show", "1")[1]["incidents"]
    assert (incident["state"], incident["runbooks"]) == ("recovered", ["gpu_reset"])
    assert set(incident["phases"]) >= {"investigate", "precheck", "fence", "drain", "act", "validate", "release"}
    assert incident["attempts"][1]["snapshot"]["gpus"][3]["recovery_action"] == 1
    assert incident["signals"][0]["detail"].startswith(trap)
    shown = execute(SCRIPTS / "gpu-runbooks", "--config", lab.config, "show", "1", env={**os.environ, "COLUMNS": "400"})
    assert "[red] [2J[/]" in shown.stdout
    assert not (tmp_path / "ran").exists()
    assert cli(lab.config, "show", "2") == (2, {"error": "there is no incident 2"})


def test_bad_entries_reach_no_playbook(lab):
    status, answer = cli(lab.config, "run", "-", payload=[{"node": name} for name in ("all", "gpu*", "localhost", "x")])
    assert (status, answer["incidents"], len(answer["skipped"])) == (2, [], 4)
    assert not list((lab.folder / "state").iterdir())


def test_a_bad_inventory_variable_is_named(lab):
    set_variables(lab, runbook_drain_deadline="soon")
    status, answer = cli(lab.config, "run", "-", payload={"node": "gpu01"})
    assert status == 2
    assert "runbook_drain_deadline" in answer["incidents"][0]["message"]


def test_doctor_finds_each_trouble_and_changes_nothing(lab):
    break_node(lab, "unreachable", node="gpu02")
    set_variables(lab, "gpu02", runbook_scheduler_node="other")
    before = contents(lab.folder)
    status, answer = cli(lab.config, "doctor")
    assert status == 1
    assert {node: {check["name"]: check["ok"] for check in checks} for node, checks in answer["nodes"].items()} == {
        "gpu01": dict.fromkeys(
            ("reach", "sudo", "gpus", "evidence", "holders", "modules", "storage", "scheduler", "bmc"), True
        ),
        "gpu02": {"reach": False, "scheduler": False, "bmc": True},
    }
    assert contents(lab.folder) == before


def test_after_an_interruption_the_same_command_goes_on(lab):
    break_node(lab, "xid119")
    with disk.change(lab.node("gpu01")) as node:
        node.delays["nvidia-smi --gpu-reset"] = 3
    runner = start(*run_argv(lab))
    until(lambda: "nvidia_drm" not in machine(lab).modules)
    runner.send_signal(signal.SIGTERM)
    assert runner.wait(60) == 130

    status, answer = cli(lab.config, "run", "-", payload={"node": "gpu01"})
    assert (status, answer["incidents"][0]["id"], answer["incidents"][0]["state"]) == (0, 1, "recovered"), answer
    assert (machine(lab).actions, set(machine(lab).services.values())) == (["reset"], {"active"})


def test_lab_commands(tmp_path):
    folder = tmp_path / "new"
    assert cli("", "lab", "create", folder, "--nodes", "3")[1]["nodes"] == ["gpu01", "gpu02", "gpu03"]
    assert cli("", "lab", "inject", folder, "gpu02", "xid119", "--gpu", "7")[0] == 0
    assert [node["healthy"] for node in cli("", "lab", "show", folder)[1]["nodes"].values()] == [True, False, True]
    for refused in (("create", folder), ("inject", folder, "gpu09", "xid13"), ("inject", folder, "gpu01", "smoke")):
        assert cli("", "lab", *refused)[0] == 2


def test_a_lab_node_has_none_of_this_machines_dangerous_programs(lab):
    look = "for name in reboot shutdown sudo systemctl rmmod; do command -v $name; done; python3 -c 'import pynvml'"
    found = execute(lab.node("gpu01") / "ssh", look)
    assert found.stdout.splitlines() == [str(lab.folder / "bin" / name) for name in ("shutdown", "systemctl", "rmmod")]
    assert "No module named 'pynvml'" in found.stderr


def test_a_node_that_does_not_answer_is_unknown(lab):
    break_node(lab, "unreachable")
    status, answer = cli(lab.config, "diagnose", "gpu01")
    assert (status, answer["verdict"], answer["gpus"], answer["jobs"]) == (1, "unknown", [], None)


def test_the_inventorys_rules_hold_for_a_live_node_for_saved_files_and_for_a_plan(lab, tmp_path):
    break_node(lab, "xid13")
    (lab.folder / "group_vars").mkdir()
    (lab.folder / "group_vars/all.yml").write_text("runbook_rules: {xid_13: rma}")
    (lab.folder / "group_vars/gpu_nodes.yml").write_text("runbook_rules: {13: quarantine}")
    (tmp_path / "log").write_text("NVRM: Xid (PCI:0000:3b:00): 13, Graphics Exception")
    assert cli(lab.config, "diagnose", "gpu01")[1]["runbook"] == "quarantine"
    assert cli(lab.config, "diagnose", "gpu01", "--kernel-log", "log")[1]["runbook"] == "quarantine"
    assert (
        cli(lab.config, "plan", "-", payload={"node": "gpu01", "xid": 13})[1]["decisions"][0]["runbook"] == "quarantine"
    )

    set_variables(lab, runbook_rules={"xid13": "rma"})
    for files in ([], ["--kernel-log", "log"]):
        status, answer = cli(lab.config, "diagnose", "gpu01", *files)
        assert (status, "no rule 'xid13'" in answer["error"]) == (2, True)


def test_observe_mode_changes_nothing_and_says_that_the_node_is_faulty(lab):
    break_node(lab, "xid119")
    lab.config.write_text(lab.config.read_text().replace("mode: auto", "mode: observe"))
    assert (cli(lab.config, "run", "-", payload={"node": "gpu01"})[0], machine(lab).commands) == (1, [])


def test_a_shift_from_the_command_line(lab):
    keep_gpus(lab, 2)
    lab.inject("gpu02", "admin_drain")
    status, answer = cli(lab.config, "quarantine", "GPU01", "--reason", "fan's {{ 7 * 7 }}")
    assert (status, answer["incidents"][0]["state"]) == (0, "held")
    assert "fan's 7 * 7" in lab.show()["gpu01"]["drain_reason"]
    _, now = cli(lab.config, "status")
    assert ([it["incident"] for it in now["nodes_out"]], now["run_mode"]) == ([1, None], "auto")
    assert cli(lab.config, "note", "The fan is ordered.", "--incident", "1")[0] == 0
    assert playbook(lab, "return_to_service").returncode == 0
    _, shift = cli(lab.config, "handover", "--no-refresh")
    assert [it["state"] for it in shift["incidents"]] == ["returned"]
    assert ([it["node"] for it in shift["nodes_out"]], shift["notes"][0]["node"]) == (["gpu02"], "gpu01")
    assert [cli(lab.config, *it)[0] for it in (("retry", "1"), ("order", "format", "gpu01"))] == [2, 2]


def test_an_order_runs_on_a_well_node_and_a_quarantined_one_is_returned(lab):
    keep_gpus(lab, 2)
    status, answer = cli(lab.config, "order", "gpu_reset", "gpu01", "--gpu", "1", "--reason", "to be sure")
    assert (status, answer["incidents"][0]["state"], machine(lab).actions) == (0, "recovered", ["reset"])
    cli(lab.config, "quarantine", "gpu01", "--reason", "fan")
    status, answer = cli(lab.config, "return-to-service", "gpu01")
    assert (status, answer["incidents"][0]["state"], lab.show()["gpu01"]["in_service"]) == (0, "recovered", True)
