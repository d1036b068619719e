"""health_check and burn_in by hand. tests/node and tests/unit have their decisions one by one."""

import json
import sys

import pytest

from gpu_runbooks.lab.fleet import Lab, Scheduler
from gpu_runbooks.lab.platforms import Platform
from gpu_runbooks.lab.standins import disk
from tests.support.commands import (
    break_node,
    cli,
    contents,
    hook,
    keep_gpus,
    kill,
    playbook,
    playbook_argv,
    start,
    until,
)

DEEP = ("-e", "health_check_deep=true health_check_level=quick")
BRIEF = ("-e", "burn_in_seconds=1 runbook_burn_in_level=quick")
HANG = (
    "import sys, pathlib; from gpu_runbooks.lab.fleet import Lab; "
    "Lab(pathlib.Path(sys.argv[1])).inject(sys.argv[2], 'unreachable', 0)"
)


def in_service(lab):
    return [it["in_service"] for it in lab.show().values()]


def table(done):
    """Each node's health and deep test."""
    lines = done.stdout.partition("Show the table")[2].splitlines()
    rows = [line.strip(' ",').replace("in service", "serving").split() for line in lines if '"gpu' in line]
    return {row[0]: (row[1], row[4]) for row in rows}


def reports(lab):
    files = sorted(lab.folder.glob("state/burn-in/*/*.json"))
    return [(it["node"], it["verdict"]) for it in (json.loads(file.read_text()) for file in files)]


def test_a_sweep_finds_a_silent_fault_and_ends_with_its_table_although_every_node_fails(lab):
    break_node(lab, "unreachable")
    break_node(lab, "bad_word", node="gpu02")
    done = playbook(lab, "health_check", *DEEP, limit="all")
    assert table(done) == {"gpu01": ("unreachable", "-"), "gpu02": ("faulty", "failed")}, done.stdout
    assert (done.returncode, "held: test_failed" in lab.show()["gpu02"]["drain_reason"]) == (2, True)


def test_with_no_scheduler_a_node_with_half_the_gpus_of_its_peers_is_degraded(tmp_path):
    lab = Lab.create(tmp_path / "lab", 3, Platform.PCIE_A100, Scheduler.NONE)
    keep_gpus(lab, 4)
    done = playbook(lab, "health_check", limit="all")
    assert [health for health, _ in table(done).values()] == ["degraded", "healthy", "healthy"], done.stdout


def test_a_node_that_was_drained_for_it_is_burnt_in_reported_and_released(lab):
    with disk.change(lab.node("gpu01")) as machine:
        machine.drain_reason = "Burn-in [rack 12] {{ 1 + 1 }}"
    keep_gpus(lab, 2)
    # As AWX's survey sends it.
    done = playbook(lab, "burn_in", *BRIEF, "-e", "runbook_take_over=false")
    assert (done.returncode, in_service(lab), reports(lab)) == (0, [True, True], [("gpu01", "accepted")]), done.stdout


@pytest.mark.parametrize(
    ("name", "options", "saying"), [("health_check", DEEP, "planned"), ("burn_in", BRIEF, "would load every GPU")]
)
def test_check_mode_changes_nothing(lab, name, options, saying):
    before = contents(lab.folder)
    done = playbook(lab, name, "--check", *options)
    assert (done.returncode, saying in done.stdout, contents(lab.folder) == before) == (0, True, True), done.stdout


def test_sweeps_keep_to_their_budget_and_go_round_the_fleet(tmp_path):
    lab = Lab.create(tmp_path / "lab", 4)
    # Each node under test lists the fleet's fences.
    count = {"shell": f"""grep -l '"drain_reason": "gpu-runbooks' {lab.folder}/nodes/*/state.json > fenced"""}
    budget = {"health_check_max_nodes": 3, "health_check_at_once": 2, "runbook_validation": hook(tmp_path, "n", count)}
    done = playbook(lab, "health_check", *DEEP, "-e", json.dumps(budget), limit="all")
    assert [test for _, test in table(done).values()] == ["passed"] * 3 + ["skipped"], done.stdout
    assert [len((lab.node(it) / "root/root/fenced").read_text().split()) for it in lab.names[:3]] == [2, 2, 1]
    done = playbook(lab, "health_check", *DEEP, "-e", "health_check_max_nodes=1", limit="all")
    assert ([test for _, test in table(done).values()], done.returncode) == (["skipped"] * 3 + ["passed"], 0)
    assert in_service(lab) == [True] * 4


def test_a_sweep_stops_testing_after_its_failures(lab):
    break_node(lab, "bad_word")
    done = playbook(lab, "health_check", *DEEP, "-e", "health_check_max_failures=1", limit="all")
    assert table(done) == {"gpu01": ("faulty", "failed"), "gpu02": ("healthy", "skipped")}, done.stdout


def test_a_sweep_stops_testing_after_a_node_has_died_under_a_sites_task(lab, tmp_path):
    dies = {
        "command": {"argv": [sys.executable, "-c", HANG, str(lab.folder), "{{ inventory_hostname }}"]},
        "delegate_to": "localhost",
        "become": False,
    }
    options = {"health_check_max_failures": 1, "runbook_validation": hook(tmp_path, "dies", dies, {"ping": None})}
    done = playbook(lab, "health_check", *DEEP, "-e", json.dumps(options), limit="all")
    assert table(done) == {"gpu01": ("unchecked", "-"), "gpu02": ("healthy", "skipped")}, done.stdout


def test_a_burn_in_goes_no_further_on_a_node_that_a_person_has_put_in_service(lab):
    keep_gpus(lab, 2)
    burn_in = start(*playbook_argv(lab, "burn_in", *BRIEF, "-e", "burn_in_seconds=3"))
    until(lambda: list(lab.node("gpu01").glob("root/var/lib/gpu-runbooks/evidence/*-after-visit.json")))
    with disk.change(lab.node("gpu01")) as machine:
        machine.drain_reason = None
    assert (burn_in.wait(120), reports(lab)) == (2, [("gpu01", "incomplete")])


@pytest.mark.parametrize("finisher", ["health_check", "runner"])
def test_a_killed_sweep_leaves_no_node_fenced(lab, finisher):
    sweep = start(*playbook_argv(lab, "health_check", *DEEP))
    until(lambda: not in_service(lab)[0])
    kill(sweep)
    if finisher == "runner":
        assert cli(lab.config, "run", "-", payload={"node": "gpu01"})[0] == 0
    else:
        assert table(playbook(lab, "health_check")) == {"gpu01": ("healthy", "passed")}
    assert lab.show()["gpu01"] == {"in_service": True, "healthy": True, "drain_reason": None, "actions": []}


def test_a_rack_burns_in_together_and_a_second_run_repeats_only_the_slow_node(tmp_path):
    lab = Lab.create(tmp_path / "lab", 4)

    def set_speed(speed):
        with disk.change(lab.node("gpu02")) as machine:
            for gpu in machine.gpus:
                gpu.memory_speed = speed

    for node in ("gpu01", "gpu02"):
        break_node(lab, "admin_drain", node=node)
    set_speed(2300)
    options = (*BRIEF, "-e", "runbook_take_over=true")
    assert playbook(lab, "burn_in", *options, limit="all").stdout.count('"blocked (too_many_nodes)') == 4
    assert (in_service(lab), reports(lab)) == ([False, False, True, True], [])
    assert playbook(lab, "burn_in", *options, limit="gpu01,gpu02").returncode == 2
    assert in_service(lab) == [True, False, True, True]
    set_speed(2800)
    assert playbook(lab, "burn_in", *BRIEF, limit="gpu01,gpu02").returncode == 0
    assert reports(lab) == [("gpu01", "accepted"), ("gpu02", "rejected"), ("gpu02", "accepted")]
