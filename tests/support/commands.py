"""Runs the product as its users do."""

import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest
import yaml

from gpu_runbooks.lab.standins import disk

ROOT = Path(__file__).parents[2]
FAULT_TRACE = "fault-trace/fault_trace_days_0_230.json"
SCRIPTS = Path(sysconfig.get_path("scripts"))


def execute(*argv, stdin="", **options):
    return subprocess.run(list(map(str, argv)), input=stdin, capture_output=True, text=True, timeout=300, **options)


def cli(config, *arguments, payload=None):
    """The exit status and the JSON document."""
    done = execute(SCRIPTS / "gpu-runbooks", "--config", config, *arguments, "--json", stdin=json.dumps(payload))
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, json.loads(done.stdout)


def run_incident(lab, *options, node="gpu01"):
    """The one incident that `run` makes of a signal about that node."""
    (incident,) = cli(lab.config, "run", "-", *options, payload={"node": node})[1]["incidents"]
    return incident


def run_argv(lab, *options):
    """`run` on gpu01, for `start`, which gives it no standard input."""
    payload = lab.folder.parent / "payload.json"
    payload.write_text(json.dumps({"node": "gpu01"}))
    return [SCRIPTS / "gpu-runbooks", "--config", lab.config, "run", payload, *options]


def playbook_argv(lab, name, *arguments, limit="gpu01", scripts=SCRIPTS):
    playbook = ROOT / f"playbooks/{name}.yml"
    return [scripts / "ansible-playbook", "-i", lab.inventory, playbook, "--limit", limit, *arguments]


def playbook(lab, name, *arguments, env=None, **options):
    return execute(*playbook_argv(lab, name, *arguments, **options), env=env)


def unable_to_start(task):
    """An environment in which Ansible's fork for that task fails."""
    return {**os.environ, "ANSIBLE_CALLBACK_PLUGINS": str(ROOT / "tests/support/callbacks"), "FAILING_TASK": task}


def patched_ansible(folder, *statements):
    """A `scripts` folder whose ansible-playbook runs the statements first, to stand in for another release."""
    lines = (f"#!{SCRIPTS}/python", *statements, "from ansible.cli.playbook import main", "main()")
    (folder / "ansible-playbook").write_text("\n".join(lines))
    (folder / "ansible-playbook").chmod(0o755)
    return folder


def start(*argv):
    """In a session of its own, so that a test can kill it as a whole."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(list(map(str, argv)), start_new_session=True, **quiet)


def kill(started):
    os.killpg(started.pid, signal.SIGKILL)
    started.wait()


def set_variables(lab, node="gpu01", **variables):
    (lab.folder / "host_vars").mkdir(exist_ok=True)
    (lab.folder / f"host_vars/{node}.yml").write_text(yaml.safe_dump(variables))


def break_node(lab, *faults, node="gpu01", gpu=3):
    for fault in faults:
        lab.inject(node, fault, gpu)


def keep_gpus(lab, count, node="gpu01"):
    """A smaller node, whose load costs less."""
    with disk.change(lab.node(node)) as changed:
        for gpu in changed.gpus[count:]:
            shutil.rmtree(lab.node(node) / f"root/sys/bus/pci/devices/{gpu.pci}.0")
        del changed.gpus[count:]


def machine(lab, node="gpu01"):
    return disk.load(lab.node(node))


def contents(folder):
    files = (Path(where, name) for where, _, names in os.walk(folder) for name in names)
    return {file: file.read_bytes() for file in files if not file.is_symlink()}


def until(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def nvidia_file(package, name):
    return next(file.locate() for file in importlib.metadata.files(package) if file.name == name)


def compile_library(source, header, target):
    # Without a prototype in the header, a function is our invention.
    strict = ("-Werror", "-Wall", "-Wmissing-prototypes", "-Wno-deprecated-declarations", "-ffp-contract=off")
    done = execute("cc", "-shared", "-fPIC", "-O2", *strict, f"-I{header.parent}", source, "-o", target)
    assert done.returncode == 0, done.stderr
    return target


def shared_data(name):
    """Public reference data, which is not part of the repository. A test skips only if there is no such folder."""
    named = os.environ.get("REFERENCE_DATA")
    folder = Path(named or ROOT.parent / "shared/data")
    if not named and not folder.is_dir():
        pytest.skip("there is no reference data; set REFERENCE_DATA to its folder")
    assert (folder / name).exists(), f"the reference data in {folder} lacks {name}"
    return folder / name


def hook(tmp_path, name, *tasks):
    (tmp_path / f"{name}.yml").write_text(yaml.safe_dump(list(tasks)))
    return [str(tmp_path / f"{name}.yml")]
