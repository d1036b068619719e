"""The short version of the simulation."""

import os
import re
import shutil
import subprocess
import sys

from benchmarks.simulation.disturbances import KINDS
from tests.support.commands import ROOT


def simulate(*arguments, tree=ROOT, hash_seed="random"):
    argv = [sys.executable, "-m", "benchmarks.simulation", *arguments]
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": f"{tree}:{tree}/playbooks/collections"}
    return subprocess.run(argv, cwd=tree, env=environment, capture_output=True, text=True, timeout=1800)


def history(*arguments, **options):
    return re.search(r"^History: (\w+)$", simulate(*arguments, **options).stdout, re.MULTILINE)[1]


def test_300_incidents_meet_every_disturbance_and_show_no_violation():
    done = simulate("--seed=1", "--incidents=300")
    assert done.returncode == 0, done.stdout + done.stderr
    landed = re.search(r"^Disturbances: .*", done.stdout, re.MULTILINE)[0]
    assert [kind for kind in KINDS if f" {kind} " not in landed] == []


def test_one_seed_gives_one_history():
    first = history("--seed=1", "--incidents=12", hash_seed="1")
    assert first == history("--seed=1", "--incidents=12", hash_seed="2") != history("--seed=2", "--incidents=12")


def test_a_world_does_not_depend_on_those_before_it():
    program = "from benchmarks.simulation.world import simulate as play; print(*(play(1, 9, 10).digest for _ in 'ab'))"
    first, second = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert first == second


def test_a_violation_exits_1_and_prints_a_command_that_replays_it(tmp_path):
    tree = shutil.copytree(ROOT, tmp_path / "tree", symlinks=True, ignore=shutil.ignore_patterns(".*", "tests"))
    (tree / "roles/runbook/tasks/approval.yml").write_text("[]")
    done = simulate("--incidents=4", "--faults", "xid79", "--disturbances", "pause", "kill_step", tree=tree)
    violation, arguments = re.search(
        r"(VIOLATION: .*no approval.*)\n.*benchmarks.simulation (.*)", done.stdout
    ).groups()
    replayed = simulate(*arguments.split(), tree=tree)
    assert (done.returncode, replayed.returncode, violation in replayed.stdout) == (1, 1, True)


def test_a_run_can_be_narrowed_to_some_faults_and_disturbances():
    done = simulate("--incidents=6", "--faults=driver_mismatch", "--disturbances=stop_scheduler")
    assert re.search(r"^Disturbances: (\d+): stop_scheduler \1$", done.stdout, re.MULTILINE)
    assert "Actions: 6: reload 6\n" in done.stdout
    assert "no mix of faults has xid79 and overheat" in simulate("--faults", "xid79", "overheat").stderr


def test_a_lost_ledger_and_a_killed_runner_together_repeat_no_reboot():
    done = simulate("--incidents=50", "--faults=xid79_cold", "--disturbances", "lose_ledger", "kill_runner")
    assert done.returncode == 0, done.stdout + done.stderr
