"""The short version of the fault run. Six incidents meet each kind of disturbance."""

import re
import subprocess
import sys

from benchmarks.faults.scenario import Kind, draw
from tests.support.commands import ROOT

# Its nodes need one rung each. Two of them wait for a job's requeue to be approved, and one for a reboot.
SEED, INCIDENTS = 323, 6


def test_no_node_is_lost():
    assert {it.kind for case in draw(SEED, INCIDENTS) for it in case.disturbances} == set(Kind)
    argv = [sys.executable, "-m", "benchmarks.faults", f"--seed={SEED}", f"--incidents={INCIDENTS}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    landed, planned = map(int, re.search(r"(\d+) of (\d+) disturbances landed", done.stdout).groups())
    assert landed >= planned - 4, done.stdout
    assert re.search(r"^Requests: .*granted", done.stdout, re.MULTILINE), done.stdout
