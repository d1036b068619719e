"""Failed jobs on real Slurm and Kubernetes, and their files under another user's rights."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.job_step import JOB
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import gather
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobRun, Phase
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import kubernetes_runs, slurm_runs
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm_client import Client
from tests.support import job_run
from tests.support.commands import break_node, cli, set_variables, until
from tests.support.kubernetes import JOBS, PODS, container, pod

CLIENT = Client(20)
RANK = """\
saved=checkpoint-$SLURM_PROCID
step=$(cat $saved 2>/dev/null) && echo resumed
while [ -e slurm.conf ]; do step=$((step + 1)); echo "step $step loss 1.0"; echo $step > $saved; sleep 0.2; done
"""
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OUT_OF_MEMORY = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB.\n"


def fail_job(slurm, *options, script="exit 3", state="FAILED"):
    job = slurm.run("sbatch", "--parsable", *options, f"--wrap={script}")
    until(lambda: set(slurm.states(job).values()) == {state}, pause=0.2)
    return job


def test_a_job_resumes_elsewhere_by_itself_and_slurm_reports_only_failures_of_several_nodes(tmp_path):
    with job_run.cluster(tmp_path) as (lab, slurm, service):
        fail_job(slurm)
        fail_job(slurm, "--nodes=2", script="true", state="COMPLETED")
        cancelled = slurm.start_job("--nodes=2")
        slurm.run("scancel", cancelled)
        until(slurm.is_idle)
        assert service.client.get("/api/v1/jobs").json() == {"jobs": []}

        (slurm.folder / "rank.sh").write_text(RANK)
        story = job_run.lose_a_gpu(lab, slurm, service, "sh rank.sh")
        found = story.investigation
        assert (found["id"], found["nodes"], found["reason"], found["owner"]) == (1, ["gpu02"], "job_running", "root")
        assert (story.nodes_after, story.actions) == ("gpu[01,03]", {"gpu01": [], "gpu02": ["reset"], "gpu03": []})

        assert "changed=0" in job_run.install_hook(lab, slurm, service.url).stdout
        refused = job_run.install_hook(lab, slurm, service.url, token_file="/none")
        assert "/none is not a file of Slurm's user" in refused.stdout
        job_run.install_hook(lab, slurm, "")
        assert "EpilogSlurmctld" not in (slurm.folder / "slurm.conf").read_text()


def test_slurm_gives_a_failed_run_whatever_its_name_and_requeues_only_that_run(each_slurm):
    job = fail_job(each_slurm, "--nodes=2", "--job-name=a|b c", "--output=%x-%j.log")
    run = slurm_runs.find(CLIENT, job)
    assert (run.phase, run.nodes, run.uid, run.why_lost) == (Phase.FAILED, ["gpu01", "gpu02"], 0, "")
    assert [Path(it).exists() for it in run.output_files] == [True]

    def requeue(restarts, check_mode=False):
        return slurm_runs.requeue(CLIENT, job, restarts, check_mode=check_mode)

    assert [requeue(0, check_mode=True), requeue(1)[1], each_slurm.states(job)] == [
        ("stopped", False),
        False,
        {job: "FAILED"},
    ]
    assert [requeue(0), requeue(0)] == [("queued", True), ("queued", False)]
    each_slurm.run("scancel", job)
    until(lambda: each_slurm.states(job)[job] == "CANCELLED")
    assert {requeue(0), requeue(1), slurm_runs.requeue(CLIENT, "999999", 0, check_mode=False)} == {("gone", False)}
    with pytest.raises(Stop, match="unknown to Slurm"):
        slurm_runs.find(CLIENT, "999999")


def test_an_arrays_task_and_a_job_that_cannot_be_requeued(each_slurm):
    job = fail_job(each_slurm, "--array=1-2", "--no-requeue")
    run = slurm_runs.find(CLIENT, f"{job}_1")
    assert (run.id, run.why_lost) == (f"{job}_1", "Slurm cannot requeue it")
    assert [Path(it).name for it in run.output_files if Path(it).exists()] == [f"slurm-{job}_1.out"]


def test_accounting_has_the_run_before_a_requeue_and_a_job_that_slurm_has_forgotten(accounted_slurm, monkeypatch):
    job = fail_job(accounted_slurm, "--nodes=2")
    until(lambda: "FAILED" in accounted_slurm.run("sacct", f"--jobs={job}"), pause=0.5)
    with monkeypatch.context() as forgotten:
        forgotten.setattr(slurm_runs, "_queued", lambda *_: [])
        run = slurm_runs.find(CLIENT, job)
    assert (run.phase, run.nodes, run.has_later_run) == (Phase.FAILED, ["gpu01", "gpu02"], False)
    assert (Path(run.output_files[0]).exists(), "submitted again" in run.why_lost) == (True, True)
    accounted_slurm.run("scontrol", "requeue", job)
    run = slurm_runs.find(CLIENT, job)
    assert (run.phase, run.nodes, run.has_later_run) == (Phase.FAILED, ["gpu01", "gpu02"], True)


@pytest.mark.parametrize("planted", ["own", "link to root's", "link to a readable one", "pipe", "own, unreadable"])
def test_only_the_owners_own_plain_files_are_read(planted):
    owner = pwd.getpwnam("nobody").pw_uid
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "other").write_text(OUT_OF_MEMORY)
        (folder / "other").chmod({"link to root's": 0o600, "own, unreadable": 0}.get(planted, 0o644))
        if planted == "pipe":
            os.mkfifo(folder / "job.out")
        else:
            (folder / "job.out").symlink_to("other")
        if not planted.startswith("link"):
            os.chown(folder / "job.out", owner, -1)
        job = JobRun("7", "nobody", "FAILED", Phase.FAILED, ["n1"], 60, 1, uid=owner, output_files=[f"{name}/job.out"])
        (found,) = gather.start(gather.Search(job, [], [], reads_shared=True), 20).report().items
    cause = locate(Layout(), found.output, found.traces).cause
    assert (cause, len(found.gaps)) == (("cuda_oom", 0) if planted == "own" else ("no_output", 1))


def end_pod(kubernetes, name, code):
    ended = {"terminated": {"exitCode": code, "finishedAt": time.strftime("%FT%TZ", time.gmtime())}}
    status = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0, "state": ended}
    kubernetes.api("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Failed", "containerStatuses": [status]}})


@pytest.mark.parametrize(
    ("name_label", "labels"),
    [
        ("jobset.sigs.k8s.io/jobset-name", [{"jobset.sigs.k8s.io/job-index": it} for it in ("2", "10")]),
        ("training.kubeflow.org/job-name", [{"training.kubeflow.org/replica-type": it} for it in ("master", "worker")]),
    ],
    ids=["JobSet", "PyTorchJob"],
)
def test_kubernetes_gives_a_jobs_nodes_in_rank_order(kubernetes, name_label, labels):
    kubernetes.add_node("gpu02")
    for name, node, own in zip(("z", "a"), ("gpu02", "gpu01"), labels, strict=True):
        kubernetes.add_pod(name, labels={name_label: "train", "job-name": f"train-{name}", **own}, nodeName=node)
    kubernetes.api("POST", PODS, pod("stranger", labels={name_label: "other"}))
    run, _ = kubernetes_runs.find("default/train", 20)
    assert (run.phase, run.nodes, run.owner) == (Phase.RUNNING, ["gpu02", "gpu01"], "default")
    end_pod(kubernetes, "a", 1)
    run, _ = kubernetes_runs.find("default/z", 20)
    assert (run.id, run.phase, run.nodes) == ("default/train", Phase.FAILED, ["gpu02", "gpu01"])
    with pytest.raises(Stop, match="No pod"):
        kubernetes_runs.find("default/none", 20)


def test_a_failed_kubernetes_job_is_traced_by_its_pods_logs(lab, kubernetes, tmp_path):
    """There is no kubelet, so a script in front of kubectl gives the logs."""
    kubernetes.add_node("gpu02")
    logs = f'[ "$1" != logs ] || {{ case "$*" in *train-1) echo "{ECC}" ;; esac; exit; }}'
    (tmp_path / "kubectl").write_text(f'#!/bin/sh\n{logs}\nexec {shutil.which("kubectl")} "$@"\n')
    (tmp_path / "kubectl").chmod(0o755)
    environment = kubernetes.variables | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    for index, node in enumerate(lab.names):
        labels = {"job-name": "train", "batch.kubernetes.io/job-completion-index": str(index)}
        kubernetes.add_pod(f"train-{index}", labels=labels, nodeName=node)
        set_variables(lab, node, runbook_scheduler="kubernetes", runbook_scheduler_environment=environment)
    end_pod(kubernetes, "train-1", 1)
    break_node(lab, "xid119", node="gpu02")
    _, answer = cli(lab.config, "diagnose-job", "default/train")
    assert (answer["confirmed"], answer["gaps"], answer["evidence"][-1]["message"]) == (["gpu02"], [], ECC)


DUMPS = {"name": "dumps", "mountPath": "/dumps"}
# NCCL's side of the conversation, and then a report in which the process in the second pod is dead.
RAS_SERVER = """
import socket, sys
with socket.create_server(("127.0.0.1", 28028)) as server:
    print(flush=True)
    while True:
        with server.accept()[0] as connection, connection.makefile() as commands:
            for answer in ("SERVER PROTOCOL 2\\n", "OK\\n", "ERROR: Unknown command\\n", sys.argv[1]):
                commands.readline()
                connection.sendall(answer.encode())
"""
RAS_REPORT = "DEAD\n  1 job process is considered dead\n  Process 9 on node 198.51.100.1 managing GPU 0\n"


def pods_with_dumps(kubernetes, folder):
    trainer = container(1) | {
        "volumeMounts": [DUMPS],
        "env": [{"name": "TORCH_FR_DUMP_TEMP_FILE", "value": "/dumps/r"}],
    }
    spec = {"containers": [trainer], "volumes": [{"name": "dumps", "hostPath": {"path": folder}}]}
    kubernetes.add_node("gpu02")
    for index, node in enumerate(("gpu01", "gpu02")):
        labels = {"job-name": "train", "batch.kubernetes.io/job-completion-index": str(index)}
        kubernetes.add_pod(f"train-{index}", labels=labels, nodeName=node, securityContext={"runAsUser": 65534}, **spec)


def plant_dumps(folder):
    """Only rank 0's is the job's own."""
    folder.mkdir(parents=True)
    for name in ("r0", "r1", "r2", "other"):
        (folder / name).write_text('{"entries": [], "pg_status": {}}')
        os.chown(folder / name, 0 if name == "r1" else 65534, -1)
    os.utime(folder / "r2", (0, 0))
    (folder / "r3").symlink_to(folder / "other")


def test_the_dumps_of_ended_pods_are_read_from_their_host_folder(lab, kubernetes, monkeypatch):
    pods_with_dumps(kubernetes, "/scratch")
    plant_dumps(lab.node("gpu01") / "root/scratch")
    for name in ("train-0", "train-1"):
        end_pod(kubernetes, name, 1)
    run, _ = kubernetes_runs.find("default/train", 20)
    monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(lab.node("gpu01") / "root"))
    (found,) = gather.start(gather.Search(run, [], [], reads_shared=False), 20).report().items
    assert (list(found.traces.dumps), found.gaps) == (["0"], [])


def test_a_running_pods_dumps_and_ras_are_reached_in_its_own_namespaces(lab, kubernetes, tmp_path):
    """There is no kubelet, so a process with its own network is given the pod's cgroup on a lab node."""
    pods_with_dumps(kubernetes, "/unused")
    for index, node in enumerate(lab.names):
        kubernetes.api("PATCH", f"{PODS}/train-{index}/status", {"status": {"podIP": f"198.51.100.{index}"}})
        set_variables(lab, node, runbook_scheduler="kubernetes", runbook_scheduler_environment=kubernetes.variables)
    plant_dumps(tmp_path / "root/dumps")
    (tmp_path / "root/dumps/r5").write_text("cut off")
    os.chown(tmp_path / "root/dumps/r5", 65534, -1)
    # A dump from the job's first seconds may count as an earlier run's.
    os.utime(tmp_path / "root/dumps/r5", (time.time() + 60,) * 2)
    inside = f"import os; os.system('ip link set lo up')\n{RAS_SERVER}"
    with subprocess.Popen(
        ["unshare", "--net", sys.executable, "-c", inside, RAS_REPORT], stdout=subprocess.PIPE
    ) as rank:
        try:
            rank.stdout.readline()
            process = lab.node("gpu01") / "root/proc/77777"
            (process / "fd").mkdir(parents=True)
            uid = kubernetes.api("GET", f"{PODS}/train-0")["metadata"]["uid"].replace("-", "_")
            (process / "cgroup").write_text(f"0::/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-1.scope\n")
            (process / "status").write_text("Name:\tpython\nUid:\t65534\nGid:\t65534\nGroups:\t\nPPid:\t1\n")
            for name, target in {"ns": f"/proc/{rank.pid}/ns", "root": tmp_path / "root", "cwd": "/"}.items():
                (process / name).symlink_to(target)
            _, answer = cli(lab.config, "diagnose-job", "default/train")
        finally:
            rank.kill()
    assert (answer["cause"], answer["nodes"]) == ("rank_unresponsive", ["gpu02"])
    assert [it.split()[:2] for it in answer["gaps"] if "dump" in it] == [["gpu01:", "r5"]]


def test_a_hung_kubernetes_job_is_moved_off_a_cordoned_node(kubernetes):
    def step(state, check_mode=False, **more):
        options = {"job": "default/train", "node": "gpu01", "timeout": 20, "is_repaired": False, "restarts": None}
        return JOB.answer({"run": None, "settings": {}, "state": state, **options, **more}, check_mode)

    template = {"spec": {"restartPolicy": "Never", "containers": [container(8)]}}
    spec = {"completionMode": "Indexed", "completions": 1, "template": template}
    with kubernetes.scheduling():
        kubernetes.api("POST", JOBS, {"metadata": {"name": "train"}, "spec": spec})
        (first,) = until(kubernetes.placed)
        kubernetes.api("PATCH", f"{PODS}/{first}/status", {"status": {"phase": "Running"}})
        kubernetes.add_node("gpu02")
        found = step("found")
        # There is no kubelet to give the log.
        assert (found["job"]["nodes"], "forbidden" in json.dumps(found["gaps"]).lower()) == (["gpu01"], False)
        restarts = found["job"]["restarts"]
        assert step("requeued", restarts=restarts)["stop_reason"] == "fence_lifted"
        kubernetes.run("kubectl", "cordon", "gpu01")
        assert (step("requeued", True, restarts=restarts)["job_is"], kubernetes.terminating()) == ("stopped", [])
        assert [step("requeued", restarts=restarts)["changed"] for _ in range(2)] == [True, False]
        kubernetes.finish_terminating()
        ((second, node),) = until(kubernetes.placed).items()
        kubernetes.api("PATCH", f"{PODS}/{second}/status", {"status": {"phase": "Running"}})
        assert (node, step("requeued", restarts=restarts)["job_is"]) == ("gpu02", "running")
