"""Hot spares in a real Slurm and a real Kubernetes API."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubernetes import Kubernetes
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.standins import disk
from tests.support.commands import break_node, cli, machine, playbook, until
from tests.support.slurm import running
from tests.support.spares import NAMES, Site


@pytest.fixture
def slurm(monkeypatch):
    with running(len(NAMES)) as cluster:
        cluster.use(monkeypatch)
        yield cluster


@pytest.fixture
def in_slurm(slurm):
    return Site(lambda node, _: Slurm(node, 20), timeout=20)


@pytest.fixture
def in_kubernetes(kubernetes):
    for name in NAMES[1:]:
        kubernetes.add_node(name)
    return Site(lambda node, gpus: Kubernetes(node, 20, every_pod=False, expected_gpus=gpus), timeout=20)


def cover_both(site):
    site.hold("gpu01", "gpu02")
    with ThreadPoolExecutor() as threads:
        list(threads.map(site.cover, ["gpu01", "gpu02"]))
    assert sorted(site.stand_ins.values()) == ["gpu01", "gpu02"]


def test_slurm_lends_takes_back_and_keeps_the_job_and_the_sites_comment(slurm, in_slurm):
    comment = 'rack 4, "left" = top'
    slurm.update(f"Comment={comment}", node="gpu03")
    in_slurm.park("gpu03", "gpu04")
    assert slurm.node("gpu03")[0] == "drained"
    cover_both(in_slurm)
    job = slurm.start_job("--nodelist=gpu03")
    slurm.run("scontrol", "reconfigure")
    slurm.update("State=RESUME", node="gpu01,gpu02")
    until(lambda: slurm.node("gpu01")[0] == slurm.node("gpu02")[0] == "idle")
    assert "running work goes on" in in_slurm.refill()
    assert (slurm.node("gpu03")[0], slurm.node("gpu04")[0]) == ("draining", "drained")
    assert slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "RUNNING"
    slurm.finish_job()
    until((slurm.folder / "finished").exists)

    in_slurm.remove("gpu03")
    assert f"Comment={comment}\n" in slurm.run("scontrol", "show", "node", "gpu03") + "\n"
    slurm.update("State=DOWN", "Reason=smoke", node="gpu04")
    in_slurm.hold("gpu01")
    assert "gpu04 is out of service (smoke)" in in_slurm.cover("gpu01")
    in_slurm.remove("gpu04")
    assert "Comment=gpu" not in slurm.run("scontrol", "show", "node", "gpu04")
    assert slurm.node("gpu04")[1] == "smoke"


def test_slurm_remembers_the_pool_over_a_restart(slurm, in_slurm):
    in_slurm.park("gpu03", "gpu04")
    in_slurm.hold("gpu01")
    in_slurm.cover("gpu01")
    slurm.run("scontrol", "shutdown", "slurmctld")
    slurm.daemons["slurmctld"].wait(60)
    slurm.spawn("slurmctld", "-D")
    assert (in_slurm.stand_ins, in_slurm.reserve) == ({"gpu03": "gpu01"}, ["gpu04"])


def test_a_spare_that_its_repair_rebooted_stays_parked_and_can_be_released(slurm, in_slurm):
    in_slurm.park("gpu01")
    repair = in_slurm.fence("gpu01", "drain_and_reboot")
    slurm.feign_reboot()
    repair.release()
    assert in_slurm.reserve == ["gpu01"]
    in_slurm.hold("gpu02")
    in_slurm.cover("gpu02")
    assert slurm.node("gpu01")[0] == "idle"


def test_kubernetes_lends_and_takes_back_without_evicting(kubernetes, in_kubernetes):
    in_kubernetes.park("gpu03", "gpu04")
    cover_both(in_kubernetes)
    kubernetes.add_pod("train", nodeName="gpu03")
    for name in ("gpu01", "gpu02"):
        kubernetes.run("kubectl", "uncordon", name)
    assert "running work goes on" in in_kubernetes.refill()
    assert (in_kubernetes.reserve, list(kubernetes.pods()), kubernetes.terminating()) == (NAMES[2:], ["train"], [])


def test_kubernetes_passes_over_a_persons_cordon_and_a_spare_without_its_gpus(kubernetes, in_kubernetes):
    in_kubernetes.park("gpu02", "gpu03", "gpu04")
    for verb in ("uncordon", "cordon"):
        kubernetes.run("kubectl", verb, "gpu02")
    gpus = {"nvidia.com/gpu": "7"}
    kubernetes.api("PATCH", "/api/v1/nodes/gpu03/status", {"status": {"capacity": gpus, "allocatable": gpus}})
    in_kubernetes.hold("gpu01")
    in_kubernetes.cover("gpu01")
    assert (in_kubernetes.stand_ins, in_kubernetes.reserve) == ({"gpu04": "gpu01"}, ["gpu03"])


@pytest.fixture
def pooled_lab(tmp_path):
    def make(**variables):
        lab = Lab.create(tmp_path / "lab", nodes=len(NAMES))
        (lab.folder / "group_vars").mkdir()
        (lab.folder / "group_vars/gpu_nodes.yml").write_text(
            yaml.safe_dump({"runbook_spare_pool": "h100", **variables})
        )
        return lab

    return make


def test_a_quarantine_releases_the_first_spare_that_is_sound(slurm, in_slurm, pooled_lab):
    lab = pooled_lab(runbook_scheduler_environment=slurm.variables)
    in_slurm.park("gpu03", "gpu04")
    for node in ("gpu01", "gpu03"):
        break_node(lab, "xid119", node=node)
    done = playbook(lab, "quarantine")
    assert (done.returncode, "Spares: gpu04 is released" in done.stdout) == (0, True), done.stdout
    assert [slurm.node(name)[0] for name in NAMES] == ["drained", "idle", "drained", "idle"]


def test_the_playbooks_in_kubernetes(kubernetes, in_kubernetes, pooled_lab):
    lab = pooled_lab(runbook_scheduler="kubernetes", runbook_scheduler_environment=kubernetes.variables)
    done = playbook(lab, "spares", "-e", "runbook_spare=parked", limit="gpu04")
    assert in_kubernetes.reserve == ["gpu04"], done.stdout
    done = playbook(lab, "quarantine", "-e", "runbook_force=true")
    assert in_kubernetes.stand_ins == {"gpu04": "gpu01"}, done.stdout
    kubernetes.run("kubectl", "uncordon", "gpu01")
    done = playbook(lab, "spares", limit="gpu_nodes")
    assert (in_kubernetes.reserve, "pool h100: gpu04 is parked" in done.stdout) == (["gpu04"], True), done.stdout


def test_the_lab_rehearses_it_with_the_runner(pooled_lab):
    lab = pooled_lab(runbook_burn_in_level="quick")

    def in_service():
        return [name for name, truth in lab.show().items() if truth["in_service"]]

    assert "site allows 1" in playbook(lab, "spares", "-e", "runbook_spare=parked", limit="gpu_nodes").stdout
    playbook(lab, "spares", "-e", "runbook_spare=parked", limit="gpu04")
    break_node(lab, "xid119", node="gpu04")
    _, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu04"})
    assert (answer["incidents"][0]["state"], machine(lab, "gpu04").actions) == ("recovered", ["reset"])

    done = playbook(lab, "quarantine", "--check", "-e", "runbook_force=true")
    assert ("gpu04 would be released" in done.stdout, in_service()) == (True, NAMES[:3]), done.stdout
    break_node(lab, "xid119")
    _, answer = cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01", "runbook": "quarantine"})
    assert ("gpu04 is released" in json.dumps(answer), in_service()) == (True, NAMES[1:]), answer
    done = playbook(lab, "quarantine", "-e", "runbook_force=true", limit="gpu02")
    assert (done.returncode, "has no spare to release" in done.stdout) == (0, True), done.stdout

    with disk.change(lab.node("gpu01")) as node:
        node.boot(cold=True)
        node.boots = 0
    done = playbook(lab, "return_to_service")
    assert in_service() == ["gpu01", "gpu03"], done.stdout
