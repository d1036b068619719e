"""The quick check, run by a real slurmd on a lab node."""

import shutil

import pytest

from tests.support import slurm_check
from tests.support.commands import break_node, cli, contents, machine, playbook, set_variables, until


@pytest.fixture
def environment(lab, slurm):
    """The lab node's programs, but for Slurm's own."""
    slurm_check.share(lab, slurm.folder)
    (slurm.folder / "bin").mkdir()
    for name in ("scontrol", "squeue"):
        (slurm.folder / "bin" / name).symlink_to(shutil.which(name))
    return {"PATH": f"{slurm.folder}/bin:{lab.folder}/bin"}


@pytest.fixture
def deploy(lab, slurm, environment):
    def run(*arguments, **variables):
        set_variables(
            lab,
            runbook_scheduler_environment=slurm.variables,
            runbook_adopt_reasons=[],
            slurm_check_dir=f"{slurm.folder}/check",
            slurm_check_conf=f"{slurm.folder}/slurm.conf",
            slurm_check_environment=environment,
            slurm_check_edit_conf=True,
            slurm_check_wait=50,
            **variables,
        )
        done = playbook(lab, "deploy_slurm_check", *arguments)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def add_script(slurm, name, line):
    """A site's own script, which leaves a trace."""
    script = slurm.folder / name
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"#!/bin/sh\necho ran >> {slurm.folder}/trace\n")
    script.chmod(0o755)
    with (slurm.folder / "slurm.conf").open("a") as conf:
        conf.write(f"{line}\n")
    return slurm.folder / "trace"


def reason(slurm):
    return until(lambda: slurm.shown("State") == "IDLE+DRAIN" and slurm.node()[1], pause=0.2)


def test_a_prolog_keeps_the_job_off_and_the_runner_repairs_the_node(lab, slurm, deploy):
    trace = add_script(slurm, "own-prolog", f"Prolog={slurm.folder}/own-prolog")
    deploy(slurm_check_hooks=["prolog"])
    # slurmd reads its settings a moment after slurmctld.
    until(lambda: slurm.run("srun", "true") or trace.exists())

    break_node(lab, "xid119")
    job = slurm.run("sbatch", "--parsable", "--wrap=touch started")
    assert "] found: Xid 119 on GPU 3" in reason(slurm)
    until(lambda: slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING")
    assert not (slurm.folder / "started").exists()
    assert "held" in slurm.run("squeue", "--noheader", f"--jobs={job}", "--format=%r")

    _, answer = cli(lab.config, "run", "-", payload={"node": "gpu01"})
    assert (answer["incidents"][0]["state"], machine(lab).actions) == ("recovered", ["reset"])
    slurm.run("srun", "true")
    assert slurm.node()[1] == "none"


def test_an_epilog_joins_a_pattern_and_drains_with_our_reason(lab, slurm, deploy):
    trace = add_script(slurm, "epilog.d/50-own", f"Epilog={slurm.folder}/epilog.d/*")
    slurm.run("scontrol", "reconfigure")
    conf = (slurm.folder / "slurm.conf").read_text()
    deploy(slurm_check_hooks=["epilog"])
    slurm.start_job()
    break_node(lab, "xid79")
    slurm.finish_job()
    assert "] found: " in reason(slurm)
    assert (trace.read_text(), (slurm.folder / "slurm.conf").read_text()) == ("ran\n", conf)


def test_the_periodic_check_and_the_roles_dry_run_repetition_and_removal(lab, slurm, deploy):
    conf = (slurm.folder / "slurm.conf").read_text()
    before = contents(lab.node("gpu01") / "root")
    assert "changed=1" in deploy("--check")
    assert (contents(lab.node("gpu01") / "root"), (slurm.folder / "check").exists()) == (before, False)

    site = {"slurm_check_interval": 2, "runbook_rules": {"xid_13": "gpu_reset"}}
    deploy(**site)
    assert "changed=0" in deploy(**site)
    break_node(lab, "xid13")
    assert "] found: Xid 13" in reason(slurm)

    deploy(slurm_check_state="absent")
    assert (slurm.folder / "slurm.conf").read_text() == conf
    slurm.update("State=RESUME")
    slurm.run("srun", "true")
    assert slurm.node()[1] == "none"
