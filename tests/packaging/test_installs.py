"""The product as it is shipped, away from the checkout. These tests download packages."""

import json
import os
import re
import subprocess

from ansible_collections.gpu.runbooks.plugins.plugin_utils.ansible_compat import versions
from gpu_runbooks.lab.standins import disk
from tests.support.commands import ROOT, SCRIPTS, break_node, execute, keep_gpus, machine, playbook, unable_to_start

# Read before the tests move HOME, so that uv keeps its cache and its settings.
ENVIRONMENT = dict(os.environ)
OLDEST_ANSIBLE = f"ansible-core=={versions.OLDEST}.*"


def uv(*arguments):
    subprocess.run(["uv", "--quiet", *map(str, arguments)], env=ENVIRONMENT, check=True)


def install(folder, *requirements, python=SCRIPTS / "python"):
    uv("venv", "--python", python, folder)
    uv("pip", "install", "--compile-bytecode", "--python", folder, *requirements)
    return folder / "bin"


def test_an_install_from_git_diagnoses_a_node(lab, tmp_path):
    scripts = install(tmp_path / "venv", "--constraint", ROOT / "constraints.txt", f"git+{ROOT.as_uri()}")
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    done = execute(scripts / "gpu-runbooks", "--config", lab.config, "diagnose", "gpu01", env=bare)
    assert (done.returncode, "healthy" in done.stdout) == (0, True), done.stderr


def test_the_wheel_runs_the_demo_on_the_newest_ansible_core_and_python(lab, tmp_path):
    uv("build", "--out-dir", tmp_path / "dist", ROOT)
    requirements = ("--constraint", ROOT / "constraints.txt", *tmp_path.glob("dist/*.whl"))
    scripts = install(tmp_path / "venv", *requirements, python=ENVIRONMENT["NEWEST_PYTHON"])
    assert f"[core {versions.NEWEST}." in execute(scripts / "ansible", "--version").stdout
    (collection,) = tmp_path.glob("venv/lib/python3.*/site-packages/ansible_collections/gpu/runbooks")
    tracked = execute("git", "ls-files", "roles", "plugins", "playbooks/*.yml", cwd=ROOT).stdout.splitlines()
    assert (len(tracked) > 300, [it for it in tracked if not (collection / it).exists()]) == (True, [])
    done = execute(scripts / "gpu-runbooks", "demo", "--json", env={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert [incident["state"] for incident in answer["incidents"]] == ["recovered", "no_action", "held", "recovered"]
    assert [node["actions"] for node in answer["nodes"].values()] == [["reset"], [], [], ["reboot"]]
    break_node(lab, "xid119")
    done = playbook(lab, "gpu_reset", scripts=scripts, env=unable_to_start("Wait for approval"))
    assert "could not start the task" in done.stderr


def test_the_galaxy_tarball_repairs_on_the_oldest_ansible_core(lab, tmp_path):
    scripts = install(tmp_path / "venv", OLDEST_ANSIBLE, "-r", ROOT / "meta/ee-requirements.txt")
    execute(scripts / "ansible-galaxy", "collection", "build", ROOT, check=True)
    execute(scripts / "ansible-galaxy", "collection", "install", *tmp_path.glob("*.tar.gz"), check=True)
    break_node(lab, "xid119")
    with disk.change(lab.node("gpu01")) as node:
        node.drain_reason = f"NHC: {{{{ lookup('pipe', 'touch {tmp_path}/ran') }}}}"
    argv = (scripts / "ansible-playbook", "-i", lab.inventory, "gpu.runbooks.gpu_reset", "--limit", "gpu01")
    assert "could not start the task" in execute(*argv, env=unable_to_start("Wait for approval")).stderr
    done = execute(*argv)
    assert (done.returncode, machine(lab).actions) == (0, ["reset"]), done.stdout + done.stderr
    assert not (tmp_path / "ran").exists()


def use_python_3_8(lab):
    python = lab.folder / "bin/python3"
    oldest = os.path.realpath(ENVIRONMENT["OLDEST_NODE_PYTHON"])
    assert execute(oldest, "--version").stdout.startswith("Python 3.8.")
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{lab.folder}/lib" exec "{oldest}" -s "$@"\n')


def test_the_modules_run_on_python_3_8(lab):
    use_python_3_8(lab)
    break_node(lab, "xid119", "mig")
    done = playbook(lab, "gpu_reset")
    assert (done.returncode, machine(lab).actions) == (0, ["reset"]), done.stdout


def test_the_other_runbooks_work_on_the_oldest_ansible_core_and_python(lab, tmp_path):
    scripts = install(tmp_path / "venv", OLDEST_ANSIBLE, "-r", ROOT / "meta/ee-requirements.txt")
    use_python_3_8(lab)
    keep_gpus(lab, 4)

    def outcome(runbook, *faults):
        break_node(lab, *faults)
        done = playbook(lab, runbook, "-e", "runbook_allow_reboot=true", scripts=scripts)
        return re.findall(r"\b[a-z]+ \((\w+)\): ", done.stdout)[-1]

    assert outcome("investigate") == "diagnosed"
    assert outcome("driver_reload", "driver_mismatch") == "repaired"
    assert outcome("page_retirement", "remap_pending") == "repaired"
    assert outcome("drain_and_reboot", "xid79_cold") == "fault_persists"
    assert outcome("remediate") == "repaired"
    assert outcome("quarantine", "xid119") == "quarantined"
    assert outcome("gpu_reset") == "foreign_fence"
    assert outcome("rma", "remap_failure") == "case_filed"
    assert machine(lab).actions == ["reload", "reset", "reboot", "power_cycle"]
