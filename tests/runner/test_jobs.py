"""The lab's job 20001, through the command line."""

import pytest

from gpu_runbooks.lab.fleet import Lab
from tests.support.commands import break_node, cli, contents, playbook, set_variables

JOB = {"job": "20001"}
# The faults of gpu02; the blame and the reason; what is done to gpu02, and whether it ends in service.
ROWS = [
    (["xid79", "kills_job"], "node", "job_running", ["reboot"], True),
    (["kills_job"], "job", "diagnosed", [], True),
    (["fakes_ecc_error"], "node", "not_confirmed", [], True),
    (["slows_job"], "node", "diagnosed", [], False),
    (["xid79", "hangs_job"], "node", "job_running", ["job_restart", "reboot"], True),
    (["weak_cable", "times_out_job"], "node", "job_running", [], False),
]


@pytest.fixture
def lab(tmp_path):
    return Lab.create(tmp_path / "the lab", nodes=4)


def truth(lab):
    return {name: (it["actions"], it["in_service"]) for name, it in lab.show().items()}


@pytest.mark.parametrize(("faults", "blame", "reason", "actions", "serves"), ROWS, ids=["+".join(it[0]) for it in ROWS])
def test_row(lab, faults, blame, reason, actions, serves):
    break_node(lab, *faults, node="gpu02")
    status, answer = cli(lab.config, "run", "-", "--yes", payload=JOB)
    (job,) = answer["jobs"]
    assert (job["blame"], job["nodes"], job["reason"]) == (blame, ["gpu02"] * (blame == "node"), reason), answer
    assert truth(lab) == dict.fromkeys(lab.names, ([], True)) | {"gpu02": (actions, serves)}
    assert (status, bool(job["requeued_at"])) == (int(not serves), reason == "job_running")
    assert "xid79" not in faults or job["summary"].startswith("gpu02 has failed: Xid 79"), "as the README shows"
    assert "weak_cable" not in faults or list(job["tested"].values()) == ["tested", "test_failed", "tested"]


def test_a_diagnosis_and_a_dry_run_change_nothing_even_with_a_dead_node(lab):
    break_node(lab, "xid79", "kills_job", node="gpu02")
    break_node(lab, "unreachable")
    before = truth(lab), (lab.folder / "job.json").read_text(), contents(lab.node("gpu03") / "root")
    status, answer = cli(lab.config, "diagnose-job", "20001")
    assert (status, answer["nodes"], answer["job_nodes"]["gpu01"]) == (1, ["gpu02", "gpu01"], "no answer")
    assert [it["node"] for it in answer["evidence"] if it["source"] == "output"], "another node has read the output"
    assert cli(lab.config, "run", "-", "--yes", "--check", payload=JOB)[1]["jobs"][0]["reason"] == "check_mode"
    assert (truth(lab), (lab.folder / "job.json").read_text(), contents(lab.node("gpu03") / "root")) == before
    assert cli(lab.config, "run", "-", payload={"job": "7"})[0] == 2


def test_requeue_job_needs_a_fenced_node_and_requeues_one_run_once(lab):
    break_node(lab, "xid79", "kills_job")
    arguments = ("-e", "runbook_job=20001", "-e", "runbook_job_restarts=0")
    assert "gpu01 is in service" in playbook(lab, "requeue_job", *arguments).stdout
    break_node(lab, "admin_drain")
    set_variables(lab, runbook_stop=True)
    assert "runbook_stop is set" in playbook(lab, "requeue_job", *arguments).stdout
    set_variables(lab)
    said = [playbook(lab, "requeue_job", *arguments, *more).stdout for more in (["--check"], [], [])]
    assert [it.partition("The job is ")[2].partition(".")[0] for it in said] == ["stopped", "queued", "running"]


def test_a_requeued_job_gets_a_hot_spare(lab):
    (lab.folder / "group_vars").mkdir()
    (lab.folder / "group_vars/gpu_nodes.yml").write_text("runbook_spare_pool: h100")
    playbook(lab, "spares", "-e", "runbook_spare=parked", limit="gpu04")
    break_node(lab, "xid79", "kills_job", "admin_drain")
    assert not lab.show()["gpu04"]["in_service"]
    done = playbook(lab, "requeue_job", "-e", "runbook_job=20001", "-e", "runbook_job_restarts=0")
    assert (done.returncode, lab.show()["gpu04"]["in_service"]) == (0, True), done.stdout
