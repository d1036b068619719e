"""A job under a real Slurm loses a GPU of its second node. Slurm's hook and the real service do the rest."""

import re
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import yaml

from gpu_runbooks.lab.fleet import Lab
from tests.support import slurm_check
from tests.support.commands import break_node, hook, playbook, set_variables, until
from tests.support.service import TOKEN, configure, serving
from tests.support.slurm import running

# Slurm holds a requeued job back for this long, and a second more. Its default is 120.
REQUEUE_DELAY = 5


@dataclass
class Story:
    """Times are seconds since the fault."""

    investigation: dict
    output: str
    nodes_after: str
    actions: dict
    requeued: float
    started: float
    resumed: float


def attach(lab, slurm, **variables):
    """The lab's nodes are Slurm's, and see its folder as a shared file system."""
    for name in lab.names:
        set_variables(lab, name, runbook_scheduler_environment=slurm.variables, **variables)
        slurm_check.share(lab, slurm.folder, name)


def install_hook(lab, slurm, url, *arguments, **variables):
    """gpu01 stands in for Slurm's controller."""
    (slurm.folder / "token").write_text(f"{TOKEN}\n")
    groups = yaml.safe_load(lab.inventory.read_text()) | {"slurm_controllers": {"hosts": {"gpu01": None}}}
    lab.inventory.write_text(yaml.safe_dump(groups))
    settings = {"dir": f"{slurm.folder}/check", "conf": f"{slurm.folder}/slurm.conf", "hooks": [], "edit_conf": True}
    settings |= {"service_url": url, "token_file": f"{slurm.folder}/token", **variables}
    settings["environment"] = {"PATH": slurm.environment["PATH"]}
    (lab.folder / "hook.yml").write_text(yaml.safe_dump({f"slurm_check_{name}": it for name, it in settings.items()}))
    return playbook(lab, "deploy_slurm_check", "-e", f"@{lab.folder}/hook.yml", *arguments)


@contextmanager
def cluster(folder):
    with running(3, cred_expire=REQUEUE_DELAY) as slurm:
        lab = Lab.create(folder / "lab", 3)
        # The repair lasts until the job has resumed, so a job that waited for it would never run.
        wait = {"shell": f"until grep -q resumed {slurm.folder}/job.out; do sleep 0.2; done", "timeout": 90}
        attach(lab, slurm, runbook_before_act=hook(folder, "wait", wait))
        configure(lab, mode="auto", needs_approval=[])
        with serving(lab) as service:
            done = install_hook(lab, slurm, service.url)
            assert done.returncode == 0, done.stdout
            assert "restart slurmctld" in done.stdout
            slurm.stop("slurmctld")
            slurm.spawn("slurmctld", "-D")
            until(slurm.is_idle)
            yield lab, slurm, service


def lose_a_gpu(lab, slurm, service, command):
    """`command` is each rank's. It prints `step N` and, when it has read its checkpoint, `resumed`."""
    output = slurm.folder / "job.out"
    rank = f"echo $$ > pid-$SLURMD_NODENAME; exec {command}"
    (slurm.folder / "job.sh").write_text(f"#!/bin/sh\nsrun --label --kill-on-bad-exit sh -c '{rank}'\n")
    options = ("--nodes=2", "--output=job.out", "--open-mode=append")
    job = slurm.run("sbatch", "--parsable", *options, "job.sh")
    until(lambda: output.exists() and "step 3" in output.read_text(), 120)

    break_node(lab, "xid119", node="gpu02")
    fault_at = time.time()
    slurm.run("kill", "-KILL", (slurm.folder / "pid-gpu02").read_text().strip())
    until(lambda: re.search(r"resumed.*step", output.read_text(), re.DOTALL))
    resumed_at = time.time()
    nodes, start = slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%N %S").split()
    assert service.until_settled() == ["recovered"]
    (found,) = until(lambda: [it for it in service.client.get("/api/v1/jobs").json()["jobs"] if it["ended_at"]])
    slurm.run("scancel", job)
    moments = (datetime.fromisoformat(it).timestamp() for it in (found["requeued_at"], start))
    actions = {name: it["actions"] for name, it in lab.show().items()}
    return Story(found, output.read_text(), nodes, actions, *(it - fault_at for it in (*moments, resumed_at)))
